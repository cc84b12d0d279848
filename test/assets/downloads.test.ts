import { randomBytes } from 'node:crypto';
import { mkdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { eventually } from '../lab/eventually.ts';
import { DAY, MINUTE, openSite, sendFile, serve, sha256Of } from './asset-store.ts';

const image = randomBytes(2_000_000);
const sha256 = sha256Of(image);
const whole = (request, response) => sendFile(request, response, image);
const sourceAt = (server) => ({ url: `${server.url}/live.iso`, sha256 });
const received = (site, bytes) => eventually(() => site.assets.list()[0].receivedBytes === bytes);

async function expectImage(site, source) {
  const { asset } = await site.until('ready', source);
  expect(site.read(asset).equals(image)).toBe(true);
  expect(site.onDisk('partial')).toEqual([]);
  return asset;
}

/** Sends the first half, and cuts the connection once the agent has it. Later requests go to `then`. */
function cutOnce(site, then) {
  return serve(async (request, response, earlier) => {
    if (earlier > 0) return then(request, response, earlier);
    sendFile(request, response, image, 1_000_000);
    await received(site, 1_000_000);
    response.destroy();
  });
}

test('a URL is fetched once in the background, and reported in coarse steps', async () => {
  const [site, server] = [openSite(), await serve(whole)];
  const seen = [];
  site.assets.onChange(() => seen.push(site.assets.list()[0].state));
  const source = { url: `${server.url}/my%20live.iso?v=1`, sha256: sha256.toUpperCase() };
  expect(await site.assets.resolve(source)).toEqual({ state: 'downloading', receivedBytes: 0 });
  expect(await expectImage(site, source)).toEqual({
    sha256,
    size: image.length,
    name: 'my live.iso',
    folder: false,
  });
  expect(server.requests).toHaveLength(1);
  expect(seen).toEqual([...Array(10).fill('downloading'), 'ready']);
});

test('a cut download says so, is not served, and resumes', async () => {
  const site = openSite({ timing: { retry: { firstMs: DAY, maxMs: DAY } } });
  const server = await cutOnce(site, whole);
  expect((await site.until('failed', sourceAt(server))).reason).toBe('the connection was cut');
  expect(site.assets.file({ sha256, folder: false })).toBeUndefined();
  site.pass(DAY);
  await expectImage(site, sourceAt(server));
  expect(server.ranges()).toEqual([undefined, 'bytes=1000000-']);
});

test('a server that ignores Range starts the file again', async () => {
  const site = openSite();
  const server = await cutOnce(site, (_, response) => response.end(image));
  await expectImage(site, sourceAt(server));
  expect(server.ranges()[1]).toBe('bytes=1000000-');
});

const PAGE = '<!DOCTYPE html><p>Log in';
const PORTALS = {
  'a page': (_, response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<p>Log in'),
  'a page without a type': (_, response) => response.end(PAGE),
  'a page without a length': (request) =>
    request.socket.end('HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Log in'),
  'a redirect to a page': (request, response) =>
    request.url === '/login.html'
      ? response.end(PAGE)
      : response.writeHead(302, { location: '/login.html' }).end(),
};

describe.each(Object.entries(PORTALS))('a login portal that answers with %s', (_, portal) => {
  const untilLogin = (site) => (request, response) =>
    JSON.stringify(site.logs).includes('does the uplink need a login?')
      ? whole(request, response)
      : portal(request, response);

  test('is detected at the first attempt, and the download is retried soon', async () => {
    const site = openSite();
    const server = await serve(untilLogin(site));
    await expectImage(site, sourceAt(server));
    expect(server.ranges().filter(Boolean)).toEqual([]);
    expect(JSON.stringify(site.logs)).not.toContain('corrupt');
  });

  test('does not discard the partial download', async () => {
    const site = openSite();
    const server = await cutOnce(site, untilLogin(site));
    await expectImage(site, sourceAt(server));
    expect(new Set(server.ranges().slice(1))).toEqual(new Set(['bytes=1000000-']));
    expect(JSON.stringify(site.logs)).toContain('does the uplink need a login?');
  });
});

test("half of a portal's page is not taken for the first part", async () => {
  const site = openSite();
  const server = await serve(async (request, response, earlier) => {
    if (earlier > 0) return whole(request, response);
    response.writeHead(200, { 'content-length': 1000 }).write(PAGE);
    await eventually(() => statSync(join(site.stateDir, 'assets/partial', sha256)).size > 0);
    response.destroy();
  });
  await expectImage(site, sourceAt(server));
  expect(server.ranges()).toEqual([undefined, undefined]);
});

test('a file that is HTML, or is served as HTML, is accepted if its digest is right', async () => {
  const site = openSite();
  for (const bytes of [image, PAGE]) {
    const { url } = await serve((_, response) => response.setHeader('content-type', 'text/html').end(bytes));
    await site.until('ready', { url: `${url}/get`, sha256: sha256Of(bytes) });
  }
});

test.each([
  ['its body', 'HTTP/1.1 200 OK\r\nContent-Length: 2000000\r\n\r\n', /^too slow: less than 64 KiB/],
  ['a body without a length', 'HTTP/1.0 200 OK\r\n\r\n', /^too slow/],
  ['its head', 'HTTP/1.1 200 OK\r\nServer: ', /^stalled/],
])('a server that trickles %s is reported, and does not block the next download', async (_, head, reason) => {
  const site = openSite({ timing: { stallMs: 500 } });
  const slow = await serve(({ socket }) => {
    socket.write(head);
    const timer = setInterval(() => socket.write('x'), 20);
    socket.on('close', () => clearInterval(timer));
  });
  const source = { url: slow.url, sha256: sha256Of('other') };
  await site.assets.resolve(source);
  await site.until('ready', sourceAt(await serve(whole)));
  await eventually(() => site.logs.some((entry) => reason.test(entry.reason)));
  const attempts = slow.requests.length;
  await eventually(() => slow.requests[attempts]?.socket.bytesWritten > head.length + 3);
  expect((await site.assets.resolve(source)).state).toBe('failed');
});

test("the site's own rate limit is not mistaken for a slow server", async () => {
  const site = openSite({ timing: { stallMs: 1000 }, downloads: { bytesPerSecond: 2000 } });
  const bytes = image.subarray(0, 3200);
  const { url } = await serve(async (_, response) => {
    let sent = 3000;
    response.write(bytes.subarray(0, sent));
    await received(site, sent);
    // The limit holds the site up for 1.5 s. A server that was silent for so long would count as stalled.
    while (site.assets.list()[0].receivedBytes === 3000 && sent < bytes.length - 1) {
      response.write(bytes.subarray(sent, ++sent));
      await sleep(50);
    }
    response.end(bytes.subarray(sent));
  });
  await site.until('ready', { url, sha256: sha256Of(bytes) });
  expect(JSON.stringify(site.logs)).not.toContain('too slow');
});

test('an answer without a length that ends early is resumed', async () => {
  const server = await serve((request, response, earlier) => {
    if (earlier > 0) return whole(request, response);
    request.socket.end(Buffer.concat([Buffer.from('HTTP/1.0 200 OK\r\n\r\n'), image.subarray(0, 5000)]));
  });
  await expectImage(openSite(), sourceAt(server));
  expect(server.ranges()).toEqual([undefined, 'bytes=5000-']);
});

test('a restart resumes', async () => {
  const site = openSite();
  const server = await serve((request, response, earlier) =>
    sendFile(request, response, image, earlier ? undefined : 300_000),
  );
  await site.assets.resolve(sourceAt(server));
  await received(site, 300_000);
  await expectImage(await site.restart(), sourceAt(server));
  expect(server.ranges()).toEqual([undefined, 'bytes=300000-']);
});

test('a download that was whole when the power went is only verified', async () => {
  const [site, server] = [openSite(), await serve(whole)];
  mkdirSync(join(site.stateDir, 'assets/partial'), { recursive: true });
  writeFileSync(join(site.stateDir, 'assets/partial', sha256), image);
  await expectImage(site, sourceAt(server));
  expect(server.ranges()).toEqual(['bytes=2000000-']);
});

test('a stall before or within the body times out and is tried again', async () => {
  const site = openSite({ timing: { stallMs: 500 } });
  const server = await serve((request, response, earlier) => {
    if (earlier > 0) sendFile(request, response, image, earlier === 1 ? 1000 : undefined);
  });
  await expectImage(site, sourceAt(server));
  expect(site.logs.slice(0, 2).map(({ reason }) => reason)).toEqual(
    Array(2).fill('stalled: nothing arrived for 0.5 s'),
  );
});

test('a corrupt download is dropped and retried with backoff, but a corrected URL is tried at once', async () => {
  const site = openSite();
  const wrong = randomBytes(image.length);
  const server = await serve((request, response) => sendFile(request, response, wrong));
  const { reason } = await site.until('failed', sourceAt(server));
  expect(reason).toContain(`corrupt: its SHA-256 is ${sha256Of(wrong)}, not ${sha256}`);
  expect([...site.onDisk(), ...site.onDisk('partial')]).toEqual([]);
  expect(site.logs[0].retryInMs).toBeGreaterThanOrEqual(5 * MINUTE);
  site.pass(10 * MINUTE);
  await eventually(() => site.logs.length === 2);
  expect(site.logs[1].retryInMs).toBeGreaterThanOrEqual(10 * MINUTE);
  await expectImage(site, sourceAt(await serve(whole)));
  expect(server.requests).toHaveLength(2);
});

test('a failure that repeats is announced once, and holds up no other download', async () => {
  const site = openSite();
  const broken = await serve((_, response) => response.writeHead(404).end('no'));
  const source = { url: broken.url, sha256: sha256Of('other') };
  let changes = 0;
  site.assets.onChange(() => changes++);
  expect((await site.until('failed', source)).reason).toBe('the server answered 404 Not Found');
  await eventually(() => broken.requests.length > 3);
  expect(changes).toBe(1);
  await expectImage(site, sourceAt(await serve(whole)));
});

test('credentials follow redirects within their origin only, and are never shown', async () => {
  const site = openSite();
  const mirror = await serve((request, response, earlier) =>
    earlier ? whole(request, response) : response.writeHead(403).end(),
  );
  const origin = await serve((request, response) =>
    response
      .writeHead(302, { location: request.url === '/next' ? `${mirror.url}/x?sig=hunter2` : '/next' })
      .end(),
  );
  const shown = [];
  site.assets.onChange(() => shown.push(site.assets.list()));
  await expectImage(site, { url: `http://me:hunter2%40@127.0.0.1:${origin.port}/a.iso?key=hunter2`, sha256 });
  const authorizations = (server) => [
    ...new Set(server.requests.map(({ headers }) => headers.authorization)),
  ];
  expect(authorizations(origin)).toEqual([`Basic ${btoa('me:hunter2@')}`]);
  expect(authorizations(mirror)).toEqual([undefined]);
  const all = JSON.stringify([shown, site.logs, site.assets.list()]);
  expect(all).toContain('403 Forbidden');
  expect(all).not.toContain('hunter2');
  expect(site.db.serialize().includes('hunter2')).toBe(false);
});

test.each([
  ['/again', /redirects more than 10 times/],
  ['ftp://127.0.0.1/live.iso', /not an http or https URL/],
])('a redirect to %s fails', async (location, reason) => {
  const site = openSite();
  const server = await serve((_, response) => response.writeHead(301, { location }).end());
  expect((await site.until('failed', sourceAt(server))).reason).toMatch(reason);
  await site.close();
});

test('a bad URL or digest is refused', async () => {
  const { assets } = openSite();
  expect(await assets.check({ url: 'live.iso', sha256 })).toMatch(/not an http/);
  expect((await assets.resolve({ url: 'http://127.0.0.1/', sha256: 'abc' })).reason).toMatch(
    /64 hexadecimal/,
  );
});

test('a download waits for the window, stops at its end and resumes in the next', async () => {
  const site = openSite({
    downloads: { window: { start: '0 1 * * *', durationMs: 60 * MINUTE, timeZone: 'UTC' } },
  });
  const responses = [];
  const server = await serve((request, response, earlier) => {
    responses.push(response);
    sendFile(request, response, image, earlier ? undefined : 1000);
  });
  site.setClock(Date.parse('2026-05-01T12:00Z'));
  const { reason } = await site.until('waiting', sourceAt(server));
  expect(reason).toBe('the download window opens at 2026-05-02T01:00:00Z');
  site.setClock(Date.parse('2026-05-02T01:00:01Z'));
  await received(site, 1000);
  site.setClock(Date.parse('2026-05-02T02:00:01Z'));
  responses[0].write(image.subarray(1000, 2000));
  await eventually(() => responses[0].destroyed);
  expect((await site.assets.resolve(sourceAt(server))).state).toBe('waiting');
  site.setClock(Date.parse('2026-05-03T01:00:01Z'));
  await expectImage(site, sourceAt(server));
  expect(server.ranges()).toEqual([undefined, 'bytes=2000-']);
});

test('a download obeys the rate limit', async () => {
  const [site, server] = [openSite({ downloads: { bytesPerSecond: 2_000_000 } }), await serve(whole)];
  const startedMs = performance.now();
  await expectImage(site, sourceAt(server));
  expect(performance.now() - startedMs).toBeGreaterThan(950);
});

test('a second download queues', async () => {
  const [site, server] = [
    openSite(),
    await serve((request, response) => sendFile(request, response, image, 10)),
  ];
  await site.assets.resolve(sourceAt(server));
  await received(site, 10);
  const second = await site.assets.resolve({ url: server.url, sha256: sha256Of('other') });
  expect(second).toEqual({ state: 'waiting', reason: 'queued behind another download' });
});

test('a stored file of the wrong size is fetched again, but an intact one is reused after the store is lost', async () => {
  const [site, server] = [openSite(), await serve(whole)];
  const asset = await expectImage(site, sourceAt(server));
  truncateSync(site.assets.file(asset).path, 5);
  await expectImage(site, sourceAt(server));
  await site.close();
  rmSync(join(site.stateDir, 'pxelet.db'));
  const fresh = await site.restart();
  await fresh.assets.retain({ sources: [], assets: [] });
  await expectImage(fresh, sourceAt(server));
  expect(server.requests).toHaveLength(2);
});
