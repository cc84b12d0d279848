/** Upgrades, restarts and repairs, on one real API server. The agent's death is in e2e/cluster/restarts.test.ts. */
import { rmSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../lab/eventually.ts';
import { sleepingPod } from '../lab/nodes.ts';
import { grantRoles } from '../lab/rbac.ts';
import { type Server, startServer } from '../peers/sync/peers.ts';
import { loadScript } from '../site/firmware.ts';
import { type ClusterSite, imageOf, MINUTE, startClusterSite } from './cluster-site.ts';

let server: Server;
beforeAll(async () => void (server = await startServer({ nodes: true })));

const POD = { apiVersion: 'v1', kind: 'Pod', namespace: 'default' };
const podExists = async (name: string) => Boolean(await server.admin.get({ ...POD, name }));
const isCordoned = async (box) => (await box.node()).spec.unschedulable === true;
const starts = ({ boxes }: ClusterSite) => boxes.map((box) => box.starts);

/** With no grace period, an eviction needs no kubelet. */
async function runPod(name: string, node: string, isOwned = true, terminationGracePeriodSeconds = 0) {
  // Any owner that exists will do, and one that does not would have the pod collected.
  const { uid } = (await server.admin.get({ apiVersion: 'v1', kind: 'Namespace', name: 'default' }))!
    .metadata;
  const owner = { apiVersion: 'v1', kind: 'Namespace', name: 'default', uid, controller: true };
  const metadata = { ownerReferences: isOwned ? [owner] : [] };
  const pod = sleepingPod(name, node, { app: name });
  const spec = { ...pod.spec, terminationGracePeriodSeconds };
  await eventually(() => server.admin.create({ ...pod, metadata: { ...pod.metadata, ...metadata }, spec }));
  const status = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
  await server.admin.mergePatch({ ...POD, name }, { status }, 'status');
}

async function upgrade(site: ClusterSite, kernel: string) {
  await site.change({ boot: imageOf(kernel) });
  await site.ask().upgrade('workers');
}

test.concurrent('an upgrade drains, restarts and reinstalls one node after the other', async () => {
  const site = await startClusterSite(server, 'turn', 3);
  const seen: object[] = [];
  for (const box of site.boxes) {
    await runPod(`on-${box.name}`, box.name);
    box.onDown = async () => {
      const others = site.boxes.filter((other) => other !== box && other.bootId).length;
      seen.push({ cordoned: await isCordoned(box), pod: await podExists(`on-${box.name}`), others });
    };
  }
  site.boxes[0].bmc.refusesOverride = 'openly';
  await upgrade(site, 'kernel-2');
  await site.settled();
  expect(seen).toEqual(Array(3).fill({ cordoned: true, pod: false, others: 2 }));
  expect(site.boxes.map(({ installs }) => installs)).toEqual(Array(3).fill(['kernel', 'kernel-2']));
  expect(starts(site)).toEqual([2, 2, 2]);
  await server.api.kubectl([
    'wait',
    '-n',
    'turn',
    'pxemachine',
    '--all',
    '--for=condition=Healthy',
    '--timeout=100s',
  ]);
  const events = await server.api.get('events', '-n', 'turn');
  expect(events.items.map(({ reason }) => reason)).toContain('Restarting');
});

test.concurrent(
  'a disruption budget halts it and uncordons; then an image that never joins halts it',
  async () => {
    const site = await startClusterSite(server, 'halt', 2);
    const [first, second] = site.boxes;
    await runPod('till', first.name);
    await server.api.kubectl(['create', 'pdb', 'till', '--selector=app=till', '--min-available=1']);
    await upgrade(site, 'kernel-2');
    await eventually(() => isCordoned(first));
    await site.elapse(10 * MINUTE);
    await site.waits(second.name, `restarts are halted at ${first.name}`);
    expect(site.status(first.name).halted).toContain('the pod default/till is held by a disruption budget');
    // The halt is committed before the uncordon.
    await eventually(async () => !(await isCordoned(first)));
    expect([await podExists('till'), starts(site)]).toEqual([true, [1, 1]]);

    // The halt disarms it, also when it goes down later.
    await first.hang();
    await eventually(() => site.health(first.name).status === 'False');
    await site.ask().power(first.name, 'cycle');
    await eventually(() => site.health(first.name).status === 'True');
    expect([first.installs, site.status(first.name).halted]).toEqual([['kernel'], expect.any(String)]);

    await server.api.kubectl(['delete', 'pdb', 'till']);
    first.broken.push('kernel-2');
    await site.ask().upgrade('workers');
    await eventually(() => site.status(first.name).restart?.step === 'join');
    await site.elapse(15 * MINUTE);
    await site.waits(second.name, `halted, because ${first.name} has not joined`);
    expect([site.health(first.name).reason, starts(site)]).toEqual(['NeverJoined', [3, 1]]);

    await upgrade(site, 'kernel');
    await site.settled();
    expect([first.installs, second.installs]).toEqual([['kernel', 'kernel-2', 'kernel'], ['kernel']]);
  },
);

test.concurrent(
  'a machine that comes back from its disk halts it, which says how far the boot got',
  async () => {
    const site = await startClusterSite(server, 'disk', 1);
    const [box] = site.boxes;
    const halts = (reason: RegExp) => eventually(() => expect(site.status(box.name).halted).toMatch(reason));
    box.failingBoot = async () => {};
    await upgrade(site, 'kernel-2');
    await halts(/from its disk: it asked for no network boot/);
    box.failingBoot = () => loadScript(site, box.mac);
    await site.ask().upgrade('workers');
    await halts(/from its disk: its network boot broke off after it fetched boot.ipxe/);
    await eventually(async () => !(await isCordoned(box)));
    expect([box.starts, box.installs]).toEqual([3, ['kernel']]);
  },
);

test.concurrent('no node is restarted without the role, or with k3s away', async () => {
  const site = await startClusterSite(server, 'held', 1, ['agent', 'join', 'crds']);
  const [box] = site.boxes;
  await site.ask().restart([box.name]);
  await site.waits(box.name, 'lacks the drain role');

  await site.k3s(false);
  await site.waits(box.name, 'k3s is unreachable');
  expect([await isCordoned(box), box.starts]).toEqual([false, 1]);

  // A cordon that a person has set outlasts the restart.
  await server.api.kubectl(['cordon', box.name]);
  await grantRoles(server.api, 'held', ['drain']);
  await site.k3s(true);
  const waitsOn = (check: () => unknown) => eventually(() => (site.pass(20_000), check()));
  await waitsOn(() => box.starts === 2 || site.status(box.name).restart !== undefined);
  await eventually(() => box.starts === 2 && !site.status(box.name).restart);
  expect([await isCordoned(box), box.installs]).toEqual([true, ['kernel']]);
});

test.concurrent('a repair cycles one dead machine, twice at most, and wipes nothing', async () => {
  const site = await startClusterSite(server, 'mend', 2);
  const [first, second] = site.boxes;
  await site.change({ repair: {}, install: {} });
  first.broken.push('kernel');
  await Promise.all([first.hang(), second.hang()]);
  await eventually(() => site.boxes.every(({ name }) => site.health(name).status === 'False'));
  await site.elapse(10 * MINUTE);
  await site.waits(first.name, '2 machines are unhealthy');
  await site.k3s(false);
  await site.waits(first.name, 'k3s is unreachable');
  expect(starts(site)).toEqual([1, 1]);

  await site.ask().power(second.name, 'cycle');
  await site.k3s(true);
  for (const count of [2, 3]) {
    await eventually(() => first.starts === count && site.status(first.name).restart?.step === 'join');
    await site.elapse(10 * MINUTE);
  }
  await site.waits(first.name, 'still down after 2 power cycles');
  expect([starts(site), first.installs]).toEqual([[3, 2], ['kernel']]);

  first.broken.pop();
  await site.ask().power(first.name, 'cycle');
  await site.settled();
  await site.ask().power(first.name, 'off');
  await eventually(() => site.health(first.name).status === 'False');
  await site.elapse(10 * MINUTE);
  await site.waits(first.name, 'switched off by hand');
});

test.concurrent('a repair that is cut short switches on a machine that goes off late', async () => {
  const site = await startClusterSite(server, 'late', 1);
  const [box] = site.boxes;
  Object.assign(box.bmc, {
    resetTypes: ['On', 'ForceOff'],
    hangsOn: /ForceOff/,
    changeMs: MINUTE,
    hidesChange: true,
  });
  await site.change({ repair: { attempts: 1 } });
  await box.hang();
  await eventually(() => site.health(box.name).status === 'False');
  await site.elapse(10 * MINUTE);
  await eventually(() => box.bmc.requests.includes('Reset ForceOff'));
  await site.restart();
  await eventually(() => site.status(box.name).restart?.step === 'join');
  box.bmc.changeMs = 0;
  box.bmc.finishChange();
  await site.settled();
  expect([box.starts, box.installs]).toEqual([2, ['kernel']]);
});

test.concurrent(
  'after "kubectl delete node" a machine is unhealthy, and joins again without a wipe',
  async () => {
    const site = await startClusterSite(server, 'gone', 1);
    const [box] = site.boxes;
    await server.api.kubectl(['delete', 'node', box.name]);
    await server.api.kubectl([
      'wait',
      '-n',
      'gone',
      `pxemachine/${box.name}`,
      '--for=condition=Healthy=false',
      '--timeout=100s',
    ]);
    await site.ask().restart([box.name]);
    await site.settled();
    expect([box.starts, box.installs]).toEqual([2, ['kernel']]);
  },
);

test.concurrent('a restart whose network boot could not be set says so when it halts', async () => {
  const site = await startClusterSite(server, 'unset', 1);
  const [box] = site.boxes;
  Object.assign(box, { failingBoot: async () => {} }).bmc.refusesOverride = 'openly';
  await upgrade(site, 'kernel-2');
  await eventually(() =>
    expect(site.status(box.name).halted).toMatch(
      /came back from its disk: its one-time network boot could not be set: .* is read-only/,
    ),
  );
});

test.concurrent("a BMC that hangs does not hold up another machine's restart", async () => {
  const site = await startClusterSite(server, 'hung', 2);
  const [hung, healthy] = site.boxes;
  Object.assign(hung.bmc, { hangsOn: /GET/, requests: [] });
  await site.ask().restart([hung.name]);
  await eventually(() => hung.bmc.requests.length > 0);
  await site.ask().restart([healthy.name]);
  await eventually(() => healthy.starts === 2);
  // Its last try has not even begun.
  expect(hung.bmc.requests.length).toBeLessThan(3);
});

test.concurrent('a store that is lost during a drain leaves no cordon, and restarts nothing', async () => {
  const site = await startClusterSite(server, 'lost', 1);
  const [box] = site.boxes;
  await runPod('stays', box.name);
  await server.api.kubectl(['create', 'pdb', 'stays', '--selector=app=stays', '--min-available=1']);
  await site.ask().restart([box.name]);
  await eventually(() => isCordoned(box));
  await eventually(
    async () => (await server.api.get('-n', 'lost', 'pxe/workers')).spec.machines[0].restart === 1,
  );
  await site.restart(() => rmSync(site.stateDir, { recursive: true }));
  await site.settled();
  await site.elapse(MINUTE);
  const { restart, waiting } = site.status(box.name);
  expect([restart, waiting, box.starts]).toEqual([undefined, undefined, 1]);
});

test.concurrent('a drain waits for a pod that has no controller, unless it is forced', async () => {
  const site = await startClusterSite(server, 'bare', 1);
  const [box] = site.boxes;
  await runPod('bare', box.name, false);
  await site.ask().restart([box.name]);
  await eventually(() => isCordoned(box));
  await site.elapse(10 * MINUTE);
  await eventually(() => expect(site.status(box.name).halted).toContain('default/bare has no controller'));
  expect([await podExists('bare'), box.starts]).toEqual([true, 1]);

  await site.change({ install: { drain: { force: true } } });
  await site.ask().restart([box.name]);
  await eventually(() => box.starts === 2);
  expect(await podExists('bare')).toBe(false);
});

test.concurrent('a drain waits until the kubelet has cleaned up after an evicted pod', async () => {
  const site = await startClusterSite(server, 'slow', 1);
  const [box] = site.boxes;
  const fail = (name: string) =>
    server.admin.mergePatch({ ...POD, name }, { status: { phase: 'Failed' } }, 'status');
  await runPod('long-ended', box.name, false, 30);
  await fail('long-ended');
  await runPod('database', box.name, true, 30);
  await site.ask().restart([box.name]);
  await eventually(async () =>
    expect(await server.admin.get({ ...POD, name: 'database' })).toHaveProperty('metadata.deletionTimestamp'),
  );
  await fail('database');
  await site.elapse(10 * MINUTE);
  await eventually(() =>
    expect(site.status(box.name).halted).toMatch(/: the pod default\/database is stopping$/),
  );
  expect(box.starts).toBe(1);

  await server.api.kubectl(['delete', 'pod', 'database', '--force']);
  await site.ask().restart([box.name]);
  await eventually(() => box.starts === 2);
});

test.concurrent('a local volume holds a reinstall, and labels and taints outlast it', async () => {
  const site = await startClusterSite(server, 'data', 1);
  const [box] = site.boxes;
  const volume = { apiVersion: 'v1', kind: 'PersistentVolume', name: 'data' };
  const affinity = { key: 'kubernetes.io/hostname', operator: 'In', values: [box.name] };
  await server.admin.create({
    ...{ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: 'data' } },
    spec: {
      ...{ capacity: { storage: '1Gi' }, accessModes: ['ReadWriteOnce'], local: { path: '/var/lib/data' } },
      claimRef: { namespace: 'shop', name: 'db' },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [affinity] }] } },
    },
  });
  await server.admin.mergePatch(volume, { status: { phase: 'Bound' } }, 'status');
  await server.api.kubectl(['label', 'node', box.name, 'aisle=7', 'node-role.kubernetes.io/till=true']);
  await server.api.kubectl(['taint', 'node', box.name, 'tills=only:NoSchedule']);
  await eventually(() => expect(site.status(box.name).data).toEqual(['the local volume of shop/db']));
  await site.ask().reinstall(box.name);
  await site.elapse(MINUTE);
  expect([site.status(box.name).waiting, box.starts]).toEqual([expect.stringContaining('shop/db'), 1]);

  await site.ask().confirm([box.name]);
  await eventually(() => box.installs.length === 2);
  await site.settled();
  await eventually(async () =>
    expect(await box.node()).toMatchObject({
      metadata: { labels: { aisle: '7', 'node-role.kubernetes.io/till': 'true' } },
      spec: { taints: expect.arrayContaining([{ key: 'tills', value: 'only', effect: 'NoSchedule' }]) },
    }),
  );
});

test.concurrent(
  'neither a renamed machine nor one that a person has cordoned and shut down is repaired',
  async () => {
    const site = await startClusterSite(server, 'left', 2);
    const [first, second] = site.boxes;
    const [entry, other] = site.ask().pxes()[0].spec.machines;
    await site.change({ repair: {}, machines: [{ ...entry, name: 'left-renamed' }, other] });
    await server.api.kubectl(['cordon', second.name]);
    second.turn(false);
    await eventually(() => site.health(second.name).status === 'False');
    await site.elapse(30 * MINUTE);
    await site.waits(second.name, 'someone has cordoned its Node');
    expect([site.health('left-renamed').status, first.starts, second.starts]).toEqual(['True', 1, 1]);
  },
);
