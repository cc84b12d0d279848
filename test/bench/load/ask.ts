import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import type { Mac } from '../../../agent/lib/mac.ts';
import { probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import { decodeMessage, encodeMessage } from '../../../agent/netboot/dhcp/codec.ts';

const CLIENT = { mac: '02:00:00:00:00:00' as Mac, arch: 'amd64', firmware: 'bios', stage: 'ipxe' } as const;

/** Sends the first machine's DISCOVER to loopback at a steady pace. Only an offer with a boot file is an answer. */
export async function keepAsking(everyMs: number, answered: (latencyMs: number) => void): Promise<void> {
  const socket = createSocket('udp4').bind(0);
  await once(socket, 'listening');
  const sentAt: number[] = [];
  socket.on('message', (packet) => {
    const offer = decodeMessage(packet);
    if (offer?.file) answered(performance.now() - sentAt[offer.xid]);
  });
  setInterval(
    () =>
      socket.send(encodeMessage(probeDiscover(CLIENT, sentAt.push(performance.now()) - 1)), 67, '127.0.0.1'),
    everyMs,
  );
}
