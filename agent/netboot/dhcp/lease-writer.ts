/** Keeps the store in step with the leases in memory. */
import type { Clock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Log } from '../../lib/log.ts';
import type { Lease, LeaseStore } from '../../site/store/leases.ts';
import { type Binding, type Bindings, newBindings, NOBODY } from './bindings.ts';
import type { Sharing } from './pool.ts';

export interface LeaseWriter {
  bindings: Bindings;
  /** Whether the changes so far reached the disk. Calls that come together share a commit. */
  commit(): Promise<boolean>;
  /** Removes leases that have ended, and redates the others if the wall clock has jumped. */
  tidy(): Promise<boolean>;
  /** Takes in another agent's leases that end later than this one's, and commits. A client here keeps its lease. */
  learn(leases: Lease[]): Promise<boolean>;
}

/** A longer gap since a lease ended is taken for a wrong clock, not for a site that was switched off. */
const MAX_DOWNTIME_MS = 180 * 86_400_000;
const CLOCK_JUMP_MS = 60_000;
const RETRY_WRITE_MS = 2000;
/** Two copies of one lease differ by the rounding of their times. */
const SAME_END_MS = 1000;

export function openLeaseWriter(store: LeaseStore, clock: Clock, log: Log, sharing?: Sharing): LeaseWriter {
  const bindings = loadBindings(store, clock, sharing);
  const wallOffset = (): number => clock.now() - clock.monotonic();
  let datedWithOffset = wallOffset();
  let failedAt: number | undefined;
  let hasUnsavedNews = false;
  let next: Promise<boolean> | undefined;

  async function write(): Promise<boolean> {
    try {
      await store.share(() => store.write(...changesOf(bindings, clock, !!sharing)));
    } catch (error) {
      if (failedAt === undefined) {
        log.error(
          { error: messageOf(error) },
          'cannot store leases; until the disk takes writes again, only listed machines get one',
        );
      }
      failedAt = clock.monotonic();
      return false;
    } finally {
      next = undefined;
    }
    if (failedAt !== undefined) log.info({}, 'leases are stored again');
    failedAt = undefined;
    hasUnsavedNews = false;
    bindings.unsaved.clear();
    return true;
  }

  function commit(): Promise<boolean> {
    if (bindings.unsaved.size === 0) return Promise.resolve(true);
    if (failedAt !== undefined && clock.monotonic() - failedAt < RETRY_WRITE_MS)
      return Promise.resolve(false);
    return (next ??= write());
  }

  function tidy(): Promise<boolean> {
    const live = bindings.sweep();
    if (Math.abs(wallOffset() - datedWithOffset) > CLOCK_JUMP_MS) {
      datedWithOffset = wallOffset();
      for (const { kind, address } of live) if (kind === 'lease') bindings.unsaved.add(address);
    }
    return commit();
  }

  function learn(leases: Lease[]): Promise<boolean> {
    for (const lease of leases) {
      const [theirs, live] = [bindingOf(lease, clock), bindings.at(lease.address)];
      if (live?.kind === 'lease' && live.mac !== theirs.mac) continue;
      const own = live?.kind === 'offer' ? undefined : (live ?? bindings.endedAt(lease.address));
      if (!own || (theirs.mac !== NOBODY && own.endsAt + SAME_END_MS < theirs.endsAt)) {
        bindings.put(theirs);
        hasUnsavedNews = true;
      }
    }
    // An agent whose disk takes no writes must still get a standby, to hand over to.
    return hasUnsavedNews ? commit() : Promise.resolve(true);
  }

  return { bindings, commit, tidy, learn };
}

const isCredible = ({ writtenAt, expiresAt }: Lease, now: number): boolean =>
  now >= writtenAt && now < expiresAt + MAX_DOWNTIME_MS;

/** Where the clock cannot be right, a lease gets the time that it had left when it was written, once. */
function bindingOf(lease: Lease, clock: Clock): Binding {
  const [{ address, mac, machine, writtenAt, expiresAt }, now] = [lease, clock.now()];
  const endsAt = clock.monotonic() + expiresAt - (isCredible(lease, now) ? now : writtenAt);
  return { kind: 'lease', address, mac, machine: machine ?? undefined, endsAt };
}

function loadBindings(store: LeaseStore, clock: Clock, sharing: Sharing | undefined): Bindings {
  const bindings = newBindings(clock, sharing?.allInStep);
  for (const lease of store.list()) {
    bindings.put(bindingOf(lease, clock));
    if (isCredible(lease, clock.now())) bindings.unsaved.delete(lease.address);
  }
  return bindings;
}

/** Under failover, an offered or declined address is stored too, as an ended lease of nobody. */
function changesOf(bindings: Bindings, clock: Clock, isShared: boolean): [leases: Lease[], removed: Ipv4[]] {
  const leases: Lease[] = [];
  const removed: Ipv4[] = [];
  const writtenAt = clock.now();
  for (const address of bindings.unsaved) {
    const binding = bindings.at(address) ?? bindings.endedAt(address);
    if (binding?.kind === 'lease') {
      const expiresAt = Math.ceil(writtenAt + binding.endsAt - clock.monotonic());
      leases.push({ address, mac: binding.mac, machine: binding.machine ?? null, writtenAt, expiresAt });
    } else if (binding && isShared) {
      leases.push({ address, mac: NOBODY, machine: null, writtenAt, expiresAt: writtenAt });
    } else removed.push(address);
  }
  return [leases, removed];
}
