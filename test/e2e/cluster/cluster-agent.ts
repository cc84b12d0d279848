/** One API server for a test file, and for each test a site: a namespace, a host and an agent under its role. */
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { configSchema } from '../../../agent/api/config.ts';
import { clientFor } from '../../../agent/cli/shared/client.ts';
import { createAgent } from '../../lab/agent.ts';
import { type ApiServerOptions, startApiServer } from '../../lab/apiserver.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { addBridge, connect, createNamespace } from '../../lab/network.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { hostBehind } from '../../lab/process.ts';
import { agentKubeconfig, agentUser, type RoleName } from '../../lab/rbac.ts';
import { startProxy } from './api.ts';

export const macOf = (n: number) => `52:54:00:00:07:${String(n).padStart(2, '0')}`;
export const machine = (n: number, more = {}) => ({ name: `m${n}`, macs: [macOf(n)], ...more });
export const objectsOf = (...numbers: number[]) =>
  numbers.flatMap((n) => [`PXEMachine/m${n}`, `Secret/m${n}-boot`]).sort();

export const pxe = (spec = {}, name = 'tills') =>
  pxeNamed(name, {
    boot: { kernel: { path: 'linux' } },
    machines: [],
    ...spec,
  });

export const configMap = (name: string, data = { key: 'value' }, metadata = {}) =>
  JSON.stringify({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name, ...metadata }, data });

export type Cluster = Awaited<ReturnType<typeof startCluster>>;
export type Site = Awaited<ReturnType<typeof createSite>>;

export async function startCluster(options: ApiServerOptions = {}) {
  const network = await createNamespace('k3s');
  await addBridge(network, { name: 'lan', address: '198.51.100.1/24' });
  const server = await startApiServer({ ...options, host: network, address: '198.51.100.1' });
  let hosts = 1;

  async function addHost() {
    const n = ++hosts;
    const host = await createNamespace('host');
    const port = { name: `port${n}`, bridge: 'lan' };
    await connect(network, port, host, { name: 'eth0', address: `198.51.100.${n}/24` });
    return host;
  }
  return { ...server, network, addHost, within: await startProxy(network, server.kubeconfig) };
}

export interface SiteOptions {
  /** Laid over the config's `cluster`. */
  cluster?: object;
  roles?: RoleName[];
  hostname?: string;
  machineID?: string;
}

/** Its agent is not started yet. Its machines are played by curl, on the host's own loopback. */
export async function createSite(cluster: Cluster, namespace: string, options: SiteOptions = {}) {
  const { hostname = 'box', machineID, roles } = options;
  const [network, kubeconfig] = await Promise.all([
    cluster.addHost(),
    agentKubeconfig(cluster, namespace, roles),
  ]);
  const named = ['unshare', '--uts', 'sh', '-c', 'hostname "$0" && exec "$@"', hostname];
  if (machineID) {
    const file = join(tempDir('host'), 'machine-id');
    writeFileSync(file, machineID);
    // `ip netns exec` gives each command mounts of its own.
    named.push('sh', '-c', 'mount --bind "$0" /etc/machine-id && exec "$@"', file);
  }
  const agent = await createAgent({
    host: hostBehind(['ip', 'netns', 'exec', network.name, ...named]),
    config: {
      networks: [{ interface: 'lo', dhcp: 'none' }],
      cluster: { kubeconfig, namespace, ...options.cluster },
      logLevel: 'debug',
    },
  });
  writeFileSync(join(agent.assetDir, 'linux'), 'a kernel');

  const kubectl = (args: string[], stdin?: string) => cluster.kubectl(['-n', namespace, ...args], stdin);
  const api = cluster.within(namespace);
  const { get } = api;
  const status = () => clientFor(configSchema.parse({ stateDir: agent.stateDir })).call('status');
  const link = (wanted: string) =>
    eventually(async () => {
      const [{ link, error }] = (await status()).peers;
      expect(link, error).toBe(wanted);
    });
  const curl = (...args: string[]) => network.run(['curl', '-fsS', '--noproxy', '*', '-m', '20', ...args]);
  const script = (n: number) =>
    curl(`http://127.0.0.1:${agent.httpPort}/${macOf(n).replaceAll(':', '')}/boot.ipxe`);

  /** Does what iPXE does. Gives the URL that the machine's files and reports are under, if it got an image. */
  async function boot(n: number): Promise<string | undefined> {
    const kernel = /^kernel (\S+)/m.exec(await script(n))?.[1];
    if (kernel) expect(await curl(kernel)).toBe('a kernel');
    return kernel?.replace(/boot\/\w+\/kernel$/, '');
  }

  async function objects(): Promise<string[]> {
    const items = await api.list('pxemachine', 'secret', 'configmap');
    return items
      .filter(({ metadata }) => metadata.labels?.['pxelet.dev/pxe'])
      .map(({ kind, metadata }) => `${kind}/${metadata.name}`)
      .sort();
  }

  return {
    ...api,
    namespace,
    network,
    kubeconfig,
    agent,
    kubectl,
    status,
    link,
    curl,
    script,
    objects,
    async start(args?: string[]) {
      await agent.start(args);
      await link('connected');
    },
    hasObjects: (names: string[]) =>
      eventually(async () => expect(await objects()).toEqual([...names].sort())),
    hasPhase: (n: number, phase: string) =>
      eventually(async () => expect((await get(`pxemachine/m${n}`)).status.phase).toBe(phase)),
    writes: () => cluster.writes(agentUser(namespace)),
    requests: () => cluster.requests(agentUser(namespace)),

    /** Waits until the newest generation is Ready, or not, for this reason. Gives the message. */
    ready: (reason = 'Serving', name = 'tills'): Promise<string> =>
      eventually(async () => {
        const { metadata, status } = await get(`pxe/${name}`);
        const condition = status.conditions.find(({ type }) => type === 'Ready');
        expect(condition, condition.message).toMatchObject({
          reason,
          observedGeneration: metadata.generation,
        });
        return condition.message;
      }),

    boot,
    /** Boots the machine, and reports that its install is done. */
    install: async (n: number) => curl('-d', '', `${await boot(n)}done`),
    /** Kills the agent, and deletes its state folder. */
    async loseStore() {
      await agent.kill();
      rmSync(agent.stateDir, { recursive: true });
    },
  };
}

export async function startSite(cluster: Cluster, namespace: string, options?: SiteOptions): Promise<Site> {
  const site = await createSite(cluster, namespace, options);
  await site.start();
  return site;
}
