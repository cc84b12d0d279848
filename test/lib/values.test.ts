import fc from 'fast-check';
import { expect, test } from 'vitest';
import * as ip from '../../agent/lib/ipv4.ts';
import { macFromBytes, macToBytes, parseMac } from '../../agent/lib/mac.ts';
import { formatDuration, parseDurationMs } from '../../agent/lib/units.ts';

const numRuns = Number(process.env.FUZZ_RUNS ?? 2000);

function fuzz(name, input, holds) {
  test(name, { timeout: 60_000 + numRuns }, () => fc.assert(fc.property(input, holds), { seed: 1, numRuns }));
}

/** Valid text with one piece replaced, which reaches deeper than noise does, and noise too. */
function damaged(valid) {
  const piece = fc.string({ unit: fc.constantFrom(...'0019afAFg:-./ dhms\n\0٣'), maxLength: 3 });
  const edited = fc
    .tuple(valid, fc.nat(32), fc.nat(3), piece)
    .map(([text, at, length, insert]) => text.slice(0, at) + insert + text.slice(at + length));
  return fc.oneof({ arbitrary: edited, weight: 9 }, { arbitrary: fc.string({ unit: 'binary' }), weight: 1 });
}

const SPELLINGS = [
  [2, ':'],
  [2, '-'],
  [2, '.'],
  [2, ' '],
  [4, '.'],
  [4, '-'],
  [6, '-'],
  [12, ''],
];
const spelledMac = fc
  .tuple(fc.uint8Array({ minLength: 6, maxLength: 6 }), fc.constantFrom(...SPELLINGS), fc.boolean())
  .map(([bytes, [size, separator], upper]) => {
    const text = Buffer.from(bytes)
      .toString('hex')
      .match(new RegExp(`.{${size}}`, 'g'))
      .join(separator);
    return { bytes, text: upper ? text.toUpperCase() : text };
  });

test('MACs', () => {
  expect(parseMac(' 2:0:5E:a:b:c\n')).toBe('02:00:5e:0a:0b:0c');
  const bad = ['', '52:54:00:12:34', '52:54:00:12:34:56:78', '5254001234', '52:54:00:12:34:5g', '5.254E+11'];
  expect(bad.filter(parseMac)).toEqual([]);
});

fuzz('every spelling of a MAC gives its bytes', spelledMac, ({ bytes, text }) => {
  return parseMac(text) === macFromBytes(bytes) && macToBytes(parseMac(text)).equals(bytes);
});

fuzz('a damaged MAC is refused or keeps its digits', damaged(spelledMac.map(({ text }) => text)), (text) => {
  const mac = parseMac(text);
  const digits = (value) => value.toLowerCase().replace(/[-.:\s0]/g, '');
  return mac === undefined || (/^[\da-f]{2}(:[\da-f]{2}){5}$/.test(mac) && digits(mac) === digits(text));
});

test('durations', () => {
  expect(['90s', '1h30m', '1.5d', '0.001s'].map(parseDurationMs)).toEqual([
    90_000, 5_400_000, 129_600_000, 1,
  ]);
  expect(['', '0s', '10', '1H', '-1h', '1ms', '1h ', '1h\n', '.5h'].filter(parseDurationMs)).toEqual([]);
  expect([-5, 119_000, 120_000, 7_200_000, 9e8].map(formatDuration)).toEqual([
    '0s',
    '119s',
    '2m',
    '2h',
    '10d',
  ]);
});

const duration = fc
  .tuple(fc.nat(999), fc.nat(99), fc.nat(99), fc.integer({ min: 1, max: 99_999 }))
  .map(([d, h, m, ms]) => ({
    text: `${d}d${h}h${m}m${ms / 1000}s`,
    ms: ((d * 24 + h) * 60 + m) * 60_000 + ms,
  }));

fuzz('a duration is the sum of its parts', duration, ({ text, ms }) => parseDurationMs(text) === ms);

fuzz(
  'a damaged duration is refused or a positive whole number',
  damaged(duration.map(({ text }) => text)),
  (text) => {
    const ms = parseDurationMs(text);
    return ms === undefined || (Number.isSafeInteger(ms) && ms > 0);
  },
);

test('addresses, subnets and ranges', () => {
  expect(['192.0.2.01', '192.0.2', '192.0.2.256', ' 192.0.2.1'].filter(ip.parseIpv4)).toEqual([]);
  expect(ip.parseSubnet('192.0.2.77/26')).toEqual({ address: '192.0.2.64', prefix: 26 });
  expect(['192.0.2.0', '192.0.2.0/33', '192.0.2.0/08'].filter(ip.parseSubnet)).toEqual([]);
  expect([0, 20, 32].map(ip.netmask)).toEqual(['0.0.0.0', '255.255.240.0', '255.255.255.255']);
  expect(ip.parseAddressRange('192.0.2.9 - 192.0.2.10')).toEqual({ first: '192.0.2.9', last: '192.0.2.10' });
  expect(ip.parseAddressRange('192.0.2.10-192.0.2.9')).toBeUndefined();
});

fuzz('a subnet agrees with its netmask', fc.tuple(fc.ipV4(), fc.nat(32)), ([address, prefix]) => {
  const subnet = ip.parseSubnet(`${address}/${prefix}`);
  const masked = ip.ipv4FromNumber(ip.ipv4ToNumber(address) & ip.ipv4ToNumber(ip.netmask(prefix)));
  return subnet.address === masked && ip.inSubnet(address, subnet);
});

const addressText = fc
  .tuple(
    fc.ipV4(),
    fc.oneof(
      fc.constant(''),
      fc.nat(32).map((prefix) => `/${prefix}`),
      fc.ipV4().map((last) => `-${last}`),
    ),
  )
  .map((parts) => parts.join(''));

fuzz('a damaged address, subnet or range is refused or well formed', damaged(addressText), (text) => {
  const [subnet, range] = [ip.parseSubnet(text), ip.parseAddressRange(text)];
  const addresses = [ip.parseIpv4(text), subnet?.address, range?.first, range?.last].filter(Boolean);
  return (
    addresses.every((address) => ip.ipv4FromNumber(ip.ipv4ToNumber(address)) === address) &&
    (!range || ip.ipv4ToNumber(range.first) <= ip.ipv4ToNumber(range.last))
  );
});
