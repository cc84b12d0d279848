/** Boot clients that deviate from the protocol, or that pxelet cannot boot. */
import { beforeAll, expect, test } from 'vitest';
import type { Mac } from '../../agent/lib/mac.ts';
import { bootClientOf } from '../../agent/netboot/dhcp/client.ts';
import { OPTION } from '../../agent/netboot/dhcp/options.ts';
import { download, FIRMWARE, offer, powerOn } from '../site/firmware.ts';
import { BOOT, GRUB, machine, macOf, pxe, startSite, type TestSite } from '../site/lone-agent.ts';
import { captured } from './dhcp/captures.ts';
import { message } from './dhcp/responder.ts';

const OLD_PI = 'b8:27:eb:00:00:01';
let site: TestSite;
const lastStep = (name: string) => site.ask().steps(name).at(-1)!.message;

beforeAll(async () => {
  site = await startSite();
  const machines = [machine(1), machine(2), machine(3, { macs: [OLD_PI, macOf(3)] })];
  await site.apply(pxe({ boot: { ...BOOT, grub: GRUB }, machines }));
});

test('a shim gets GRUB at the root, but no script, and only while it boots', async () => {
  expect(await download(site, 'grubx64.efi')).toBeUndefined();
  await download(site, offer(site, macOf(1), FIRMWARE['UEFI PXE'])!);
  for (const name of ['grubx64.efi', '\\EFI\\BOOT\\GRUBX64.EFI'])
    expect(await download(site, name)).toBe('grub');
  expect(lastStep('node-1')).toBe('fetched grubx64.efi');
  expect(await download(site, 'ipxe.efi')).toBeUndefined();
  expect(lastStep('node-1')).toBe('asked for "ipxe.efi", which is not served');
  expect(await download(site, 'boot.ipxe')).toBeUndefined();
  site.pass(301_000);
  expect(await download(site, 'grubx64.efi')).toBeUndefined();
});

test("firmware that reads DHCP's end mark into the name gets its loader", async () => {
  expect(await download(site, `${offer(site, macOf(1), FIRMWARE['UEFI PXE'])}\xFF`)).toBe('shim');
});

test.each([
  [OLD_PI, 'abcdabcdabcdabcd'],
  [macOf(3), 'RPi5abcdefghijkl'],
])('the Raspberry Pi %s is named', (from, uuid) => {
  const asking = (arch: string) =>
    bootClientOf(
      message('discover', from, {
        options: [
          [OPTION.vendorClass, Buffer.from(`PXEClient:Arch:${arch}:UNDI:002001`)],
          [OPTION.uuid, Buffer.from(`\0${uuid}`)],
        ],
      }),
    );
  expect(offer(site, from, asking('00000'))).toBeUndefined();
  expect(lastStep('node-3')).toContain('it is a Raspberry Pi with its own bootloader');
  expect(asking('00011')).toMatchObject({ arch: 'arm64' });
});

test.each(['uboot-arm64-discover', 'uboot-x86-discover'])('the sender of %s is named', (name) => {
  const client = bootClientOf({ ...captured(name), mac: macOf(3) as Mac });
  expect(client).toMatchObject({ board: 'U-Boot' });
  expect(offer(site, macOf(3), client)).toBeUndefined();
  expect(lastStep('node-3')).toContain('gets no image while it asks as U-Boot');
});

test('firmware that names only a foreign architecture is named', () => {
  const OPAL = Buffer.of(0, 14);
  const client = bootClientOf(message('discover', macOf(3), { options: [[OPTION.architecture, OPAL]] }));
  expect(client).toMatchObject({ arch: 'other' });
  expect(offer(site, macOf(3), client)).toBeUndefined();
  expect(lastStep('node-3')).toContain('of an architecture that pxelet does not boot');
});

test('a GET of urls.done reports nothing, and the timeline says to POST', async () => {
  const { done } = await powerOn(site, macOf(2));
  expect((await fetch(done)).status).toBe(404);
  expect(lastStep('node-2')).toContain('a report must be a POST');
  expect(site.status('node-2').phase).toBe('Installing');
});
