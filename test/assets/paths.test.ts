import { randomBytes } from 'node:crypto';
import { mkdirSync, rmSync, statSync, symlinkSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { openBlobs } from '../../agent/assets/blobs.ts';
import { importSource } from '../../agent/assets/import.ts';
import { scanPath } from '../../agent/assets/scan.ts';
import { findSystemIpxe } from '../../agent/assets/system-ipxe.ts';
import { assetStore } from '../../agent/site/store/assets.ts';
import { tempDir } from '../lab/cleanup.ts';
import { local } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';
import { DAY, openSite, sha256Of } from './asset-store.ts';

const rowsWritten = (site) => site.db.prepare('SELECT total_changes()').pluck().get();

test('a file is copied under its digest, privately, by a relative or an absolute path', async () => {
  const site = openSite();
  const bytes = randomBytes(700_000);
  const state = await site.assets.resolve(site.put('debian/linux', bytes));
  expect(state).toEqual({
    state: 'ready',
    asset: { sha256: sha256Of(bytes), size: 700_000, name: 'linux', folder: false },
  });
  expect(site.read(state.asset).equals(bytes)).toBe(true);
  expect(statSync(site.assets.file(state.asset).path).mode & 0o077).toBe(0);
  expect(site.assets.file(state.asset, 'below')).toBeUndefined();
  expect(await site.assets.resolve({ path: join(site.dir, 'debian/linux') })).toEqual(state);
  expect(site.assets.list()).toMatchObject([{ name: 'linux', state: 'ready', size: 700_000 }]);
});

test('unchanged sources cause no write, after a restart too', async () => {
  const first = openSite();
  first.put('tree/empty', '');
  const sources = [first.put('tree/a', 'a'), { path: 'tree' }];
  const states = await Promise.all(sources.map((source) => first.assets.resolve(source)));
  const site = await first.restart();
  const stored = () => statSync(site.assets.file(states[0].asset).path, { bigint: true });
  const before = stored();
  expect(await Promise.all(sources.map((source) => site.assets.resolve(source)))).toEqual(states);
  await site.assets.retain({ sources, assets: [] });
  expect(rowsWritten(site)).toBe(0);
  expect(stored()).toEqual(before);
});

test('a changed file is a new asset, even with its size and mtime kept, and the old one still reads', async () => {
  const site = openSite();
  async function version(text) {
    site.put('linux', text);
    utimesSync(join(site.dir, 'linux'), 1000, 1000);
    return (await site.assets.resolve({ path: 'linux' })).asset;
  }
  const [old, next] = [await version('one'), await version('two')];
  expect([site.read(old), site.read(next)].map(String)).toEqual(['one', 'two']);
});

test('calls at the same time share one import', async () => {
  const site = openSite();
  const source = site.put('linux', randomBytes(1_000_000));
  const states = await Promise.all([1, 2, 3].map(() => site.assets.resolve(source)));
  expect(new Set(states).size).toBe(1);
  expect(states[0].state).toBe('ready');
});

test('a pulled stick keeps its last import, until the stored copy is lost too', async () => {
  const first = openSite();
  const sources = [first.put('stick/linux', 'kernel'), { path: 'stick' }];
  const states = await Promise.all(sources.map((source) => first.assets.resolve(source)));
  rmSync(join(first.dir, 'stick/linux'));
  const site = await first.restart();
  expect(await Promise.all(sources.map((source) => site.assets.resolve(source)))).toEqual(states);
  expect(await site.assets.check(sources[0])).toBeUndefined();
  rmSync(site.assets.file(states[0].asset).path);
  expect((await site.assets.resolve(sources[0])).reason).toMatch(/stick\/linux is not in assetDirs/);
  expect(site.assets.list()).toContainEqual(
    expect.objectContaining({ source: 'stick/linux', state: 'failed' }),
  );
});

test.each([
  ['missing', (path) => rmSync(path)],
  ['short', (path) => truncateSync(path, 2)],
])('a stored file that is %s is copied again', async (_, damage) => {
  const site = openSite();
  site.put('tree/linux', 'kernel');
  const { asset } = await site.assets.resolve({ path: 'tree' });
  damage(site.assets.file(asset, 'linux').path);
  await site.assets.resolve({ path: 'tree' });
  expect(String(site.read(asset, 'linux'))).toBe('kernel');
});

test('a folder is served from its listing, with links inside assetDirs followed', async () => {
  const site = openSite();
  site.put('mirror/dists/bookworm/Release', 'release');
  site.put('shared/ü b.deb', 'deb');
  symlinkSync('bookworm', join(site.dir, 'mirror/dists/stable'));
  symlinkSync('../shared', join(site.dir, 'mirror/pool'));
  symlinkSync('.', join(site.dir, 'mirror/debian'));
  symlinkSync('nowhere', join(site.dir, 'mirror/dangling'));
  const { asset } = await site.assets.resolve({ path: 'mirror/' });
  expect(asset).toMatchObject({ name: 'mirror', folder: true, size: 17 });
  expect(String(site.read(asset, 'dists/stable/Release'))).toBe('release');
  expect(String(site.read(asset, 'pool/ü b.deb'))).toBe('deb');
  site.put('mirror/new', 'new');
  for (const subpath of [undefined, 'new', 'dists', 'dangling', '../shared/ü b.deb', '__proto__']) {
    expect(site.assets.file(asset, subpath)).toBeUndefined();
  }
  expect((await site.assets.resolve({ path: 'mirror/' })).asset.sha256).not.toBe(asset.sha256);
});

test('what is outside assetDirs, or no regular file, is refused by check and resolve alike', async () => {
  const site = openSite();
  const outside = tempDir('outside');
  writeFileSync(join(outside, 'private'), 'private');
  site.put('tree/fine', 'fine');
  mkdirSync(join(site.dir, 'empty'));
  symlinkSync(outside, join(site.dir, 'tree/out'));
  await local.run(['mkfifo', join(site.dir, 'pipe')]);
  for (const [path, reason] of [
    [join(outside, 'private'), /is outside assetDirs/],
    [`../${basename(outside)}/private`, /is outside assetDirs/],
    [`${site.dir}-sibling/file`, /is outside assetDirs/],
    ['tree/out/private', /link that leads outside/],
    ['tree', /tree\/out is a link that leads outside/],
    ['pipe', /not a regular file/],
    ['empty', /has no files/],
    ['absent', /absent is not in assetDirs/],
  ]) {
    expect(await site.assets.check({ path })).toMatch(reason);
    expect((await site.assets.resolve({ path })).reason).toMatch(reason);
  }
  expect(await site.assets.check({ path: 'tree/fine' })).toBeUndefined();
  expect(site.onDisk()).toEqual([]);

  site.assets.reconfigure({ assetDirs: [site.dir, outside], downloads: {} });
  expect((await site.assets.resolve({ path: 'private' })).state).toBe('ready');
});

test("the system's iPXE is imported and never collected", async () => {
  tool('/usr/lib/ipxe/undionly.kpxe');
  const site = openSite();
  await site.assets.importSystemIpxe([{ arch: 'amd64', firmware: 'bios' }]);
  const loader = site.assets.systemIpxe('amd64', 'bios');
  site.pass(DAY);
  await site.assets.retain({ sources: [], assets: [] });
  expect(loader.name).toBe('undionly.kpxe');
  expect(sha256Of(site.read(loader))).toBe(loader.sha256);
  await site.assets.importSystemIpxe([{ arch: 'arm64', firmware: 'bios' }]);
  expect(site.assets.systemIpxe('arm64', 'bios')).toBeUndefined();
  expect(site.assets.list()).toHaveLength(1);
});

test("a UEFI loader is chosen by the processor in its header, and the installer's comes first", async () => {
  const root = tempDir('root');
  function install(location, machine) {
    const image = Buffer.alloc(0x100);
    image.writeUInt32LE(0x80, 0x3c);
    image.writeUInt16LE(machine, 0x84);
    mkdirSync(dirname(join(root, location)), { recursive: true });
    writeFileSync(join(root, location), image);
    return join(root, location);
  }
  const arm = install('usr/lib/ipxe/snponly.efi', 0xaa64);
  expect(await findSystemIpxe('arm64', 'uefi', root, root)).toBe(arm);
  expect(await findSystemIpxe('amd64', 'uefi', root, root)).toBeUndefined();
  const fedora = install('usr/share/ipxe/ipxe-snponly-x86_64.efi', 0x8664);
  expect(await findSystemIpxe('amd64', 'uefi', root, root)).toBe(fedora);
  const [uefi, bios] = [install('amd64/ipxe.efi', 0x8664), install('amd64/ipxe.kpxe', 0)];
  install('usr/lib/ipxe/undionly.kpxe', 0);
  expect(await findSystemIpxe('amd64', 'uefi', root, root)).toBe(uefi);
  expect(await findSystemIpxe('amd64', 'bios', root, root)).toBe(bios);
  expect(await findSystemIpxe('arm64', 'uefi', root, root)).toBe(arm);
});

test('many small files are copied together, including identical, empty and large ones', async () => {
  const site = openSite();
  const contents = Array.from({ length: 100 }, (_, n) =>
    n < 90 ? randomBytes(n * 2500) : Buffer.from('twin'),
  );
  contents.push(randomBytes(300_000));
  contents.forEach((bytes, n) => site.put(`tree/${n % 7}/${n}`, bytes));
  const { asset } = await site.assets.resolve({ path: 'tree' });
  contents.forEach((bytes, n) => expect(site.read(asset, `${n % 7}/${n}`).equals(bytes)).toBe(true));
  expect(site.onDisk()).toEqual([...new Set(contents.map(sha256Of))].sort());
  expect(site.onDisk('scratch')).toEqual([]);
  expect(statSync(site.assets.file(asset, '1/1').path).mode & 0o077).toBe(0);

  const written = rowsWritten(site);
  expect((await site.assets.resolve({ path: 'tree' })).asset).toEqual(asset);
  expect(rowsWritten(site)).toBe(written);
});

test('one of many small files that changes during the import fails it, and nothing is stored', async () => {
  const site = openSite();
  for (let n = 0; n < 100; n++) site.put(`tree/${n}`, `file ${n}`);
  const scan = await scanPath('tree', [site.dir]);
  site.put('tree/50', 'another length');
  const shelf = { blobs: openBlobs(site.stateDir), store: assetStore(site.db) };
  await expect(
    importSource(shelf, 'path:tree', async () => scan, new AbortController().signal),
  ).rejects.toThrow('tree/50 changed while');
  expect([site.onDisk(), site.onDisk('scratch'), rowsWritten(site)]).toEqual([[], [], 0]);
});
