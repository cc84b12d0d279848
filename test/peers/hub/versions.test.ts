/** A fleet is upgraded piece by piece. These tests follow one hub through that, in order. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { PREVIOUS_SPEC } from '../../../agent/api/compatibility.ts';
import { CRD_REVISION } from '../../../agent/api/crd.ts';
import { REQUESTS_ANNOTATION } from '../../../agent/api/requests.ts';
import { createSite, fileWith, type Hub, MAC, startHub, workers } from '../../hub/fleet.ts';
import { PXELET } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { previousRelease } from '../../lab/previous-release.ts';
import { INSTALLER, siteWithLan } from './site-with-lan.ts';

interface Schema {
  enum?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema;
}

let hub: Hub;
let released: string[];

beforeAll(async () => {
  [hub, released] = await Promise.all([startHub(), previousRelease()]);
});

const node = (n: number) => ({ name: `node-${n}`, macs: [n === 1 ? MAC : `52:54:00:00:00:0${n}`] });
const TOO_OLD = /the hub's CRDs are too old: they have revision 2.*pxelet hub enroll/;

test('a new site names a hub of the previous release as too old, installs without it, and reports once it is upgraded', async () => {
  const command = (...args: string[]) => [...released, 'hub', ...args, '--kubeconfig', hub.kubeconfig];
  const kubeconfig = fileWith(await hub.host.run(command('enroll', 'new')));
  hub.host.start(command('run'));
  const { options, install } = await siteWithLan(hub);
  const site = await createSite(hub, 'new', { ...options, kubeconfig });
  await site.start();
  await site.apply(workers({ ...INSTALLER, machines: [node(1), node(2)] }));
  await eventually(() => install(site));
  await eventually(async () => expect((await site.link()).error).toMatch(TOO_OLD));
  expect(await site.atHub.names('pxes')).toEqual([]);
  const controller = await hub.run();
  await controller.waitFor(TOO_OLD);

  await hub.cli('enroll', 'another');
  await eventually(async () => {
    expect((await site.atHub.machine()).status.phase).toBe('Installed');
    expect((await site.atHub.pxe()).status.machines).toMatchObject({ installed: 1, pending: 1 });
  });
  await site.stop();
});

test('a site of the previous release works with the new CRDs, and is named as older', async () => {
  const { options, install } = await siteWithLan(hub);
  const site = await createSite(hub, 'old', { ...options, program: released });
  const spec = { ...INSTALLER, machines: [node(1), node(2)] };
  await site.start();
  await site.apply(workers(spec));
  await eventually(() => install(site));
  await eventually(async () => (await site.atHub.machine()).status.phase === 'Installed');
  const remotely = (...args: string[]) => [
    ...PXELET,
    ...args,
    '--site',
    'old',
    '--kubeconfig',
    hub.kubeconfig,
  ];
  expect(await hub.host.attempt(remotely('get', 'machines'))).toMatchObject({
    stdout: expect.stringContaining('node-1'),
    stderr: expect.stringContaining('its agent is older'),
  });

  await site.stop();
  // The note of who asked would make that agent drop every other request in the annotation.
  await hub.host.run(remotely('adopt', ...node(3).macs, '--name', 'node-3'));
  const edited = await site.atHub.pxe();
  expect(edited.spec.machines).toHaveLength(3);
  expect(edited.metadata.annotations).not.toHaveProperty([REQUESTS_ANNOTATION]);

  site.useProgram(PXELET);
  await site.start();
  await site.atHub.patch({ spec: { machines: [node(1)] } });
  await eventually(async () => expect(await site.atHub.names('pxemachines')).toEqual(['node-1']));
  expect(await site.spec()).toEqual({ ...spec, machines: [node(1)] });
  expect((await site.atHub.machine()).status.phase).toBe('Installed');
});

test('the version check knows the fields of the previous release', async () => {
  const readable = ({ enum: choices, items, properties, additionalProperties: values }: Schema): unknown => {
    if (choices) return choices;
    if (items) return readable(items);
    if (values?.properties) return { '*': readable(values) };
    if (!properties) return true;
    return Object.fromEntries(Object.entries(properties).map(([key, field]) => [key, readable(field)]));
  };
  const crd = parse(readFileSync(join(released[1], '../../manifests/crds/pxes.pxelet.dev.yaml'), 'utf8'));
  expect(crd.metadata.annotations['pxelet.dev/revision']).toBe(String(CRD_REVISION - 1));
  expect(PREVIOUS_SPEC).toEqual(readable(crd.spec.versions[0].schema.openAPIV3Schema.properties.spec));
});
