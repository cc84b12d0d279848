/** A box that an image does not fit, over real HTTP and with no guest. */
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { local } from '../../lab/process.ts';
import {
  fileSystem,
  FOR_SLOTS,
  K3S_MODULES,
  KERNEL,
  kernelFiles,
  type SmallImage,
  smallImage,
  writeInto,
} from '../../lab/small-image.ts';
import { tool } from '../../lab/tools.ts';
import { machine, type TestSite } from '../lone-agent.ts';
import { applyImage, boxOf, disk, startImageSite } from './box.ts';

async function serve(site: TestSite, path: string, options: SmallImage, reinstall = 0) {
  await smallImage(join(site.assetDir, path), options);
  await applyImage(site, { machines: [machine(1, { reinstall })] }, { source: { path } });
}

const answer = async (box, ...lines: string[]) => (await box.ask(...lines))[0].join(' ');

test.each([
  [{ bios: false }, [], 'starts only under UEFI, and the box has booted under BIOS', ['efi=1']],
  [{ uefi: false as const }, ['efi=1'], 'starts only under BIOS, and the box has booted under UEFI', []],
])(
  'an image with %j is not written until the firmware fits, whatever is confirmed',
  async (options, wrong, why, right) => {
    const site = await startImageSite();
    await serve(site, 'one-mode.img', options);
    const box = boxOf(site);
    expect(await answer(box, ...wrong)).toContain(`wait its image ${why}`);
    expect(site.status()).toMatchObject({ phase: 'Failed', waiting: expect.stringContaining(why) });
    await site.ask().confirm(['node-1']);
    expect(await answer(box, ...wrong)).toContain(`wait its image ${why}`);
    box.powerCycle();
    expect(await answer(box, ...right)).toMatch(/^job /);
  },
);

test('a node keeps its system when the new image does not start under its firmware', async () => {
  const site = await startImageSite();
  await serve(site, 'first.img', {});
  const box = boxOf(site);
  await box.install();
  await serve(site, 'uefi.img', { bios: false }, 1);
  expect(await box.next()).toMatch(/^restart its image starts only under UEFI/);
  expect(site.status()).toMatchObject({
    nextBoot: 'boots from its disk, while a wipe is asked for and waits',
    waiting: expect.stringContaining('only under UEFI'),
  });
});

test('a node keeps its system when the new image lacks a driver, until that is confirmed', async () => {
  const site = await startImageSite();
  await serve(site, 'first.img', {});
  const box = boxOf(site, { sda: disk() });
  await box.install();
  await serve(site, 'second.img', {}, 1);
  const drivers = ['nic.eth0.driver=igc', 'disk.sda.driver=sd_mod'];
  expect(await answer(box, ...drivers)).toMatch(
    /^restart .* lacks the driver igc for the NIC .*pxelet confirm node-1/,
  );
  expect(site.status()).toMatchObject({
    nextBoot: 'boots from its disk, while a wipe is asked for and waits',
    waiting: expect.stringContaining('igc'),
  });

  await site.ask().confirm(['node-1']);
  box.powerCycle();
  expect(await answer(box, ...drivers, 'disk.sda.driver=mpt3sas')).toMatch(
    /^restart .* mpt3sas for the disk/,
  );
  await site.ask().confirm(['node-1']);
  box.powerCycle();
  expect(await answer(box, ...drivers, 'disk.sda.driver=mpt3sas')).toMatch(/^job /);
});

test.each([
  ['bnx2', {}, /^wait .* lacks the firmware in \/lib\/firmware\/bnx2 for the NIC .*pxelet confirm node-1/],
  ['bnx2', { 'usr/lib/firmware/bnx2x/a.fw': '' }, /^wait .* lacks the firmware/],
  ['qede', {}, /^wait .* lacks the firmware in \/lib\/firmware\/qed /],
  ['bnx2', { 'usr/lib/firmware/bnx2/a.fw.zst': '' }, /^job /],
  ['bnx2x', { [`usr/lib/firmware/updates/${KERNEL}/bnx2x/a.fw`]: '' }, /^job /],
  ['r8169', {}, /^job /],
])('a NIC that needs %s, and an image with that driver and %j', async (driver, firmware, outcome) => {
  const site = await startImageSite();
  await serve(site, 'nic.img', { files: { ...kernelFiles([...K3S_MODULES, driver]), ...firmware } });
  expect(await answer(boxOf(site), `nic.eth0.driver=${driver}`)).toMatch(outcome);
});

test.each([
  [
    'ext4',
    {},
    40,
    /^wait the files that pxelet adds need 39.1 MiB, and its image has 3\d.\d MiB free on a disk of 40/,
  ],
  ['ext4', {}, 48, /^job /],
  ['xfs', {}, 303, /^job /],
  ['ext4', { slotSize: '40Mi' }, 1024, /^wait the files .* free on a slot of 40.0 MiB/],
  ['ext4', { slotSize: '48Mi' }, 1024, /^job /],
])('a k3s of 20 MiB, with %s and %j on a disk of %i MiB', async (root, image, diskMib, outcome) => {
  const site = await startImageSite({}, { ...FOR_SLOTS, root });
  writeFileSync(join(site.assetDir, 'k3s'), Buffer.alloc(20 * 2 ** 20, 'k3s'));
  const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'k3s' } };
  await applyImage(site, { k3s }, image);
  expect(await answer(boxOf(site, { sda: disk({ sectors: diskMib * 2048 }) }), 'efi=1')).toMatch(outcome);
});

test('nothing is written before the image has been examined', async () => {
  const site = await startImageSite();
  await serve(site, 'first.img', {});
  const { assets } = site.site();
  const { finding } = assets;
  assets.finding = () => undefined;
  expect(await boxOf(site).next()).toBe('wait its image is being examined');
  assets.finding = finding;
  expect(await boxOf(site).next()).toBe('job sda');
});

/** Its only file system is no root, and lies in a logical partition. */
async function mbrImage(file: string) {
  writeFileSync(file, Buffer.from([0xeb, 0xfe]));
  truncateSync(file, 8 * 2 ** 20);
  await local.run([tool('sfdisk'), '--quiet', file], { stdin: 'label-id: 0x00c0ffee\n1MiB,,E\n2MiB,4MiB\n' });
  await writeInto(file, 2 * 2 ** 20, await fileSystem('ext4', {}, [], 4));
}

test.each([
  [
    'LVM',
    (file: string) => smallImage(file, { root: 'lvm' }),
    /^wait .*sdb.* has the same UUIDs as its image/,
  ],
  ['an MBR and no root', mbrImage, /^wait .*sdb.* has the same UUIDs as its image/],
  ['an ext4 root', smallImage, /^job /],
])('an image with %s, beside a disk that holds a copy of it', async (_, make, outcome) => {
  const site = await startImageSite();
  const file = join(site.assetDir, 'copied.img');
  await make(file);
  await applyImage(site, {}, { source: { path: 'copied.img' }, disk: { serial: 'A' } });
  const { partitions } = JSON.parse(await local.run([tool('sfdisk'), '--json', file])).partitiontable;
  const copy = (name: string) =>
    partitions.map(
      ({ uuid = '00c0ffee-05' }, at) =>
        `disk.${name}.partition.${name}${at + 1}.PART_ENTRY_UUID=${uuid.toLowerCase()}`,
    );
  const box = boxOf(site, { sda: disk({ serial: 'A' }), sdb: disk({ serial: 'B' }) });
  expect(await answer(box, ...copy('sda'), ...copy('sdb'))).toMatch(outcome);
  expect(await answer(box, ...copy('sda'))).toMatch(/^job /);
});
