import { createSocket } from 'node:dgram';
import { on, once } from 'node:events';
import { decode, encode, type Packet } from '../../../agent/netboot/tftp/codec.ts';
import { defer } from '../../lab/cleanup.ts';

export function readRequest(name: string, options: Record<string, number> = {}, mode = 'octet'): Packet {
  const pairs = Object.entries(options).map(([option, value]) => [option, String(value)] as const);
  return { kind: 'read', name: Buffer.from(name, 'latin1'), mode, options: new Map(pairs) };
}

/** A client on loopback that a test steers packet by packet. */
export async function tftpClient(port: number, { from = '127.0.0.1', to = '127.0.0.1' } = {}) {
  const socket = createSocket('udp4').bind(0, from);
  await once(socket, 'listening');
  defer(() => socket.close());
  const messages = on(socket, 'message');
  const server = { address: to, port, ports: new Set<number>() };
  const send = (packet: Packet | Buffer, toPort: number) =>
    new Promise((sent) => socket.send(Buffer.isBuffer(packet) ? packet : encode(packet), toPort, to, sent));
  const ack = (block: number) => send({ kind: 'ack', block: block & 0xffff }, server.port);

  async function next(): Promise<Packet> {
    const [bytes, sender] = (await messages.next()).value;
    Object.assign(server, { address: sender.address, port: sender.port }).ports.add(sender.port);
    return decode(bytes)!;
  }

  /** Takes blocks up to the last one, or to an error. */
  async function rest({ blksize = 512, windowsize = 1 }: Record<string, number> = {}) {
    const blocks: Buffer[] = [];
    for (;;) {
      const packet = await next();
      if (packet.kind === 'error') return { bytes: Buffer.concat(blocks), error: packet };
      if (packet.kind === 'optionAck') await ack(0);
      if (packet.kind !== 'data' || packet.block !== ((blocks.length + 1) & 0xffff)) continue;
      blocks.push(packet.data);
      if (packet.data.length < blksize || blocks.length % windowsize === 0) await ack(blocks.length);
      if (packet.data.length < blksize) return { bytes: Buffer.concat(blocks) };
    }
  }

  const ask = (packet: Packet | Buffer) => send(packet, port);
  return {
    server,
    ask,
    reply: (packet: Packet | Buffer) => send(packet, server.port),
    ack,
    next,
    rest,
    async fetch(name: string, options: Record<string, number> = {}) {
      await ask(readRequest(name, options));
      return rest(options);
    },
  };
}
