import { expect, test } from 'vitest';
import { decodeMessage, encodeMessage } from '../../../agent/netboot/dhcp/codec.ts';
import { DECLINED_MS } from '../../../agent/netboot/dhcp/pool.ts';
import { CAPTURED_MAC, capturedBytes, CAPTURES } from './captures.ts';
import { message, newSite, RANGE, SERVER } from './responder.ts';

const RUNS = Number(process.env.FUZZ_RUNS ?? 10_000);
const BATCH = 100;
const RESERVED = '192.0.2.11';

const SEEDS = [
  ...CAPTURES.map(capturedBytes),
  ...(['request', 'release', 'decline', 'inform'] as const).flatMap((type) => [
    encodeMessage(message(type, CAPTURED_MAC, { ciaddr: RESERVED, requested: RESERVED, server: SERVER })),
    encodeMessage(message(type, CAPTURED_MAC, { giaddr: '198.51.100.1', ciaddr: '198.51.100.9' })),
  ]),
];

/** A seeded xorshift generator, so that a failure can be reproduced. */
let state = 2131;
function below(limit: number) {
  state ^= state << 13;
  state ^= state >>> 17;
  state ^= state << 5;
  return (state >>> 0) % limit;
}

function mutate(packet: Buffer): Buffer {
  const noise = (length: number) => Buffer.from(Array.from({ length }, () => below(256)));
  const insert = (at: number, ...parts: Buffer[]) =>
    Buffer.concat([packet.subarray(0, at), ...parts, packet.subarray(at)]);
  const overwrite = (at: number) =>
    Buffer.concat([packet.subarray(0, at), noise(1), packet.subarray(at + 1)]);
  const code = [43, 50, 52, 53, 54, 60, 61, 82, 93, 97, 175, 224][below(12)]!;
  const length = below(8) === 0 ? below(256) : below(6);
  return [
    () => overwrite(below(34)),
    () => overwrite(below(packet.length + 1)),
    () => overwrite(240 + below(100)),
    () => insert(243, Buffer.of(code, length), noise(length)),
    () => insert(below(packet.length + 1), noise(below(40))),
    () => packet.subarray(0, below(packet.length + 1)),
  ][below(6)]!();
}

test(`${RUNS} damaged packets are each answered or dropped`, { timeout: 60_000 + RUNS }, async () => {
  const site = newSite(
    [RANGE, { subnet: '198.51.100.0/24' }],
    [{ name: 'node', macs: [CAPTURED_MAC], address: RESERVED }],
  );
  async function tryOne() {
    let packet: Buffer = SEEDS[below(SEEDS.length)]!;
    for (let rounds = 1 + below(3); rounds > 0; rounds--) packet = mutate(packet);
    const request = decodeMessage(packet);
    const reply = await site.send(packet, below(8) === 0 ? 4011 : 67);
    if (reply && (reply.xid !== request?.xid || reply.mac !== request.mac))
      expect.fail(packet.toString('hex'));
  }

  for (let done = 0; done < RUNS; done += BATCH) {
    await Promise.all(Array.from({ length: Math.min(BATCH, RUNS - done) }, tryOne));
    site.pass(DECLINED_MS);
    site.sightings.length = site.asked.length = 0;
  }
  expect(site.lines.filter(({ level }) => level === 'error')).toEqual([]);
  expect(Object.values(site.counts).reduce((sum, count) => sum + count)).toBe(RUNS);
  expect(Object.keys(site.counts)).toEqual(
    expect.arrayContaining(['malformed', 'ignored', 'offer', 'ack', 'nak', 'released', 'declined']),
  );
});
