/** Which loader UEFI gets when it asks for shim, over real TFTP. Each stand-in file holds its own name. */
import { copyFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { importLoaders } from '../../agent/site/periodic-tasks.ts';
import { download, FIRMWARE, offer } from '../site/firmware.ts';
import { imagePxe, standInInstaller, startImageSite } from '../site/installer/box.ts';
import { BOOT, macOf, pxe, machine } from '../site/lone-agent.ts';
import { tool } from '../lab/tools.ts';
import { readRequest, tftpClient } from './tftp/client.ts';

const [NATIVE, TAGGED] = [1468, 1464];
const MAC = macOf(1);

async function started(document: object = imagePxe()) {
  const installerDir = standInInstaller();
  const ipxe = join(installerDir, 'amd64/ipxe.efi');
  copyFileSync(tool('/usr/lib/ipxe/snponly.efi'), ipxe);
  const site = await startImageSite({ installerDir });
  await site.apply(document);
  await site.untilReady();
  await importLoaders(site.site());

  /** As firmware does, it asks for the size first, and takes the file only if it has that size. */
  async function loader(blksize: number): Promise<string> {
    const name = offer(site, MAC, FIRMWARE['UEFI PXE'])!;
    const probe = await tftpClient(site.port);
    await probe.ask(readRequest(name, { tsize: 0, blksize }));
    const { options } = (await probe.next()) as { options: Map<string, string> };
    await probe.reply({ kind: 'error', code: 8, message: '' });
    const { bytes } = await (await tftpClient(site.port)).fetch(name, { blksize });
    expect(bytes).toHaveLength(Number(options.get('tsize')));
    return bytes.equals(readFileSync(ipxe)) ? 'ipxe' : String(bytes);
  }
  return { loader, runs: (script: string) => download(site, `${MAC}/${script}`) };
}

test('firmware on a native port always gets shim, as Secure Boot needs', async () => {
  const { loader } = await started();
  expect([await loader(NATIVE), await loader(NATIVE)]).toEqual(['shim', 'shim']);
});

test('firmware whose block size leaves room for a VLAN tag gets iPXE, as long as iPXE starts', async () => {
  const { loader, runs } = await started();
  expect(await loader(TAGGED)).toBe('ipxe');
  await runs('boot.ipxe');
  expect(await loader(TAGGED)).toBe('ipxe');
  expect(await loader(NATIVE)).toBe('shim');
});

test('the loaders take turns until one runs', async () => {
  const { loader, runs } = await started();
  for (const expected of ['ipxe', 'shim', 'ipxe', 'shim']) expect(await loader(TAGGED)).toBe(expected);
  await runs('grub.cfg');
  expect(await loader(TAGGED)).toBe('shim');
});

test("a PXE's own shim is never replaced", async () => {
  const grub = { shim: { path: 'shim' }, image: { path: 'grub' } };
  const { loader } = await started(pxe({ boot: { ...BOOT, grub }, machines: [machine(1)] }));
  expect(await loader(TAGGED)).toBe('shim');
});
