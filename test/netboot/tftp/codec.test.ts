import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ackedBlock, decode, encode, type Packet, type Request } from '../../../agent/netboot/tftp/codec.ts';
import { negotiate, pathOf } from '../../../agent/netboot/tftp/request.ts';
import { capturedBytes } from '../dhcp/captures.ts';
import { FUZZ, FUZZ_TIMEOUT_MS, mutated } from '../fuzz.ts';

const raw = (text: string) => Buffer.from(text, 'latin1');

const REQUESTS = [
  ['ovmf-rrq-snponly.efi-tsize', 'snponly.efi', { tsize: '5000', blksize: '1468', windowsize: '4' }],
  ['ovmf-rrq-snponly.efi', 'snponly.efi', { blksize: '1468', windowsize: '4' }],
  ['seabios-rrq-undionly.kpxe-tsize', 'undionly.kpxe', { blksize: '1432', tsize: '5000' }],
  ['ovmf-secureboot-rrq-grubx64.efi', 'amd64/grubx64.efi', { blksize: '512', windowsize: '4' }],
  [
    'ovmf-secureboot-rrq-grub.cfg-tsize',
    'debian-installer/amd64/grub/grub.cfg',
    { blksize: '1024', tsize: '5000' },
  ],
] as const;

test.for(REQUESTS)('%s is granted what it asks for', ([name, path, granted]) => {
  const request = decode(capturedBytes(name)) as Request;
  expect(request).toMatchObject({ kind: 'read', mode: 'octet' });
  expect(pathOf(request.name)).toBe(path);
  expect(Object.fromEntries(negotiate(request.options, 5000, 1500).accepted)).toEqual(granted);
  expect(encode(request)).toEqual(capturedBytes(name));
});

test("OVMF's end of a size probe decodes", () => {
  expect(decode(capturedBytes('ovmf-tftp-error'))).toEqual({
    kind: 'error',
    code: 8,
    message: 'User aborted the transfer',
  });
});

test.for([
  ['\0\x01a\0OCTET\0BlkSize\x00512\0', { blksize: '512' }],
  ['\0\x01a\0octet', {}],
  ['\0\x01a\0octet\0blksize\x00512\0\0\0\0', { blksize: '512' }],
  ['\0\x01a\0octet\0blksize\0', {}],
] as const)('the sloppy request %j is understood', ([text, options]) => {
  expect(decode(raw(text))).toEqual({
    kind: 'read',
    name: raw('a'),
    mode: 'octet',
    options: new Map(Object.entries(options)),
  });
});

test.for(['', '\0', '\0\x01', '\0\x01name', '\0\x01\0octet\0', '\0\x04\0', '\0\x07\0\0'])(
  '%j is malformed',
  (text) => {
    expect(decode(raw(text))).toBeUndefined();
  },
);

test.for([
  'boot\\x.efi',
  '/boot//x.efi',
  '\\\\boot\\x.efi',
  './boot/x.efi ',
  'boot/x.efi\xff',
  'boot/x.efi\xffM\x03',
  'boot/x.efi\x80',
  'boot/x.efi\r\n',
])('the mangled name %j is mended', (name) => expect(pathOf(raw(name))).toBe('boot/x.efi'));

test.for([
  [{ blksize: '65464' }, 1500, { blksize: '1468' }],
  [{ blksize: '9000', windowsize: '65535' }, 9000, { blksize: '8968', windowsize: '4' }],
  [{ windowsize: '64', timeout: '3' }, 1500, { windowsize: '16', timeout: '3' }],
  [{ blksize: '7', windowsize: '0', timeout: '3000', multicast: '1' }, 1500, {}],
  [{ blksize: '1e3', windowsize: '-1' }, 1500, {}],
] as const)('%j at MTU %i is answered with %j', ([asked, mtu, granted]) => {
  expect(Object.fromEntries(negotiate(new Map(Object.entries(asked)), 1, mtu).accepted)).toEqual(granted);
});

test('every packet survives a round trip', () => {
  const word = fc.stringMatching(/^[a-z0-9]{1,12}$/);
  const options = fc.array(fc.tuple(word, word)).map((pairs) => new Map(pairs));
  const name = fc.uint8Array({ min: 1, minLength: 1 }).map((bytes) => Buffer.from(bytes));
  const data = fc.uint8Array().map((bytes) => Buffer.from(bytes));
  const packet = fc.oneof(
    fc.record({ kind: fc.constantFrom('read', 'write'), name, mode: word, options }),
    fc.record({ kind: fc.constant('data'), block: fc.nat(65535), data }),
    fc.record({ kind: fc.constant('ack'), block: fc.nat(65535) }),
    fc.record({ kind: fc.constant('error'), code: fc.nat(65535), message: fc.string() }),
    fc.record({ kind: fc.constant('optionAck'), options }),
  );
  fc.assert(
    fc.property(packet, (sent: Packet) => void expect(decode(encode(sent))).toEqual(sent)),
    { seed: 1350, numRuns: 500 },
  );
});

test('any bytes decode to nothing, or to a packet on sane terms', { timeout: FUZZ_TIMEOUT_MS }, () => {
  const samples = [
    ...REQUESTS.map(([name]) => capturedBytes(name)),
    capturedBytes('ovmf-tftp-error'),
    raw('\0\x04\0\x01'),
  ];
  const input = fc.oneof(
    mutated(samples),
    fc.uint8Array().map((bytes) => Buffer.from([0, bytes.length % 7, ...bytes])),
  );
  const isSane = (bytes: Buffer) => {
    const packet = decode(bytes);
    if (ackedBlock(bytes, bytes.length) !== (packet?.kind === 'ack' ? packet.block : undefined)) return false;
    if (packet && !isDeepStrictEqual(decode(encode(packet)), packet)) return false;
    if (packet?.kind !== 'read') return true;
    const { blockBytes, windowBlocks } = negotiate(packet.options, 1, 1500);
    const inBounds = blockBytes >= 8 && blockBytes <= 1468 && windowBlocks >= 1 && windowBlocks <= 16;
    return inBounds && !/^\/|\/\/|\\/.test(pathOf(packet.name));
  };
  fc.assert(fc.property(input, isSane), FUZZ);
});
