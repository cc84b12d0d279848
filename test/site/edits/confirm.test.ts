import { expect, test } from 'vitest';
import { machineEntries } from '../../../agent/api/spec.ts';
import { machine, pxe, startSite } from '../lone-agent.ts';

test('one "confirm" keeps a machine that only the cluster lists, and one that only the hub lists', async () => {
  const site = await startSite({
    cluster: { kubeconfig: '/none' },
    hub: { kubeconfig: '/none', site: 'shop' },
  });
  await site.apply(pxe());
  const { store, planner } = site.site();
  for (const [peer, theirs] of [
    ['cluster', machine(2)],
    ['hub', machine(3)],
  ] as const)
    store.sync[peer].updateState('workers', {
      disagreements: [{ path: ['machines', theirs.name], theirs, since: 0 }],
    });
  await planner.settled();

  await site.ask().confirm(['node-2', 'node-3']);
  const names = machineEntries(store.pxes.get('workers')!.spec).map(({ name }) => name);
  expect([names, site.ask().conflicts()]).toEqual([['node-1', 'node-2', 'node-3'], []]);
});
