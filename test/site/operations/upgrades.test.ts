/** Upgrades in place, as the agent leads them. test/e2e/boot/upgrade.test.ts has the node's own scripts. */
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { needsPerson } from '../../../agent/api/verdict.ts';
import { SILENCE_MS } from '../../../agent/site/boxes/health.ts';
import { eventually } from '../../lab/eventually.ts';
import { FOR_SLOTS, smallImage } from '../../lab/small-image.ts';
import { boxOf, disk, GB, imagePxe, startImageSite } from '../installer/box.ts';
import type { PlayedNode } from '../installer/node.ts';
import { machine, macOf, SSH_KEY } from '../lone-agent.ts';
import { localVolume, openStore, server, type Store, workers } from './store-site.ts';

const KEYS = '/root/.ssh/authorized_keys';
const upToDate = (site: Store, n = 1) => site.status(`node-${n}`).conditions![2].status;

async function openSlots(count = 1, spec = {}, config?: object) {
  const site = await openStore(workers(count), spec, config, FOR_SLOTS);
  for (let n = 1; n <= count; n++) await site.service(n).next();
  site.runPower();
  return site;
}
const openLone = (count = 1) => openSlots(count, { k3s: undefined }, {});

const isTold = (node: PlayedNode, step: string) =>
  eventually(async () => expect(await node.next()).toBe(step));

async function untilTrial(node: PlayedNode) {
  await isTold(node, 'trial');
  node.restart();
}

async function untilDone(site: Store, n = 1) {
  await isTold(site.service(n), 'commit');
  await eventually(async () => {
    await site.service(n).next();
    expect(site.status(`node-${n}`)).toMatchObject({ order: undefined, restart: undefined });
  });
}

const untilFallenBack = (site: Store) =>
  eventually(async () =>
    expect([await site.service(1).next(), site.status().restart]).toEqual([undefined, undefined]),
  );

async function newKey(site: Store) {
  await site.change({}, { sshKeys: [SSH_KEY] });
  return site.ask().upgrade('workers');
}

describe('the layout', () => {
  async function layoutOf(image: object, system = FOR_SLOTS, bytes = 100 * GB) {
    const site = await startImageSite({}, system);
    await site.apply(imagePxe({}, image));
    await eventually(() => expect(site.ready().reason).not.toMatch(/Assets|Prepar/));
    if (site.ready().status !== 'True') return site.ready().message;
    const box = boxOf(site, { sda: disk({ sectors: Math.floor(bytes / 512) }) });
    const answer = await box.next();
    return answer === 'job sda'
      ? `${site.status().install!.layout} ${site.status().install!.layoutReason ?? ''}`
      : answer;
  }

  test.each([
    [
      'is Plain under BIOS without GRUB',
      {},
      { ...FOR_SLOTS, bios: true },
      100,
      /^Plain .*does not start by GRUB/,
    ],
    ['is AB by default', {}, FOR_SLOTS, 100, /^AB $/],
    ['is Plain if asked', { layout: 'Plain' }, FOR_SLOTS, 100, /^Plain its PXE asks/],
    ['is Plain on a small disk', {}, FOR_SLOTS, 16, /^Plain two slots of 8.0 GiB/],
    [
      'is Plain for an image that allows no other',
      {},
      {},
      100,
      /^Plain its image lacks the kernel module loop/,
    ],
    ['is not Plain if keep needs AB', { keep: ['/srv'] }, FOR_SLOTS, 16, /^wait .*cannot have the layout AB/],
    ['is refused with the image', { layout: 'AB' }, {}, 100, /does not allow the layout AB/],
    [
      'is refused with slots that are too small',
      { slotSize: '1Mi' },
      FOR_SLOTS,
      100,
      /more than image.slotSize/,
    ],
  ])('%s', async (_, image, system, gb, expected) => {
    expect(await layoutOf(image, system, gb * GB)).toMatch(expected);
  });

  test.each(['/', '/etc', '/usr/local', '/var/lib', 'srv', '/srv/../etc', '/a b', '/a@b'])(
    '%s cannot be kept',
    async (path) => {
      await expect(layoutOf({ keep: [path] })).rejects.toThrow(/keep/);
    },
  );
});

test('a new key reaches the machines one at a time, with no wipe, and both stage at once', async () => {
  const site = await openLone(2);
  await site.change({}, { sshKeys: [SSH_KEY] });
  expect([upToDate(site), await site.service(1).next()]).toEqual(['False', undefined]);
  expect((await site.ask().upgrade('workers', true))[0]).toMatchObject({
    wipes: [],
    upgrades: [{ machine: 'node-1' }, { machine: 'node-2' }],
  });
  await site.ask().upgrade('workers');
  expect([await site.service(1).next(), await site.service(2).next()]).toEqual(['stage', 'stage']);
  await untilTrial(site.service(1));
  expect([await site.boots(1), await site.boots(2)]).toEqual(['disk', 'disk']);
  expect([await site.service(2).next(), site.rules(2)]).toEqual([undefined, ['Turn']]);
  await untilDone(site, 1);
  await untilTrial(site.service(2));
  await untilDone(site, 2);
  for (const n of [1, 2])
    expect([upToDate(site, n), site.service(n).files()[KEYS]]).toEqual(['True', `${SSH_KEY}\n`]);
});

test('a rollback reuses the spare slot', async () => {
  const site = await openLone();
  const [node, old] = [site.service(1), site.status().system!.current];
  await newKey(site);
  await untilTrial(node);
  await untilDone(site);
  expect(site.status().system!.previous).toEqual(old);
  await site.ask().rollback('workers');
  await site.ask().upgrade('workers');
  await untilTrial(node);
  await untilDone(site);
  expect([site.status().system!.current, node.staged.length, node.files()[KEYS]]).toEqual([
    old,
    1,
    undefined,
  ]);
});

test('a system that has failed halts all, and is tried again only after confirm', async () => {
  const site = await openLone(2);
  const node = site.service(1);
  await newKey(site);
  await untilTrial(node);
  node.restart('emergency\nFailed to mount /data.');
  await untilFallenBack(site);
  expect(site.status()).toMatchObject({
    halted: expect.stringContaining('emergency mode'),
    report: expect.stringContaining('Failed to mount /data.'),
  });
  await site.restart();
  site.runPower();
  expect([await node.next(), await site.service(2).next(), site.rules(2)[0]]).toEqual([
    undefined,
    undefined,
    'Halt',
  ]);

  await site.ask().confirm(['node-1']);
  await untilTrial(node);
  await untilDone(site);
  expect(node.tried).toHaveLength(2);
});

test('after a failure, another system is tried by the next upgrade, though the file has no counter', async () => {
  const site = await openLone();
  const node = site.service(1);
  await newKey(site);
  await untilTrial(node);
  node.restart();
  await untilFallenBack(site);
  await site.change({ upgrade: undefined }, { keep: ['/srv'] });
  await site.ask().upgrade('workers');
  await untilTrial(node);
  await untilDone(site);
});

test('nothing happens twice if the agent restarts after each report', async () => {
  const site = await openLone();
  const node = site.service(1);
  await newKey(site);
  await eventually(async () => {
    if ((await node.next()) === 'trial') node.restart();
    site.pass(1000);
    await site.restart();
    site.runPower();
    expect(site.status()).toMatchObject({ order: undefined, restart: undefined });
  });
  expect([upToDate(site), node.staged.length, node.tried.length]).toEqual(['True', 1, 1]);
});

test('a local volume outside the kept paths holds the upgrade, until it is kept', async () => {
  const site = await openSlots();
  site.cluster.volumes.push(
    { ...localVolume('node-1'), path: '/var/lib/rancher/k3s/storage/db' },
    { ...localVolume('node-1', 'shop/films'), path: '/srv/films' },
  );
  site.show();
  const loses = ['the local volume of shop/films, which is outside image.keep'];
  expect((await newKey(site))[0].upgrades).toEqual([{ machine: 'node-1', loses }]);
  expect(site.rules(1)).toContain('Data');
  await site.change({}, { keep: ['/srv'] });
  expect(site.rules(1)).not.toContain('Data');
});

test('a server is not moved to another address, by which etcd would not know it', async () => {
  const site = await openStore([server(1)], {}, undefined, FOR_SLOTS);
  await site.service(1).next();
  await site.change(
    {
      machines: [server(1, { address: '192.0.2.99' })],
      network: { subnet: '192.0.2.0/24', router: '192.0.2.1', dns: ['192.0.2.1'] },
    },
    { cloudInit: '#cloud-config\n' },
  );
  await site.ask().upgrade('workers');
  expect([await site.service(1).next(), site.status().waiting]).toEqual([
    undefined,
    expect.stringContaining('etcd knows it by the address 192.0.2.11'),
  ]);
});

test('a lone server stays on SQLite, though a second one is listed by now', async () => {
  const site = await openStore([server(1)], {}, undefined, FOR_SLOTS);
  const node = site.service(1);
  await site.change({ machines: [server(1), server(2)] });
  await newKey(site);
  await isTold(node, 'stage');
  const config = '/etc/rancher/k3s/config.yaml';
  expect(node.spareFiles()[config]).toBe(node.files()[config]);
  expect(node.files()[config]).not.toMatch(/cluster-init|server:/);
});

test('cloud-init formats no disk again by itself, and a command that would holds the upgrade', async () => {
  const site = await openLone();
  await site.change({}, { cloudInit: '#cloud-config\nruncmd: [mkfs.ext4 /dev/sdb]\n' });
  await site.ask().upgrade('workers');
  await isTold(site.service(1), 'stage');
  expect(site.status().waiting).toContain('would lose what "mkfs" in cloudInit overwrites');
  const files = site.service(1).spareFiles();
  const { 'instance-id': id } = JSON.parse(files['/var/lib/cloud/seed/nocloud/meta-data']);
  expect(files).toHaveProperty([`/var/lib/cloud/instances/${id}/sem/config_disk_setup`]);
});

test('an image that cannot run from a slot is refused before the node goes down', async () => {
  const site = await openLone();
  await smallImage(join(site.assetDir, 'other.img'));
  await site.change({}, { source: { path: 'other.img' } });
  await site.ask().upgrade('workers');
  await site.service(1).next();
  expect([await site.service(1).next(), site.service(1).tried]).toEqual([undefined, []]);
  expect([site.status().halted, await site.boots(1)]).toEqual([
    expect.stringContaining('lacks the kernel module loop'),
    'disk',
  ]);
});

test('a shim that would revoke the loaders in use is not sealed', async () => {
  const site = await openLone();
  const revokes = ['sbat,1,2025021800', 'shim,4', 'grub,5'].map((line) => `partition.loop0p1.sbat=${line}`);
  site.service(1).seen = ['sbat=grub,4,Free Software Foundation', ...revokes];
  await newKey(site);
  await site.service(1).next();
  await site.service(1).next();
  expect(site.status().halted).toContain('would revoke grub of generation 4');
});

test('a renamed machine keeps the name of its Node', async () => {
  const site = await openLone();
  await site.change({ machines: [{ ...machine(1), name: 'till' }] });
  await newKey(site);
  await untilTrial(site.service(1));
  expect(site.service(1).files()['/etc/hostname']).toBe('node-1\n');
});

describe('retire', () => {
  test('switches the machine off, takes out its entry, and wipes nothing if it is listed again', async () => {
    const site = await openLone(2);
    await site.ask().retire('node-1', false);
    await isTold(site.service(1), 'retire');
    site.pass(SILENCE_MS);
    await eventually(() => expect(site.ask().pxes()[0].spec.machines).toEqual([machine(2)]));
    await site.change({ machines: [machine(1), machine(2)] });
    expect(await site.box(1).next()).not.toMatch(/^job|^erase/);
  });

  test('repeats an order that the node has not obeyed, also after a restart of the agent, but not to its next boot', async () => {
    const site = await openLone();
    const node = site.service(1);
    await site.ask().retire('node-1', false);
    await isTold(node, 'retire');
    site.pass(10_000);
    expect(await node.next()).toBe('retire');
    await site.restart();
    site.runPower();
    expect(await node.next()).toBe('retire');
    node.restart();
    expect(await node.next()).toBeUndefined();
    await eventually(() => expect(site.ask().machines()).toEqual([]));
  });

  test('keeps an entry that has been given to another box meanwhile', async () => {
    const site = await openLone();
    await site.ask().retire('node-1', false);
    await isTold(site.service(1), 'retire');
    await site.change({ machines: [machine(1, { macs: [macOf(2)] })] });
    site.pass(SILENCE_MS);
    await eventually(() => expect(site.site().store.operations.all()).toEqual([]));
    expect(site.ask().pxes()[0].spec.machines).toHaveLength(1);
  });

  test('erases every disk only with --erase, and not once it is cancelled', async () => {
    const site = await openLone();
    const box = site.box(1);
    box.disks.sdb = disk({ serial: 'DATA', PTTYPE: 'gpt' });
    await site.ask().retire('node-1', true);
    await site.ask().cancelRetirement('node-1');
    expect(await box.next()).toBe('restart it is installed');
    await site.ask().retire('node-1', true);
    await isTold(site.service(1), 'reboot');
    box.powerCycle();
    expect(await box.ask()).toEqual([
      ['erase', 'sda'],
      ['erase', 'sdb'],
    ]);
    await box.next();
    expect(await box.next()).toMatch(/^power_off /);
    await eventually(() => expect(site.ask().machines()).toEqual([]));
  });

  test('is not halted by an upgrade that has failed', async () => {
    const site = await openLone();
    await newKey(site);
    await untilTrial(site.service(1));
    site.service(1).restart();
    await untilFallenBack(site);
    await site.ask().retire('node-1', true);
    expect([site.status().halted, needsPerson(site.status())]).toEqual([undefined, false]);
    await isTold(site.service(1), 'reboot');
    site.box(1).powerCycle();
    await site.box(1).next();
    let last;
    site
      .site()
      .machines.timeline.onStep(
        ({ kind }) => kind === 'retired' && (last = site.status()),
        site.site().signal,
      );
    await site.box(1).next();
    expect([last.halted, needsPerson(last)]).toEqual([undefined, false]);
  });

  test('waits for confirm if the machine holds data', async () => {
    const site = await openSlots();
    site.cluster.volumes.push(localVolume('node-1'));
    site.show();
    await site.ask().retire('node-1', true);
    expect([await site.boots(1), site.status().waiting]).toEqual([
      'disk',
      expect.stringContaining('would lose the local volume'),
    ]);
  });
});
