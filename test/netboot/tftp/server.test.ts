import { readdirSync, truncateSync } from 'node:fs';
import { afterEach, expect, test } from 'vitest';
import type { Packet } from '../../../agent/netboot/tftp/codec.ts';
import { tftpService } from '../../../agent/netboot/tftp/server.ts';
import { cleanUp } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { freePort } from '../../lab/process.ts';
import { link, noise, recorder, run, stored } from '../served.ts';
import { readRequest, tftpClient } from './client.ts';

const kernel = noise(100_000);
const UEFI = { blksize: 1468, windowsize: 4 };
const ABORT: Packet = { kind: 'error', code: 8, message: 'User aborted the transfer' };

afterEach(cleanUp);

async function serve(
  files: Parameters<typeof recorder>[0] = { kernel: stored(kernel) },
  maxTransfers?: number,
) {
  const { parts, ...record } = recorder(files);
  const port = await freePort();
  const service = await run(tftpService({ ...parts, port, maxTransfers }));
  const client = (addresses?: { from?: string; to?: string }) => tftpClient(port, addresses);
  const fetch = async (name: string, options?: Record<string, number>) =>
    (await client()).fetch(name, options);
  /** A transfer whose client has acknowledged the options. */
  const begin = async (from?: string) => {
    const running = await client({ from });
    await running.ask(readRequest('kernel', { tsize: 0 }));
    await running.next();
    await running.ack(0);
    while ((await running.next()).kind !== 'data');
    return running;
  };
  return { ...record, ...service, links: parts.links, client, fetch, begin };
}

test.for([
  {},
  UEFI,
  { blksize: 512, windowsize: 4 },
  { blksize: 1024, tsize: 0 },
  { blksize: 8, windowsize: 16 },
])(
  'files that end on and around a boundary arrive whole with %j',
  async (options: Record<string, number>) => {
    const window = (options.blksize ?? 512) * (options.windowsize ?? 1);
    const sizes = [0, 1, window - 1, window, window + 1, 2 * window, 24_576, 60_001];
    const files = sizes.flatMap((size) => [
      [`m${size}`, noise(size)] as const,
      [`d${size}`, stored(noise(size))] as const,
    ]);
    const { fetch, seen } = await serve(Object.fromEntries(files));
    for (const [name] of files) {
      const { bytes, error } = await fetch(name, options);
      expect([name, error, bytes.equals(noise(Number(name.slice(1))))]).toEqual([name, undefined, true]);
    }
    expect(seen.delivered).toEqual(files.map(([name]) => name));
    await eventually(() => expect(seen.bytes).toBe(2 * sizes.reduce((sum, size) => sum + size)));
  },
);

test('the block counter wraps to 0', async () => {
  const image = noise(8 * 66_000);
  const { fetch } = await serve({ image: stored(image) });
  expect((await fetch('image', { blksize: 8, windowsize: 16 })).bytes.equals(image)).toBe(true);
});

test('a size probe counts as neither a delivery nor a failure, and the same port may ask again at once', async () => {
  const { client, seen } = await serve({ loader: noise(100) });
  const uefi = await client();
  await uefi.ask(readRequest('loader', { tsize: 0 }));
  expect(await uefi.next()).toEqual({ kind: 'optionAck', options: new Map([['tsize', '100']]) });
  expect(seen.delivered).toEqual([]);
  void uefi.reply(ABORT);
  expect((await uefi.fetch('loader', { tsize: 0 })).bytes).toEqual(noise(100));
  await eventually(() => expect(seen.outcomes).toEqual(['probed', 'completed']));
  expect(seen).toMatchObject({ delivered: ['loader'], logs: [] });
});

test.for([1468 * 8, 1468 * 8 + 1, 100])(
  'the last of %i bytes is withheld if the delivery cannot be committed',
  async (size) => {
    const { fetch, faults, seen } = await serve({ 'token/initrd': stored(noise(size)) });
    faults.commit = true;
    for (const options of [UEFI, {}]) {
      const { bytes, error } = await fetch('token/initrd', options);
      expect(error?.message).toContain('cannot be served');
      expect(bytes.length).toBeLessThan(size);
    }
    expect(JSON.stringify(seen.logs)).toContain('the disk is full');
    expect(JSON.stringify(seen.logs)).not.toContain('token');
  },
);

test("shim's and GRUB's optional files are missing at once, and nothing is logged", async () => {
  const { fetch, seen } = await serve();
  for (const name of [
    'revocations_sku.efi',
    'shim_certificate_0.efi',
    '/grub/x86_64-efi/fs.lst',
    '../etc/passwd',
  ]) {
    expect((await fetch(name)).error?.code).toBe(1);
  }
  expect(seen.logs).toEqual([]);
});

test('writes and text mode are refused with the reason', async () => {
  const machine = await (await serve()).client();
  await machine.ask({ ...readRequest('kernel'), kind: 'write' } as Packet);
  expect(await machine.next()).toMatchObject({ code: 2, message: 'this server is read-only' });
  await machine.ask(readRequest('kernel', {}, 'netascii'));
  expect(await machine.next()).toMatchObject({ code: 4, message: 'only octet (binary) mode is served' });
});

test('a file that cannot be opened, or that shrinks, is an error and never a short file', async () => {
  const file = stored(kernel);
  const { begin, fetch, faults } = await serve({ kernel: file });
  const machine = await begin();
  truncateSync(file.path, 600);
  expect((await machine.rest()).error?.code).toBe(0);
  expect((await fetch('kernel')).error?.code).toBe(0);
  faults.open = true;
  expect((await fetch('other')).error?.code).toBe(0);
});

test('malformed datagrams are counted and dropped', async () => {
  const { client, seen } = await serve();
  const machine = await client();
  for (const text of ['', '\0', '\0\x04\0\x01', 'x'.repeat(9000)]) await machine.ask(Buffer.from(text));
  expect((await machine.fetch('\\kernel\xff')).bytes.equals(kernel)).toBe(true);
  expect(seen.outcomes.slice(0, 4)).toEqual(Array(4).fill('malformed'));
});

test('a repeated request makes one transfer and one delivery', async () => {
  const { client, seen } = await serve({ script: noise(10) });
  const machine = await client();
  for (let copy = 0; copy < 3; copy++) await machine.ask(readRequest('script'));
  await machine.next();
  // The next packet is a retransmission after the timeout, so the server has seen every copy by then.
  await machine.rest();
  expect(machine.server.ports.size).toBe(1);
  expect(seen.delivered).toEqual(['script']);
});

test('lost options are sent again from the same port when the client asks again', async () => {
  const machine = await (await serve()).client();
  const request = readRequest('kernel', { timeout: 255 });
  await machine.ask(request);
  await machine.next();
  const asking = setInterval(() => machine.ask(request), 150);
  expect((await machine.next().finally(() => clearInterval(asking))).kind).toBe('optionAck');
  expect(machine.server.ports.size).toBe(1);
});

test('answers come from the address that was asked, and requests carry the link of the client', async () => {
  const { client, links, seen } = await serve();
  const relayed = link('lo', '127.9.0.0', 16, { relayed: true, mtu: 1000 });
  links.set(link('lo', '127.0.0.1', 24), relayed);
  const machine = await client({ from: '127.9.0.5', to: '127.0.0.77' });
  await machine.ask(readRequest('missing'));
  await machine.next();
  expect(machine.server.address).toBe('127.0.0.77');
  await machine.ask(readRequest('kernel', { blksize: 1468 }));
  expect(await machine.next()).toMatchObject({ options: new Map([['blksize', '968']]) });
  expect(machine.server.address).toBe('127.0.0.77');
  expect(seen.asked[1]).toEqual({
    path: 'kernel',
    protocol: 'tftp',
    client: '127.9.0.5',
    link: relayed,
    blockBytes: 1468,
  });
});

test('abandoned transfers give way to new ones, spare running ones, and leak nothing', async () => {
  const files = { kernel: stored(kernel) };
  const descriptors = () => readdirSync('/proc/self/fd').length;
  const before = descriptors();
  const { client, begin, fetch, seen } = await serve(files, 4);
  const running = await begin();
  for (let index = 2; index < 22; index++) {
    await (await client({ from: `127.0.0.${index}` })).ask(readRequest('kernel', UEFI));
  }
  expect((await fetch('kernel', UEFI)).bytes.equals(kernel)).toBe(true);
  await running.ack(1);
  await eventually(async () => expect(await running.next()).toMatchObject({ block: 2 }));
  expect(seen.outcomes.filter((outcome) => outcome === 'evicted')).toHaveLength(18);
  await cleanUp();
  expect(descriptors()).toBeLessThanOrEqual(before);
});

test('at the cap a request is refused with the limit, unless one client holds more than its share', async () => {
  const { client, begin, fetch } = await serve(undefined, 4);
  await Promise.all([begin(), begin(), begin(), begin()]);
  expect((await fetch('kernel')).error?.message).toContain('the limit of 4 transfers');
  const other = await client({ from: '127.0.0.2' });
  expect((await other.fetch('kernel')).bytes.equals(kernel)).toBe(true);
});

test('at the cap a flood does not take the transfer of a client that has yet to acknowledge', async () => {
  const { client, begin, fetch, seen } = await serve(undefined, 4);
  const slow = await client({ from: '127.0.0.2' });
  await slow.ask(readRequest('kernel'));
  await eventually(() => seen.asked.length === 1);
  await Promise.all([begin(), begin(), begin()]);
  expect((await fetch('kernel')).error?.message).toContain('the limit of 4 transfers');
  expect((await slow.rest()).bytes.equals(kernel)).toBe(true);
});

test('stopping lets a running transfer finish, and does not wait for a stalled one', async () => {
  const { client, begin, stop, seen } = await serve();
  await begin();
  const machine = await client();
  await machine.ask(readRequest('kernel'));
  await eventually(() => seen.asked.length === 2);
  const stopped = stop();
  expect((await machine.rest()).bytes.equals(kernel)).toBe(true);
  await stopped;
  expect(seen.outcomes.sort()).toEqual(['completed', 'evicted']);
});
