/** `pxelet publish`, and disk images from its folder at a site. */
import { execFileSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { MIB, readImageMap } from '../../../agent/assets/pieces.ts';
import { PXELET } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';
import { smallImage } from '../../lab/small-image.ts';
import { openSite, sha256Of } from '../asset-store.ts';
import { noise, startWww } from './www.ts';

const ADDED_BYTES = 20_000;
let dir: string;

beforeAll(async () => {
  dir = tempDir('images');
  const files = { 'usr/bin/large': noise(1, 3 * MIB) };
  await smallImage(join(dir, 'raw-1'), { files });
  await smallImage(join(dir, 'raw-2'), { files: { ...files, 'etc/added': noise(2, ADDED_BYTES) } });
});

const publish = (www, ...args: string[]) =>
  local.attempt([...PXELET, 'publish', '--to', www.dir, '--url', www.url, ...args], { cwd: dir });
const published = async (www, ...args: string[]) => parse((await publish(www, ...args)).stdout);

/** The disk that a machine would get. */
async function diskAt(site, source): Promise<Buffer> {
  const pieces = await site.assets.resolve({ piecesOf: (await site.until('ready', source)).asset });
  const fileOf = (name: string) => site.assets.file(pieces.asset, name);
  const map = readImageMap(fileOf);
  const disk = Buffer.alloc(map.bytes);
  for (const { mib } of map.pieces)
    execFileSync('zstd', ['-dc', fileOf(String(mib)).path], { maxBuffer: Infinity }).copy(disk, mib * MIB);
  return disk;
}

test.each([
  ['cp $0 $1', 'img', 'img'],
  ['qemu-img convert -O qcow2 $0 $1', 'qcow2', 'qcow2'],
  ['qemu-img convert -O qcow2 -c $0 $1', 'qcow2', 'raw'],
  ['qemu-img convert -O qcow2 $0 q && zstd -1 <q >$1', 'qcow2.zst', 'raw'],
])(
  'after %s, a site with the first version fetches only what is new',
  async (command, type, publishedType) => {
    for (const n of [1, 2])
      await local.run(['sh', '-c', command, `raw-${n}`, `disk-${n}.${type}`], { cwd: dir });
    const [www, site] = [await startWww(), openSite()];
    await published(www, `disk-1.${type}`);
    const source = await published(www, `disk-2.${type}`);
    const content = readFileSync(join(dir, publishedType === 'raw' ? 'raw-2' : `disk-2.${type}`));
    expect(source).toEqual({
      url: `${www.url}/pxelet-${sha256Of(content)}/disk-2.${publishedType}`,
      sha256: sha256Of(content),
    });
    expect(readFileSync(www.pathOf(source.url)).equals(content)).toBe(true);

    // The first version arrives on a USB stick, in its original format.
    copyFileSync(join(dir, `disk-1.${type}`), join(site.dir, 'first'));
    await diskAt(site, { path: 'first' });
    expect((await diskAt(site, source)).equals(readFileSync(join(dir, 'raw-2')))).toBe(true);
    expect(www.asked()).toEqual(['deltas.json', 'delta']);
    expect(www.sizes[1]).toBeLessThan(2 * ADDED_BYTES);
  },
);

test('a new site fetches an image compressed, and the file is a base though it was never unpacked', async () => {
  const [www, site] = [await startWww(), openSite()];
  await site.until('ready', await published(www, 'raw-1'));
  await site.until('ready', await published(www, 'raw-2'));
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json', 'delta']);
  expect(www.sizes[1]).toBeLessThan(3.1 * MIB);
  expect(www.sizes[3]).toBeLessThan(2 * ADDED_BYTES);
});

test('a base with a damaged piece is not used', async () => {
  const [www, site] = [await startWww(), openSite()];
  const { asset } = await site.until('ready', await www.publish('a', readFileSync(join(dir, 'raw-1'))));
  const { path, size } = site.assets.file((await site.assets.resolve({ piecesOf: asset })).asset, '1');
  writeFileSync(path, noise(3, size));
  www.asked();
  const raw = readFileSync(join(dir, 'raw-2'));
  expect((await diskAt(site, await www.publish('b', raw))).equals(raw)).toBe(true);
  expect(www.asked()).toEqual(['deltas.json', 'delta']);
  expect(www.sizes.at(-1)).toBeGreaterThan(3 * MIB);
});

test('--as-is keeps the digest of a compressed image, and a file name with special characters', async () => {
  const [www, name] = [await startWww(), 'my #1 100% é?.zst'];
  await local.run(['zstd', '-1', 'raw-1', '-o', name], { cwd: dir });
  const source = JSON.parse((await publish(www, '--as-is', '-o', 'json', name)).stdout);
  expect(source.sha256).toBe(sha256Of(readFileSync(join(dir, name))));
  expect((await openSite().until('ready', source)).asset.name).toBe(name);
  expect(statSync(www.pathOf(source.url)).mode & 0o777).toBe(0o644);
});

test('deltas are from the last three versions of the same file, and publishing again changes nothing', async () => {
  const www = await startWww();
  const version = (n: number) => Buffer.concat([noise(1, 50_000), noise(n, 100)]);
  const sources = [];
  for (const n of [2, 3, 4, 5]) sources.push(await www.publish(`k3s-v1.${n}`, version(n)));
  await www.publish('other', version(6));
  const last = await www.publish('k3s-v1.7', version(7));
  const index = www.index(last);
  expect(index.deltas.map(({ base }) => base.digests[0])).toEqual([3, 2, 1].map((n) => sources[n].sha256));
  expect(www.index(await www.publish('k3s-v1.7', version(7)))).toEqual(index);
});

test.each([
  [['absent'], 'does not exist'],
  [['.'], 'is not a regular file'],
  [['raw-1', '--url', 'ftp://images.example'], 'Expected an http or https URL'],
  [['raw-1', '--versions', '99'], 'from 0 to 31'],
  [['cut.zst'], 'cut.zst is corrupt'],
])('publish %j is refused, and leaves nothing', async (args, reason) => {
  const www = await startWww();
  await local.run(['sh', '-c', 'zstd -1 <raw-1 | head -c -20 >cut.zst'], { cwd: dir });
  expect(await publish(www, ...args)).toMatchObject({ code: 1, stderr: expect.stringContaining(reason) });
  expect(readdirSync(www.dir)).toEqual([]);
});
