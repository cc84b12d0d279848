/** Cases that random histories meet too rarely, or that lie outside the model. */
import { beforeAll, expect, test } from 'vitest';
import { leaseRef } from '../../../agent/api/lease.ts';
import { FINALIZER } from '../../../agent/api/names.ts';
import { refOf } from '../../../agent/api/object.ts';
import { eventually } from '../../lab/eventually.ts';
import { type Server, startServer } from './peers.ts';
import { BOOT, netboot } from './synced-site.ts';
import { siteWithTwoPeers } from './two-peers.ts';

let server: Server;
beforeAll(async () => void (server = await startServer({ controllerManager: true })));

const specOf = (a: string) => ({ boot: BOOT, vars: { a } });

async function syncedSite() {
  const { agent, cluster, hub, save, stored } = await siteWithTwoPeers(server, specOf('first'));

  async function quarrelWithCluster() {
    agent.cut('cluster');
    await save(specOf('site'));
    await cluster.edit('p', () => specOf('cluster'));
    agent.mend('cluster');
    await eventually(() => agent.site.conflicts(stored()!).length === 1);
    await agent.settle();
  }
  return { agent, cluster, hub, save, stored, quarrelWithCluster };
}

test('a namespace that was deleted during an outage is let go, and then refilled with its last edit', async () => {
  const { agent, cluster, stored } = await syncedSite();
  agent.cut('cluster');
  const { metadata } = await cluster.edit('p', () => specOf('last'));
  await server.api.kubectl(['delete', 'namespace', cluster.namespace, '--wait=false']);
  await eventually(async () => {
    expect((await cluster.get('p'))?.metadata).toMatchObject({
      deletionTimestamp: expect.anything(),
      finalizers: [FINALIZER],
    });
    expect(await server.api.kubectl(['get', 'leases', '-n', cluster.namespace, '-o', 'name'])).toBe('');
  });
  agent.mend('cluster');
  await eventually(
    async () => expect([undefined, metadata.uid]).not.toContain((await cluster.get('p'))?.metadata.uid),
    150_000,
  );
  await agent.settle();
  expect(stored()?.spec).toEqual(specOf('last'));
});

test("a deletion at the hub does not take the cluster's side of a conflict with it", async () => {
  const { agent, cluster, hub, stored, quarrelWithCluster } = await syncedSite();
  await quarrelWithCluster();
  await hub.delete((await hub.get('p'))!);
  await agent.settle();
  expect(stored()?.spec).toEqual(specOf('site'));
  expect((await cluster.get('p'))?.spec).toEqual(specOf('cluster'));
});

test('a peer that is restored or emptied gets its side of a conflict back, and its labels', async () => {
  const { agent, cluster, save, quarrelWithCluster } = await syncedSite();
  const snapshot = await cluster.readKeys();
  await save(specOf('first'), { labels: { rack: '7' } });
  await agent.settle();
  await quarrelWithCluster();
  for (const keys of [snapshot, new Map()]) {
    agent.cut('cluster');
    await agent.drained();
    await cluster.writeKeys(keys);
    agent.mend('cluster');
    await agent.settle();
    expect(await cluster.get('p')).toMatchObject({
      metadata: { labels: { rack: '7' } },
      spec: specOf('cluster'),
      status: { conflicts: [{ siteValue: '"site"', peerValue: '"cluster"' }] },
    });
  }
});

test('a conflict stands when one side goes back to the old value, and ends when it adopts the other', async () => {
  const { agent, cluster, save, stored, quarrelWithCluster } = await syncedSite();
  await quarrelWithCluster();
  await save(specOf('first'));
  await agent.settle();
  expect(agent.site.conflicts(stored()!)).toMatchObject([{ ours: 'first', theirs: 'cluster' }]);
  await cluster.edit('p', () => specOf('first'));
  await agent.settle();
  expect(agent.site.conflicts(stored()!)).toEqual([]);
});

test('a deletion from which our finalizer was removed deletes nothing, also while another holds the copy', async () => {
  const { agent, cluster, stored } = await syncedSite();
  agent.cut('cluster');
  await agent.drained();
  const ref = refOf((await cluster.get('p'))!);
  await cluster.delete(
    await server.admin.mergePatch(ref, { metadata: { finalizers: ['example.com/other'] } }),
  );
  agent.mend('cluster');
  await eventually(() => agent.site.peers.get('cluster')?.link === 'connected');
  await server.admin.mergePatch(ref, { metadata: { finalizers: [] } });
  await agent.settle();
  expect(stored()?.spec).toEqual(specOf('first'));
});

test('an agent that has lost the site at the hub starts no install', async () => {
  const { agent, hub, save } = await syncedSite();
  await save({ boot: BOOT, machines: [{ name: 'node-1', macs: ['52:54:00:00:00:01'] }] });
  await agent.settle();
  await server.admin.mergePatch(leaseRef(hub.namespace), { spec: { holderIdentity: 'new-box' } });
  await agent.start();
  await eventually(() => agent.site.peers.get('hub')?.link === 'displaced');
  expect(netboot(agent, '525400000001')).toBe(false);

  await server.admin.mergePatch(leaseRef(hub.namespace), { spec: { holderIdentity: null } });
  await agent.settle();
  expect(netboot(agent, '525400000001')).toBe(true);
});
