/** A site has the first version of a file, and fetches the second while things go wrong. */
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deflateRawSync } from 'node:zlib';
import { afterEach, expect, test, vi } from 'vitest';
import { BLOCK, segmentHead } from '../../../agent/assets/deltas/format.ts';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { local } from '../../lab/process.ts';
import { tool } from '../../lab/tools.ts';
import { smallDisk } from '../../site/store/small-disk.ts';
import { DAY, openSite, sendFile, sha256Of } from '../asset-store.ts';
import { noise, startWww } from './www.ts';

const old = noise(1, 1_500_000);
const next = Buffer.concat([old.subarray(0, 700_001), noise(2, 300_000), old.subarray(700_001)]);
const isDelta = (request) => request.url.includes('.delta');

afterEach(() => void vi.unstubAllEnvs());

async function start(options = {}) {
  const [www, site] = [await startWww(), openSite(options)];
  const { asset: base } = await site.until('ready', await www.publish('k3s-1.34', old));
  const source = await www.publish('k3s-1.35', next);
  www.asked();
  const [delta] = www.index(source).deltas;
  return {
    ...{ www, site, base, source, delta },
    deltaPath: www.beside(source, `${delta.sha256}.delta`),
    async expectNext(at = site, from = source) {
      expect(at.read((await at.until('ready', from)).asset).equals(next)).toBe(true);
      await eventually(() => expect([at.onDisk('partial'), at.onDisk('scratch')]).toEqual([[], []]));
    },
    refusals: () =>
      site.logs.filter(({ message }) => message === 'cannot use a delta').map((one) => one.reason),
  };
}

/** The first delta stops after 100 kB, until `then` has ended. */
function pauseOnce(www, hasIt: () => unknown, then, later = sendFile) {
  www.send = async (request, response, bytes) => {
    if (!isDelta(request)) return sendFile(request, response, bytes);
    www.send = later;
    sendFile(request, response, bytes, 100_000);
    await eventually(hasIt);
    await then(response);
  };
}
const received = (site) => () => site.assets.list().some(({ receivedBytes }) => receivedBytes === 100_000);

test('only what is new is fetched, in two requests that have the credentials and the query', async () => {
  const { www, site, source, delta, expectNext } = await start();
  await expectNext(site, { ...source, url: `${source.url.replace('//', '//me:secret@')}?token=secret` });
  expect(www.requests.map(({ url, headers }) => [url.split('?')[1], headers.authorization])).toEqual(
    Array(2).fill(['token=secret', `Basic ${btoa('me:secret')}`]),
  );
  expect(www.asked()).toEqual(['deltas.json', 'delta']);
  expect(delta.size).toBeLessThan(310_000);
  expect(JSON.stringify(site.logs)).not.toContain('secret');
});

test('a delta waits for the window, and obeys the rate', async () => {
  const { www, site, source, expectNext } = await start();
  const window = { start: '0 1 * * *', durationMs: 3_600_000, timeZone: 'UTC' };
  site.assets.reconfigure({ assetDirs: [], downloads: { window, bytesPerSecond: 1 } });
  site.setClock(Date.parse('2027-03-01T12:00Z'));
  await site.until('waiting', source);
  expect(www.asked()).toEqual([]);
  site.setClock(Date.parse('2027-03-02T01:10Z'));
  const download = () => site.assets.list().find(({ sha256 }) => sha256 === source.sha256);
  await eventually(() => download().receivedBytes > 0);
  const { totalBytes, receivedBytes } = download();
  expect(receivedBytes).toBeLessThan(totalBytes);
  await site.close();
  await expectNext(openSite({ stateDir: site.stateDir }));
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json', `delta bytes=${receivedBytes}-`]);
});

test.each([
  ['resumes', sendFile],
  ['starts again if the server ignores Range', (_, response, bytes) => response.end(bytes)],
])('an interrupted delta survives garbage collection, and %s', async (_, later) => {
  const { www, site, base, source, expectNext } = await start();
  async function cut(response) {
    await site.assets.retain({ sources: [source], assets: [base] });
    response.destroy();
  }
  pauseOnce(www, received(site), cut, later);
  await expectNext();
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json', 'delta bytes=100000-']);
});

test('a delta that is no longer wanted is collected', async () => {
  const { www, site, source } = await start();
  const paused = new Promise((done) => pauseOnce(www, received(site), done));
  await site.assets.resolve(source);
  await paused;
  site.pass(DAY);
  await site.assets.retain({ sources: [], assets: [] });
  expect(site.onDisk('partial')).toEqual([]);
});

/** A folder for PATH, whose zstd runs `script` in place of the first patch that it is to apply. */
function zstdThatOnce(script: string) {
  const dir = tempDir('bin');
  const once = `case "$*" in *-dc*patch-from*) mkdir ${dir}/ran 2>/dev/null && ${script};; esac`;
  writeFileSync(join(dir, 'zstd'), `#!/bin/sh\n${once}\nexec ${tool('zstd')} "$@"\n`, { mode: 0o755 });
  return `${dir}:${process.env.PATH}`;
}

test('an agent that is killed in the download, and again in the patch, fetches no byte twice', async () => {
  const www = await startWww();
  const [first, second] = [await www.publish('k3s-1.34', old), await www.publish('k3s-1.35', next)];
  const agent = await startAgent({ env: { PATH: zstdThatOnce('kill -9 $PPID') } });
  const pxe = (kernel) => ({
    ...{ apiVersion: 'pxelet.dev/v1alpha1', kind: 'PXE', metadata: { name: 'workers' } },
    spec: { boot: { kernel }, machines: [] },
  });
  const assetOf = async ({ sha256 }) => (await agent.get('assets')).find((one) => one.sha256 === sha256);
  await agent.apply(pxe(first));
  await agent.serving();
  www.asked();

  const paused = new Promise((done) =>
    pauseOnce(www, async () => (await assetOf(second)).receivedBytes === 100_000, done),
  );
  await agent.apply(pxe(second));
  await paused;
  await agent.kill();
  // It may reach the patch, and be killed there, before it is ready.
  const patching = agent.launch();
  await eventually(() => !patching.running());
  await agent.start();
  await eventually(async () => (await assetOf(second)).state === 'ready');
  expect(readFileSync(join(agent.stateDir, 'assets/sha256', second.sha256)).equals(next)).toBe(true);
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json', 'delta bytes=100000-', 'deltas.json']);
  expect(readdirSync(join(agent.stateDir, 'assets/scratch'))).toEqual([]);
});

test('a delta is not discarded because zstd was killed', async () => {
  const { www, expectNext } = await start();
  vi.stubEnv('PATH', zstdThatOnce('kill -9 $$'));
  await expectNext();
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json']);
});

test.each(['before the download', 'during the patch'])(
  'a disk that is full %s says so, and the delta is used once there is room',
  async (when) => {
    const stateDir = await smallDisk('10m');
    const { www, site, base, source, expectNext } = await start({ stateDir });
    const fill = `dd if=/dev/zero of=${stateDir}/ballast bs=4096 count=9999`;
    if (when === 'during the patch') vi.stubEnv('PATH', zstdThatOnce(fill));
    else await local.attempt(fill.split(' '));
    expect((await site.until('failed', source)).reason).toContain('not enough free space');
    expect(site.read(base).equals(old)).toBe(true);
    rmSync(join(stateDir, 'ballast'));
    await expectNext();
    expect(www.asked().filter((name) => name !== 'deltas.json')).toEqual(['delta']);
  },
);

test.each([
  ['the base is missing', ({ site, base }) => rmSync(site.assets.file(base).path)],
  [
    'the base is damaged',
    ({ site, base }) => writeFileSync(site.assets.file(base).path, noise(3, old.length)),
  ],
  ['the index is missing', ({ www, source }) => rmSync(www.beside(source, 'deltas.json'))],
  [
    'the index is a web page',
    ({ www, source }) => writeFileSync(www.beside(source, 'deltas.json'), '<html>'),
  ],
  [
    'the index is over its limit',
    ({ www, source }) =>
      writeFileSync(
        www.beside(source, 'deltas.json'),
        ' '.repeat(65_536) + JSON.stringify(www.index(source)),
      ),
  ],
])('if %s, the whole file is fetched, and no delta', async (_, spoil) => {
  const started = await start();
  spoil(started);
  await started.expectNext();
  expect(started.www.asked()).toEqual(['deltas.json', 'k3s-1.35']);
});

test('a site without zstd fetches the whole file', async () => {
  const { www, expectNext } = await start();
  vi.stubEnv('PATH', tempDir('empty'));
  await expectNext();
  expect(www.asked()).toEqual(['k3s-1.35']);
});

test.each([
  ['a busy server', (_, response) => response.writeHead(503).end()],
  ['a login portal', (_, response) => response.end('<!DOCTYPE html><p>Log in')],
])('%s causes no fallback to the whole file', async (_, answer) => {
  const { www, expectNext } = await start();
  www.send = (request, response, bytes) =>
    (www.requests.length === 2 ? answer : sendFile)(request, response, bytes);
  await expectNext();
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'deltas.json', 'delta']);
});

/** Publishes other bytes as the delta, under their own digest, so that only the decoder can refuse them. */
const replacedBy =
  (make: () => Buffer[]) =>
  ({ www, source, delta }) => {
    const bytes = Buffer.concat(make());
    const deltas = [{ ...delta, sha256: sha256Of(bytes), size: bytes.length }];
    writeFileSync(www.beside(source, `${sha256Of(bytes)}.delta`), bytes);
    writeFileSync(www.beside(source, 'deltas.json'), JSON.stringify({ ...www.index(source), deltas }));
  };
const segment = (steps, patch: Buffer = Buffer.alloc(0), reference = []) => [
  segmentHead({ reference, steps }, patch.length),
  patch,
];
const zstd = (input: Buffer, ...options: string[]) => execFileSync('zstd', options, { input });
const ONE_BLOCK = [{ from: 'patch', count: 1 }];

function deflateBomb() {
  const [lengths, recipe] = [Buffer.alloc(8), deflateRawSync(Buffer.alloc(2 ** 25, ' '))];
  lengths.writeUInt32BE(recipe.length);
  return [lengths, recipe];
}
function endless({ www }) {
  www.send = (request, response, bytes) =>
    isDelta(request) ? response.write(Buffer.concat([bytes, old])) : sendFile(request, response, bytes);
}
function baseRotsLate({ www, site, base }) {
  www.send = (request, response, bytes) => {
    if (isDelta(request)) writeFileSync(site.assets.file(base).path, noise(3, old.length));
    sendFile(request, response, bytes);
  };
}

test.each([
  ['is missing', '404', ({ deltaPath }) => rmSync(deltaPath)],
  [
    'is damaged',
    'is corrupt',
    ({ deltaPath }) => writeFileSync(deltaPath, readFileSync(deltaPath).reverse()),
  ],
  [
    'is longer than the index says',
    'larger than the limit',
    ({ deltaPath }) => writeFileSync(deltaPath, old),
  ],
  ['never ends', 'larger than the limit', endless],
  ['finds its base damaged', 'zstd refuses', baseRotsLate],
  [
    'makes another file',
    'whose SHA-256 is',
    replacedBy(() => segment([{ from: 'base', first: 0, count: 9 }])),
  ],
  ['is noise', 'cut short or too long', replacedBy(() => [noise(4, 999)])],
  [
    'makes 1 TiB of zeros',
    'larger than the file',
    replacedBy(() => segment([{ from: 'zeros', count: 2 ** 28 }])),
  ],
  ['has a recipe that unpacks to 32 MiB', 'recipe is invalid or too large', replacedBy(deflateBomb)],
  [
    'wants 1 GiB of its base in memory',
    'recipe is invalid or too large',
    replacedBy(() => segment(ONE_BLOCK, undefined, [{ first: 0, count: 2 ** 18 }])),
  ],
  [
    'wants 32 MiB of its base for each block',
    'too much work',
    replacedBy(() =>
      Array(2)
        .fill(segment(ONE_BLOCK, zstd(noise(5, BLOCK)), [{ first: 0, count: 8192 }]))
        .flat(),
    ),
  ],
  [
    'has a segment for each block',
    'too much work',
    replacedBy(() =>
      Array(300)
        .fill(segment([{ from: 'zeros', count: 1 }]))
        .flat(),
    ),
  ],
  ['has a short patch', 'ends early', replacedBy(() => segment(ONE_BLOCK, zstd(Buffer.from('a'))))],
  [
    'has a patch with a window of 128 MiB',
    'zstd refuses',
    replacedBy(() => segment(ONE_BLOCK, zstd(noise(5, BLOCK), '--long=27'), [{ first: 0, count: 1 }])),
  ],
])('a delta that %s is refused, and the whole file is fetched', async (_, reason, spoil) => {
  const started = await start();
  spoil(started);
  await started.expectNext();
  expect(started.refusals()).toEqual([expect.stringContaining(reason)]);
  expect(started.www.asked()).toEqual(['deltas.json', 'delta', 'k3s-1.35']);
});

test('a bad delta is fetched once, also over a restart, and its result is never served', async () => {
  const started = await start({ timing: { retry: { firstMs: DAY, maxMs: DAY } } });
  const { www, site, source } = started;
  replacedBy(() => segment([{ from: 'base', first: 0, count: 9 }]))(started);
  rmSync(www.pathOf(source.url));
  await site.until('failed', source);
  expect(site.onDisk()).toEqual([sha256Of(old)]);
  writeFileSync(www.pathOf(source.url), next);
  await started.expectNext(await site.restart());
  expect(www.asked()).toEqual(['deltas.json', 'delta', 'k3s-1.35', 'deltas.json', 'k3s-1.35']);
});
