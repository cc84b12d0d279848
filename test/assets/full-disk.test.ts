import { randomBytes } from 'node:crypto';
import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { assetStore } from '../../agent/site/store/assets.ts';
import { tool } from '../lab/tools.ts';
import { smallDisk } from '../site/store/small-disk.ts';
import { openSite, sendFile, serve, sha256Of } from './asset-store.ts';

const big = randomBytes(6 * 2 ** 20);
const sha256 = sha256Of(big);

async function siteOnDisk(size) {
  const stateDir = await smallDisk(size);
  const site = openSite({ stateDir });
  const { asset } = await site.assets.resolve(site.put('good', 'last good image'));
  async function expectUnharmed() {
    expect([site.onDisk(), site.onDisk('partial'), site.onDisk('scratch')]).toEqual([[asset.sha256], [], []]);
    expect(String(site.read(asset))).toBe('last good image');
    expect((await site.assets.resolve(site.put('small', 'still fits'))).state).toBe('ready');
  }
  return { ...site, expectUnharmed };
}

test('a file too big for the disk is refused before it is copied', async () => {
  const site = await siteOnDisk('4m');
  expect((await site.assets.resolve(site.put('big', big))).reason).toMatch(
    /not enough free space .* needs 6 MiB/,
  );
  await expect(site.assets.importStream([big], 'big', big.length)).rejects.toThrow(/not enough free space/);
  await site.expectUnharmed();
});

test('an import of small files that fills the disk fails with that reason, and frees the space', async () => {
  const site = await siteOnDisk('1m');
  for (let n = 0; n < 300; n++) site.put(`tree/${n}`, `file ${n}`);
  expect((await site.assets.resolve({ path: 'tree' })).reason).toMatch(/not enough free space/);
  await site.expectUnharmed();
});

test('a stream of unknown size that fills the disk fails with that reason, and frees the space', async () => {
  const site = await siteOnDisk('4m');
  await expect(site.assets.importStream([big], 'big')).rejects.toThrow(/not enough free space/);
  await site.expectUnharmed();
});

test('a download too big for the disk says so, and goes ahead once there is room', async () => {
  const site = await siteOnDisk('10m');
  writeFileSync(join(site.stateDir, 'ballast'), big);
  const { url } = await serve((request, response) => sendFile(request, response, big));
  expect((await site.until('failed', { url, sha256 })).reason).toMatch(
    /not enough free space .* needs 6 MiB/,
  );
  await site.expectUnharmed();
  rmSync(join(site.stateDir, 'ballast'));
  await site.until('ready', { url, sha256 });
});

test('a download of unknown size that fills the disk frees the space', async () => {
  const site = await siteOnDisk('4m');
  const { url } = await serve((_, response) => response.writeHead(200).end(big));
  expect((await site.until('failed', { url, sha256 })).reason).toMatch(/not enough free space/);
  await site.expectUnharmed();
});

test("an update of the system's iPXE that does not fit leaves the last one in use", async () => {
  tool('/usr/lib/ipxe/undionly.kpxe');
  const site = await siteOnDisk('4m');
  await site.assets.importSystemIpxe([{ arch: 'amd64', firmware: 'bios' }]);
  const loader = site.assets.systemIpxe('amd64', 'bios');
  // Pretend that the last import found an older version of the package's file.
  const old = await site.assets.importStream([Buffer.from('old loader')], 'undionly.kpxe');
  assetStore(site.db).saveImport('system:amd64/bios', old, [{ ...old, subpath: '', stamp: '' }]);
  rmSync(site.assets.file(loader).path);
  const { bavail, bsize } = statfsSync(site.stateDir);
  writeFileSync(join(site.stateDir, 'ballast'), big.subarray(0, bavail * bsize - (100 << 10)));
  await site.assets.importSystemIpxe([{ arch: 'amd64', firmware: 'bios' }]);
  expect(site.assets.systemIpxe('amd64', 'bios')).toEqual(old);
});
