/** k3s goes away, and comes back as it was, older or empty. */
import { beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../../lab/eventually.ts';
import { cut } from '../../lab/network.ts';
import { grantRoles } from '../../lab/rbac.ts';
import {
  type Cluster,
  machine,
  objectsOf,
  pxe,
  type Site,
  startCluster,
  startSite,
} from './cluster-agent.ts';

const RECOVERY_MS = 30_000;

let cluster: Cluster;
let site: Site;
let far: Site;
let mend: () => Promise<void>;

const only = (...numbers: number[]) => pxe({ policy: 'Always', machines: numbers.map((n) => machine(n)) });
const machinesIn = async (where: Site) =>
  (await where.get('pxe/tills')).spec.machines.map(({ name }) => name);

async function replaceOffline(where: Site, old: number, next: number) {
  await where.agent.apply(only(next));
  await expect(where.script(old)).rejects.toThrow('404');
  expect(await where.boot(next)).toBeDefined();
  await where.link('unreachable');
  expect(await where.agent.cli(['status'])).toMatch(/waiting: revision \d+ of tills/);
}

async function catchesUp(where: Site, n: number) {
  const start = performance.now();
  await where.hasObjects(objectsOf(n));
  expect(await machinesIn(where)).toEqual([`m${n}`]);
  expect(performance.now() - start).toBeLessThan(RECOVERY_MS);
}

beforeAll(async () => {
  cluster = await startCluster();
  [site, far] = await Promise.all([startSite(cluster, 'near'), startSite(cluster, 'far')]);
  await Promise.all([site, far].map((each) => each.apply(only(1)).then(() => each.ready())));
  // This link stays dead through two other tests, so that the agent's pauses grow to their longest.
  mend = await cut(far.network, cluster.port);
  await far.agent.apply(only(2));
});

describe('an edit boots at once, and is in k3s within 30 s of its return', () => {
  test('killed', async () => {
    await cluster.kill();
    await replaceOffline(site, 1, 2);
    await cluster.start();
    await catchesUp(site, 2);
  });

  test('hung', async () => {
    cluster.pause();
    await replaceOffline(site, 2, 3).finally(() => cluster.resume());
    await catchesUp(site, 3);
  });

  test('black-holed', async () => {
    await replaceOffline(far, 2, 3);
    await mend();
    await catchesUp(far, 3);
    await far.agent.stop();
  });
});

describe('k3s is refilled, and nothing is deleted or undone', () => {
  test('from an older snapshot', async () => {
    await site.ready();
    const snapshot = cluster.snapshot();
    await site.apply(only(4), pxe({ machines: [machine(5)] }, 'kiosks'));
    await site.hasObjects(objectsOf(4, 5));
    await site.install(5);
    await site.hasPhase(5, 'Installed');

    await cluster.restore(snapshot);
    await site.hasObjects(objectsOf(4, 5));
    expect(await machinesIn(site)).toEqual(['m4']);
    await site.hasPhase(5, 'Installed');
    expect(await site.agent.get('conflicts')).toEqual([]);
  });

  test('from nothing, CRDs and all', async () => {
    await cluster.wipe();
    expect(await site.boot(4)).toBeDefined();
    await grantRoles(cluster, site.namespace);
    await site.hasObjects(objectsOf(4, 5));
    await site.hasPhase(5, 'Installed');
    expect(await site.boot(5)).toBeUndefined();
  });

  test('after its CRDs were deleted', async () => {
    const objects = await site.objects();
    expect(objects).not.toEqual([]);
    const uids = async () => (await site.list('pxe', 'pxemachine')).map(({ metadata }) => metadata.uid);
    const [old, written] = [await uids(), site.writes().length];

    await cluster.kubectl(['delete', '--wait=false', 'crd', 'pxes.pxelet.dev', 'pxemachines.pxelet.dev']);
    await eventually(async () =>
      expect((await uids()).filter((uid) => !old.includes(uid))).toHaveLength(old.length),
    );
    expect(await site.objects()).toEqual(objects);
    const since = site.writes().slice(written);
    expect(since.filter(({ verb }) => verb === 'delete')).toEqual([]);
  });
});
