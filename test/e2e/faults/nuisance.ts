/**
 * Usage: KIND TARGET. A faulty device on the lab's network, which misbehaves a batch at a time for five minutes
 * at most. It prints "under way" once it has done more than the agent has room for.
 */
import { randomBytes, randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { bindUdp } from '../../../agent/lib/linux/sockets.ts';
import { type Mac, macFromBytes } from '../../../agent/lib/mac.ts';
import { probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import {
  BROADCAST,
  CLIENT_PORT,
  decodeMessage,
  encodeMessage,
  NO_ADDRESS,
  SERVER_PORT,
} from '../../../agent/netboot/dhcp/codec.ts';
import { addressBytes, OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { AGENT_ADDRESS, BRIDGE } from '../../lab/lan.ts';

const [kind, target] = process.argv.slice(2);
const BATCH = 60;
const PAUSE_MS = 20;
const PATIENCE_MS = 10_000;
const UNDER_WAY = kind === 'macs' ? 1200 : 420;

/** Random MACs ask to boot, and take every lease that is offered. */
async function macs() {
  const socket = await bindUdp({ interface: BRIDGE, port: CLIENT_PORT });
  socket.on('message', (packet) => {
    const offer = decodeMessage(packet);
    if (offer?.type !== 'offer' || !offer.mac.startsWith('02:')) return;
    const options = new Map([
      [OPTION.serverId, offer.options.get(OPTION.serverId)!],
      [OPTION.requestedAddress, addressBytes(offer.yiaddr)],
    ]);
    socket.send(
      encodeMessage({ ...offer, type: 'request', yiaddr: NO_ADDRESS, options }),
      SERVER_PORT,
      BROADCAST,
    );
  });
  return (count: number) => {
    // Strangers soon get no answer, so a batch ends with a probe for the known machine.
    const isProbe = count % BATCH === 0;
    const mac = isProbe ? (target as Mac) : macFromBytes(Buffer.of(2, ...randomBytes(5)));
    const discover = probeDiscover(
      { mac, arch: 'amd64', firmware: 'bios', stage: 'pxe' },
      randomInt(2 ** 32),
    );
    if (!isProbe) discover.options.delete(OPTION.probe);
    socket.send(encodeMessage(discover), SERVER_PORT, BROADCAST);
    return isProbe && once(socket, 'message');
  };
}

/** Transfers that are left at once, or after their first block. */
function tftp() {
  const open: { close(): void }[] = [];
  return (count: number) => {
    const socket = createSocket('udp4').on('error', () => {});
    socket.send(`\0\x01${target}\0octet\0`, 69, AGENT_ADDRESS);
    if (count % 2)
      socket.once('message', (_, { port }) => socket.send(Buffer.of(0, 4, 0, 1), port, AGENT_ADDRESS));
    if (open.push(socket) > UNDER_WAY) open.shift()!.close();
    return once(socket, 'message');
  };
}

/** Connections that say nothing, stop within their request, or never read the answer. */
function http() {
  const { port, pathname } = new URL(target);
  const requests = [`GET ${pathname} HTTP/1.1\r\n\r\n`, `GET ${pathname} HTTP/1.1\r\nHo`, ''];
  const open: Socket[] = [];
  return (count: number) => {
    const socket = connect(Number(port), AGENT_ADDRESS).on('error', () => {});
    socket.pause().write(requests[count % requests.length]);
    if (open.push(socket) > UNDER_WAY) open.shift()!.destroy();
    return once(socket, 'readable');
  };
}

const misbehave = await { macs, tftp, http }[kind]!();
setTimeout(() => process.exit(), 300_000);
for (let count = 1; ; count++) {
  const answered = Promise.resolve(misbehave(count)).catch(() => {});
  if (count === UNDER_WAY) console.log('under way');
  if (count % BATCH > 0) continue;
  // It waits for the agent's answer: on a busy machine, a fixed rate would only measure who gets the CPU.
  await Promise.race([answered, sleep(PATIENCE_MS)]);
  await sleep(count < UNDER_WAY ? PAUSE_MS : 25 * PAUSE_MS);
}
