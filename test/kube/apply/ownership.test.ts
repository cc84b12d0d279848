import { describe, expect, test } from 'vitest';
import { MANAGED_BY_LABEL, OWNER_LABEL, ownerLabels } from '../../../agent/api/names.ts';
import { refOf } from '../../../agent/api/object.ts';
import { desire } from '../../../agent/kube/apply/desired.ts';
import { connect, type KubeClient } from '../../../agent/kube/client.ts';
import { ConnectionError } from '../../../agent/kube/errors.ts';
import { eventually } from '../../lab/eventually.ts';
import { configMap, permit, testSignal } from '../objects.ts';
import { createSite, manifest, namesOf, type Site, useCluster, WRITES } from './applier.ts';

const cluster = useCluster();

const kubectl = ({ namespace }: Site, command: string) =>
  cluster.api.kubectl(['-n', namespace, ...command.split(' ')]);
const writesIn = (steps: string[]) => steps.filter((step) => WRITES.includes(step));
const restricted = async ({ namespace }: Site) =>
  connect(await cluster.api.kubeconfigFor(namespace), testSignal());

describe("someone else's object", () => {
  test.each([undefined, 'a', 'b'])('labelled for %s is never changed or deleted', async (labelledFor) => {
    const site = await createSite(cluster);
    const theirs = await site.bystander('taken', labelledFor);
    const applier = site.start();
    site.plans.set('b', []);
    await applier.run('a', [site.map('old')]);

    const changes = await applier.run('a', [site.map('taken')]);
    expect(changes.failures).toMatchObject([{ message: expect.stringContaining("someone else's") }]);
    expect(namesOf(changes.deleted)).toEqual(['old']);
    site.steps.length = 0;
    await site.start().run('a');
    expect(writesIn(site.steps)).toEqual([]);

    expect(await applier.run('a', [])).toMatchObject({ deleted: [], remaining: 0 });
    expect(await site.get('taken')).toEqual(theirs);
  });

  test.each(['apply', 'delete'] as const)('that replaces ours just before our %s is spared', async (step) => {
    const site = await createSite(cluster);
    const { admin } = cluster;
    await site.start().run('a', [site.map('one')]);
    let theirs;
    async function overtaken(...args: unknown[]) {
      await admin.delete(site.ref('one'), { uid: (await site.get('one'))!.metadata.uid! });
      theirs = await site.bystander('one', 'a');
      return Reflect.apply(admin[step], admin, args);
    }
    const plan = step === 'apply' ? [site.map('one', { key: 'new' })] : [];
    await site.start({ ...admin, [step]: overtaken } as KubeClient).run('a', plan);
    expect(await site.get('one')).toEqual(theirs);
  });
});

describe('a hand-over', () => {
  test.each(['aba', 'ba'])('keeps the object when the owners run in the order %s', async (order) => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.watchMaps();
    await applier.run('a', [site.map('one')]);
    const { uid } = (await site.get('one'))!.metadata;
    site.plans.set('a', []).set('b', [manifest(configMap(undefined, 'one'))]);

    const results = [];
    for (const owner of order) results.push(await applier.run(owner));

    expect(results.flatMap(({ handedOver }) => handedOver)).toEqual([site.ref('one')]);
    expect((await site.get('one'))?.metadata).toMatchObject({ uid, labels: { [OWNER_LABEL]: 'b' } });
    expect([site.rowNames('a'), site.rowNames('b')]).toEqual([[], ['one']]);
    expect(site.drifted).toContain('a');
  });

  test('waits for an owner that still wants the object, or has no plan', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.run('a', [site.map('one')]);
    const held = { failures: [{ message: expect.stringContaining('belongs to a'), retry: true }] };
    expect(await applier.run('b', [site.map('one')])).toMatchObject(held);
    site.plans.delete('a');
    expect(await applier.run('b')).toMatchObject(held);
    await applier.run('b', []);
    expect((await site.get('one'))?.metadata.labels?.[OWNER_LABEL]).toBe('a');
  });
});

describe('pruning', () => {
  test('releases what holds data, and what asks for it', async () => {
    const site = await createSite(cluster);
    const { namespace } = site;
    const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
    const annotations = { 'pxelet.dev/prune': 'disabled' };
    const labels = { mine: 'yes' };
    const objects = [
      { apiVersion: 'v1', kind: 'Namespace', metadata: { name: `${namespace}-more`, labels } },
      {
        apiVersion: 'v1',
        kind: 'PersistentVolumeClaim',
        metadata: { namespace, name: 'data', labels },
        spec,
      },
      { ...configMap(namespace, 'kept'), metadata: { namespace, name: 'kept', labels, annotations } },
    ];
    const applier = site.start();
    await applier.run('a', objects.map(manifest));
    const changes = await applier.run('a', []);
    expect(changes).toMatchObject({ released: { length: 3 }, deleted: [], failures: [], remaining: 0 });
    expect(changes.released.at(-1)?.kind).toBe('Namespace');
    for (const object of objects) {
      const live = await cluster.admin.get(refOf(object));
      expect(live).toMatchObject(object);
      expect(live?.metadata.deletionTimestamp).toBeUndefined();
      expect(Object.keys(live!.metadata.labels!).join()).not.toMatch(/pxelet|managed-by/);
    }
  });

  test('lets go of an object that has lost our labels', async () => {
    const site = await createSite(cluster);
    await site.start().run('a', [site.map('one')]);
    await kubectl(site, `label configmap one ${OWNER_LABEL}-`);
    expect(await site.start().run('a', [])).toMatchObject({ released: [site.ref('one')], remaining: 0 });
    expect((await site.get('one'))?.metadata.labels).toBeUndefined();
  });

  test('takes back what it released, unless another tool has taken it up', async () => {
    const site = await createSite(cluster);
    const object = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'rolled-back' } };
    const applier = site.start();
    await applier.run('a', [manifest(object)]);
    await applier.run('a', []);
    expect((await applier.run('a', [manifest(object)])).failures).toEqual([]);
    expect((await cluster.admin.get(refOf(object)))?.metadata.labels).toMatchObject(
      ownerLabels('a', site.namespace),
    );
    expect((await applier.run('a', [])).released).toHaveLength(1);
    await cluster.admin.mergePatch(refOf(object), {
      metadata: { labels: { 'app.kubernetes.io/managed-by': 'Helm' } },
    });
    expect((await applier.run('a', [manifest(object)])).failures).toHaveLength(1);
  });

  test('gives up what another PXE released until it is applied in our name', async () => {
    const site = await createSite(cluster);
    const plan = [manifest({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'returning' } })];
    const applier = site.start();
    await applier.run('b', plan);
    await applier.run('b', []);
    expect((await applier.run('a', plan)).failures).toHaveLength(1);
    const metadata = { name: 'returning', labels: ownerLabels('a', site.namespace) };
    const labelled = JSON.stringify({ ...plan[0].body(), metadata });
    await cluster.api.kubectl(['apply', '--server-side', '--field-manager=pxelet', '-f', '-'], labelled);
    expect((await applier.run('a')).failures).toEqual([]);
  });

  test('keeps the row of a terminating object until it is gone', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.watchMaps();
    await applier.run('a', [site.map('one')]);
    await cluster.admin.mergePatch(site.ref('one'), { metadata: { finalizers: ['example.com/hold'] } });
    expect(await applier.run('a', [])).toMatchObject({ deleted: [site.ref('one')], remaining: 1 });
    expect(await applier.run('a')).toMatchObject({ deleted: [], remaining: 1 });
    site.drifted.length = 0;
    await cluster.admin.mergePatch(site.ref('one'), { metadata: { finalizers: null } });
    await eventually(() => site.drifted.includes('a'));
    expect(await applier.run('a')).toMatchObject({ remaining: 0 });
  });

  test('tries a refused delete until it succeeds', async () => {
    const site = await createSite(cluster);
    await permit(cluster.admin, site.namespace, ['get', 'create', 'patch']);
    const applier = site.start(await restricted(site));
    await applier.run('a', [site.map('one')]);
    expect(await applier.run('a', [])).toMatchObject({ failures: [{ retry: true }], remaining: 1 });
    await permit(cluster.admin, site.namespace, ['get', 'delete']);
    expect(await applier.run('a')).toMatchObject({ deleted: [site.ref('one')], remaining: 0 });
    expect(site.rowNames()).toEqual([]);
  });

  test('is not left waiting for an object that it was never permitted to make', async () => {
    const site = await createSite(cluster);
    const applier = site.start(await restricted(site));
    expect((await applier.run('a', [site.map('one')])).failures[0].message).toContain('forbidden');
    expect(await applier.run('a', [])).toMatchObject({ failures: [], remaining: 0 });
  });
});

describe('drift', () => {
  test.each([
    'patch configmap one -p {"data":{"key":"edited"}}',
    'patch configmap one -p {"data":null}',
    'delete configmap one',
    `label configmap one ${MANAGED_BY_LABEL}- ${OWNER_LABEL}-`,
    `label configmap one --overwrite ${OWNER_LABEL}=b`,
  ])('is reported and put right after: kubectl %s', async (command) => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.watchMaps();
    await applier.run('a', [site.map('one')]);
    await kubectl(site, command);
    await eventually(() => site.drifted.includes('a'));
    expect((await applier.run('a')).failures).toEqual([]);
    const labels = ownerLabels('a', site.namespace);
    expect(await site.get('one')).toMatchObject({ data: { key: 'value' }, metadata: { labels } });
  });

  test('is not reported for our own writes', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.watchMaps();
    await applier.run('marker', [site.map('marker')]);
    await applier.run(
      'a',
      Array.from({ length: 40 }, (_, n) => site.map(`map-${n}`)),
    );
    await cluster.admin.mergePatch(site.ref('marker'), { data: { key: 'edited' } });
    await eventually(() => expect(site.drifted).toEqual(['marker']));
  });

  test('is found by reading where a watch is forbidden', async () => {
    const site = await createSite(cluster);
    await permit(cluster.admin, site.namespace, ['get', 'create', 'patch']);
    const applier = site.start(await restricted(site));
    await applier.watchMaps();
    await applier.run('a', [site.map('one')]);
    await cluster.admin.mergePatch(site.ref('one'), { data: { key: 'edited' } });
    expect((await applier.run('a')).updated).toEqual([site.ref('one')]);
  });

  test('includes a key added to a map that is ours as a whole', async () => {
    const site = await createSite(cluster);
    const spec = { clusterIP: 'None', selector: { app: 'web' } };
    const service = desire({
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { namespace: site.namespace, name: 'web' },
      spec,
    });
    await site.start().run('a', [service]);
    await kubectl(site, 'patch service web -p {"spec":{"selector":{"tier":"none"}}}');
    await site.start().run('a');
    expect((await cluster.admin.get(service.ref))?.spec).toHaveProperty('selector', { app: 'web' });
  });
});

describe('the sweep', () => {
  test('adopts what a lost store forgot, and reports what has no owner', async () => {
    const site = await createSite(cluster, {
      kinds: ['ConfigMap', 'Widget.missing.example'],
      namespaces: [],
    });
    const applier = site.start();
    await applier.run('a', [site.map('wanted'), site.map('forgotten')]);
    await applier.run('unknown', [site.map('orphan')]);
    await site.bystander('copy', 'a');
    site.inventory.commit([], site.inventory.list());

    const collections = await applier.allowedCollections();
    expect(collections).toEqual([site.maps]);
    const sweep = () => applier.sweep(collections, (owner) => owner === 'a');
    expect(await sweep()).toEqual({ adopted: ['a'], orphans: [site.ref('orphan')], skipped: [] });
    expect(await applier.run('a', [site.map('wanted')])).toMatchObject({ updated: [], failures: [] });
    expect(await site.liveNames()).toEqual(['copy', 'orphan', 'wanted']);
    expect((await sweep()).adopted).toEqual([]);
  });

  test('skips a collection that gives no answer while the server is well', async () => {
    const site = await createSite(cluster);
    const applier = site.start(cluster.admin, (step) => {
      if (step === 'list') throw new ConnectionError('no answer within 10 s');
    });
    expect((await applier.sweep([site.maps], () => true)).skipped).toEqual([site.maps]);
  });

  test('covers every kind for "*", and mentions a forbidden one once', async () => {
    const site = await createSite(cluster, { kinds: ['*'], namespaces: [] });
    await site.start().run('unknown', [site.map('orphan')]);
    site.inventory.commit([], site.inventory.list());
    await permit(cluster.admin, site.namespace, ['list']);
    const applier = site.start(await restricted(site));
    const collections = await applier.allowedCollections();
    expect(collections).toContainEqual({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      namespace: site.namespace,
    });
    expect(collections).toContainEqual({ apiVersion: 'v1', kind: 'Namespace', namespace: undefined });
    await applier.sweep(collections, () => false);
    expect((await applier.sweep(collections, () => false)).orphans).toEqual([site.ref('orphan')]);
    expect(site.logged.filter((line) => line.includes('Deployment.apps'))).toHaveLength(1);
  });
});
