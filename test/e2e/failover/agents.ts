/** Agents that share a site, and what its machines see of them. The test's process must have entered `lan.switch`. */
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { bindUdp } from '../../../agent/lib/linux/sockets.ts';
import { decodeMessage, encodeMessage, type Message } from '../../../agent/netboot/dhcp/codec.ts';
import { addressOption, OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { createAgent, PXELET } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, BRIDGE, type Lan, SERVER_NETWORK } from '../../lab/lan.ts';
import { connect, createNamespace, type Namespace } from '../../lab/network.ts';
import { fetchUnchecked } from '../../lab/tls.ts';
import { type Fields, message } from '../../netboot/dhcp/responder.ts';
import { standInInstaller } from '../../site/installer/box.ts';
import { HTTP_PORT } from '../scripted-node.ts';

export type Member = Awaited<ReturnType<typeof createMember>>;

export const SERVING = {
  networks: [{ ...SERVER_NETWORK, interface: '192.0.2.0/24', unknown: 'inspect' }],
  http: { port: HTTP_PORT },
};

export async function addHost(lan: Lan, name: string, address: string): Promise<Namespace> {
  const host = await createNamespace(name);
  await connect(host, { name: 'eth0', address: `${address}/24` }, lan.switch, { name, bridge: BRIDGE });
  return host;
}

/** An agent with `cluster.failover`, on a host of this name. It is not started yet. */
export async function createMember(
  name: string,
  { host, address }: { host: Namespace; address: string },
  kubeconfig: string,
  config: object = {},
) {
  const agent = await createAgent({
    host,
    program: ['unshare', '--uts', 'sh', '-c', 'hostname "$0" && exec "$@"', name, ...PXELET],
    config: {
      ...SERVING,
      installerDir: standInInstaller(),
      cluster: { kubeconfig, failover: true },
      ...config,
    },
  });
  const isInStep = async () => /^this agent is a standby of [^,]*\n$/.test(await agent.admin('/readyz'));
  /** The role that it last logged. Reading the log starts no process. */
  const role = () =>
    agent.process()?.running()
      ? agent
          .logs()
          .findLast(({ msg }) => /^(standing by|this agent is (no longer )?active)$/.test(String(msg)))?.msg
      : undefined;
  return { ...agent, name, host, address, isInStep, isActive: () => role() === 'this agent is active' };
}

/** Waits until one is active with the Lease and the others are in step. Gives the active one first. */
export function settled(members: Member[]): Promise<Member[]> {
  return eventually(async () => {
    const [active, ...more] = members.filter((member) => member.isActive());
    if (!active || more.length > 0) throw new Error(`${more.length + Number(!!active)} agents are active`);
    const standbys = members.filter((member) => member !== active);
    for (const standby of standbys)
      if (!(await standby.isInStep())) throw new Error(`${standby.name} is behind`);
    const { peers } = JSON.parse(await active.cli(['status', '-o', 'json']));
    if (peers[0].link !== 'connected')
      throw new Error(`${active.name} has no link to k3s: ${peers[0].error}`);
    return [active, ...standbys];
  });
}

/** Broadcasts a DHCP message, and gives the answers that arrive within `waitMs`. */
export async function broadcast(type: Message['type'], mac: string, fields?: Fields, waitMs = 1000) {
  const socket = await bindUdp({ interface: BRIDGE, port: 68, shared: true });
  const [xid, replies] = [randomInt(2 ** 31), [] as { type?: string; server: string; address: string }[]];
  socket.on('message', (packet) => {
    const reply = decodeMessage(packet) as Message;
    const server = reply.xid === xid && addressOption(reply.options, OPTION.serverId);
    if (server) replies.push({ type: reply.type, server, address: reply.yiaddr });
  });
  socket.send(encodeMessage({ ...message(type, mac, fields), xid, broadcast: true }), 67, '255.255.255.255');
  await sleep(waitMs);
  socket.close();
  return replies;
}

/** Gets a lease, asking for the address `requested` first. */
export const lease = (mac: string, requested?: string) =>
  eventually(async () => {
    const [offer] = await broadcast('discover', mac, { requested });
    const [ack] = await broadcast('request', mac, { requested: offer.address, server: offer.server });
    if (ack.type !== 'ack') throw new Error(`${ack.server} refuses ${offer.address}`);
    return ack;
  });

const PASSER_BY = '02:00:00:00:99:99';

export const servingNow = async (waitMs?: number) =>
  (await broadcast('discover', PASSER_BY, {}, waitMs)).map(({ server }) => server);

/** For a played box: it stays with one agent until that fails, and then turns to the one that answers DHCP. */
export function followingFetch(address?: string): typeof fetchUnchecked {
  return async (url, init, key) => {
    const known = (address ??= (await servingNow())[0]);
    if (!known) throw new Error('no agent answers');
    const signal = AbortSignal.timeout(10_000);
    return fetchUnchecked(url.replace(AGENT_ADDRESS, known), { ...init, signal }, key).catch(
      (error: unknown) => {
        address = undefined;
        throw error;
      },
    );
  };
}

/** For a failed test: the end of each agent's log. */
export function printLogs(members: Member[]): void {
  for (const member of members) console.log(member.name, member.process()?.output().slice(-8000));
}
