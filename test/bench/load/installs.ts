/**
 * `installs.ts FIRST COUNT`: machines on loopback each take a lease, fetch their script, kernel and initrd, and report.
 * They start over two seconds, as boxes do that are switched on together.
 */
import { createSocket } from 'node:dgram';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { imageFilesOf } from '../../../agent/cli/probe/walk.ts';
import type { Mac } from '../../../agent/lib/mac.ts';
import { probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import { decodeMessage, encodeMessage, type Message } from '../../../agent/netboot/dhcp/codec.ts';
import { OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { macOf } from '../wire.ts';

const [first, count] = process.argv.slice(2).map(Number);
const socket = createSocket('udp4').bind(68);
await once(socket, 'listening');
const replies = new EventEmitter();
socket.on('message', (packet) => {
  const reply = decodeMessage(packet)!;
  replies.emit(reply.mac, reply);
});
setTimeout(() => process.exit(1), 280_000);

async function ask(message: Message): Promise<Message> {
  socket.send(encodeMessage(message), 67, '127.0.0.1');
  return (await once(replies, message.mac))[0];
}

async function call(url: string, method = 'GET'): Promise<string> {
  const response = await fetch(url, { method });
  if (!response.ok) throw new Error(`${method} ${url}: ${response.status}`);
  return response.text();
}

/** Gives the milliseconds that the initrd took. */
async function install(index: number): Promise<number> {
  await sleep((2000 * index) / count);
  const mac = macOf(first + index) as Mac;
  const discover = probeDiscover({ mac, arch: 'amd64', firmware: 'bios', stage: 'ipxe' }, index);
  discover.options.delete(OPTION.probe);
  discover.options.set(OPTION.uuid, Buffer.from(`00${mac.replaceAll(':', '').padEnd(32, 'ab')}`, 'hex'));
  const offer = await ask(discover);
  discover.options.set(OPTION.requestedAddress, Buffer.from(offer.yiaddr.split('.').map(Number)));
  discover.options.set(OPTION.serverId, offer.options.get(OPTION.serverId)!);
  const script = await call((await ask({ ...discover, type: 'request' })).file);
  const [kernel, initrd] = imageFilesOf(script);
  await call(kernel);
  const askedMs = performance.now();
  await call(initrd);
  const initrdMs = performance.now() - askedMs;
  await call(/done=(\S+)/.exec(script)![1], 'POST');
  return initrdMs;
}

const startMs = performance.now();
const initrdsMs = await Promise.all(Array.from({ length: count }, (_, index) => install(index)));
console.log(
  JSON.stringify({ value: (performance.now() - startMs) / 1000, quickestInitrdMs: Math.min(...initrdsMs) }),
);
process.exit();
