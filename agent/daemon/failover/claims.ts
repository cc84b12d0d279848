/** An agent that serves says so by broadcast. That is how the others find it, and their only information while k3s is away. */
import * as z from 'zod';
import type { Links } from '../../api/link.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import { parseJson } from '../../lib/json.ts';
import { bindUdp } from '../../lib/linux/sockets.ts';
import type { Service } from '../../lib/service.ts';
import { perInterface } from '../../netboot/per-link.ts';

const word = z.string().regex(/^[\w./-]{1,80}$/);

const claim = z.object({
  /** Its identity, as the Lease would name it. */
  agent: word,
  namespace: word,
  hasLease: z.boolean(),
  /** Of its store. A USB stick has none. */
  generation: z.int().min(0).optional(),
  /** Names the key that it asks its standbys for. Absent until its store is open. */
  pin: word.optional(),
});
export type Claim = z.output<typeof claim>;

export interface HeardClaim extends Claim {
  address: Ipv4;
}

const EVERY_MS = 500;
/** Whoever listens for this long hears an agent that serves, even if some packets are lost. */
export const LISTEN_MS = 2500;

export const hostOf = (agent: string): string => agent.replace(/\/.*/, '');

interface Options {
  links: Links;
  port: number;
  own: () => Claim | undefined;
  hear: (claim: Claim, address: Ipv4) => void;
}

export function exchangeClaims({ links, port, own, hear }: Options): Service {
  return perInterface(links, async (attachment) => {
    const socket = await bindUdp({ interface: attachment.interface, port });
    socket.on('error', (error) => attachment.fail(error));
    socket.on('message', (packet, from) => {
      const { data } = claim.safeParse(parseJson(packet.toString()));
      if (data && data.agent !== own()?.agent) hear(data, from.address as Ipv4);
    });
    const timer = setInterval(() => {
      const mine = own();
      if (mine) socket.send(JSON.stringify(mine), port, '255.255.255.255', () => undefined);
    }, EVERY_MS);
    return () => {
      clearInterval(timer);
      return new Promise<void>((resolve) => socket.close(resolve));
    };
  });
}
