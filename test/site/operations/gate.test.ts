/** The gate's rules on data, turns, disks and the clock, asked as a network boot asks them. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { needsPerson } from '../../../agent/api/verdict.ts';
import { emptyChassis, loginSecret } from '../../lab/bmc.ts';
import { eventually } from '../../lab/eventually.ts';
import { startRedfish } from '../../lab/redfish.ts';
import { boxOf, disk, imagePxe } from '../installer/box.ts';
import { machine, macOf, SSH_KEY } from '../lone-agent.ts';
import { localVolume, MINUTE, openStore, server, uuidOf, workers } from './store-site.ts';

const health = (site, name = 'node-1') => site.status(name).conditions[1];
const DATA_DISK = { PTTYPE: 'gpt', 'partition.sdb1.TYPE': 'xfs', serial: 'DATA' };

describe('data', () => {
  test('the only server boots its disk after an upgrade and a power cut, and waits for confirm', async () => {
    const site = await openStore([server(1, { k3s: { 'cluster-init': true } })]);
    expect((await site.upgrade()).wipes).toMatchObject([
      { loses: [expect.stringContaining('only k3s server')] },
    ]);
    await site.restart();
    expect([await site.boots(1), site.status().armed]).toEqual(['disk', false]);
    expect(site.status().waiting).toContain('pxelet confirm node-1');
    await site.ask().confirm(['node-1']);
    expect(await site.install(1)).toMatchObject({ 'cluster-init': true });
  });

  test('a bound local volume is named by the dry run and by diff, and holds the wipe even if k3s is unreachable', async () => {
    const site = await openStore(workers(2));
    site.cluster.volumes.push(localVolume('node-1'));
    site.show();
    await site.newImage();
    const loses = ['the local volume of shop/db'];
    expect((await site.ask().upgrade('workers', true))[0].wipes.map(({ loses }) => loses)).toEqual([
      loses,
      undefined,
    ]);
    const [pxe] = site.ask().pxes();
    const documents = [{ ...pxe, metadata: { name: 'workers' }, spec: { ...pxe.spec, upgrade: 1 } }];
    expect((await site.ask().apply({ documents, dryRun: true })).pxes[0].wipes[0].loses).toEqual(loses);

    await site.ask().upgrade('workers');
    await site.restart();
    expect([await site.boots(1), await site.boots(2)]).toEqual(['disk', 'installer']);
    expect(needsPerson(site.status())).toBe(true);
    expect(site.status()).toMatchObject({ data: loses, waiting: expect.stringContaining('shop/db') });
  });

  test('a confirmation is for the volumes that it was shown, and does not jump the queue', async () => {
    const site = await openStore(workers(2));
    site.cluster.volumes.push(localVolume('node-2'));
    await site.upgrade();
    await site.install(1, false);
    expect(site.rules(2)).toEqual(['Data', 'Turn']);
    await site.ask().confirm([], 'workers');
    await site.ask().confirm([], 'workers');
    expect(site.rules(2)).toEqual(['Turn']);
    site.cluster.volumes.push(localVolume('node-2', 'shop/orders'));
    site.show();
    expect(site.rules(2)).toEqual(['Data', 'Turn']);
    for (let times = 0; times < 2; times++) await site.ask().confirm(['node-2']);
    expect(await site.boots(2)).toBe('installer');
  });

  test('a confirmation stands when a volume goes away', async () => {
    const site = await openStore(workers(1));
    site.cluster.volumes.push(localVolume('node-1'), localVolume('node-1', 'shop/scratch'));
    site.show();
    await site.ask().reinstall('node-1');
    await site.ask().confirm(['node-1']);
    site.cluster.volumes.pop();
    site.show();
    expect(await site.boots(1)).toBe('installer');
  });

  test('only the last healthy Longhorn replica holds a wipe', async () => {
    const site = await openStore(workers(2), { install: { maxUnavailable: 2 } });
    const replica = (node: string) =>
      ({ kind: 'Replica', name: `r-${node}`, node, of: 'pvc-1', healthyAt: '2030-01-01T00:00:00Z' }) as const;
    site.cluster.volumes.push(replica('node-1'), replica('node-2'));
    await site.upgrade();
    site.show();
    expect([site.rules(1), site.rules(2)]).toEqual([[], []]);
    await site.install(1);
    // Longhorn has yet to notice that the replica on the wiped disk is gone.
    site.setNode('node-1', { createdAt: '2030-02-01T00:00:00Z' });
    expect(site.status('node-2').waiting).toContain('the last healthy replica of pvc-1');
  });

  test('a node waits while the agent may not see the volumes', async () => {
    const site = await openStore(workers(1));
    site.site().machines.volumesListed('PersistentVolume', undefined);
    await site.ask().reinstall('node-1');
    expect([await site.boots(1), site.status().waiting]).toEqual([
      'disk',
      expect.stringContaining('pxelet setup'),
    ]);
  });

  test('a worker is reinstalled with k3s down', async () => {
    const site = await openStore(workers(2));
    await site.restart();
    await site.ask().reinstall('node-1');
    expect(await site.box(1).next()).toBe('job sda');
  });
});

describe('turns', () => {
  test('with no cluster, an image that does not boot costs one box, and halts', async () => {
    const site = await openStore(workers(3), { k3s: undefined }, {});
    await site.upgrade();
    await site.install(1);
    expect([await site.boots(2), await site.boots(3)]).toEqual(['disk', 'disk']);
    site.pass(1000);
    site.pass(15 * MINUTE);
    expect(health(site)).toMatchObject({
      status: 'False',
      message: expect.stringContaining('has not reported'),
    });
    expect([site.rules(2)[0], await site.boots(2)]).toEqual(['Halt', 'disk']);

    await site.poll(1);
    expect([health(site).status, await site.boots(2)]).toEqual(['True', 'installer']);
  });

  test('a node whose k3s pxelet does not set up is back only with its Node', async () => {
    const site = await openStore([], { k3s: undefined });
    await site.change({ machines: workers(2) });
    for (const n of [1, 2]) {
      await site.install(n, false);
      site.setNode(`node-${n}`, {});
    }
    await site.upgrade();
    await site.install(1, false);
    await site.poll(1);
    expect(site.rules(2)).toEqual(['Turn']);
    site.setNode('node-1', {});
    expect(site.rules(2)).toEqual([]);
  });

  test('with no cluster, a box that is late from its restart holds up the next until it is back', async () => {
    const site = await openStore(workers(2), {}, {});
    await Promise.all([site.poll(1), site.poll(2)]);
    site.runPower();
    await site.ask().restart(['node-1']);
    await eventually(async () => expect(await site.poll(1)).toBe(true));
    await site.ask().restart(['node-2']);
    site.pass(20 * MINUTE);
    await eventually(() => expect(site.site().store.operations.all()).toMatchObject([{ step: 'halted' }]));
    expect(site.rules(2)).toEqual(['Turn']);
    await site.poll(1, '00000000-0000-4000-8000-000000000002');
    await eventually(async () => expect(await site.poll(2)).toBe(true));
  });

  test('with nothing to show that a box is back, the next is restarted two minutes later', async () => {
    const bmcs = [await startRedfish(emptyChassis()), await startRedfish(emptyChassis())];
    const site = await openStore(
      bmcs.map(({ power }, at) => machine(at + 1, { power })),
      {},
      {},
    );
    await site.apply(loginSecret());
    site.runPower();
    await site.ask().restart(['node-1']);
    await eventually(() => expect(site.site().store.operations.all()).toMatchObject([{ taken: true }]));
    await site.ask().restart(['node-2']);
    site.pass(MINUTE);
    expect(site.rules(2)).toEqual(['Turn']);
    site.pass(MINUTE);
    await eventually(() => expect(site.site().store.operations.all()).toMatchObject([{ machine: 'node-2' }]));
  });

  test('a restart that would start an install waits only briefly for a pending revision', async () => {
    const site = await openStore(workers(1), {}, {});
    await site.ask().reinstall('node-1');
    const [{ spec }] = site.ask().pxes();
    await site.apply(imagePxe({ k3s: spec.k3s, machines: spec.machines }, { source: { path: 'live' } }));
    await site.ask().restart(['node-1']);
    const { machines, store } = site.site();
    const { box, id } = store.requests.all().find(({ kind }) => kind === 'Restart')!;
    machines.probed(box, id, undefined);
    expect(store.operations.get(box)).toBeUndefined();
    site.pass(MINUTE);
    machines.probed(box, id, undefined);
    expect(store.operations.get(box)?.request.id).toBe(id);
  });

  test('nodes that are all down are still wiped one at a time', async () => {
    const site = await openStore(workers(3));
    for (const n of [1, 2, 3]) site.setNode(`node-${n}`, { ready: false });
    await site.upgrade();
    expect(await site.box(1).next()).toBe('job sda');
    expect([await site.boots(2), await site.box(3).next()]).toEqual([
      'disk',
      expect.stringMatching(/^restart/),
    ]);
  });

  test('with install.restart a live node gets no installer before its drain, unless that is confirmed', async () => {
    const site = await openStore(workers(1), { install: { restart: true } });
    await site.upgrade();
    expect([await site.boots(1), site.rules(1)]).toEqual(['disk', ['Drain']]);
    await site.ask().confirm(['node-1']);
    expect(await site.boots(1)).toBe('installer');
  });

  test('a clock that is ten years behind opens no window', async () => {
    const site = await openStore(workers(1), { install: { window: { start: '* * * * *', duration: '1h' } } });
    await site.ask().reinstall('node-1');
    await site.restart(() => (site.skew.wall -= 3650 * 24 * 60 * MINUTE));
    expect([await site.boots(1), site.rules(1)]).toEqual(['disk', ['Clock']]);
    await site.ask().confirm(['node-1']);
    expect(await site.boots(1)).toBe('installer');
  });

  test('the same image, recompressed, upgrades nothing', async () => {
    const site = await openStore(workers(1));
    writeFileSync(join(site.assetDir, 'disk.gz'), gzipSync(readFileSync(join(site.assetDir, 'disk.img'))));
    await site.change({ upgrade: 1 }, { source: { path: 'disk.gz' } });
    expect([await site.boots(1), site.status().order]).toEqual(['disk', undefined]);
    expect((await site.ask().upgrade('workers'))[0].wipes).toEqual([]);
    expect(site.status().conditions![2]).toMatchObject({ type: 'UpToDate', status: 'True' });
  });

  test('a new key is named as out of date, and a var that nothing reads is not', async () => {
    const site = await openStore(workers(1));
    await site.change({ vars: { unread: 1 } });
    expect(site.status().conditions![2].status).toBe('True');
    await site.change({}, { sshKeys: [SSH_KEY] });
    expect(site.status().conditions![2]).toMatchObject({ status: 'False', reason: 'OtherSettings' });
    expect(site.ask().pxes()[0].status.machines).toMatchObject({ outOfDate: 1 });
  });
});

describe('disks', () => {
  test('nodes whose disks are too small for the image go back to those disks', async () => {
    const site = await openStore(workers(3));
    for (const n of [1, 2, 3]) Object.assign(site.box(n).disks.sda, { sectors: 40 * 2048 });
    await site.upgrade(45);
    for (const n of [1, 2, 3]) {
      expect(await site.box(n).next()).toMatch(/^restart its disk is too small/);
      await site.restart();
      expect([await site.boots(n), site.rules(n)]).toEqual(['disk', ['Disk']]);
    }
    await site.upgrade(15);
    expect(await site.box(1).next()).toBe('job sda');
  });

  test('a data disk is not wiped when the system disk has died, and a blank one is installed', async () => {
    const site = await openStore(workers(1));
    const { disks } = site.box(1);
    delete disks.sda;
    disks.sdb = disk(DATA_DISK);
    await site.upgrade();
    expect(await site.box(1).next()).toMatch(
      /^wait a reinstall writes only the disk with its stamp .*DATA.*confirm/,
    );
    disks.sdb = disk();
    expect(await site.box(1).next()).toBe('job sdb');
  });

  test('a reinstall that was cancelled after the backup waits for confirm, unless the disk is blank', async () => {
    const site = await openStore(workers(2), { k3s: undefined, install: { maxUnavailable: 2 } }, {});
    for (const name of ['node-1', 'node-2']) await site.ask().reinstall(name);
    const backup = site.backUp();
    await site.ask().cancelReinstall('node-1');
    await site.restore(backup);
    expect(site.status()).toMatchObject({
      armed: false,
      waiting: expect.stringContaining('only the backup'),
    });
    expect(await site.box(1).next()).toMatch(/^restart only the backup/);
    expect(await site.boots(1)).toBe('disk');

    site.box(2).disks.sda = disk();
    expect([await site.boots(2), await site.box(2).next()]).toEqual(['installer', 'job sda']);
    await site.ask().confirm(['node-1']);
    expect(await site.box(1).next()).toBe('job sda');
  });

  test('a box from another site waits, though it has the same name and MAC', async () => {
    const at = (site: string) => ({ hub: { kubeconfig: 'unused', site } });
    const there = await openStore(workers(1), { k3s: undefined }, at('store-1'));
    const here = await openStore([], { k3s: undefined }, at('store-2'));
    await here.change({ machines: workers(1) });
    const box = boxOf(here, there.box(1).disks);
    expect(await box.next()).toMatch(/^wait its box holds a pxelet install that is not known/);
    expect(here.status().phase).toBe('Pending');
  });

  test("a lost store's reinstall asks the gate once the stamp has shown the system", async () => {
    const site = await openStore([server(1, { k3s: { 'cluster-init': true } })], {}, {});
    const fresh = await openStore([], {}, {});
    await fresh.change({ machines: [server(1)] });
    await fresh.ask().reinstall('node-1');
    expect(await boxOf(fresh, site.box(1).disks).next()).toMatch(/^restart .*only k3s server/);
  });
});

describe('identity', () => {
  test('a renamed machine keeps its Node, and its reinstall deletes that one', async () => {
    const site = await openStore(workers(1), { repair: {} });
    await site.change({ machines: [machine(1, { name: 'till' })] });
    site.pass(60 * MINUTE);
    expect(health(site, 'till')).toMatchObject({ status: 'True', reason: 'NodeReady' });
    await site.ask().reinstall('till');
    await site.box(1).next();
    expect(site.site().store.removals.all()).toMatchObject([{ name: 'node-1' }]);
  });

  test('an old box that comes back and takes the Node is named', async () => {
    const site = await openStore(workers(1));
    await site.ask().replace('node-1', [macOf(9) as never]);
    await site.install(9, false);
    site.setNode('node-1', { uuid: uuidOf(1) });
    site.pass(15 * MINUTE);
    expect(health(site)).toMatchObject({
      status: 'False',
      message: expect.stringContaining(`old box (${macOf(1)})`),
    });
  });
});
