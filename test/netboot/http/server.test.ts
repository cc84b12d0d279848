import { once } from 'node:events';
import { readdirSync, readlinkSync, truncateSync } from 'node:fs';
import { Agent, type IncomingMessage, request, type RequestOptions } from 'node:http';
import { connect } from 'node:net';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import { libc } from '../../../agent/lib/linux/sockets.ts';
import type { HttpLimits } from '../../../agent/netboot/http/connections.ts';
import { httpService } from '../../../agent/netboot/http/server.ts';
import { cleanUp, defer } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { freePort } from '../../lab/process.ts';
import { noise, recorder, run, sparse, stored } from '../served.ts';

const kernel = noise(3_000_000);
const GIB = 2 ** 30;
const get = (path: string) => `GET /${path} HTTP/1.1\r\n\r\n`;

afterEach(cleanUp);

async function bodyOf(stream: AsyncIterable<Buffer>) {
  const chunks: Buffer[] = [];
  try {
    for await (const chunk of stream) chunks.push(chunk);
    return { body: Buffer.concat(chunks), whole: true };
  } catch {
    return { body: Buffer.concat(chunks), whole: false };
  }
}

async function serve(limits?: Partial<HttpLimits>) {
  const files = {
    kernel: stored(kernel),
    rendered: kernel,
    'boot.efi': noise(100),
    empty: stored(noise(0)),
    large: sparse(64 << 20),
    image: sparse(5 * GIB, { [4 * GIB + 20_000]: 'past', [5 * GIB - 3]: 'end' }),
  };
  const { parts, ...record } = recorder(files);
  const port = await freePort();
  const service = await run(httpService({ ...parts, port, limits }));
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  defer(() => agent.destroy());

  const begin = async (path: string, options: RequestOptions = {}, body?: string) => {
    const sent = request({ host: '127.0.0.1', port, path: `/${path}`, agent, ...options }).end(body);
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    return { response, reused: sent.reusedSocket };
  };
  const fetch = async (...args: Parameters<typeof begin>) => {
    const { response, reused } = await begin(...args);
    return { status: response.statusCode, headers: response.headers, reused, ...(await bodyOf(response)) };
  };
  /** Sends the text, and reads nothing unless the test does. */
  const raw = async (text: string, localAddress = '127.0.0.1') => {
    const socket = connect({ host: '127.0.0.1', port, localAddress }).on('error', () => {});
    defer(() => socket.destroy());
    await once(socket, 'connect');
    socket.write(text);
    return socket;
  };
  const openFiles = () =>
    readdirSync('/proc/self/fd', { withFileTypes: true }).filter(({ name }) => {
      try {
        return readlinkSync(`/proc/self/fd/${name}`) === files.image.path;
      } catch {
        return false;
      }
    }).length;
  return { ...record, ...service, files, begin, fetch, raw, openFiles };
}

test('HEAD does not count as a delivery, and GET follows on the same connection, as UEFI does it', async () => {
  const { fetch, seen } = await serve();
  for (const [name, bytes] of Object.entries({
    kernel,
    rendered: kernel,
    'boot.efi': noise(100),
    empty: noise(0),
  })) {
    const head = await fetch(name, { method: 'HEAD' });
    expect(head).toMatchObject({ status: 200, headers: { 'content-length': String(bytes.length) } });
    expect(seen.delivered).not.toContain(name);
    const { body, reused, headers } = await fetch(name);
    expect([body.equals(bytes), reused]).toEqual([true, true]);
    expect(headers['content-type']).toBe(
      name === 'boot.efi' ? 'application/efi' : 'application/octet-stream',
    );
  }
  expect(seen.delivered).toEqual(['kernel', 'rendered', 'boot.efi', 'empty']);
  expect(seen.bytes).toBe(2 * kernel.length + 100);
});

test('ranges reach past 4 GiB, and only one with the last byte is a delivery', async () => {
  const { fetch, seen } = await serve();
  const part = await fetch('image', { headers: { range: `bytes=${4 * GIB}-${4 * GIB + 29_999}` } });
  expect(part).toMatchObject({
    status: 206,
    headers: { 'content-range': 'bytes 4294967296-4294997295/5368709120' },
  });
  expect([part.body.length, part.body.indexOf('past')]).toEqual([30_000, 20_000]);
  expect(
    String((await fetch('image', { headers: { range: `bytes=${5 * GIB - 3}-${5 * GIB - 2}` } })).body),
  ).toBe('en');
  const beyond = await fetch('image', { headers: { range: `bytes=${5 * GIB}-` } });
  expect(beyond).toMatchObject({ status: 416, headers: { 'content-range': 'bytes */5368709120' } });
  expect(seen.delivered).toEqual([]);
  expect(String((await fetch('image', { headers: { range: 'bytes=-3' } })).body)).toBe('end');
  expect(seen.delivered).toEqual(['image']);
});

test('a download resumes only on the file that it began with', async () => {
  const { fetch, files } = await serve();
  const resume = (tag: string) => fetch('kernel', { headers: { range: 'bytes=5-', 'if-range': `"${tag}"` } });
  expect((await resume(files.kernel.sha256)).body.equals(kernel.subarray(5))).toBe(true);
  expect((await resume('another')).status).toBe(200);
});

test('If-Match refuses a range of any other file, which is then no delivery', async () => {
  const { fetch, files, seen } = await serve();
  const tag = `"${files.kernel.sha256}"`;
  const resume = async (name: string, condition: string) =>
    (await fetch(name, { headers: { range: 'bytes=-5', 'if-match': condition } })).status;
  expect(await resume('kernel', '"another"')).toBe(412);
  expect(await resume('kernel', `W/${tag}`)).toBe(412);
  expect(await resume('rendered', tag)).toBe(412);
  expect(seen.delivered).toEqual([]);
  expect(await resume('kernel', `"another", ${tag}`)).toBe(206);
  expect(await resume('rendered', '*')).toBe(206);
});

test('the last byte is withheld if the delivery cannot be committed', async () => {
  const { fetch, faults, seen } = await serve();
  faults.commit = true;
  for (const name of ['kernel', 'rendered']) {
    const { body, whole } = await fetch(name);
    expect([whole, body.length < kernel.length]).toEqual([false, true]);
  }
  expect((await fetch('boot.efi')).status).toBe(503);
  expect(JSON.stringify(seen.logs)).toContain('the disk is full');
  expect(JSON.stringify(seen.logs)).not.toMatch(/kernel|rendered|boot\.efi/);
});

test('a missing file is a quiet 404 that keeps the connection, and a broken one is a 503', async () => {
  const { fetch, faults, seen } = await serve();
  expect((await fetch('vendor-data')).status).toBe(404);
  expect(await fetch('../../etc/passwd')).toMatchObject({ status: 404, reused: true });
  expect(await fetch('kernel', { method: 'PUT' })).toMatchObject({
    status: 405,
    headers: { allow: 'GET, HEAD, POST' },
  });
  expect(seen.logs).toEqual([]);
  faults.open = true;
  expect((await fetch('kernel')).status).toBe(503);
});

test('a report is acknowledged only once it is committed, and its body is bounded', async () => {
  const { fetch, raw, faults, seen } = await serve();
  const post = async (path: string, body?: string) => (await fetch(path, { method: 'POST' }, body)).status;
  expect([await post('done'), await post('done', 'x'.repeat(1e6)), await post('other')]).toEqual([
    204, 204, 404,
  ]);
  (await raw('POST /done HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf')).end();
  await eventually(() => seen.outcomes.includes('aborted'));
  expect(seen.reports).toEqual(['', 'x'.repeat(LIMITS.reportBytes)]);
  faults.commit = true;
  expect(await post('done')).toBe(503);
});

test('pipelined requests without Host, from a client that has shut its side, are answered in order', async () => {
  const { raw } = await serve();
  const { body } = await bodyOf((await raw(get('kernel') + get('missing') + get('rendered'))).end());
  const answers = body.toString('latin1').split(/HTTP\/1\.1 \d+ [^]*?\r\n\r\n/);
  const text = kernel.toString('latin1');
  expect(answers.map((answer) => (answer === text ? 'kernel' : answer.slice(0, 20)))).toEqual([
    '',
    'kernel',
    'not found\n',
    'kernel',
  ]);
});

test('what is not HTTP is counted and gets a 400', async () => {
  const { raw, seen } = await serve();
  expect(String((await bodyOf(await raw('\x15\x03\x01\r\n\r\n'))).body)).toMatch(/^HTTP\/1.1 400/);
  expect(seen.outcomes).toEqual(['malformed']);
});

test('without sendfile the same bytes arrive', async () => {
  const { sendfile } = libc;
  const refuse = vi
    .spyOn(libc, 'sendfile')
    .mockImplementation((to, from) => sendfile(to, from, BigInt64Array.of(-1n), 1));
  onTestFinished(() => refuse.mockRestore());
  expect((await (await serve()).fetch('kernel')).body.equals(kernel)).toBe(true);
  expect(refuse).toHaveBeenCalledOnce();
});

test('a file that shrinks breaks the connection, and is no delivery', async () => {
  const { begin, files, seen } = await serve();
  const { response } = await begin('image');
  truncateSync(files.image.path, 10);
  expect((await bodyOf(response)).whole).toBe(false);
  expect(seen).toMatchObject({ outcomes: ['failed'], delivered: [] });
});

test('clients that leave or stop reading are no delivery, and leave no file open', async () => {
  const { raw, seen, openFiles } = await serve({ silenceMs: 2000 });
  const [leaver] = [await raw(get('image') + get('image')), await raw(get('image'))];
  await eventually(() => openFiles() === 2);
  leaver.destroy();
  await eventually(() => expect(seen.outcomes.toSorted()).toEqual(['aborted', 'aborted', 'timed-out']));
  expect([openFiles(), seen.delivered]).toEqual([0, []]);
});

test('a request head that trickles in is cut off', async () => {
  const socket = await (await serve({ silenceMs: 300 })).raw('GET /kernel HTTP/1.1\r\nX: ');
  const trickle = setInterval(() => socket.write('x'), 50);
  onTestFinished(() => clearInterval(trickle));
  expect((await bodyOf(socket)).body).toHaveLength(0);
});

test('idle connections give way to a machine, and spare a running download', async () => {
  const { raw, begin, fetch } = await serve({ connections: 4, stalledMs: 60_000 });
  const { response } = await begin('large', { agent: false });
  for (let index = 2; index < 20; index++) await raw('GET /ker', `127.0.0.${index}`);
  expect((await fetch('kernel')).body.equals(kernel)).toBe(true);
  expect((await bodyOf(response)).whole).toBe(true);
});

test('at the cap a connection is refused with the limit, unless one client holds more than its share', async () => {
  const { raw, fetch, seen } = await serve({ connections: 4, stalledMs: 60_000 });
  for (let index = 0; index < 4; index++) await raw(get('image'));
  await eventually(() => seen.asked.length === 4);
  expect(String((await bodyOf(await raw(''))).body)).toMatch(/503[^]*the limit of 4 connections/);
  expect((await fetch('kernel', { localAddress: '127.0.0.2' })).body.equals(kernel)).toBe(true);
});

test('stalled downloads from many addresses give way to a machine', async () => {
  const { raw, fetch, seen } = await serve({ connections: 4, stalledMs: 200 });
  for (let index = 2; index < 6; index++) await raw(get('image'), `127.0.0.${index}`);
  await eventually(() => seen.asked.length === 4);
  await eventually(async () => (await fetch('boot.efi')).status === 200);
  expect(seen.outcomes).toContain('evicted');
});

test('stopping lets a running download finish, and cuts one that outlasts the drain', async () => {
  const { begin, raw, stop, seen } = await serve();
  await raw(get('image'));
  const { response } = await begin('large');
  await eventually(() => seen.asked.length === 2);
  const stopped = stop();
  const { body, whole } = await bodyOf(response);
  expect([whole, body.length]).toEqual([true, 64 << 20]);
  await stopped;
  expect(seen.delivered).toEqual(['large']);
});
