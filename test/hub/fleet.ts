/** A hub, and sites that each reach it over a link of their own. */
import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { controlSocketPath } from '../../agent/daemon/state-dir.ts';
import { type Agent, type AgentOptions, createAgent, PXELET } from '../lab/agent.ts';
import { type ApiServer, startApiServer } from '../lab/apiserver.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { addBridge, connect, createNamespace, cut, drop } from '../lab/network.ts';
import { type Host, local } from '../lab/process.ts';

export const MAC = '52:54:00:12:34:56';

export const workers = (spec: object = {}, name = 'workers') => ({
  apiVersion: 'pxelet.dev/v1alpha1',
  kind: 'PXE',
  metadata: { name },
  spec: { boot: { kernel: { path: 'kernel' } }, machines: [{ name: 'node-1', macs: [MAC] }], ...spec },
});

export const conditionOf = (pxe: { status: { conditions: Record<string, string>[] } }, wanted: string) =>
  pxe.status.conditions.find(({ type }) => type === wanted);

export function fileWith(text: string): string {
  const file = join(tempDir('file'), 'file');
  writeFileSync(file, text, { mode: 0o600 });
  return file;
}

/** An administrator's view of one namespace. It uses curl, which costs a tenth of kubectl to poll with. */
export function namespaceAt(server: ApiServer, host: Host, namespace: string) {
  const { user } = JSON.parse(readFileSync(server.kubeconfig, 'utf8')).users[0];
  const pem = fileWith(atob(user['client-certificate-data']) + atob(user['client-key-data']));
  async function call(method: string, path: string, body?: object) {
    const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
    const answer = await host.run([
      ...['curl', '-sS', '--fail-with-body', '--noproxy', '*', '--cacert', server.caFile, '--cert', pem],
      ...['-X', method, `${server.url}/apis/pxelet.dev/v1alpha1/namespaces/${namespace}/${path}`],
      ...(body ? ['-H', `content-type: ${type}`, '-d', JSON.stringify(body)] : []),
    ]);
    return JSON.parse(answer);
  }
  return {
    call,
    pxe: (name = 'workers') => call('GET', `pxes/${name}`),
    patch: (patch: object, name = 'workers') => call('PATCH', `pxes/${name}`, patch),
    machine: (name = 'node-1') => call('GET', `pxemachines/${name}`),
    names: async (plural: string): Promise<string[]> =>
      (await call('GET', plural)).items.map(({ metadata }: { metadata: { name: string } }) => metadata.name),
  };
}

export type Hub = Awaited<ReturnType<typeof startHub>>;

export async function startHub({ controllerManager = true } = {}) {
  const host = await createNamespace('hub');
  await addBridge(host, { name: 'wan', address: '198.51.100.1/24' });
  const server = await startApiServer({ host, address: '198.51.100.1', controllerManager });
  const command = (args: string[]) => [...PXELET, 'hub', ...args];
  const env = { KUBECONFIG: server.kubeconfig };
  let links = 1;

  /** A new network namespace that reaches the hub. */
  async function addUplink() {
    const [site, number] = [await createNamespace('site'), ++links];
    const address = `198.51.100.${number}`;
    await connect(site, { name: 'wan', address: `${address}/24` }, host, {
      name: `site${number}`,
      bridge: 'wan',
    });
    async function cutLink() {
      const ends = [await cut(site, server.port), await drop(host, `ip saddr ${address}`)];
      return async () => void (await Promise.all(ends.map((mend) => mend())));
    }
    return { host: site, cut: cutLink };
  }

  /** Starts `hub run` with no more than its shipped role. */
  async function run() {
    await server.kubectl(['apply', '--validate=false', '-f', 'manifests/rbac/hub-run.yaml']);
    const kubeconfig = await server.kubeconfigForServiceAccount('kube-system', 'pxelet-hub');
    return host.start(command(['run', '--kubeconfig', kubeconfig]));
  }

  return {
    ...server,
    host,
    run,
    addUplink,
    cli: (...args: string[]) => host.run(command(args), { env }),
    tryCli: (args: string[], moreEnv = {}) => host.attempt(command(args), { env: { ...env, ...moreEnv } }),
    at: (namespace: string) => namespaceAt(server, host, namespace),
  };
}

export type Uplink = Awaited<ReturnType<Hub['addUplink']>>;

export interface SiteOptions extends Pick<AgentOptions, 'config' | 'env' | 'program'> {
  /** Default: a bootstrap file from `hub enroll`. */
  kubeconfig?: string;
  uplink?: Uplink;
}

export type Site = Awaited<ReturnType<typeof createSite>>;

export async function createSite(hub: Hub, name: string, options: SiteOptions = {}) {
  const uplink = options.uplink ?? (await hub.addUplink());
  const kubeconfig = options.kubeconfig ?? fileWith(await hub.cli('enroll', name));
  const config = { ...options.config, hub: { kubeconfig, site: name } };
  const agent: Agent = await createAgent({ ...options, host: uplink.host, config });
  writeFileSync(join(agent.assetDir, 'kernel'), 'a kernel');
  // It asks the control socket, because polling with the command would cost a process of Node each time.
  async function link() {
    const socket = controlSocketPath(agent.stateDir);
    const curl = [
      'curl',
      '-fsS',
      '--noproxy',
      '*',
      '--unix-socket',
      socket,
      '-d',
      '[]',
      'http://agent/call/status',
    ];
    return JSON.parse(await local.run(curl)).result.peers.find(
      (peer: { name: string }) => peer.name === 'hub',
    );
  }
  const logged = (message: string) =>
    agent.logs().filter(({ msg, peer }) => peer === 'hub' && msg === message).length;
  return {
    ...agent,
    ...uplink,
    name,
    kubeconfig,
    credential: join(agent.stateDir, 'hub-credential.kubeconfig'),
    atHub: hub.at(name),
    /** The hub's entry in `pxelet status`. */
    link,
    logged,
    spec: async () => (await agent.get('pxes'))[0].spec,
    /** Cuts the link, and waits until the agent has noticed. */
    async isolate() {
      const before = logged('cannot reach the peer');
      const mend = await uplink.cut();
      await eventually(() => logged('cannot reach the peer') > before);
      return mend;
    },
    user: async (): Promise<string> =>
      (await hub.get('rolebinding', 'pxelet-site', '-n', name)).subjects[0].name,
  };
}

/** A running site whose PXE `workers` has reached the hub. */
export async function startSite(
  hub: Hub,
  name: string,
  options?: SiteOptions & { spec?: object },
): Promise<Site> {
  const site = await createSite(hub, name, options);
  await site.start();
  await site.apply(workers(options?.spec));
  await eventually(async () => conditionOf(await site.atHub.pxe(), 'Ready')?.status === 'True');
  return site;
}

export const caKeyOf = (hub: Hub) => join(dirname(hub.caFile), 'ca.key');
