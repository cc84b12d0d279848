/** TFTP packets (RFC 1350), with options (RFC 2347). */

export const Opcode = { read: 1, write: 2, data: 3, ack: 4, error: 5, optionAck: 6 } as const;
export const ErrorCode = { other: 0, notFound: 1, accessViolation: 2, illegalOperation: 4 } as const;
export const DATA_HEADER_BYTES = 4;

/** By lower-case name. */
export type Options = ReadonlyMap<string, string>;

export interface Request {
  kind: 'read' | 'write';
  /** As sent: firmware keeps to no encoding. */
  name: Buffer;
  mode: string;
  options: Options;
}

export type Packet =
  | Request
  | { kind: 'data'; block: number; data: Buffer }
  | { kind: 'ack'; block: number }
  | { kind: 'error'; code: number; message: string }
  | { kind: 'optionAck'; options: Options };

/** Nothing if it is malformed. Padding, a missing last NUL and half an option are let pass. */
export function decode(bytes: Buffer): Packet | undefined {
  if (bytes.length < 2) return undefined;
  const opcode = bytes.readUInt16BE(0);
  if (opcode === Opcode.optionAck) return { kind: 'optionAck', options: pairs(strings(bytes, 2)) };
  if (bytes.length < 4) return undefined;
  switch (opcode) {
    case Opcode.read:
    case Opcode.write: {
      const [name, mode, ...options] = strings(bytes, 2);
      if (!name || !mode) return undefined;
      return {
        kind: opcode === Opcode.read ? 'read' : 'write',
        name: Buffer.from(name, 'latin1'),
        mode: lowerCase(mode),
        options: pairs(options),
      };
    }
    case Opcode.data:
      return { kind: 'data', block: bytes.readUInt16BE(2), data: bytes.subarray(DATA_HEADER_BYTES) };
    case Opcode.ack:
      return { kind: 'ack', block: bytes.readUInt16BE(2) };
    case Opcode.error:
      return { kind: 'error', code: bytes.readUInt16BE(2), message: strings(bytes, 4)[0] ?? '' };
    default:
      return undefined;
  }
}

export function encode(packet: Packet): Buffer {
  const join = (numbers: number[], rest: Buffer = Buffer.alloc(0)): Buffer =>
    Buffer.concat([Buffer.from(numbers.flatMap((number) => [number >> 8, number])), rest]);
  const texts = (...list: string[]): Buffer =>
    Buffer.from(list.map((text) => `${text}\0`).join(''), 'latin1');
  switch (packet.kind) {
    case 'read':
    case 'write': {
      const name = packet.name.toString('latin1');
      return join([Opcode[packet.kind]], texts(name, packet.mode, ...[...packet.options].flat()));
    }
    case 'data':
      return join([Opcode.data, packet.block], packet.data);
    case 'ack':
      return join([Opcode.ack, packet.block]);
    case 'error':
      return join([Opcode.error, packet.code], texts(packet.message));
    case 'optionAck':
      return join([Opcode.optionAck], texts(...[...packet.options].flat()));
  }
}

/** Starts a DATA packet in place. After block 65535 the counter wraps to 0, as firmware expects. */
export function writeDataHeader(target: Buffer, offset: number, block: number): void {
  target.writeUInt32BE((Opcode.data << 16) | (block & 0xffff), offset);
}

/** The block number, if these bytes are an ACK. Unlike `decode`, it allocates nothing. */
export function ackedBlock(bytes: Buffer, length: number): number | undefined {
  return length >= 4 && bytes.readUInt16BE(0) === Opcode.ack ? bytes.readUInt16BE(2) : undefined;
}

function strings(bytes: Buffer, offset: number): string[] {
  return bytes.toString('latin1', offset).split('\0');
}

function pairs(list: string[]): Options {
  const options = new Map<string, string>();
  for (let index = 0; index < list.length; index += 2) {
    const [name, value] = [lowerCase(list[index] ?? ''), list[index + 1]];
    if (name && value && !options.has(name)) options.set(name, value);
  }
  return options;
}

function lowerCase(text: string): string {
  return text.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}
