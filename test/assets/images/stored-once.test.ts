/** An image's file is deleted once its pieces are stored, unless something else needs the file. */
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { collect } from '../../../agent/site/plan/planner.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { smallImage } from '../../lab/small-image.ts';
import { imagePxe, startImageSite } from '../../site/installer/box.ts';
import { DAY, openSite, sendFile, serve, sha256Of } from '../asset-store.ts';

let raw: Buffer;
let sha256: string;

beforeAll(async () => {
  raw = readFileSync(await smallImage(join(tempDir('image'), 'disk')));
  sha256 = sha256Of(raw);
});

const retainImage = (site, source) =>
  site.assets.retain({ sources: [], assets: [], images: { sources: [source], assets: [] } });

async function takeIn(site, source) {
  const { asset } = await site.until('ready', { image: source });
  const pieces = await site.until('ready', { piecesOf: asset });
  await retainImage(site, source);
  expect(site.onDisk()).not.toContain(sha256);
  expect(site.assets.has(asset)).toBe(true);
  return pieces.asset;
}

async function downloaded() {
  const server = await serve((request, response) => sendFile(request, response, raw));
  const [site, source] = [openSite(), { url: server.url, sha256 }];
  return { site, source, server, pieces: await takeIn(site, source) };
}

test('an image is downloaded once, also over a restart, and leaves nothing when it is collected', async () => {
  const { source, server, pieces, ...first } = await downloaded();
  const site = await first.site.restart();
  site.pass(DAY);
  await retainImage(site, source);
  expect([await takeIn(site, source), server.requests.length]).toEqual([pieces, 1]);
  site.pass(DAY);
  await site.assets.retain({ sources: [], assets: [] });
  expect([site.onDisk(), site.onDisk('receipts')]).toEqual([[], []]);
});

test('an image from a stick is neither copied again nor missed when the stick is pulled', async () => {
  const site = openSite();
  const source = site.put('disk', raw);
  const pieces = await takeIn(site, source);
  await site.assets.resolve({ image: site.put('disk', raw) });
  expect(site.onDisk()).not.toContain(sha256);
  rmSync(join(site.dir, 'disk'));
  expect([await site.assets.check(source), await takeIn(site, source)]).toEqual([undefined, pieces]);
});

test.each([
  ['whole', 1],
  ['damaged', 2],
])('after the loss of the store, pieces that are %s make %i download in all', async (state, downloads) => {
  const { site, source, server, pieces } = await downloaded();
  const { path, size } = site.assets.file(pieces, '1');
  const good = readFileSync(path);
  if (state === 'damaged') writeFileSync(path, Buffer.alloc(size));
  await site.close();
  for (const name of readdirSync(site.stateDir)) if (name !== 'assets') rmSync(join(site.stateDir, name));
  const anew = openSite({ stateDir: site.stateDir });
  await anew.assets.retain({ sources: [], assets: [] });
  expect([await takeIn(anew, source), server.requests.length]).toEqual([pieces, downloads]);
  expect(readFileSync(path).equals(good)).toBe(true);
});

test('an image that has lost a piece is downloaded again', async () => {
  const { site, source, server, pieces } = await downloaded();
  rmSync(site.assets.file(pieces, '1').path);
  expect(site.assets.has({ sha256, folder: false })).toBe(false);
  expect([await takeIn(site, source), server.requests.length]).toEqual([pieces, 2]);
});

test('the file comes back for a field that serves it as it is', async () => {
  const { site, source } = await downloaded();
  await site.assets.resolve(source);
  await site.assets.resolve({ image: source });
  await eventually(() => site.assets.list().every(({ state }) => state === 'ready'));
  const { asset } = await site.assets.resolve(source);
  await retainImage(site, source);
  expect(site.read(asset).equals(raw)).toBe(true);
});

test('a site keeps the file while the current or the previous plan serves it', async () => {
  const site = await startImageSite();
  writeFileSync(join(site.assetDir, 'disk.img'), raw);
  const hasFile = () => readdirSync(join(site.stateDir, 'assets/sha256')).includes(sha256);
  async function apply(assets: object) {
    await site.apply(imagePxe({ assets }));
    await eventually(() => expect(site.ready().reason).toBe('Serving'));
    // A restart ends the grace period of recently resolved assets.
    await site.restart();
    const { assets: all, store } = site.site();
    await collect(store, all, []);
  }
  await apply({ copy: { path: 'disk.img' } });
  await apply({});
  expect(hasFile()).toBe(true);
  await apply({ other: { path: 'kernel' } });
  await eventually(() => !hasFile());
  expect(site.ready().reason).toBe('Serving');
});
