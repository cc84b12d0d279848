import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { eventually } from '../lab/eventually.ts';
import { DAY, MINUTE, openSite, sendFile, serve, sha256Of } from './asset-store.ts';

const NOTHING = { sources: [], assets: [] };
const digests = (...texts) => texts.map(sha256Of).sort();
const importText = (site, text) => site.assets.importStream(Readable.from([Buffer.from(text)]), 'live.iso');

async function stuckDownload(site) {
  const image = randomBytes(10_000);
  const server = await serve((request, response) => sendFile(request, response, image, 1000));
  const source = { url: `${server.url}/live.iso`, sha256: sha256Of(image) };
  await site.assets.resolve(source);
  await eventually(() => site.assets.list()[0].receivedBytes === 1000);
  return { image, source, hungUp: () => eventually(() => server.requests[0].socket.destroyed) };
}

test('an asset is collected unless it is wanted or was resolved recently', async () => {
  const site = openSite();
  const version = async (text) => (await site.assets.resolve(site.put('linux', text))).asset;
  const [oldest, previous] = [await version('v1'), await version('v2'), await version('v3')];
  site.put('tree/shared', 'v3');
  site.put('tree/own', 'own');
  const tree = (await site.assets.resolve({ path: 'tree' })).asset;
  await site.assets.retain(NOTHING);
  expect(site.onDisk()).toEqual(digests('v1', 'v2', 'v3', 'own'));

  site.pass(6 * MINUTE);
  await site.assets.retain({ sources: [{ path: 'linux' }], assets: [previous] });
  expect(site.onDisk()).toEqual(digests('v2', 'v3'));
  expect([site.assets.file(oldest), site.assets.file(tree, 'shared')]).toEqual([undefined, undefined]);
  await site.assets.retain(NOTHING);
  expect([site.onDisk(), site.onDisk('scratch'), site.assets.list()]).toEqual([[], [], []]);
});

test('a file that a wanted folder shares with an unwanted asset stays', async () => {
  const site = openSite();
  await site.assets.resolve(site.put('tree/linux', 'kernel'));
  const { asset } = await site.assets.resolve({ path: 'tree' });
  site.pass(DAY);
  await site.assets.retain({ sources: [], assets: [asset] });
  expect(String(site.read(asset, 'linux'))).toBe('kernel');
});

test('an unwanted download is cancelled, and its partial file is collected', async () => {
  const site = openSite();
  const { source, hungUp } = await stuckDownload(site);
  site.pass(DAY);
  await site.assets.retain({ sources: [source], assets: [] });
  expect(site.assets.list()).toMatchObject([
    { state: 'downloading', receivedBytes: 1000, totalBytes: 10_000 },
  ]);
  await site.assets.retain(NOTHING);
  await hungUp();
  expect([site.onDisk('partial'), site.assets.list()]).toEqual([[], []]);
});

test('a file from a stick satisfies a URL and ends its download', async () => {
  const site = openSite();
  const { image, source, hungUp } = await stuckDownload(site);
  let changes = 0;
  site.assets.onChange(() => changes++);
  await site.assets.importStream([image], 'copy.iso', image.length);
  await hungUp();
  expect(changes).toBeGreaterThan(0);
  expect(await site.assets.resolve(source)).toMatchObject({ state: 'ready', asset: { name: 'live.iso' } });
  expect(site.onDisk('partial')).toEqual([]);
});

test('a manual import is kept for 30 days, or until it has been used', async () => {
  const site = openSite();
  const [used] = [await importText(site, 'used'), await importText(site, 'spare')];
  await site.assets.retain({ sources: [{ url: 'http://127.0.0.1/x', sha256: used.sha256 }], assets: [] });
  site.pass(29 * DAY);
  await site.assets.retain(NOTHING);
  expect(site.onDisk()).toEqual(digests('spare'));
  site.pass(2 * DAY);
  await site.assets.retain(NOTHING);
  expect(site.onDisk()).toEqual([]);
});

test('a clock that jumps by years does not expire a manual import', async () => {
  const site = openSite();
  site.setClock(0);
  await importText(site, 'spare');
  site.setClock(Date.now());
  await site.assets.retain(NOTHING);
  expect(site.onDisk()).toEqual(digests('spare'));
});

test('an import under way survives collection, and a broken one leaves nothing', async () => {
  const site = openSite();
  const [slow, broken] = [new PassThrough(), new PassThrough()];
  const imports = Promise.allSettled([slow, broken].map((stream) => site.assets.importStream(stream, 'x')));
  await eventually(() => site.onDisk('scratch').length === 2);
  site.pass(DAY);
  await site.assets.retain(NOTHING);
  slow.end('whole');
  broken.destroy(new Error('unplugged'));
  expect((await imports).map(({ status }) => status)).toEqual(['fulfilled', 'rejected']);
  expect([site.onDisk(), site.onDisk('scratch')]).toEqual([digests('whole'), []]);
  await expect(site.assets.importStream(Readable.from([Buffer.from('half')]), 'x', 8)).rejects.toThrow(
    'x ended after 4 of 8 bytes',
  );
});

test('a stream that breaks before it is read fails the import, not the agent', async () => {
  const stream = new PassThrough();
  const result = openSite().assets.importStream(stream, 'x');
  stream.destroy(new Error('unplugged'));
  await expect(result).rejects.toThrow('unplugged');
});

test('what a crash left behind is collected', async () => {
  const first = openSite();
  await first.assets.retain(NOTHING);
  for (const folder of ['scratch', 'sha256', 'partial']) {
    writeFileSync(join(first.stateDir, 'assets', folder, sha256Of('stray')), 'stray');
  }
  const site = await first.restart();
  site.pass(61 * MINUTE);
  await site.assets.retain(NOTHING);
  expect(['scratch', 'sha256', 'partial'].flatMap(site.onDisk)).toEqual([]);
});
