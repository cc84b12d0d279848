import { describe, expect, test } from 'vitest';
import { refOf } from '../../../agent/api/object.ts';
import { desire, identityOf } from '../../../agent/kube/apply/desired.ts';
import { isUnreachable } from '../../../agent/kube/errors.ts';
import { digest } from '../../../agent/lib/json.ts';
import { previewObjects } from '../../../agent/site/edits/render.ts';
import { eventually } from '../../lab/eventually.ts';
import { pxe } from '../../site/lone-agent.ts';
import { configMap, widget, widgetCrd } from '../objects.ts';
import { createSite, manifest, namesOf, useCluster, WRITES } from './applier.ts';

const cluster = useCluster();

const secret = (name: string, fields: object) =>
  manifest({ apiVersion: 'v1', kind: 'Secret', metadata: { name }, ...fields });
const saying = (text: string, retry: boolean) => ({ message: expect.stringContaining(text), retry });

test('a digest ignores the order of keys, and an identity the version', () => {
  expect(digest({ a: 1, b: { c: 2, d: 3 } })).toBe(digest({ b: { d: 3, c: 2 }, a: 1 }));
  expect(digest({ a: [1, 2] })).not.toBe(digest({ a: [2, 1] }));
  const identity = (apiVersion: string) => identityOf(refOf(widget(apiVersion, 'here', 'one')));
  expect(identity('a.example/v1')).toBe(identity('a.example/v2'));
  expect(identity('a.example/v1')).not.toBe(identity('b.example/v1'));
});

describe('a reconcile', () => {
  test('commits first, and takes one request to create or update', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.watchMaps();
    site.steps.length = 0;
    expect(namesOf((await applier.run('a', [site.map('one'), site.map('two')])).created)).toEqual([
      'one',
      'two',
    ]);
    expect(site.steps.splice(0)).toEqual(['commit', 'apply', 'apply', 'commit']);
    const changes = await applier.run('a', [site.map('one', { other: 'value' })]);
    expect(changes).toMatchObject({ updated: [site.ref('one')], deleted: [site.ref('two')], remaining: 0 });
    expect(site.steps).toEqual(['commit', 'apply', 'get', 'delete', 'commit']);
    expect((await site.get('one'))?.data).toEqual({ other: 'value' });
    expect(site.logged.at(-1)).toContain(`"deleted":["ConfigMap ${site.namespace}/two"]`);
  });

  test('writes nothing at rest, after a restart, or when others add fields', async () => {
    const site = await createSite(cluster);
    // The server respells the quantity and fills in defaults.
    const spec = { limits: [{ type: 'Container', max: { cpu: 0.5 } }] };
    const limits = manifest({ apiVersion: 'v1', kind: 'LimitRange', metadata: { name: 'limits' }, spec });
    await site.start().run('a', [site.map('one')]);
    await site.start().run('b', [limits]);
    const applier = site.start();
    await applier.watchMaps();
    site.steps.length = 0;
    await applier.run('a');
    expect(site.steps).toEqual([]);

    await cluster.api.kubectl([
      '-n',
      site.namespace,
      'annotate',
      'configmap/one',
      'limitrange/limits',
      'seen=yes',
    ]);
    await eventually(() => site.drifted.includes('a'));
    for (const owner of 'aab') await applier.run(owner);
    expect(site.steps).toEqual(['get', 'get']);
  });

  test('stops writing once its plan is superseded, and prunes only when asked', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.run('a', [site.map('old')]);
    site.steps.length = 0;
    const plan = Array.from({ length: 30 }, (_, n) => site.map(`new-${n}`));
    const changes = await applier.reconcile('a', plan, {
      prune: true,
      stale: () => site.steps.includes('apply'),
    });
    expect(changes).toMatchObject({ created: { length: 1 }, deleted: [], remaining: 1 });
    expect(await applier.reconcile('a', [], { prune: false })).toMatchObject({ deleted: [], remaining: 31 });
    await applier.run('a', []);
    expect([await site.liveNames(), site.rowNames()]).toEqual([[], []]);
  });

  test('does not keep another owner waiting behind a large one', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    const large = applier.run(
      'a',
      Array.from({ length: 200 }, (_, n) => site.map(`map-${n}`)),
    );
    await applier.run('b', [site.map('urgent')]);
    expect(site.steps.filter((step) => WRITES.includes(step)).length).toBeLessThan(150);
    expect((await large).created).toHaveLength(200);
  });
});

describe('manifests', () => {
  test("arrive whole: a NetworkPolicy's from, and a CRD and Namespace with their first object", async () => {
    const site = await createSite(cluster);
    const spec = { podSelector: {}, ingress: [{ from: [{ ipBlock: { cidr: '192.0.2.0/24' } }] }] };
    const objects = [
      widget('whole.example/v1', 'whole', 'first'),
      {
        apiVersion: 'networking.k8s.io/v1',
        kind: 'NetworkPolicy',
        metadata: { namespace: 'whole', name: 'in' },
        spec,
      },
      widgetCrd('whole.example'),
      { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'whole' } },
    ];
    expect((await site.start().run('a', objects.map(manifest))).failures).toEqual([]);
    for (const object of objects) expect(await cluster.admin.get(refOf(object))).toMatchObject(object);
  });

  test('get the namespace that their kind calls for', async () => {
    const site = await createSite(cluster, { kinds: ['*'], namespaces: [] });
    const global = widget('global.example/v1', 'needless', 'one');
    const plan = [configMap(undefined, 'one'), global, widgetCrd('global.example', ['v1'], 'Cluster')];
    const { created, failures } = await site.start().run('a', plan.map(manifest));
    expect(failures).toEqual([]);
    expect(created).toContainEqual(site.ref('one'));
    expect(created).toContainEqual({ apiVersion: global.apiVersion, kind: 'Widget', name: 'one' });
    expect(await site.start().run('a')).toMatchObject({ created: [], deleted: [], remaining: 0 });
  });

  test('are held to the allow lists, and the other objects are not', async () => {
    const site = await createSite(cluster, {
      kinds: ['ConfigMap', 'Namespace'],
      namespaces: ['kube-public'],
    });
    const { created, failures } = await site
      .start()
      .run('a', [
        secret('kind', {}),
        manifest(configMap('kube-system', 'namespace')),
        manifest({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'itself' } }),
        manifest(configMap(undefined, '..')),
        manifest(configMap(undefined, 'twice', { key: 'other' })),
        manifest(configMap('kube-public', 'allowed')),
        desire(configMap('kube-system', 'built-in')),
        site.map('twice'),
      ]);
    expect(failures).toMatchObject([
      saying('add Secret to cluster.allowKinds', false),
      saying('add kube-system to cluster.allowNamespaces', false),
      saying('add itself to cluster.allowNamespaces', false),
      saying('may not be empty', false),
      saying('named twice', false),
    ]);
    expect(namesOf(created)).toEqual(['allowed', 'built-in', 'twice']);
    expect(site.rowNames()).toEqual(namesOf(created));
  });

  test('that fail hold up only their own pruning; any other failure holds up all', async () => {
    const site = await createSite(cluster);
    const applier = site.start();
    await applier.run('a', [site.map('boot'), manifest(configMap(undefined, 'extra'))]);
    const typo = { ...configMap(site.namespace, 'typo'), dta: {} };
    const failures = [saying('.dta', false)];
    expect(await applier.run('a', [desire(typo)])).toMatchObject({ failures, deleted: [] });
    expect(await applier.run('a', [manifest(typo)])).toMatchObject({ failures, deleted: [site.ref('boot')] });
    const unknown = await applier.run('a', [manifest(widget('none.example/v1', undefined, 'one'))]);
    expect(unknown).toMatchObject({ failures: [saying('install its CRD', true)], deleted: [] });
    expect(await applier.run('a', [])).toMatchObject({ deleted: [site.ref('extra')], remaining: 0 });
  });

  test('report a change of an immutable field', async () => {
    const site = await createSite(cluster);
    const frozen = (key: string) => [manifest({ ...configMap(undefined, 'one', { key }), immutable: true })];
    await site.start().run('a', frozen('old'));
    const live = await site.get('one');
    expect((await site.start().run('a', frozen('new'))).failures).toMatchObject([saying('new name', false)]);
    expect(await site.get('one')).toEqual(live);
  });
});

test('what kubectl get exported is applied as a manifest', async () => {
  const [source, site] = [await createSite(cluster), await createSite(cluster)];
  const kubectl = (line: string) => cluster.api.kubectl(['-n', source.namespace, ...line.split(' ')]);
  await kubectl('create configmap map --from-literal=key=value --save-config');
  await kubectl('create deployment web --image=example');
  await kubectl('create job once --image=example');
  await kubectl('create service clusterip front --tcp=80');
  await kubectl('create service clusterip headless --clusterip=None');
  const exported = await kubectl('get configmap,deployment,job,service -o yaml --show-managed-fields');

  const manifests = [exported.replaceAll(source.namespace, site.namespace)];
  const { objects } = previewObjects([pxe({ machines: [], manifests })]);
  expect(JSON.stringify(objects)).not.toMatch(/uid|resourceVersion|managedFields|"status"|last-applied/);
  expect(objects.find(({ metadata }) => metadata.name === 'headless')!.spec).toMatchObject({
    clusterIP: 'None',
  });
  const { created } = await site.start().run('a', objects.map(manifest));
  expect(namesOf(created)).toEqual(['front', 'headless', 'map', 'once', 'web']);
});

describe('a Secret', () => {
  test('loses a key that its stringData drops', async () => {
    const site = await createSite(cluster);
    await site.start().run('a', [secret('one', { stringData: { kept: 'ä', dropped: 'x' } })]);
    await site.start().run('a', [secret('one', { stringData: { kept: 'ä' }, data: { raw: 'AA==' } })]);
    const live = await cluster.admin.get({ ...site.ref('one'), kind: 'Secret' });
    expect(live?.data).toEqual({ kept: Buffer.from('ä').toString('base64'), raw: 'AA==' });
  });

  test('that is refused has the field named, and not its value', async () => {
    const site = await createSite(cluster);
    const { failures } = await site
      .start()
      .run('a', [
        secret('number', { data: { pin: 86753090 } }),
        secret('text', { stringData: { pin: 86753090 } }),
        secret('key', { stringData: { 'the pin': '86753090' } }),
      ]);
    expect(failures).toMatchObject(Array(3).fill(saying('pin', false)));
    expect(JSON.stringify([failures, site.logged])).not.toContain('86753090');
  });
});

describe('a kind', () => {
  async function siteWithWidget(group: string) {
    const site = await createSite(cluster);
    const object = widget(`${group}/v1`, site.namespace, 'one');
    const crd = await cluster.admin.apply(widgetCrd(group, ['v1', 'v2']));
    await eventually(() => cluster.admin.resource(object).then(Boolean));
    await site.start().run('a', [manifest(object)]);
    const versionGone = () =>
      eventually(() =>
        cluster.admin.request('GET', `/apis/${group}/v1`).then(
          () => false,
          () => true,
        ),
      );
    return { site, object, crd, versionGone };
  }

  test('that changes version keeps its object', async () => {
    const { site, object } = await siteWithWidget('moves.example');
    const changes = await site.start().run('a', [manifest({ ...object, apiVersion: 'moves.example/v2' })]);
    expect(changes).toMatchObject({ created: [], deleted: [], failures: [], remaining: 0 });
  });

  test('is pruned through the version that is still served', async () => {
    const { site, object, versionGone } = await siteWithWidget('ages.example');
    await cluster.admin.apply(widgetCrd('ages.example', ['v2']));
    await versionGone();
    await eventually(async () => (await site.start().run('a', [])).remaining === 0);
    expect(await cluster.admin.get({ ...refOf(object), apiVersion: 'ages.example/v2' })).toBeUndefined();
  });

  test('that is gone takes its rows with it', async () => {
    const { site, crd, versionGone } = await siteWithWidget('goes.example');
    await cluster.admin.delete(refOf(crd), { uid: crd.metadata.uid! });
    await versionGone();
    expect(await site.start().run('a', [])).toMatchObject({ deleted: [], failures: [], remaining: 0 });
  });

  test('whose API is down keeps its rows, and holds up no other kind', async () => {
    const site = await createSite(cluster);
    const ref = refOf(widget('down.example/v1', site.namespace, 'one'));
    // An aggregated API whose Service does not exist.
    const service = { namespace: site.namespace, name: 'absent' };
    const spec = {
      group: 'down.example',
      version: 'v1',
      groupPriorityMinimum: 1,
      versionPriority: 1,
      service,
    };
    const metadata = { name: 'v1.down.example' };
    await cluster.admin.create({
      apiVersion: 'apiregistration.k8s.io/v1',
      kind: 'APIService',
      metadata,
      spec,
    });
    await eventually(() => cluster.admin.resource(ref).then(() => false, isUnreachable));
    await site.start().run('a', [manifest(configMap(undefined, 'other'))]);
    site.inventory.commit([{ owner: 'a', identity: identityOf(ref), ref, group: 'manifests' }]);
    const changes = await site.start().run('a', []);
    expect(changes).toMatchObject({ deleted: [site.ref('other')], failures: [{ ref }], remaining: 1 });
    expect(await site.start().allowedCollections()).toContainEqual({ ...site.maps, namespace: undefined });
  });
});

test('with the peer away a reconcile throws, and the deletes wait in the inventory', async () => {
  const site = await createSite(cluster);
  await site.start().run('a', [site.map('old')]);
  await cluster.api.kill();
  await expect(site.start().run('a', [manifest(configMap(undefined, 'new'))])).rejects.toSatisfy(
    isUnreachable,
  );
  expect(site.rowNames()).toEqual(['new', 'old']);
});
