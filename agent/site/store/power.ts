/** What the agent has done, and is doing, to restart each machine. A machine that it has never touched has no row. */
import type { RestartStatus } from '../../api/machine.ts';
import type { Database } from './database.ts';
import { table, type Table } from './orders.ts';
import type { Transactions } from './transactions.ts';

/** One restart, from the cordon to the uncordon. Each step is committed before it is acted on. */
export interface Restart extends RestartStatus {
  /** What asked for it: see `requestOf`. */
  request: string;
  /** The Node that it drains, and the boot that this Node was in. */
  node?: string;
  bootId?: string;
  /** The serial of the install that the machine had. Absent if it had none. */
  serial?: number;
  /** How often the machine may have been told to restart. */
  sent: number;
  /** Whether its power control is known to have taken the last of those. */
  taken?: boolean;
}

export interface PowerRecord {
  name: string;
  /** The highest value of the counter `restart` that has been dealt with. */
  restarted: number;
  /** The highest that `pxelet restart` has set. */
  commanded?: number;
  /** The power cycles since it was last healthy. */
  repairs?: number;
  /** `pxelet power off` has switched it off, so it is neither repaired nor replaced. */
  keptOff?: boolean;
  restart?: Restart;
  /** A request that has failed, and is not tried again. `blocks`: nor is any other machine of its PXE. */
  halt?: { request: string; reason: string; blocks: boolean };
  /** Why a restart that is due does not begin. */
  waiting?: string;
}

export interface PowerStore extends Pick<Table<PowerRecord>, 'all' | 'replace'> {
  get(name: string): PowerRecord;
  /** One commit. */
  update(changes: (Partial<PowerRecord> & { name: string })[]): void;
}

export function powerStore(db: Database, transactions: Transactions): PowerStore {
  const nameOf = ({ name }: PowerRecord): string => name;
  const rows = table(db, transactions, 'power', nameOf, nameOf);
  const get = (name: string): PowerRecord => rows.of(name)[0] ?? { name, restarted: 0 };
  return {
    ...rows,
    get,
    update(changes) {
      if (changes.length === 0) return;
      const byName = new Map(rows.all().map((row) => [row.name, row]));
      for (const change of changes)
        byName.set(change.name, { ...(byName.get(change.name) ?? get(change.name)), ...change });
      rows.replace([...byName.values()]);
    },
  };
}
