import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseRange, pathOf } from '../../../agent/netboot/http/request.ts';
import { FUZZ, FUZZ_TIMEOUT_MS, mutated } from '../fuzz.ts';

const RANGES = [
  ['bytes=0-0', { start: 0, end: 1 }],
  ['Bytes=10-', { start: 10, end: 100 }],
  ['bytes=90-999999999999999999999999', { start: 90, end: 100 }],
  ['bytes=-10', { start: 90, end: 100 }],
  ['bytes=-1000', { start: 0, end: 100 }],
  ['bytes=100-', 'unsatisfiable'],
  ['bytes=-0', 'unsatisfiable'],
  ['bytes=5-4', undefined],
  ['bytes=-', undefined],
  ['bytes=0-1,5-6', undefined],
  ['bytes=1e1-', undefined],
  ['lines=0-1', undefined],
] as const;

test.for(RANGES)('%s of 100 bytes is %j', ([header, range]) => {
  expect(parseRange(header, 100)).toEqual(range);
});

test('a range within the file survives a round trip', () => {
  const offset = fc.maxSafeNat().map((value) => value % 2 ** 44);
  fc.assert(
    fc.property(offset, offset, offset, (start, more, after) => {
      const end = start + more + 1;
      expect(parseRange(`bytes=${start}-${end - 1}`, end + after)).toEqual({ start, end });
    }),
    { seed: 9110 },
  );
});

test('any header gives no range, or whole bytes within the file', { timeout: FUZZ_TIMEOUT_MS }, () => {
  const header = mutated(RANGES.map(([text]) => Buffer.from(text))).map((bytes) => bytes.toString('latin1'));
  const isSane = (text: string, size: number) => {
    const range = parseRange(text, size);
    if (typeof range !== 'object') return true;
    return (
      Number.isInteger(range.start + range.end) &&
      0 <= range.start &&
      range.start < range.end &&
      range.end <= size
    );
  };
  fc.assert(fc.property(header, fc.oneof(fc.nat(200), fc.maxSafeNat()), isSane), FUZZ);
});

test.for([
  ['/a/b%20c+d.iso?x=/y', 'a/b c+d.iso'],
  ['//a\\b//c', 'a/b/c'],
  ['http://192.0.2.1:8069/a', 'a'],
  ['/100%', '100%'],
  ['/%C3%A9%2525', 'é%25'],
])('the target %s names %s', ([target, path]) => expect(pathOf(target)).toBe(path));
