/** Keeps the store in step with the leases in memory. */
import { setImmediate } from 'node:timers/promises';
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Clock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { Lease, LeaseStore } from '../../site/store/leases.ts';
import { type Holds, newHolds } from './bindings.ts';

export interface Ledger {
  holds: Holds;
  /** Whether the changes so far reached the disk. All calls in one turn of the event loop share a commit. */
  commit(): Promise<boolean>;
  /** Removes leases that have ended, and redates the others if the wall clock has jumped. */
  tidy(): Promise<boolean>;
}

/** A longer gap since a lease ended is taken for a wrong clock, not for a site that was switched off. */
const MAX_DOWNTIME_MS = 180 * 86_400_000;
const CLOCK_JUMP_MS = 60_000;
const RETRY_WRITE_MS = 2000;

export function openLedger(store: LeaseStore, clock: Clock, log: Log): Ledger {
  const holds = loadHolds(store, clock);
  const wallOffset = (): number => clock.now() - clock.monotonic();
  let datedWithOffset = wallOffset();
  let failedAt: number | undefined;
  let next: Promise<boolean> | undefined;

  function write(): boolean {
    if (holds.unsaved.size === 0) return true;
    if (failedAt !== undefined && clock.monotonic() - failedAt < RETRY_WRITE_MS) return false;
    try {
      store.write(...changesOf(holds, clock));
    } catch (error) {
      if (failedAt === undefined) {
        log.error(
          { error: messageOf(error) },
          'cannot store leases; only known machines get one, from memory',
        );
      }
      failedAt = clock.monotonic();
      return false;
    }
    if (failedAt !== undefined) log.info({}, 'leases are stored again');
    failedAt = undefined;
    holds.unsaved.clear();
    return true;
  }

  function commit(): Promise<boolean> {
    next ??= setImmediate().then(() => {
      next = undefined;
      return write();
    });
    return next;
  }

  function tidy(): Promise<boolean> {
    const live = holds.sweep();
    if (Math.abs(wallOffset() - datedWithOffset) > CLOCK_JUMP_MS) {
      datedWithOffset = wallOffset();
      for (const { kind, address } of live) if (kind === 'lease') holds.unsaved.add(address);
    }
    return commit();
  }

  return { holds, commit, tidy };
}

/** Where the clock cannot be right, a lease gets the time that it had left when it was written, once. */
function loadHolds(store: LeaseStore, clock: Clock): Holds {
  const holds = newHolds(clock);
  const now = clock.now();
  for (const { address, mac, machine, writtenAt, expiresAt } of store.list()) {
    const credible = now >= writtenAt && now < expiresAt + MAX_DOWNTIME_MS;
    const endsAt = clock.monotonic() + expiresAt - (credible ? now : writtenAt);
    holds.put({ kind: 'lease', address, mac, machine: machine ?? undefined, endsAt });
    if (credible) holds.unsaved.delete(address);
  }
  return holds;
}

function changesOf(holds: Holds, clock: Clock): [leases: Lease[], removed: Ipv4[]] {
  const leases: Lease[] = [];
  const removed: Ipv4[] = [];
  const writtenAt = clock.now();
  for (const address of holds.unsaved) {
    const hold = holds.at(address);
    if (hold?.kind === 'lease') {
      const expiresAt = Math.ceil(writtenAt + hold.endsAt - clock.monotonic());
      leases.push({ address, mac: hold.mac, machine: hold.machine ?? null, writtenAt, expiresAt });
    } else removed.push(address);
  }
  return [leases, removed];
}
