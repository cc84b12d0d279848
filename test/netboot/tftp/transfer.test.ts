import fc from 'fast-check';
import { expect, test } from 'vitest';
import { negotiate } from '../../../agent/netboot/tftp/request.ts';
import { startTransfer } from '../../../agent/netboot/tftp/transfer.ts';

/** `sent` holds block numbers, with 0 for the options. */
function start(fileBytes: number, options: Record<string, string> = {}) {
  const sent: (number | 'commit')[] = [];
  const transfer = startTransfer(
    {
      fileBytes,
      terms: negotiate(new Map(Object.entries(options)), fileBytes, 1500),
      sendOptions: () => sent.push(0),
      sendBlocks(first, last) {
        for (let block = first; block <= last; block++) sent.push(block);
      },
      beforeLastByte: () => sent.push('commit'),
    },
    0,
  );
  return { sent, ...transfer };
}

/** A receiver like EDK2's, which acknowledges each full window and each block that is out of order. */
function receive(blocks: number, window: number, isLost: (packet: number) => boolean) {
  const transfer = start(blocks * 512 - 1, { windowsize: String(window) });
  let [have, unacknowledged, packets, nowMs, done] = [0, 0, 0, 0, false];
  const waits: number[] = [];
  for (let next = 0; !done;) {
    if (next === transfer.sent.length) {
      waits.push(transfer.progress.dueAtMs - nowMs);
      expect(transfer.timeOut((nowMs = transfer.progress.dueAtMs))).toBe(true);
    }
    const block = transfer.sent[next++];
    if (block === 'commit' || isLost(packets++)) continue;
    const inOrder = block === have + 1;
    if (inOrder) [have, unacknowledged] = [block, unacknowledged + 1];
    if (inOrder && unacknowledged < window && have < blocks) continue;
    unacknowledged = 0;
    done = !isLost(packets++) && transfer.acknowledge(have & 0xffff, ++nowMs);
  }
  return { have, sent: transfer.sent, waits };
}

test.for([
  [0, ['commit', 1]],
  [511, ['commit', 1]],
  [512, ['commit', 1, 2]],
  [513, [1, 'commit', 2]],
  [1024, [1, 'commit', 2, 3]],
] as const)(
  'a file of %i bytes is committed just before the block with its last byte',
  ([size, expected]) => {
    const { sent, acknowledge } = start(size);
    for (let block = 1; block < 9 && !acknowledge(block, block); block++);
    expect(sent).toEqual(expected);
  },
);

test("a repeated or impossible ACK sends nothing: no Sorcerer's Apprentice", () => {
  const { sent, acknowledge } = start(10_000);
  for (const block of [1, 1, 1, 0, 7, 65535, 2, 2, 1]) acknowledge(block, 1);
  expect(sent).toEqual([1, 2, 3]);
});

test('an ACK from inside the window restarts it there', () => {
  const { sent, acknowledge } = start(10_000, { windowsize: '4' });
  acknowledge(0, 1);
  acknowledge(2, 2);
  expect(sent).toEqual([0, 1, 2, 3, 4, 3, 4, 5, 6]);
});

test.for([1, 300])('the wait follows a round trip of %i ms', (roundTripMs) => {
  const { acknowledge, progress } = start(100_000);
  for (let block = 1; block <= 50; block++) acknowledge(block, block * roundTripMs);
  expect(progress.dueAtMs - progress.activeAtMs).toBeCloseTo(roundTripMs + 20);
});

test('a late ACK of the options does not lengthen the wait', () => {
  const { acknowledge, progress } = start(10_000, { windowsize: '4' });
  acknowledge(0, 5000);
  expect(progress.dueAtMs).toBe(5200);
});

test.for([
  { acked: [], seconds: 30 },
  { acked: [1], seconds: 300 },
])('a silent client is retried with backoff, and dropped after $seconds s', ({ acked, seconds }) => {
  const { timeOut, progress, acknowledge } = start(10_000);
  for (const block of acked) acknowledge(block, 0);
  const times = [];
  do times.push(progress.dueAtMs);
  while (times.length < 999 && timeOut(progress.dueAtMs));
  const waits = times.slice(1).map((time, index) => Math.round(time - times[index]));
  expect(waits).toEqual(waits.toSorted((a, b) => a - b));
  expect(waits[0]).toBeLessThanOrEqual(250);
  expect(times.find((_, index) => waits[index] === 6000)).toBeLessThan(4000);
  expect(Math.floor((times.at(-1) - 1) / 6000)).toBe(seconds / 6);
});

test.for([30, 100, 400])('when the round trip jumps to %i ms, the repeats soon end', (roundTripMs) => {
  const { acknowledge, timeOut, progress, sent } = start(100_000);
  for (let block = 1; block <= 50; block++) acknowledge(block, block);
  for (let block = 51; block <= 100; block++) {
    const ackAtMs = progress.activeAtMs + roundTripMs;
    while (progress.dueAtMs < ackAtMs) timeOut(progress.dueAtMs);
    acknowledge(block, ackAtMs);
  }
  expect(sent.slice(-40)).toEqual(Array.from({ length: 40 }, (_, index) => 62 + index));
});

test('behind a full queue that drops a third of the packets, no long wait is reached', () => {
  const chances = fc.sample(fc.noBias(fc.nat(2)), { seed: 1350, numRuns: 20_000 });
  const { have, waits } = receive(700, 4, (packet) => chances[packet] === 0);
  expect(have).toBe(700);
  expect(waits.length).toBeGreaterThan(100);
  expect(Math.max(...waits.slice(20))).toBeLessThan(1000);
});

test('the options are resent for a repeated request, and otherwise only after the timeout that the client set', () => {
  const { askedAgain, progress } = start(10_000, { timeout: '10' });
  askedAgain(1);
  expect(progress.dueAtMs).toBe(12_000);
  askedAgain(2000);
  expect(progress.dueAtMs).toBe(2000);
});

test('a few lost packets cost a few windows, wherever they fall, and the commit happens once', () => {
  const losses = fc.uniqueArray(fc.nat(60), { maxLength: 6 });
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 400 }),
      fc.integer({ min: 1, max: 16 }),
      losses,
      (blocks, window, lost) => {
        const { have, sent } = receive(blocks, window, (packet) => lost.includes(packet));
        expect(have).toBe(blocks);
        expect(sent.filter((block) => block === 'commit')).toHaveLength(1);
        expect(sent.indexOf('commit')).toBeLessThan(sent.indexOf(blocks));
        expect(sent.length).toBeLessThanOrEqual(blocks + 2 + 2 * window * lost.length);
      },
    ),
    { seed: 7440, numRuns: 2000 },
  );
});

test('losses around the wrap of the block counter are mended', () => {
  expect(receive(66_000, 4, (packet) => packet > 81_900 && packet % 23 === 0).have).toBe(66_000);
});
