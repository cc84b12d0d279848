/** `spec.upgrade`, and the health that an upgrade goes by. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { install, post, powerOn } from '../firmware.ts';
import { BOOT, machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

const MINUTE = 60_000;
const K3S = { server: 'https://192.0.2.2:6443' };
const NEW = { ...BOOT, kernel: { path: 'kernel-2' } };
const machines = [machine(1), machine(2), machine(3, { installed: true })];
const booted = async (site: TestSite, n: number) => (await powerOn(site, macOf(n))).booted;
const ordered = (site: TestSite) =>
  site
    .ask()
    .machines()
    .flatMap(({ metadata, status }) => (status.order ? metadata.name : []));
const wiped = (result) => result.wipes.map(({ machine }) => machine);
const health = (site: TestSite, name?: string) => site.status(name).conditions![1];
const node = (n: number, uid = 'old', ready = true) => ({ name: `node-${n}`, uid: `${uid}-${n}`, ready });

async function installedSite(spec = {}, config = {}) {
  const site = await startSite(config);
  await site.apply(pxe({ machines, ...spec }));
  for (const n of [1, 2]) await install(site, macOf(n));
  return site;
}

test('a new image reinstalls nothing, and raising upgrade reinstalls each outdated machine once', async () => {
  const site = await installedSite();
  const four = [...machines, machine(4)];
  await site.apply(pxe({ machines: four, boot: NEW }));
  await install(site, macOf(4));
  expect(ordered(site)).toEqual([]);

  expect(wiped((await site.ask().upgrade('workers', true))[0])).toEqual(['node-1', 'node-2']);
  expect(ordered(site)).toEqual([]);
  expect(wiped((await site.ask().upgrade('workers'))[0])).toEqual(['node-1', 'node-2']);
  await site.restart();
  expect(site.status()).toMatchObject({ armed: true, order: { cause: 'Upgrade', upgrade: 1 } });
  const { done, booted: first } = await powerOn(site, macOf(1));
  expect([first, await booted(site, 2)]).toEqual(['kernel-2', 'disk']);
  await post(done);
  await install(site, macOf(2));

  // Neither a further image, nor a counter that goes down and up again, asks for more.
  for (const upgrade of [1, 0, 1]) await site.receive(pxe({ machines: four, upgrade }));
  for (const n of [1, 2, 3, 4]) expect(await booted(site, n)).toBe('disk');
});

test('raising upgrade along with a new image waits for that image, and names the disks that it wipes', async () => {
  const site = await installedSite();
  const later = { ...BOOT, kernel: { path: 'later' } };
  await site.receive(pxe({ machines, boot: later, upgrade: 1 }));
  expect(await booted(site, 1)).toBe('disk');
  expect(site.status().waiting).toMatch(/not in effect yet/);
  // It turns out to be the image that they have.
  writeFileSync(join(site.assetDir, 'later'), 'kernel');
  await site.restart();
  expect(ordered(site)).toEqual([]);

  expect(wiped(await site.apply(pxe({ machines, boot: later, upgrade: 2 })))).toEqual([]);
  expect(wiped(await site.apply(pxe({ machines, boot: NEW, upgrade: 3 })))).toEqual(['node-1', 'node-2']);
});

test('an upgrade is cancelled for one machine by name, and for all by lowering the counter', async () => {
  const site = await installedSite();
  await site.apply(pxe({ machines, boot: NEW, upgrade: 1 }));
  await site.ask().cancelReinstall('node-1');
  await site.restart();
  expect(ordered(site)).toEqual(['node-2']);
  await site.apply(pxe({ machines, boot: NEW }));
  expect(ordered(site)).toEqual([]);
});

test('no counter wipes a machine that has moved to its PXE, or a box that it was not raised for', async () => {
  const site = await installedSite();
  await site.receive(pxe({ machines: [machine(2)], boot: NEW, upgrade: 1 }));
  await site.receive(pxe({ machines: [machine(1)], boot: NEW, upgrade: 5 }, 'other'));
  await site.receive(pxe({ machines: [machine(2, { macs: [macOf(9)] })], boot: NEW, upgrade: 1 }));
  expect([await booted(site, 1), await booted(site, 9)]).toEqual(['disk', 'disk']);
  expect(site.status('node-2').waiting).toContain(`asked for the box ${macOf(2)}`);
});

test('without a cluster, a machine that should have a Node is of unknown health', async () => {
  const site = await installedSite({ k3s: K3S });
  site.pass(60 * MINUTE);
  expect(site.status().conditions).toMatchObject([
    { type: 'Installed', status: 'True' },
    { type: 'Healthy', status: 'Unknown', reason: 'NodeNotVisible' },
    { type: 'UpToDate', status: 'True' },
  ]);
});

test('a Node that is not Ready or is gone is a problem, and then the join token works again', async () => {
  const site = await installedSite({ k3s: K3S });
  const { machines: all } = site.site();
  const tokens = () => all.joinTokens(all.index().byName.get('node-1')!);
  const first = tokens();
  all.nodesListed([node(1), node(2), node(3)]);
  expect([health(site).status, tokens()]).toEqual(['True', []]);
  all.nodesChanged([node(1, 'old', false)], []);
  expect([health(site).reason, tokens()]).toEqual(['NodeNotReady', first]);
  all.nodesChanged([], ['node-1']);
  site.pass(1000);
  expect([health(site).reason, tokens()]).toEqual(['NodeGone', first]);
  expect(site.status()).toMatchObject({ phase: 'Ready', armed: false, lastStep: { kind: 'unhealthy' } });
  expect(site.ask().pxes()[0].status.machines.unhealthy).toBe(1);
});

test('a machine that does not join within 15 minutes of k3s being reachable halts the upgrade, until it is upgraded again', async () => {
  const site = await installedSite({ k3s: K3S }, { cluster: { kubeconfig: 'unused' } });
  const { machines: all } = site.site();
  site.seeCluster([node(1), node(2), node(3)]);
  await site.apply(pxe({ machines, k3s: K3S, boot: NEW, upgrade: 1, install: { maxUnavailable: 2 } }));
  await install(site, macOf(1));
  expect(site.site().store.removals.all()).toEqual([{ name: 'node-1', uid: 'old-1' }]);
  site.pass(1000);
  all.clusterLost();
  site.pass(60 * MINUTE);
  all.nodesListed([node(2), node(3)]);
  site.pass(14 * MINUTE);
  expect(health(site)).toMatchObject({ status: 'Unknown', reason: 'Joining' });
  site.pass(MINUTE);
  expect(health(site)).toMatchObject({ status: 'False', reason: 'NeverJoined' });
  expect(site.status('node-2').waiting).toBe('reinstalls are halted, because node-1 has not joined');

  await site.apply(pxe({ machines, k3s: K3S, upgrade: 2 }));
  expect(ordered(site)).toEqual(['node-1']);
  expect(await booted(site, 1)).toBe('kernel');
});

test('without a cluster, a system that is to report "done" itself and never does halts the upgrade', async () => {
  const site = await installedSite();
  await site.apply(pxe({ machines, boot: NEW, upgrade: 1 }));
  expect([await booted(site, 1), await booted(site, 1)]).toEqual(['kernel-2', 'disk']);
  expect(site.status('node-2').waiting).toContain('node-1 is not back yet');
  site.pass(24 * 60 * MINUTE);
  expect(site.status('node-2').waiting).toBe('reinstalls are halted, because node-1 has failed');
});
