/** Three servers, each with an etcd member, an API server and an agent. The active agent's box loses power. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { leaseHolder, leaseRef } from '../../../agent/api/lease.ts';
import { agentGroup } from '../../../agent/api/rbac.ts';
import { createMember, type Member, servingNow, settled } from '../../e2e/failover/agents.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { apiUrl, createK3sServers } from '../../lab/k3s-servers.ts';
import { createLan, type Lan } from '../../lab/lan.ts';
import { whileIn } from '../../lab/network.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { agentUser, grantRoles } from '../../lab/rbac.ts';
import { smallImage } from '../../lab/small-image.ts';
import { CLUSTER_PARTS } from '../cluster.ts';
import { isReady } from '../is-ready.ts';
import { memoryMiB } from '../load.ts';
import { once, type Row, type Sample } from '../row.ts';
import { startMirror } from '../uplink.ts';
import { macOf } from '../wire.ts';

const ADDRESSES = ['192.0.2.11', '192.0.2.12', '192.0.2.13'];
/** The wait before memory is measured, so that the agents are idle. */
const REST_MS = 20_000;
const ASK_EVERY_MS = 200;

const residentMiB = (agent: Member) => memoryMiB(agent.process().pid, 'VmRSS');

async function startSite(lan: Lan, source: object) {
  const { servers } = await createK3sServers(lan, ADDRESSES);
  const members: Member[] = [];
  const startServer = (at: number) =>
    servers[at].start({
      'node-name': `server-${at}`,
      token: 'made-up',
      server: at ? apiUrl(ADDRESSES[0]) : undefined,
    });
  for (const [at, server] of servers.entries()) {
    await startServer(at);
    const kubeconfig = await server.kubeconfigFor(agentUser(), [agentGroup('pxelet')]);
    members.push(await createMember(`server-${at}`, server, kubeconfig));
  }
  await grantRoles(servers[0]);
  await members[0].start();
  const machines = [1, 2, 3].map((n) => ({ name: `node-${n}`, macs: [macOf(n)] }));
  await members[0].apply(pxeNamed('nodes', { image: { source }, machines }));
  await eventually(() => isReady(members[0].stateDir));
  for (const member of members.slice(1)) member.launch();
  return { servers, members, startServer };
}

const run = once(async (rounds: number) => {
  const lan = await createLan();
  const mirror = await startMirror(lan);
  const image = join(tempDir('image'), 'disk.img');
  await smallImage(image);
  return whileIn(lan.switch, async () => {
    const { servers, members, startServer } = await startSite(lan, mirror.publish(image));
    const samples: Sample[] = [];
    for (let round = 0; round < Math.min(rounds, 5); round++) {
      const [active, ...standbys] = await settled(members);
      await sleep(REST_MS);
      const memory = {
        'active MiB': residentMiB(active),
        'standby MiB': Math.max(...standbys.map(residentMiB)),
      };
      const at = members.indexOf(active);

      const startMs = performance.now();
      await Promise.all([active.kill(), servers[at].stop()]);
      const hasLease = async (address: string) => {
        const lease = await servers[ADDRESSES.indexOf(address)].api.get(leaseRef('pxelet'));
        return leaseHolder(lease)?.startsWith(`server-${ADDRESSES.indexOf(address)}/`) === true;
      };
      await eventually(async () => {
        const [address] = await servingNow(ASK_EVERY_MS);
        return address !== undefined && hasLease(address);
      });
      samples.push({ value: (performance.now() - startMs) / 1000, ...memory });

      await startServer(at);
      active.launch();
    }
    await settled(members);
    return { samples, ...mirror.sentBytes(ADDRESSES[0]) };
  });
});

export const failoverRows: Row[] = [
  {
    ...CLUSTER_PARTS,
    name: 'failover',
    title: "From a power cut of the active agent's server to a DHCP offer from another that has the Lease",
    unit: 's',
    target: 30,
    measure: async (rounds) => ({ pxelet: (await run(rounds)).samples }),
  },
  {
    ...CLUSTER_PARTS,
    name: 'uplink-standby',
    title: "What the two standbys download from the image's URL, also after they take over",
    unit: 'bytes',
    target: 0,
    async measure(rounds) {
      const { toOthers, toAgent } = await run(rounds);
      return { pxelet: [{ value: toOthers, 'by the first agent': toAgent }] };
    },
  },
];
