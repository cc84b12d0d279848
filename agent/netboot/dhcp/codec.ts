/** DHCP messages on Ethernet: RFC 2131 section 2. */
import { type Ipv4, ipv4FromNumber, ipv4ToNumber } from '../../lib/ipv4.ts';
import { type Mac, macFromBytes, macToBytes } from '../../lib/mac.ts';
import { decodeOptions, encodeOptions, OPTION, type Options, textUpToNul } from './options.ts';

export const SERVER_PORT = 67;
export const CLIENT_PORT = 68;
export const PROXY_PORT = 4011;

export const NO_ADDRESS = '0.0.0.0' as Ipv4;
export const BROADCAST = '255.255.255.255' as Ipv4;

/** In the order of their codes, from 1. */
export const MESSAGE_TYPES = [
  'discover',
  'offer',
  'request',
  'decline',
  'ack',
  'nak',
  'release',
  'inform',
] as const;
export type MessageType = (typeof MESSAGE_TYPES)[number];

export interface Message {
  type: MessageType;
  hops: number;
  xid: number;
  secs: number;
  broadcast: boolean;
  /** The address that the client already uses. */
  ciaddr: Ipv4;
  /** The address that the server gives. */
  yiaddr: Ipv4;
  /** The server that has the boot file. */
  siaddr: Ipv4;
  /** The relay's address on the client's network. */
  giaddr: Ipv4;
  mac: Mac;
  sname: string;
  file: string;
  /** All but the message type and the overload mark. */
  options: Options;
}

const AT = {
  op: 0,
  htype: 1,
  hlen: 2,
  hops: 3,
  xid: 4,
  secs: 8,
  flags: 10,
  ciaddr: 12,
  yiaddr: 16,
  siaddr: 20,
  giaddr: 24,
  chaddr: 28,
  sname: 44,
  file: 108,
  cookie: 236,
  options: 240,
} as const;

const ETHERNET = 1;
const MAC_BYTES = 6;
const MAGIC_COOKIE = 0x63825363;
const BROADCAST_FLAG = 0x8000;
const OVERLOAD = { file: 1, sname: 2 };
/** RFC 1542 section 2.1: relays may drop a shorter message. */
const MIN_BYTES = 300;

export function isReply(type: MessageType): boolean {
  return type === 'offer' || type === 'ack' || type === 'nak';
}

function opOf(type: MessageType): number {
  return isReply(type) ? 2 : 1;
}

/** A message with every other field empty. */
export function newMessage(fields: Pick<Message, 'type' | 'xid' | 'mac'> & Partial<Message>): Message {
  return {
    hops: 0,
    secs: 0,
    broadcast: false,
    ciaddr: NO_ADDRESS,
    yiaddr: NO_ADDRESS,
    siaddr: NO_ADDRESS,
    giaddr: NO_ADDRESS,
    sname: '',
    file: '',
    options: new Map(),
    ...fields,
  };
}

/** Nothing for a packet that is malformed, plain BOOTP, or not from Ethernet. Never throws. */
export function decodeMessage(packet: Buffer): Message | undefined {
  if (packet.length < AT.options || packet.readUInt32BE(AT.cookie) !== MAGIC_COOKIE) return undefined;
  if (packet[AT.htype] !== ETHERNET || packet[AT.hlen] !== MAC_BYTES) return undefined;
  const options = decodeOptions(packet.subarray(AT.options));
  if (!options) return undefined;

  // RFC 3396 section 5: options go on in `file`, then in `sname`.
  const overload = options.get(OPTION.overload)?.[0] ?? 0;
  const field = (bit: number, bytes: Buffer): string | undefined =>
    overload & bit ? decodeOptions(bytes, options) && '' : textUpToNul(bytes);
  const file = field(OVERLOAD.file, packet.subarray(AT.file, AT.cookie));
  const sname = field(OVERLOAD.sname, packet.subarray(AT.sname, AT.file));
  const type = MESSAGE_TYPES[(options.get(OPTION.messageType)?.[0] ?? 0) - 1];
  if (file === undefined || sname === undefined || !type || packet[AT.op] !== opOf(type)) return undefined;
  options.delete(OPTION.messageType);
  options.delete(OPTION.overload);

  return {
    type,
    hops: packet.readUInt8(AT.hops),
    xid: packet.readUInt32BE(AT.xid),
    secs: packet.readUInt16BE(AT.secs),
    broadcast: (packet.readUInt16BE(AT.flags) & BROADCAST_FLAG) !== 0,
    ciaddr: ipv4FromNumber(packet.readUInt32BE(AT.ciaddr)),
    yiaddr: ipv4FromNumber(packet.readUInt32BE(AT.yiaddr)),
    siaddr: ipv4FromNumber(packet.readUInt32BE(AT.siaddr)),
    giaddr: ipv4FromNumber(packet.readUInt32BE(AT.giaddr)),
    mac: macFromBytes(packet.subarray(AT.chaddr)),
    sname,
    file,
    options,
  };
}

/** Throws if `sname` or `file` is too long for its field. */
export function encodeMessage(message: Message): Buffer {
  const type = Buffer.of(MESSAGE_TYPES.indexOf(message.type) + 1);
  const options = encodeOptions([[OPTION.messageType, type], ...message.options]);
  const packet = Buffer.allocUnsafe(Math.max(MIN_BYTES, AT.options + options.length)).fill(0);
  packet[AT.op] = opOf(message.type);
  packet[AT.htype] = ETHERNET;
  packet[AT.hlen] = MAC_BYTES;
  packet[AT.hops] = message.hops;
  packet.writeUInt32BE(message.xid, AT.xid);
  packet.writeUInt16BE(message.secs, AT.secs);
  packet.writeUInt16BE(message.broadcast ? BROADCAST_FLAG : 0, AT.flags);
  for (const name of ['ciaddr', 'yiaddr', 'siaddr', 'giaddr'] as const) {
    if (message[name] !== NO_ADDRESS) packet.writeUInt32BE(ipv4ToNumber(message[name]), AT[name]);
  }
  packet.set(macToBytes(message.mac), AT.chaddr);
  writeText(packet, message.sname, AT.sname, AT.file);
  writeText(packet, message.file, AT.file, AT.cookie);
  packet.writeUInt32BE(MAGIC_COOKIE, AT.cookie);
  packet.set(options, AT.options);
  return packet;
}

function writeText(packet: Buffer, text: string, start: number, end: number): void {
  const room = end - start - 1;
  if (Buffer.byteLength(text) > room) throw new RangeError(`a name in a DHCP header is over ${room} bytes`);
  packet.write(text, start);
}
