/** A fleet is upgraded piece by piece. These tests follow one hub through that, in order. */
import { beforeAll, expect, test } from 'vitest';
import {
  conditionOf,
  createSite,
  fileWith,
  type Hub,
  MAC,
  type Site,
  startHub,
  workers,
} from '../../hub/fleet.ts';
import { PXELET } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { firstRelease } from '../../lab/first-release.ts';
import { INSTALLER, siteWithLan } from './site-with-lan.ts';

let hub: Hub;
let released: string[];
let newSite: Site;

beforeAll(async () => {
  [hub, released] = await Promise.all([startHub(), firstRelease()]);
});

const node = (n: number) => ({ name: `node-${n}`, macs: [n === 1 ? MAC : `52:54:00:00:00:0${n}`] });
const crdRevision = async () =>
  (await hub.get('crd', 'pxemachines.pxelet.dev')).metadata.annotations['pxelet.dev/revision'];

test('a new site gets its records and status to a hub of the first release', async () => {
  const command = (...args: string[]) => [...released, 'hub', ...args, '--kubeconfig', hub.kubeconfig];
  const kubeconfig = fileWith(await hub.host.run(command('enroll', 'new')));
  hub.host.start(command('run'));
  const { options, install } = await siteWithLan(hub);
  const config = { ...options.config, cluster: { resync: '*/3 * * * * *' } };
  const site = (newSite = await createSite(hub, 'new', { ...options, config, kubeconfig }));
  await site.start();
  await site.apply(workers({ ...INSTALLER, machines: [node(1), node(2)] }));
  await eventually(() => install(site));

  await eventually(async () => {
    expect((await site.atHub.machine()).status.install).toMatchObject({
      phase: 'Installed',
      hardware: [MAC],
    });
    expect((await site.atHub.machine('node-2')).status).toMatchObject({ phase: 'Pending' });
    const pxe = await site.atHub.pxe();
    expect(pxe.status.machines).toMatchObject({ installed: 1, pending: 1 });
    expect(conditionOf(pxe, 'Ready')).toMatchObject({ reason: 'Serving' });
  });
  expect(await crdRevision()).toBe('1');
});

test('it does so too for a PXE that this hub refuses for a new field', async () => {
  const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'kernel' } };
  await newSite.apply(workers({ k3s, machines: [{ ...node(3), installed: true }] }, 'modern'));
  await eventually(async () => {
    expect((await newSite.atHub.machine('node-3')).status.install).toMatchObject({ phase: 'Installed' });
    const [modern] = await newSite.get('pxes');
    expect(conditionOf(modern, 'Synced')).toMatchObject({
      reason: 'Refused',
      message: expect.stringContaining('spec.k3s.binary'),
    });
  });
});

test('it sends the rest once the hub is upgraded', async () => {
  await hub.cli('enroll', 'another');
  expect(Number(await crdRevision())).toBeGreaterThan(1);
  await eventually(async () => {
    expect((await newSite.atHub.machine('node-2')).status.order).toMatchObject({ macs: node(2).macs });
    expect((await newSite.atHub.pxe('modern')).spec.k3s.binary).toEqual({ path: 'kernel' });
  });
  await newSite.stop();
});

test('a site of the first release works with the new CRDs, and gives up its fields when it is upgraded', async () => {
  const { options, install } = await siteWithLan(hub);
  const site = await createSite(hub, 'old', { ...options, program: released });
  const spec = { ...INSTALLER, machines: [node(1), node(2)], vars: { a: 'first' } };
  const applyAtHub = (spec: object) =>
    hub.kubectl(['apply', '--server-side', '-n', 'old', '-f', '-'], JSON.stringify(workers(spec)));
  await site.start();
  await site.apply(workers(spec));
  await eventually(() => install(site));
  await eventually(async () => (await site.atHub.machine()).status.install.phase === 'Installed');

  // It cannot serve a field that it does not know. It says so, and keeps the field through an edit of its own.
  const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'kernel' } };
  const mend = await site.isolate();
  await site.apply(workers({ ...spec, vars: { a: 'site' } }));
  await site.atHub.patch({ spec: { k3s } });
  await mend();
  await eventually(async () => {
    const pxe = await site.atHub.pxe();
    expect(pxe.spec).toMatchObject({ k3s, vars: { a: 'site' } });
    expect(conditionOf(pxe, 'Ready')).toMatchObject({
      reason: 'Invalid',
      message: expect.stringContaining('binary'),
    });
  });

  await site.stop();
  site.useProgram(PXELET);
  await site.start();
  await eventually(async () => conditionOf(await site.atHub.pxe(), 'Ready')?.reason === 'Serving');
  await applyAtHub({ ...INSTALLER, machines: [node(1), node(2)] });
  await applyAtHub({ ...INSTALLER, machines: [node(1)] });
  await eventually(async () => expect(await site.atHub.names('pxemachines')).toEqual(['node-1']));
  expect(await site.spec()).toEqual({ ...spec, k3s, machines: [node(1)], vars: { a: 'site' } });
  expect((await site.atHub.machine()).status.install.phase).toBe('Installed');
});
