import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import type { Ipv4 } from '../../agent/lib/ipv4.ts';
import { type Attachment, linkOf, perInterface } from '../../agent/netboot/per-link.ts';
import { bindUdp, listenTcp } from '../../agent/lib/linux/sockets.ts';
import { eventually } from '../lab/eventually.ts';
import { freePort } from '../lab/process.ts';
import { link, run, settableLinks } from './served.ts';

const own = link('eth1', '192.0.2.1', 24);
const relayed = link('eth1', '198.51.100.0', 24, { relayed: true });

test('an interface has one listener, for as long as it is the same interface', async () => {
  const links = settableLinks();
  const events: string[] = [];
  const attachments: Attachment[] = [];
  const { stop } = await run(
    perInterface(links, async (attachment) => {
      attachments.push(attachment);
      events.push('open');
      return () => void events.push('close');
    }),
  );
  links.set(own, relayed);
  await eventually(() => expect(events).toEqual(['open']));
  links.set(own);
  expect(attachments[0].links()).toEqual([own]);
  links.set({ ...own, index: 2 });
  await eventually(() => expect(events).toEqual(['open', 'close', 'open']));
  expect(attachments[0].links()).toEqual([]);
  await stop();
  expect(events).toEqual(['open', 'close', 'open', 'close']);
});

test('a broken listener fails the service, and is closed', async () => {
  let closed = false;
  const { ended } = await run(
    perInterface(settableLinks(own), async (attachment) => {
      setImmediate(() => attachment.fail(new Error('deaf')));
      return () => void (closed = true);
    }),
  );
  await expect(ended).rejects.toThrow('deaf');
  expect(closed).toBe(true);
});

test('an interface that vanishes before it is bound is no failure', async () => {
  const { stop } = await run(
    perInterface(settableLinks(link('gone0', '192.0.2.1', 24)), async (attachment) => {
      const socket = await bindUdp({ interface: attachment.interface, port: 0 });
      return () => void socket.close();
    }),
  );
  await expect(stop()).resolves.toBeUndefined();
});

test("a client's link is the one that holds it, else the interface's own", () => {
  expect(linkOf('198.51.100.7' as Ipv4, [own, relayed])).toBe(relayed);
  expect(linkOf('203.0.113.7' as Ipv4, [relayed, own])).toBe(own);
});

test('a taken port is named, and is shared with nobody', async () => {
  const binding = { interface: 'lo', port: await freePort() };
  const [udp, tcp] = [await bindUdp(binding), createServer()];
  await listenTcp(tcp, binding);
  await expect(bindUdp(binding)).rejects.toThrow(`UDP port ${binding.port} of lo: another program`);
  await expect(listenTcp(createServer(), binding)).rejects.toThrow(`TCP port ${binding.port} of lo: another`);
  const sharer = createSocket({ type: 'udp4', reuseAddr: true }).bind(binding.port, '127.0.0.1');
  await expect(once(sharer, 'listening')).rejects.toThrow('EADDRINUSE');
  [udp, tcp, sharer].forEach((socket) => socket.close());
});
