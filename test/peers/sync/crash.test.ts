/** Stops the whole agent dead at each step in turn, changes the spec while it is down, and starts it again. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { OWNER_LABEL, ownerLabels } from '../../../agent/api/names.ts';
import { machineEntries, type RawSpec } from '../../../agent/api/spec.ts';
import { commitEdits, deletePxe, livingPxe } from '../../../agent/site/edits/edits.ts';
import { setField } from '../../../agent/site/merge/fields.ts';
import { configMap } from '../../kube/objects.ts';
import { startAgent } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { createPeer, type Peer, type Server, startServer } from './peers.ts';
import { BOOT, createTestSite, type TestSite } from './synced-site.ts';
import { machine } from './two-peers.ts';

let server: Server;
beforeAll(async () => void (server = await startServer()));

const maps = (...names: string[]) => names.map((name) => JSON.stringify(configMap(undefined, name)));
const FIRST = { boot: BOOT, machines: [machine(1)], manifests: maps('old') };

/** One has the labels of the PXE's objects, and one the name of an object that it would have if it had m9. */
function addBystanders({ admin, namespace }: Peer) {
  const labels = ownerLabels('p', namespace);
  return Promise.all([
    admin.create({ ...configMap(namespace, 'copy'), metadata: { namespace, name: 'copy', labels } }),
    admin.create({ apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name: 'm9-boot' } }),
  ]);
}

async function expectObjects(peer: Peer, spec: RawSpec | undefined, bystanders: object[]) {
  const live = (await Promise.all(['ConfigMap', 'Secret', 'PXEMachine'].map(peer.list))).flat();
  const isBystander = ({ metadata }: (typeof live)[number]) => ['copy', 'm9-boot'].includes(metadata.name);
  const planned = [
    ...machineEntries(spec ?? {}).flatMap(({ name }) => [`PXEMachine ${name}`, `Secret ${name}-boot`]),
    ...((spec?.manifests ?? []) as string[]).map((text) => `ConfigMap ${JSON.parse(text).metadata.name}`),
  ];
  const ours = live.filter((object) => !isBystander(object));
  expect(ours.map(({ kind, metadata }) => `${kind} ${metadata.name}`).sort()).toEqual(planned.sort());
  for (const { metadata } of ours) expect(metadata.labels?.[OWNER_LABEL]).toBe('p');
  expect(live.filter(isBystander)).toEqual(bystanders);
}

const save = ({ site }: TestSite, spec: RawSpec) => commitEdits(site, [{ name: 'p', spec }]);
const stored = ({ site }: TestSite) => livingPxe(site, 'p')?.spec;

interface Scenario {
  /** What is at rest before it begins. */
  from?: RawSpec;
  /** Done with the link cut, so that each run has the same work ahead of it. */
  act(agent: TestSite, peer: Peer): Promise<unknown>;
  /** Changes the spec after the crash, before the link is back. Gives what it must come to. */
  sequel(agent: TestSite, peer: Peer): Promise<RawSpec | undefined>;
  /** The writes among its steps. */
  writes: string[];
}

const LAST = { boot: BOOT, machines: [machine(3)], manifests: maps('last') };
const APPLIES = ['apply PXEMachine', 'apply Secret', 'apply ConfigMap', 'patch PXE status'];
const PRUNES = ['delete PXEMachine', 'delete Secret', 'delete ConfigMap'];

const SCENARIOS: Record<string, Scenario> = {
  'a PXE is created on site': {
    act: (agent) => save(agent, FIRST),
    sequel: (agent) => save(agent, LAST).then(() => LAST),
    writes: ['create PXE', ...APPLIES],
  },
  'both sides edit': {
    from: FIRST,
    async act(agent, peer) {
      await save(agent, { ...FIRST, machines: [machine(2)] });
      await peer.edit('p', (spec) => ({ ...spec, manifests: maps('new'), vars: { during: 'cluster' } }));
    },
    async sequel(agent, peer) {
      // Going back is the edit that a stale base would take for none.
      await save(agent, { ...stored(agent), machines: FIRST.machines });
      await peer.edit('p', (spec) => setField(spec, ['vars', 'after'], 'cluster'));
      return { ...FIRST, manifests: maps('new'), vars: { during: 'cluster', after: 'cluster' } };
    },
    writes: ['patch PXE', ...APPLIES, ...PRUNES],
  },
  'kubectl deletes': {
    from: FIRST,
    act: async (_, peer) => peer.delete((await peer.get('p'))!),
    sequel: (agent) => save(agent, LAST).then(() => LAST),
    writes: [...PRUNES, 'mergePatch PXE'],
  },
  'the site deletes': {
    from: FIRST,
    act: ({ site }) => deletePxe(site, 'p'),
    sequel: async () => undefined,
    writes: ['delete PXE', ...PRUNES, 'mergePatch PXE'],
  },
};

/** A point is a step and its number among those of its name: writes that run side by side have no order. */
async function crashAt(point: string | undefined, { from, act, sequel }: Scenario): Promise<string[]> {
  const cluster = await createPeer(server);
  const bystanders = await addBystanders(cluster);
  const agent = createTestSite({ cluster });
  const rest = (spec?: RawSpec) => agent.settle(() => expectObjects(cluster, spec, bystanders));
  const passed: string[] = [];
  try {
    await agent.start();
    if (from) await save(agent, from);
    await rest(from);
    agent.cut('cluster');
    await act(agent, cluster);

    agent.onStep = (step) => {
      passed.push(`${step} #${passed.filter((other) => other.startsWith(`${step} #`)).length + 1}`);
      if (passed.at(-1) === point) agent.crash();
    };
    agent.mend('cluster');
    await agent.settle(() => expectObjects(cluster, stored(agent), bystanders));

    agent.onStep = () => {};
    agent.cut('cluster');
    await agent.start();
    const expected = await sequel(agent, cluster);
    agent.mend('cluster');
    await rest(expected);
    expect(stored(agent)).toEqual(expected);
    expect(agent.site.store.inventory.cluster.list('p').length).toBe(expected ? 3 : 0);
    expect((await cluster.get('p'))?.spec).toEqual(expected);
    return passed;
  } catch (error) {
    throw new Error(`stopped ${point}, the last of: ${passed.join(', ')}`, { cause: error });
  } finally {
    await agent.stop();
  }
}

test.each(Object.keys(SCENARIOS))('stopped dead at every step after %s', async (name) => {
  const scenario = SCENARIOS[name];
  const untried = await crashAt(undefined, scenario);
  const points: string[] = [];
  const work = async () => {
    for (let point; (point = untried.shift());) {
      // A run may need one pass fewer than the first did.
      if ((await crashAt(point, scenario)).at(-1) === point) points.push(point);
    }
  };
  await Promise.all([work(), work(), work(), work()]);

  const steps = ['commit', ...scenario.writes].flatMap((step) => [`before ${step} #1`, `after ${step} #1`]);
  expect(points).toEqual(expect.arrayContaining([...steps, 'after commit #2']));
  console.info(`${name}: ${points.length} crash points`);
});

test('the built agent is killed in the middle of an apply, a prune and a finalizer', async () => {
  const cluster = await createPeer(server);
  const { namespace, admin, api } = cluster;
  const bystanders = await addBystanders(cluster);
  const agent = await startAgent({
    config: { cluster: { kubeconfig: api.kubeconfig, namespace, allowKinds: ['ConfigMap'] } },
  });
  writeFileSync(join(agent.assetDir, 'kernel'), 'a kernel');
  const many = (prefix: string) => ({
    ...FIRST,
    manifests: maps(...Array.from({ length: 60 }, (_, index) => `${prefix}${index}`)),
  });
  const replace = (spec: RawSpec) => cluster.edit('p', () => spec);

  async function killAtFirst(type: string, act: () => Promise<unknown>) {
    const collection = { apiVersion: 'v1', kind: 'ConfigMap', namespace };
    const { resourceVersion } = await admin.list(collection);
    const options = { signal: AbortSignal.timeout(100_000), silenceMs: 100_000, keepAliveMs: 100_000 };
    const killed = (async () => {
      for await (const event of admin.events(collection, { resourceVersion }, options))
        if (event.type === type) return agent.kill();
      throw new Error(`no ConfigMap was ${type}`);
    })();
    await Promise.all([act(), killed]);
  }

  async function restartWith(spec: RawSpec | undefined) {
    await agent.start();
    await eventually(async () => {
      await expectObjects(cluster, spec, bystanders);
      expect((await cluster.get('p'))?.spec).toEqual(spec);
    });
  }

  await killAtFirst('ADDED', () => cluster.create('p', many('a')));
  await replace(many('b'));
  await restartWith(many('b'));

  await killAtFirst('DELETED', () => replace(LAST));
  await replace({ ...many('b'), machines: [machine(2)] });
  await restartWith({ ...many('b'), machines: [machine(2)] });

  await killAtFirst('DELETED', () => api.kubectl(['delete', 'pxe', 'p', '-n', namespace, '--wait=false']));
  await restartWith(undefined);
  await agent.stop();
});
