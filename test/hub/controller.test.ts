import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { eventually } from '../lab/eventually.ts';
import type { Process } from '../lab/process.ts';
import { createSite, type Hub, MAC, type Site, startHub, workers } from './fleet.ts';

let hub: Hub;
let controller: Process;
let sites: Site[];

const status = async () => (await hub.get('pxefleet', 'workers')).status;
const controllerWrites = () =>
  hub
    .writes('system:serviceaccount:kube-system:pxelet-hub')
    .filter(({ resource }) => resource === 'pxefleets');
const beat = (site: string, spec: object) =>
  hub.kubectl(['patch', 'lease', 'pxelet', '-n', site, '--type=merge', '-p', JSON.stringify({ spec })]);

beforeAll(async () => {
  hub = await startHub();
});

test('until "hub run" runs, a site says what it waits for', async () => {
  expect((await hub.tryCli(['status'])).stderr).toContain('is no hub yet');
  sites = [await createSite(hub, 'east'), await createSite(hub, 'west')];
  await Promise.all(sites.map((site) => site.start().then(() => site.apply(workers()))));
  await eventually(async () =>
    expect((await sites[0].link()).error).toContain('is "pxelet hub run" running'),
  );
  controller = await hub.run();
  await eventually(() => sites.every((site) => site.logged('connected')));
  expect((await hub.get('csr')).items).toHaveLength(2);
});

test('same-named PXEs become one PXEFleet', async () => {
  await eventually(async () =>
    expect(await status()).toMatchObject({
      sites: { total: 2, connected: 2, failing: 0 },
      machines: { total: 2, pending: 2 },
      images: [{ wanted: { sites: ['east', 'west'] }, cached: { count: 2 }, installed: { count: 0 } }],
      duplicateMacs: [{ mac: MAC, machines: ['east/node-1', 'west/node-1'] }],
    }),
  );
  const table = await hub.cli('status');
  expect(table).toMatch(/^workers +2 +2 +0 +0 +0 +2: 2 pending, 2 requested$/m);
  expect(table).toContain(`${MAC}   east/node-1, west/node-1`);
  for (const format of ['json', 'yaml'])
    expect(parse(await hub.cli('status', '-o', format))).toMatchObject({
      kind: 'List',
      items: [{ status: await status() }],
    });
});

test("silence is judged by the hub's clock, and a restart or a heartbeat writes nothing", async () => {
  await Promise.all(sites.map((site) => site.stop()));
  const writes = controllerWrites().length;
  const silent = async () => (await status()).problems.map(({ site }: { site: string }) => site);
  await beat('east', { renewTime: '1999-01-01T00:00:00.000000Z' });
  await beat('west', { renewTime: '2099-01-01T00:00:00.000000Z', leaseDurationSeconds: 1 });
  await eventually(async () => expect(await silent()).toEqual(['west']));

  expect((await controller.stop()).code).toBe(0);
  controller = await hub.run();
  await controller.waitFor('connected');
  await beat('east', { renewTime: '1999-01-01T00:01:00.000000Z' });
  await beat('west', { leaseDurationSeconds: 180 });
  await eventually(async () => expect(await silent()).toEqual([]));
  expect(controllerWrites()).toHaveLength(writes + 2);
});

test('after a clean stop, also one that emptied the Lease, the next "hub run" counts as running and another stands by', async () => {
  await controller.stop();
  expect((await hub.tryCli(['status'])).stderr).toMatch(/was last seen \d+[sm]\b/);
  await hub.kubectl([
    'patch',
    'lease',
    'pxelet-hub',
    '-n',
    'kube-system',
    '--type=merge',
    '-p',
    '{"spec":null}',
  ]);
  controller = await hub.run();
  await controller.waitFor('connected');
  expect(await hub.tryCli(['status'])).toMatchObject({ code: 0 });
  const second = await hub.run();
  await second.waitFor('standing by');
  await second.stop();
});

test('the PXEFleet goes with the last PXE', async () => {
  await hub.kubectl(['delete', 'namespace', 'west', '--timeout=120s']);
  await eventually(async () =>
    expect(await status()).toMatchObject({ sites: { total: 1 }, duplicateMacs: [] }),
  );
  await sites[0].start();
  await sites[0].atHub.call('DELETE', 'pxes/workers');
  await eventually(async () => expect((await hub.get('pxefleets')).items).toEqual([]));
});
