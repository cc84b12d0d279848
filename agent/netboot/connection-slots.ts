import { setTimeout as delay } from 'node:timers/promises';
import type { Ipv4 } from '../lib/ipv4.ts';
import { libc } from '../lib/linux/sockets.ts';

/** A TFTP transfer or an HTTP connection. */
export interface Seat {
  readonly client: Ipv4;
  /** When it began or last made progress, on the monotonic clock. */
  readonly activeAtMs: number;
  /** False while nothing shows that the client waits for more. */
  readonly busy: boolean;
  /** Ends it at once, which takes it out of its collection. */
  evict(): void;
}

const RLIMIT_NOFILE = 7;
/** For the store, the peers and the listeners. */
const RESERVED_DESCRIPTORS = 96;
const DRAIN_MS = 10_000;

/** At most `wanted`, and few enough that both protocols, at a socket and a file a seat, leave descriptors over. */
export function seatLimit(wanted: number): number {
  const limits = new BigInt64Array(2);
  libc.getrlimit(RLIMIT_NOFILE, limits);
  return Math.max(4, Math.min(wanted, Math.floor((Number(limits[0]) - RESERVED_DESCRIPTORS) / 4)));
}

/**
 * Who gives way to a newcomer when all seats are taken: the longest silent of those that are idle or
 * stalled, else of the client that holds most, if that is more than its share. Otherwise nobody.
 */
export function seatToFree<S extends Seat>(
  seats: Iterable<S>,
  newcomer: Ipv4,
  stalledBeforeMs: number,
): S | undefined {
  const all = [...seats];
  const idle = all.filter((seat) => !seat.busy || seat.activeAtMs < stalledBeforeMs);
  if (idle.length > 0) return longestSilent(idle);

  const held = new Map<Ipv4, number>();
  for (const { client } of all) held.set(client, (held.get(client) ?? 0) + 1);
  const most = Math.max(...held.values());
  if (most <= (held.get(newcomer) ?? 0) + 1) return undefined;
  return longestSilent(all.filter((seat) => held.get(seat.client) === most));
}

/** Lets busy seats finish, for a bounded time, and evicts the others. */
export async function drain(seats: () => Iterable<Seat>, isDone: (seat: Seat) => boolean): Promise<void> {
  const deadlineMs = performance.now() + DRAIN_MS;
  for (;;) {
    const overdue = performance.now() > deadlineMs;
    for (const seat of [...seats()]) if (overdue || isDone(seat)) seat.evict();
    if ([...seats()].length === 0) return;
    await delay(20);
  }
}

function longestSilent<S extends Seat>(seats: S[]): S {
  return seats.reduce((oldest, seat) => (seat.activeAtMs < oldest.activeAtMs ? seat : oldest));
}
