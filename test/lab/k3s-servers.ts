/**
 * k3s servers on the lab's LAN: each is a network namespace with a real etcd member and a real kube-apiserver, under
 * one CA. Founding and joining follow k3s's pkg/etcd/etcd.go. The test's process must have entered `lan.switch`.
 */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectKube, type KubeClient } from '../../agent/kube/client.ts';
import { apiServerCommand, flagsOf, kubeconfigsOf, THRIFTY_GO } from './apiserver.ts';
import { defer, tempDir } from './cleanup.ts';
import { askEtcd, clientUrl, listMembers, type Member, peerUrl, startMember } from './etcd-member.ts';
import { eventually } from './eventually.ts';
import { reconcileMembers, serverMetadata } from './k3s-members.ts';
import { BRIDGE, type Lan } from './lan.ts';
import { connect, createNamespace } from './network.ts';
import { issue } from './pki.ts';
import { local, type Process } from './process.ts';
import { tool } from './tools.ts';

const NODE = { apiVersion: 'v1', kind: 'Node' };
const PORT = 6443;
/** k3s and Kubernetes take up to a minute to notice that a server is down. */
const UNNOTICED_MS = 2000;

/** The keys of k3s's config.yaml that matter here. `cluster-init` is not one, since `server` overrides it. */
export interface K3sConfig {
  'node-name': string;
  server?: string;
  token?: string;
}

export const apiUrl = (address: string) => `https://${address}:${PORT}`;
const nodeNameOf = ({ name = '' }: Member) => name.replace(/-[^-]*$/, '');

export type K3sServers = Awaited<ReturnType<typeof createK3sServers>>;
export type K3sServer = K3sServers['servers'][number];

/** Creates the servers, and starts none. */
export async function createK3sServers(lan: Lan, addresses: string[]) {
  const dir = tempDir('k3s');
  const ca = await issue(dir, 'ca', '/CN=lab-ca');
  const done = new AbortController();
  /** The node name of each server that has founded a cluster. Members and quorum are tracked for the first cluster only. */
  const founders: string[] = [];
  /** Each stop or removal that left too few voters running. */
  const quorumLosses: string[] = [];
  let token: string | undefined;

  async function createServer(address: string, index: number) {
    const host = await createNamespace('server');
    await connect(host, { name: 'eth0', address: `${address}/24` }, lan.switch, {
      name: `server${index}`,
      bridge: BRIDGE,
    });
    const tls = await issue(dir, address, '/CN=k3s', ca, `subjectAltName=IP:${address}`);
    const { kubeconfigFor } = kubeconfigsOf(apiUrl(address), ca);
    const kubeconfig = await kubeconfigFor('admin', ['system:masters']);
    const api = await connectKube(kubeconfig, done.signal);
    /** What is on its disk. */
    let data: { member: string; isOfFirstCluster: boolean; isRemoved?: boolean } | undefined;
    let hasNode = false;
    let running: { etcd: Process; api?: Process; serves?: boolean } | undefined;
    let stoppedMs = -Infinity;

    const runEtcd = (member: string, others: Member[]) =>
      (running = { etcd: startMember(host, address, member, join(dir, member), others) });

    async function joinThrough(config: K3sConfig, member: string): Promise<void> {
      const members = await eventually(async () => {
        const target = servers.find((each) => apiUrl(each.address) === config.server);
        if (!target?.serves()) throw new Error(`${config.server} does not answer`);
        if (config.token !== token) throw new Error('the token is wrong');
        const present = await listMembers(target.address);
        if (present.some((each) => nodeNameOf(each) === config['node-name'])) {
          server.refusals++;
          throw new Error(`${config['node-name']} is refused as a duplicate`);
        }
        await askEtcd(target.address, 'cluster/member/add', {
          peerURLs: [peerUrl(address)],
          isLearner: true,
        });
        return present;
      });
      data = { member, isOfFirstCluster: true };
      runEtcd(member, members);
      await eventually(async () => {
        const { ID } = (await membersNow()).find(({ name }) => name === member)!;
        await askEtcd(serving().address, 'cluster/member/promote', { ID });
      });
    }

    async function startEtcd(config: K3sConfig): Promise<void> {
      // A member that finds itself removed drops its data at the next start.
      if (data && !data.isRemoved) return void runEtcd(data.member, []);
      const member = `${config['node-name']}-${randomUUID().slice(0, 8)}`;
      if (config.server) return joinThrough(config, member);
      data = { member, isOfFirstCluster: founders.push(config['node-name']) === 1 };
      token ??= config.token;
      runEtcd(member, []);
    }

    async function registerNode(name: string, nodeInfo: object): Promise<void> {
      const metadata = serverMetadata(data!.member, address);
      await eventually(async () => {
        if (!(await api.get({ ...NODE, name })))
          return api.create({ ...NODE, metadata: { name, ...metadata } });
        if (!hasNode) throw new Error(`the Node ${name} has another node password`);
        return api.mergePatch({ ...NODE, name }, { metadata });
      });
      hasNode = true;
      const status = { addresses: [{ type: 'InternalIP', address }], nodeInfo };
      await eventually(() => api.mergePatch({ ...NODE, name }, { status }, 'status'));
    }

    const server = {
      address,
      host,
      api,
      kubeconfigFor,
      /** How often it was refused because its old member still existed. */
      refusals: 0,
      member: () => data?.member,
      isMember: () => running !== undefined && data?.isOfFirstCluster === true && !data.isRemoved,
      serves: (): boolean => server.isMember() && running?.serves === true,
      seemsUp: () => running !== undefined || performance.now() - stoppedMs < UNNOTICED_MS,
      markRemoved: () => void (data!.isRemoved = true),
      kubectl: (args: string[], stdin?: string) =>
        local.run([tool('kubectl'), ...flagsOf({ kubeconfig, 'cache-dir': dir }), ...args], {
          ...THRIFTY_GO,
          stdin,
        }),
      /** Resolves when it has its Node. `nodeInfo` is what its kubelet reports. */
      async start(config: K3sConfig, nodeInfo: object = {}): Promise<void> {
        await host.ip('link set eth0 up');
        await startEtcd(config);
        const flags = flagsOf({
          'etcd-servers': clientUrl(address),
          'bind-address': address,
          'secure-port': PORT,
        });
        await eventually(() => {
          // It exits if etcd has no quorum for 20 s, where k3s goes on waiting.
          if (!running!.api?.running())
            running!.api = host.start([...apiServerCommand(ca, tls), ...flags], THRIFTY_GO);
          return api.request('GET', '/readyz');
        }, 180_000);
        await registerNode(config['node-name'], nodeInfo);
        running!.serves = true;
      },
      /** A power cut: its connections stay open at the other end, and nothing answers. */
      async stop(): Promise<void> {
        if (!running) return;
        const members = server.isMember() ? await listMembers(address) : undefined;
        const { etcd, api: apiServer } = running;
        [running, stoppedMs] = [undefined, performance.now()];
        if (members) checkQuorum(members, `${address} stopped`);
        await host.ip('link set eth0 down');
        await Promise.all([etcd.stop('SIGKILL'), apiServer?.stop('SIGKILL')]);
      },
      wipe: () => void ([data, hasNode] = [undefined, false]),
    };
    return server;
  }

  const servers: Awaited<ReturnType<typeof createServer>>[] = [];
  for (const [index, address] of addresses.entries()) servers.push(await createServer(address, index));

  const serverOf = ({ name }: Member) => servers.find((server) => server.member() === name);
  const membersNow = () => listMembers(serving().address);

  function serving() {
    const server = servers.find((each) => each.serves());
    if (!server) throw new Error('no server of the cluster is up');
    return server;
  }

  function checkQuorum(members: Member[], event: string): void {
    const voters = members.filter(({ isLearner }) => !isLearner);
    const up = voters.filter((member) => serverOf(member)?.isMember()).length;
    if (up * 2 <= voters.length) quorumLosses.push(`${event}, which left ${up} of ${voters.length} voters`);
  }

  async function remove(member: Member): Promise<void> {
    const { address } = servers.find((each) => each.serves() && each !== serverOf(member)) ?? serving();
    const { members } = await askEtcd(address, 'cluster/member/remove', { ID: member.ID });
    serverOf(member)?.markRemoved();
    checkQuorum(members, `${member.name} was removed`);
  }

  async function lead(): Promise<void> {
    const answers = (member: Member) => serverOf(member)?.seemsUp() ?? false;
    const round = async () =>
      reconcileMembers(serving().api, async () => ({ members: await membersNow(), remove, answers }));
    // A round fails while a server goes down or etcd elects a leader, and the next one makes up for it.
    while (!done.signal.aborted)
      await round()
        .catch(() => {})
        .then(() => sleep(250));
  }

  defer(() => done.abort());
  void lead();
  return {
    servers,
    founders,
    quorumLosses,
    /** The node names of the voting members, in order. */
    voters: async () =>
      (await eventually(membersNow))
        .filter(({ isLearner }) => !isLearner)
        .map(nodeNameOf)
        .sort(),
    /** As admin, at a server that is up. */
    ask: <T>(call: (api: KubeClient) => Promise<T>) => eventually(() => call(serving().api)),
  };
}
