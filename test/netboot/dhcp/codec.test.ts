import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ipv4FromNumber } from '../../../agent/lib/ipv4.ts';
import { type Mac, macFromBytes } from '../../../agent/lib/mac.ts';
import { bootClientOf, probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import { decodeMessage, encodeMessage, MESSAGE_TYPES } from '../../../agent/netboot/dhcp/codec.ts';
import { encodeOptions, OPTION, textOption } from '../../../agent/netboot/dhcp/options.ts';
import { captured, CAPTURED_MAC, capturedBytes, CAPTURES } from './captures.ts';

const CLIENTS = {
  'aavmf-firmware': 'arm64 uefi pxe',
  'ovmf-firmware': 'amd64 uefi pxe',
  'ovmf-proxy-firmware': 'amd64 uefi pxe',
  'ovmf-http-firmware': 'amd64 uefi http',
  'ovmf-ipxe': 'amd64 uefi ipxe',
  'ovmf-proxy-ipxe': 'amd64 uefi ipxe',
  'seabios-ipxerom': 'amd64 bios ipxe',
  'seabios-proxy-ipxerom': 'amd64 bios ipxe',
  'seabios-undionly': 'amd64 bios ipxe',
} as Record<string, string>;

test.each(CAPTURES.filter((name) => !name.startsWith('uboot')))(
  '%s is read, recognised and written back byte for byte',
  (name) => {
    const [, sender, type] = /(.*)-(discover|request)/.exec(name)!;
    const request = captured(name);
    expect(request).toMatchObject({ type, mac: CAPTURED_MAC });
    expect(encodeMessage(request)).toEqual(capturedBytes(name));
    const [arch, firmware, stage] = CLIENTS[sender!]?.split(' ') ?? [];
    const uuid = '00112233-4455-6677-8899-aabbccddeeff';
    const client = { mac: CAPTURED_MAC, uuid, arch, firmware, stage, probe: false };
    expect(bootClientOf(request)).toEqual(sender === 'linux-udhcpc' ? undefined : client);
  },
);

test('any message survives a round trip, with options longer than 255 bytes too', () => {
  const uint = (bits: number) => fc.integer({ min: 0, max: 2 ** bits - 1 });
  const address = uint(32).map(ipv4FromNumber);
  const code = fc.integer({ min: 1, max: 254 }).filter((code) => code !== 52 && code !== 53);
  const value = fc.uint8Array({ maxLength: 600, size: 'max' }).map((bytes) => Buffer.from(bytes));
  const message = fc.record({
    ...{ type: fc.constantFrom(...MESSAGE_TYPES), hops: uint(8), xid: uint(32), secs: uint(16) },
    ...{ broadcast: fc.boolean(), ciaddr: address, yiaddr: address, siaddr: address, giaddr: address },
    mac: fc.uint8Array({ minLength: 6, maxLength: 6 }).map(macFromBytes),
    sname: fc.string({ maxLength: 63, size: 'max' }),
    file: fc.string({ maxLength: 127, size: 'max' }),
    options: fc.array(fc.tuple(code, value), { maxLength: 5 }).map((pairs) => new Map(pairs)),
  });
  const roundTrip = fc.property(
    message,
    (sent) => void expect(decodeMessage(encodeMessage(sent))).toEqual(sent),
  );
  fc.assert(roundTrip, { seed: 2131, numRuns: 200 });
});

function withOptions(...bytes: number[]) {
  return Buffer.concat([capturedBytes('linux-udhcpc-discover').subarray(0, 240), Buffer.from(bytes)]);
}

test('overloaded fields continue the options: first file, then sname', () => {
  const packet = withOptions(52, 1, 3, 0, 12, 1, 0x61, 255);
  packet.set([53, 1, 1, 12, 1, 0x62, 255], 108);
  packet.set([12, 2, 0x63, 0, 255], 44);
  const request = decodeMessage(packet)!;
  expect(request).toMatchObject({ type: 'discover', file: '', sname: '' });
  expect(textOption(request.options, OPTION.hostName)).toBe('abc');
});

test('a missing end option is tolerated', () => {
  expect(decodeMessage(withOptions(53, 1, 1))?.type).toBe('discover');
});

test.each([
  ['nothing', Buffer.alloc(0)],
  ['a cut header', withOptions().subarray(0, 239)],
  ['a wrong cookie', withOptions(53, 1, 1).fill(0, 236, 237)],
  ['another kind of hardware', withOptions(53, 1, 1).fill(20, 2, 3)],
  ['no type', withOptions(255)],
  ['an unknown type', withOptions(53, 1, 99)],
  ["a reply's type in a request", withOptions(53, 1, 2)],
  ['an option without a length', withOptions(53, 1, 1, 12)],
  ['an option that runs past the end', withOptions(53, 1, 1, 12, 9, 0)],
  ['an option that runs past an overloaded field', withOptions(53, 1, 1, 52, 1, 2).fill(200, 44, 46)],
])('a packet with %s is rejected', (_, packet) => {
  expect(decodeMessage(packet)).toBeUndefined();
});

test('a file name that does not fit is refused, not cut', () => {
  expect(() => encodeMessage({ ...captured('ovmf-ipxe-discover'), file: 'x'.repeat(128) })).toThrow(
    '127 bytes',
  );
});

describe('a boot client', () => {
  function recognise(name: string, code: number, value?: Buffer) {
    const request = captured(name);
    if (value) request.options.set(code, value);
    else request.options.delete(code);
    return bootClientOf(request);
  }

  test.each([
    [0, 'amd64', 'bios'],
    [6, 'other', 'uefi'],
    [7, 'amd64', 'uefi'],
    [9, 'amd64', 'uefi'],
    [11, 'arm64', 'uefi'],
    [16, 'amd64', 'uefi'],
    [19, 'arm64', 'uefi'],
    [27, 'other', 'uefi'],
  ])('of architecture %i is %s %s', (type, arch, firmware) => {
    expect(recognise('ovmf-firmware-discover', OPTION.architecture, Buffer.of(0, type))).toMatchObject({
      arch,
      firmware,
    });
  });

  test('without option 93 is known by its vendor class', () => {
    expect(recognise('aavmf-firmware-discover', OPTION.architecture)?.arch).toBe('arm64');
  });

  test.each([
    ['seabios-ipxerom-discover', []],
    ['seabios-ipxerom-discover', [0x13]],
    ['seabios-ipxerom-discover', [0x18]],
    ['ovmf-ipxe-discover', [0x13, 0x18]],
  ])('%s with only the iPXE features %j still needs our loader', (name, features) => {
    const listed = encodeOptions(features.map((code) => [code, Buffer.of(1)]));
    expect(recognise(name, OPTION.ipxe, listed)?.stage).toBe('pxe');
  });

  test('with a blank UUID has none', () => {
    expect(recognise('ovmf-firmware-discover', OPTION.uuid, Buffer.alloc(17))).not.toHaveProperty('uuid');
  });

  test.each([
    ['amd64', 'bios', 'pxe'],
    ['amd64', 'bios', 'ipxe'],
    ['amd64', 'uefi', 'http'],
    ['arm64', 'uefi', 'pxe'],
    ['arm64', 'uefi', 'ipxe'],
  ] as const)('is imitated by a probe for %s %s %s', (arch, firmware, stage) => {
    const client = { mac: CAPTURED_MAC as Mac, arch, firmware, stage };
    expect(bootClientOf(decodeMessage(encodeMessage(probeDiscover(client, 1)))!)).toEqual({
      ...client,
      probe: true,
    });
  });
});
