import { type Ipv4, ipv4FromNumber, ipv4ToNumber } from '../../lib/ipv4.ts';

/** Values by option code, in the order of the wire. */
export type Options = Map<number, Buffer>;

/** RFC 2132, unless marked. */
export const OPTION = {
  netmask: 1,
  router: 3,
  dns: 6,
  hostName: 12,
  ntp: 42,
  vendorSpecific: 43,
  requestedAddress: 50,
  leaseTime: 51,
  overload: 52,
  messageType: 53,
  serverId: 54,
  parameterList: 55,
  message: 56,
  renewalTime: 58,
  rebindingTime: 59,
  vendorClass: 60,
  clientId: 61,
  bootFile: 67,
  userClass: 77, // RFC 3004
  relayAgent: 82, // RFC 3046
  architecture: 93, // RFC 4578
  networkInterface: 94, // RFC 4578
  uuid: 97, // RFC 4578
  ipxe: 175, // iPXE's own
  probe: 224, // site-specific, RFC 3942
} as const;

const PAD = 0;
const END = 255;
const MAX_VALUE_BYTES = 255;

/**
 * Adds the options in `bytes` to `options`, joining the parts of a repeated one (RFC 3396).
 * Nothing if one runs past the end. A missing end mark is forgiven.
 */
export function decodeOptions(bytes: Buffer, options: Options = new Map()): Options | undefined {
  let at = 0;
  while (at < bytes.length) {
    const code = bytes.readUInt8(at++);
    if (code === END) break;
    if (code === PAD) continue;
    const length = bytes[at++];
    if (length === undefined || at + length > bytes.length) return undefined;
    const part = bytes.subarray(at, at + length);
    const earlier = options.get(code);
    options.set(code, earlier ? Buffer.concat([earlier, part]) : part);
    at += length;
  }
  return options;
}

/** Splits long values (RFC 3396), and closes with the end mark. */
export function encodeOptions(options: Iterable<[number, Buffer]>): Buffer {
  const bytes: number[] = [];
  for (const [code, value] of options) {
    let at = 0;
    do {
      const length = Math.min(MAX_VALUE_BYTES, value.length - at);
      bytes.push(code, length);
      for (const end = at + length; at < end; at++) bytes.push(value.readUInt8(at));
    } while (at < value.length);
  }
  bytes.push(END);
  return Buffer.from(bytes);
}

/** The sub-options of an option such as 43 or 175. None if it is absent or holds something else. */
export function subOptions(options: Options, code: number): Options {
  const value = options.get(code);
  return (value && decodeOptions(value)) ?? new Map<number, Buffer>();
}

export function addressOption(options: Options, code: number): Ipv4 | undefined {
  const value = options.get(code);
  return value?.length === 4 ? ipv4FromNumber(value.readUInt32BE()) : undefined;
}

/** Without the trailing NULs that RFC 2132 section 2 tells a receiver to expect. */
export function textOption(options: Options, code: number): string | undefined {
  const value = options.get(code);
  return value && textUpToNul(value);
}

export function textUpToNul(bytes: Buffer): string {
  const nul = bytes.indexOf(0);
  return bytes.toString('utf8', 0, nul < 0 ? bytes.length : nul);
}

export function uint32Bytes(...values: number[]): Buffer {
  const bytes = Buffer.allocUnsafe(4 * values.length);
  values.forEach((value, index) => bytes.writeUInt32BE(value, 4 * index));
  return bytes;
}

export function addressBytes(...addresses: Ipv4[]): Buffer {
  return uint32Bytes(...addresses.map(ipv4ToNumber));
}
