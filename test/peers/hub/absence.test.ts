/** Whatever befalls the hub, only the deletion of a PXE itself deletes it on site. */
import { beforeAll, expect, test } from 'vitest';
import { type Hub, type Site, startHub, startSite, workers } from '../../hub/fleet.ts';
import { eventually } from '../../lab/eventually.ts';

let hub: Hub;
let site: Site;
let snapshot: string;

/** The site has an ordinary kubeconfig, whose user is bound to the shipped roles by hand. */
async function admit() {
  await hub.kubectl(['apply', '-f', 'manifests/crds', '-f', 'manifests/rbac/hub-sites.yaml']);
  await hub.kubectl([
    'create',
    'clusterrolebinding',
    'shop',
    '--clusterrole=pxelet-site-cluster',
    '--user=shop',
  ]);
  await createNamespace();
}

async function createNamespace() {
  await hub.kubectl(['create', 'namespace', 'shop']);
  await bind();
}

const bind = () =>
  hub.kubectl(['create', 'rolebinding', 'shop', '-n', 'shop', '--clusterrole=pxelet-site', '--user=shop']);
const namesOnSite = async () =>
  (await site.get('pxes')).map(({ metadata }: { metadata: { name: string } }) => metadata.name);

async function expectKept() {
  expect(await namesOnSite()).toEqual(['workers']);
  expect(await site.get('machines')).toHaveLength(1);
}

async function expectRefilled(vars: object) {
  await eventually(async () => {
    const { metadata, spec } = await site.atHub.pxe();
    expect([metadata.deletionTimestamp, spec.vars]).toEqual([undefined, vars]);
    await site.atHub.machine();
  });
  await expectKept();
}

beforeAll(async () => {
  hub = await startHub();
  await Promise.all([admit(), hub.run()]);
  site = await startSite(hub, 'shop', { kubeconfig: await hub.kubeconfigFor('shop') });
});

test('any kubeconfig works, and its expiry shows', async () => {
  const { credentialExpiresAt } = await site.link();
  const days = (credentialExpiresAt - Date.now()) / 86_400_000;
  expect(Math.round(days)).toBe(730);
  expect(await site.cli(['status'])).toMatch(/credential expires \d{4}-/);
  expect(JSON.parse(await site.cli(['status', '-o', 'json'])).peers).toMatchObject([
    { name: 'hub', credentialExpiresAt },
  ]);
});

test('a PXE that is deleted at the hub during a cut is deleted on site afterwards, and no other', async () => {
  await site.apply(workers({ machines: [{ name: 'spare-1', macs: ['52:54:00:00:00:09'] }] }, 'spare'));
  await eventually(() => site.atHub.machine('spare-1'));
  snapshot = hub.snapshot();

  const mend = await site.cut();
  await site.atHub.call('DELETE', 'pxes/spare');
  await site.restart('SIGKILL');
  await eventually(async () => (await site.link()).link === 'unreachable');
  expect(await namesOnSite()).toEqual(['spare', 'workers']);
  await mend();
  await eventually(async () => expect(await site.atHub.names('pxes')).toEqual(['workers']));
  expect(await site.atHub.names('pxemachines')).toEqual(['node-1']);
  await expectKept();
});

test('a hub that is restored undoes neither that deletion nor a later edit', async () => {
  await site.apply(workers({ vars: { after: 'snapshot' } }));
  await expectRefilled({ after: 'snapshot' });
  await hub.restore(snapshot);
  await eventually(async () => expect(await site.atHub.names('pxes')).toEqual(['workers']));
  await expectRefilled({ after: 'snapshot' });
});

test('a hub that forbids the site', async () => {
  await hub.kubectl(['delete', 'rolebinding', 'shop', '-n', 'shop']);
  await site.restart();
  await eventually(async () => expect((await site.link()).error).toContain('forbidden'));
  await site.apply(workers({ vars: { while: 'forbidden' } }));
  await expectKept();
  await bind();
  await expectRefilled({ while: 'forbidden' });
});

test('a deleted namespace goes, though the site has lost its rights in it', async () => {
  await hub.kubectl(['delete', 'namespace', 'shop', '--timeout=120s']);
  await expectKept();
  await createNamespace();
  await expectRefilled({ while: 'forbidden' });
});

test('a deleted CRD', async () => {
  await hub.kubectl(['delete', 'crd', 'pxes.pxelet.dev', '--timeout=120s']);
  await expectKept();
  await hub.kubectl(['apply', '-f', 'manifests/crds']);
  await expectRefilled({ while: 'forbidden' });
});

test('a hub that comes back empty', async () => {
  await hub.wipe();
  await expectKept();
  await admit();
  await expectRefilled({ while: 'forbidden' });
});
