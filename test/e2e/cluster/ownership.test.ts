/** Who holds a namespace, and what goes when a PXE, a namespace or the store does. */
import { beforeAll, describe, expect, test } from 'vitest';
import { ownerLabels } from '../../../agent/api/names.ts';
import { grant } from '../../../agent/api/rbac.ts';
import { eventually, eventuallyFails } from '../../lab/eventually.ts';
import { grantRoles } from '../../lab/rbac.ts';
import {
  type Cluster,
  configMap,
  createSite,
  machine,
  objectsOf,
  pxe,
  type Site,
  startCluster,
  startSite,
} from './cluster-agent.ts';

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster({ controllerManager: true });
});

const isGone = (site: Site, what: string) => eventuallyFails(() => site.get(what), /404/);

describe.concurrent('ownership', () => {
  test('a deleted PXE stops booting at once, and is pruned when its finalizer is first', async () => {
    const site = await startSite(cluster, 'finalizer');
    const metadata = { name: 'tills', finalizers: ['example.com/first'] };
    await site.apply({ ...pxe({ machines: [machine(1)], manifests: [configMap('mine')] }), metadata });
    await site.ready();
    const { finalizers } = (await site.get('pxe/tills')).metadata;
    expect(finalizers).toEqual(['example.com/first', 'pxelet.dev/cleanup']);
    await site.patch('pxe/tills', { metadata: { finalizers: [...finalizers, 'example.com/last'] } });

    await site.delete('pxe/tills');
    expect(await site.ready('Deleting')).toContain('waits for the finalizer example.com/first');
    await expect(site.script(1)).rejects.toThrow('404');
    expect(await site.objects()).toEqual(['ConfigMap/mine', ...objectsOf(1)]);

    await site.patch('pxe/tills', { metadata: { finalizers: ['pxelet.dev/cleanup', 'example.com/last'] } });
    await eventually(async () =>
      expect((await site.get('pxe/tills')).metadata.finalizers).toEqual(['example.com/last']),
    );
    expect(await site.objects()).toEqual([]);

    await site.patch('pxe/tills', { metadata: { finalizers: [] } });
    await isGone(site, 'pxe/tills');
    expect(await site.agent.get('pxes')).toEqual([]);
  });

  test.for(['running', 'stopped'])(
    'a namespace deleted with the agent %s goes, while the site keeps its PXE and refills a new one',
    async (state) => {
      const site = await startSite(cluster, `doomed-${state}`);
      await site.apply(pxe({ policy: 'Always', machines: [machine(1)] }));
      await site.ready();

      if (state === 'stopped') await site.agent.stop();
      await site.apply(pxe({ policy: 'Always', machines: [machine(1), machine(2)] }));
      await site.delete(`namespace/${site.namespace}`);
      if (state === 'stopped') {
        await eventually(async () => expect(await site.list('rolebinding', 'lease')).toEqual([]));
        await site.agent.start();
      }
      await isGone(site, `namespace/${site.namespace}`);
      expect(await site.boot(2)).toBeDefined();
      await eventually(async () => expect((await site.status()).peers[0].error).toContain('pxelet setup'));

      await grantRoles(cluster, site.namespace);
      await site.hasObjects(objectsOf(1, 2));
    },
  );

  test('a lost store is refilled, reinstalls nothing, and sweeps only what is surely its own', async () => {
    const site = await startSite(cluster, 'lost');
    const machines = [machine(1), machine(2), machine(3)];
    await site.apply(
      pxe({ machines, manifests: [configMap('forgotten')] }),
      pxe({ manifests: [configMap('orphan')] }, 'vanished'),
    );
    await Promise.all([site.ready(), site.ready('Serving', 'vanished')]);
    await site.install(1);
    await site.hasPhase(1, 'Installed');
    const { labels } = (await site.get('configmap/forgotten')).metadata;
    await site.apply(JSON.parse(configMap('lookalike', undefined, { labels })));

    await site.loseStore();
    await site.apply(pxe({ machines: [machine(1), machine(2)], manifests: [] }));
    await site.patch('pxe/vanished', { metadata: { finalizers: [] } });
    await site.delete('pxe/vanished');
    await site.agent.start();
    // Even the first answer must not boot an installer.
    expect(await eventually(() => site.script(1))).not.toContain('kernel');

    await site.hasObjects([...objectsOf(1, 2), 'ConfigMap/lookalike', 'ConfigMap/orphan']);
    expect((await site.status()).peers[0].orphans).toEqual(['ConfigMap lost/orphan']);
    // The lost store may have installed the second machine too, and your own installer leaves no stamp.
    expect([await site.boot(1), await site.boot(2)]).toEqual([undefined, undefined]);
    await site.agent.cli(['confirm', 'm2']);
    expect(await site.boot(2)).toBeDefined();
  });

  test('a kind that could not be listed at first is swept at a later resync', async () => {
    const config = { allowKinds: ['ServiceAccount'], resync: '* * * * * *' };
    const site = await createSite(cluster, 'late-sweep', { cluster: config });
    const labels = ownerLabels('tills', site.namespace);
    const forgotten = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'forgotten', labels } };
    await site.kubectl(
      ['apply', '--server-side', '--field-manager=pxelet', '-f', '-'],
      JSON.stringify(forgotten),
    );
    await site.start();
    await site.apply(pxe());
    await site.ready();

    const rules = [{ apiGroups: [''], resources: ['serviceaccounts'], verbs: ['*'] }];
    for (const object of grant(site.namespace, 'manifests', rules, site.namespace))
      await cluster.kubectl(['create', '-f', '-'], JSON.stringify(object));
    await isGone(site, 'serviceaccount/forgotten');
  });

  test('a second agent serves nothing until it takes over, and then the first gives way', async () => {
    const first = await startSite(cluster, 'held', { hostname: 'first' });
    await first.apply(pxe({ machines: [machine(1), machine(2)] }));
    await first.ready();
    await first.install(1);
    await first.hasPhase(1, 'Installed');

    const second = await createSite(cluster, 'held', { hostname: 'second' });
    await second.agent.start();
    await second.link('displaced');
    expect(await second.agent.cli(['status'])).toMatch(
      /serves nothing, because the agent on first\/.*\n.*--take-over/,
    );
    await expect(second.script(2)).rejects.toThrow('Failed to connect');

    const { spec: snapshot } = await first.get('lease/pxelet');
    await second.agent.stop();
    await second.start(['--take-over']);
    expect(await eventually(() => second.script(2))).not.toContain('kernel');
    await second.agent.cli(['confirm', 'm2']);
    expect(await second.script(2)).toContain('kernel');
    expect(await second.boot(1)).toBeUndefined();
    await first.link('displaced');
    await expect(first.script(2)).rejects.toThrow('Failed to connect');

    // A k3s that is restored to before the take-over.
    await first.agent.stop();
    await first.patch('lease/pxelet', { spec: snapshot });
    await eventually(async () =>
      expect((await first.get('lease/pxelet')).spec.holderIdentity).toMatch(/^second/),
    );

    // A service has a fixed command line, so `setup` stores the take-over, for one start.
    await first.agent.cli(['setup', '--take-over', '--no-cluster', '--no-start']);
    await first.start();
    await second.link('displaced');
    await second.agent.stop();
    await second.start(['--take-over']);
    await first.agent.restart();
    await first.link('displaced');
  });
});
