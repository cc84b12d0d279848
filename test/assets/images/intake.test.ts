/** Importing an image: cancellation, cached failures, and the disk space that it needs. */
import { createHash } from 'node:crypto';
import {
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test, vi } from 'vitest';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { local } from '../../lab/process.ts';
import { smallImage } from '../../lab/small-image.ts';
import { tool } from '../../lab/tools.ts';
import { imagePxe, standInInstaller, startImageSite } from '../../site/installer/box.ts';
import { smallDisk } from '../../site/store/small-disk.ts';
import { MINUTE, openSite, sendFile, serve, sha256Of } from '../asset-store.ts';

const MIB = 2 ** 20;
let raw: Buffer;
let packed: Buffer;

beforeAll(async () => {
  const file = await smallImage(join(tempDir('image'), 'disk'));
  raw = readFileSync(file);
  await local.run(['xz', '-0', file]);
  packed = readFileSync(`${file}.xz`);
});
afterEach(() => void vi.unstubAllEnvs());

/** Wraps xz in a script. Returns a function that lists the process ids of its runs. */
function wrapXz(script = 'exec $XZ "$@"') {
  const dir = tempDir('bin');
  const log = join(dir, 'runs');
  writeFileSync(join(dir, 'xz'), `#!/bin/sh\nXZ=${tool('xz')}\necho $$ >>${log}\n${script}\n`, {
    mode: 0o755,
  });
  vi.stubEnv('PATH', `${dir}:${process.env.PATH}`);
  return () => (existsSync(log) ? readFileSync(log, 'utf8').trim().split('\n') : []);
}

const STALLS = '$XZ "$@"; exec sleep 3600';
const stored = (stateDir: string, folder: string) => readdirSync(join(stateDir, 'assets', folder));
const hasPieces = (stateDir: string) =>
  readdirSync(join(stateDir, 'assets/scratch'), { recursive: true }).length > 1;
const isRunning = (pid: string) => existsSync(`/proc/${pid}`);

test.each(['is deleted', 'names another image'])(
  'an unpack stops and leaves no pieces when its PXE %s',
  async (how) => {
    const runs = wrapXz(STALLS);
    const site = await startImageSite();
    writeFileSync(join(site.assetDir, 'disk.xz'), packed);
    const { pxes } = site.site().store;
    pxes.save('workers', imagePxe({}, { source: { path: 'disk.xz' } }).spec, 'cluster');
    await eventually(() => hasPieces(site.stateDir));
    const before = stored(site.stateDir, 'sha256');

    if (how === 'is deleted') pxes.bury('workers', {}, 'cluster');
    else pxes.save('workers', imagePxe({}, { source: { path: 'kernel' } }).spec, 'cluster');
    await eventually(() => !runs().some(isRunning) && stored(site.stateDir, 'scratch').length === 0);
    const further = stored(site.stateDir, 'sha256').filter((name) => !before.includes(name));
    expect(further.filter((name) => name !== sha256Of('kernel'))).toEqual([]);
    expect(stored(site.stateDir, 'findings')).not.toContain(sha256Of(packed));
  },
);

test('SIGTERM ends the agent during an unpack, and leaves no pieces', async () => {
  const runs = wrapXz(STALLS);
  const agent = await startAgent({ config: { installerDir: standInInstaller() } });
  writeFileSync(join(agent.assetDir, 'disk.img'), packed);
  await agent.apply(imagePxe());
  await eventually(() => hasPieces(agent.stateDir));
  await agent.stop();
  expect(runs().filter(isRunning)).toEqual([]);
  expect([stored(agent.stateDir, 'scratch'), stored(agent.stateDir, 'findings')]).toEqual([[], []]);
});

test('a copy stops when its last caller aborts', async () => {
  const site = openSite();
  const source = site.put('huge', 'data');
  truncateSync(join(site.dir, 'huge'), 2 ** 40);
  const [first, second] = [new AbortController(), new AbortController()];
  const asked = [first, second].map(({ signal }) => site.assets.resolve(source, signal));
  const isRead = () =>
    readdirSync('/proc/self/fd').some(
      (fd) => statSync(`/proc/self/fd/${fd}`, { throwIfNoEntry: false })?.size === 2 ** 40,
    );
  await eventually(isRead);
  first.abort();
  expect([(await asked[0]).state, isRead()]).toEqual(['waiting', true]);
  second.abort();
  await eventually(() => !isRead() && site.onDisk('scratch').length === 0);
  expect(site.onDisk()).toEqual([]);
});

async function piecesOf(site, bytes?: Buffer) {
  const { asset } = await site.assets.resolve(bytes ? site.put('disk', bytes) : { path: 'disk' });
  return site.assets.resolve({ piecesOf: asset });
}

test('a corrupt image is unpacked once, also over a restart, and forgotten with its file', async () => {
  const runs = wrapXz();
  let site = openSite();
  const failure = await piecesOf(site, packed.subarray(0, -20));
  expect(failure.reason).toMatch(/^is corrupt: .*Unexpected end of input/);
  const count = runs().length;
  site.pass(60 * MINUTE);
  await site.assets.retain({ sources: [{ path: 'disk' }], assets: [] });
  site = await site.restart();
  expect([await piecesOf(site), runs().length]).toEqual([failure, count]);

  site.pass(60 * MINUTE);
  await site.assets.retain({ sources: [], assets: [] });
  expect([site.onDisk(), site.onDisk('findings')]).toEqual([[], []]);
});

test('the pieces of an image that no plan has stay while a PXE names it', async () => {
  const site = openSite();
  const { asset } = await piecesOf(site, packed);
  site.pass(60 * MINUTE);
  await site.assets.retain({ sources: [{ path: 'disk' }], assets: [] });
  expect(site.assets.file(asset, 'map.json')).toBeDefined();
  await site.assets.retain({ sources: [], assets: [] });
  expect(site.onDisk()).toEqual([]);
});

test.each([
  ['a killed program', 'xz was ended by SIGKILL', () => wrapXz('kill -9 $$')],
  [
    'too little memory',
    'more memory',
    () => wrapXz('echo "xz: (stdin): Cannot allocate memory" >&2; exit 1'),
  ],
  [
    'a missing program',
    'needs the program xz',
    () => {
      const dir = tempDir('bin');
      symlinkSync(tool('zstd'), join(dir, 'zstd'));
      vi.stubEnv('PATH', dir);
    },
  ],
  [
    'a corrupt stored copy',
    "damaged on the agent's disk",
    (site, image) => writeFileSync(site.assets.file(image).path, Buffer.from(packed).fill(0, 500, 600)),
  ],
  [
    'a full disk',
    'not enough free space',
    (site) => local.attempt(['dd', 'if=/dev/zero', `of=${site.stateDir}/ballast`, 'bs=4096', 'count=2000']),
  ],
])("%s is not remembered as the image's fault", async (_, reason, spoil) => {
  const site = openSite({ stateDir: await smallDisk('4m') });
  const { asset } = await site.assets.resolve(site.put('disk', packed));
  await spoil(site, asset);
  expect((await site.assets.resolve({ piecesOf: asset })).reason).toContain(reason);
  vi.unstubAllEnvs();
  rmSync(join(site.stateDir, 'ballast'), { force: true });
  expect((await piecesOf(site)).state).toBe('ready');
});

test('a raw image needs room only for its data, whether its file is sparse or not', async () => {
  const site = openSite({ stateDir: await smallDisk('8m') });
  const dense = Buffer.concat([raw], 64 * MIB);
  expect((await piecesOf(site, dense)).state).toBe('ready');

  truncateSync(join(site.dir, 'disk'), 256 * MIB);
  const { asset } = await site.assets.resolve({ path: 'disk' });
  const hash = createHash('sha256').update(dense).update(dense.fill(0)).update(dense).update(dense);
  expect(asset.sha256).toBe(hash.digest('hex'));
  expect((await piecesOf(site)).state).toBe('ready');
  expect(site.assets.finding(asset).facts).toMatchObject({ sizeBytes: 256 * MIB, roots: [{ partition: 1 }] });
});

test('the download of a raw image needs room only for its data, and frees the space if that does not fit', async () => {
  const site = openSite({ stateDir: await smallDisk('8m') });
  async function sourceOf(bytes: Buffer) {
    const { url } = await serve((request, response) => sendFile(request, response, bytes));
    return { url, sha256: sha256Of(bytes) };
  }
  await site.until('ready', await sourceOf(Buffer.concat([raw], 64 * MIB)));
  const full = await sourceOf(Buffer.concat([raw, Buffer.alloc(9 * MIB, 'data')]));
  expect((await site.until('failed', full)).reason).toContain('not enough free space');
  expect(site.onDisk('partial')).toEqual([]);
});

test('a download that is cut within its zeros resumes there, and stores none', async () => {
  const site = openSite();
  const server = await serve((request, response, earlier) => {
    if (earlier) return sendFile(request, response, raw);
    response
      .writeHead(200, { 'content-length': raw.length })
      .write(raw.subarray(0, 12 * MIB), () => response.socket.end());
  });
  const { asset } = await site.until('ready', { url: server.url, sha256: sha256Of(raw) });
  expect(Number(/\d+/.exec(server.ranges()[1])[0])).toBeGreaterThan(8 * MIB);
  expect(site.read(asset).equals(raw)).toBe(true);
  expect(statSync(site.assets.file(asset).path).blocks * 512).toBeLessThan(4 * MIB);
});

test('a sparse file beyond the limit is refused before it is read', async () => {
  const site = openSite();
  const source = site.put('huge', 'data');
  truncateSync(join(site.dir, 'huge'), 2 ** 41);
  expect((await site.assets.resolve(source)).reason).toContain('larger than the limit of 1.0 TiB');
});
