/**
 * The active agent's record of its standbys. Nothing leaves the agent until each of them has the commits before it. A
 * standby that is too slow is dropped, and the store begins a new *epoch*. Once the Lease names that, the dropped
 * standby's store can be told to be out of date, and the agent goes on without it. This file does no I/O.
 */
import { LIMITS } from '../../api/limits.ts';
import type { Clock } from '../../lib/clock.ts';

/** The active agent answers a standby's poll within this time, even if it has no news. */
export const POLL_MS = 2000;
/** A standby has this long to store a copy, and to ask again. */
const ACK_MS = 3000;
/** And longer for a large store, at 5 MB/s. */
const BYTES_PER_MS = 5000;

interface Standby {
  /** The version of the store that it has on disk. */
  version: number;
  /** The stamp of the assets that it has. */
  assets?: string;
  dueMs: number;
}

interface Parts {
  clock: Pick<Clock, 'monotonic'>;
  /** Rises with each commit. */
  version(): number;
  /** The epoch that the Lease names. */
  leaseEpoch(): string | undefined;
  /** Commits a new epoch beside that one. */
  beginEpoch(): string;
}

export interface Standbys {
  /** From now on commits wait for it, because it is about to get a copy with the present epoch. Not if `admit` throws. */
  join(agent: string, admit?: () => void): void;
  /** It has this version, and asks for the next. Throws if it has been dropped. */
  asks(agent: string, version: number, assets: string | undefined): void;
  answered(agent: string, bytes: number): void;
  /** Drops those that are overdue, and gives their names. With the Lease, it begins the epoch that this needs. */
  review(holdsLease: boolean): string[];
  /** The epoch that the Lease is to name, once every standby has it. */
  epochDue(): string | undefined;
  /** Whether an agent that takes over either has this version, or can tell that it may not. */
  have(version: number, holdsLease: boolean): boolean;
  /** Those that have taken a copy since they joined. */
  inStep(): string[];
  /** Those with a store, and with these assets. */
  ready(assets: string): string[];
}

/** Whether a store has all that the holders of the Lease have acted on. */
export const isCurrent = (epochs: string[], leaseEpoch: string | undefined): boolean =>
  leaseEpoch === undefined || epochs.includes(leaseEpoch);

/** How many epochs the site has had, up to this store's last. Only the holder of the Lease begins one. */
export const generationOf = (epochs: string[]): number =>
  Math.max(0, ...epochs.map((epoch) => Number(/^(\d+)-/.exec(epoch)?.[1] ?? 0)));

export function createStandbys(parts: Parts): Standbys {
  const { clock } = parts;
  const standbys = new Map<string, Standby>();
  /** True at first too, because the last active agent's standbys have the present epoch and may not join this one. */
  let hasDropped = true;
  let epoch: { id: string; version: number } | undefined;

  const allHave = (wanted: number): boolean =>
    [...standbys.values()].every(({ version }) => version >= wanted);
  const isNamed = (): boolean => epoch === undefined || epoch.id === parts.leaseEpoch();
  const inStep = (): string[] => [...standbys].flatMap(([agent, { version }]) => (version >= 0 ? agent : []));

  return {
    join(agent, admit) {
      if (standbys.size >= LIMITS.standbys && !standbys.has(agent))
        throw new Error(`an agent has at most ${LIMITS.standbys} standbys`);
      admit?.();
      standbys.set(agent, { version: -1, dueMs: clock.monotonic() + ACK_MS });
    },
    asks(agent, version, assets) {
      if (!standbys.has(agent)) throw new Error('the active agent has dropped this standby after a timeout');
      standbys.set(agent, { version, assets, dueMs: clock.monotonic() + POLL_MS + ACK_MS });
    },
    answered(agent, bytes) {
      const standby = standbys.get(agent);
      if (standby) standby.dueMs = clock.monotonic() + ACK_MS + bytes / BYTES_PER_MS;
    },
    review(holdsLease) {
      const overdue = [...standbys].flatMap(([agent, { dueMs }]) => (clock.monotonic() > dueMs ? agent : []));
      for (const agent of overdue) hasDropped = standbys.delete(agent);
      if (hasDropped && holdsLease && isNamed()) {
        epoch = { id: parts.beginEpoch(), version: parts.version() };
        hasDropped = false;
      }
      return overdue;
    },
    epochDue: () => (epoch && !isNamed() && allHave(epoch.version) ? epoch.id : undefined),
    have: (version, holdsLease) => allHave(version) && (!holdsLease || (!hasDropped && isNamed())),
    inStep,
    ready: (assets) => inStep().filter((agent) => standbys.get(agent)?.assets === assets),
  };
}
