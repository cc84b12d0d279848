/** The open install orders, and the entries that they were made from. Reads come from memory. */
import type { InstallOrder } from '../../api/machine.ts';
import type { MachineEntry } from '../../api/spec.ts';
import { groupBy } from '../../lib/collections.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

/**
 * Who stands behind an order, from the weakest to the strongest:
 * - `inherited`: it came from a peer or from the store's past, so it waits behind a fence.
 * - `edit`: an edit on site asked for it, so it waits for no peer.
 * - `confirmed`: `pxelet confirm` has also lifted every doubt about the box.
 * - `command`: `reinstall` or `replace` asked for it, so no record that is learnt later can have met it.
 */
export type Authority = 'inherited' | 'edit' | 'confirmed' | 'command';

/** An order, with the parts that never leave the site. It is dropped when it is spent or cancelled. */
export interface Order extends InstallOrder {
  id: string;
  /** The name under which its box was last listed. */
  machine: string;
  authority: Authority;
  /** A peer's copy asked for it, and the site's own entry has not named its box yet. */
  proposed?: boolean;
  /** It is from a backup, and no peer is known to have its PXE. */
  backupOnly?: boolean;
  /** The SMBIOS UUID that its box has shown. */
  uuid?: string;
}

export interface SeenEntry extends Pick<MachineEntry, 'name' | 'macs' | 'reinstall'> {
  /** Its PXE, and that PXE's `upgrade`. Absent in what an earlier version wrote. */
  pxe?: string;
  upgrade?: number;
  /** False under the policy Always. */
  once?: boolean;
  /** Its counter was raised, but to a value that has been used. */
  raisedInVain?: boolean;
}

export interface Table<T> {
  all(): readonly T[];
  /** The rows about one machine. */
  of(machine: string): readonly T[];
  /** Makes these the table's rows. Only those that differ are written. */
  replace(rows: readonly T[]): void;
}

export const orderStore = (db: Database, transactions: Transactions): Table<Order> =>
  table(
    db,
    transactions,
    'orders',
    ({ id }) => id,
    ({ machine }) => machine,
  );

export const entryStore = (db: Database, transactions: Transactions): Table<SeenEntry> =>
  table(
    db,
    transactions,
    'entries',
    ({ name }) => name,
    ({ name }) => name,
  );

export function table<T>(
  db: Database,
  transactions: Transactions,
  name: 'orders' | 'entries' | 'power',
  keyOf: (row: T) => string,
  machineOf: (row: T) => string,
): Table<T> {
  const upsert = db.prepare(`INSERT OR REPLACE INTO ${name} VALUES (?, ?)`);
  const remove = db.prepare(`DELETE FROM ${name} WHERE key = ?`);
  const view = (rows: readonly T[]): { rows: readonly T[]; byMachine: Map<string, T[]> } => ({
    rows,
    byMachine: groupBy(rows, machineOf),
  });
  const bodies = db.prepare<[], string>(`SELECT body FROM ${name}`).pluck().all();
  let current = view(bodies.map((body) => JSON.parse(body) as T));

  return {
    all: () => current.rows,
    of: (machine) => current.byMachine.get(machine) ?? [],
    replace(rows) {
      const before = current;
      const gone = new Map(before.rows.map((row) => [keyOf(row), row]));
      const changed = rows.filter((row) => {
        const old = gone.get(keyOf(row));
        gone.delete(keyOf(row));
        return old !== row && JSON.stringify(old) !== JSON.stringify(row);
      });
      if (changed.length + gone.size === 0) return;
      transactions.run(() => {
        for (const key of gone.keys()) remove.run(key);
        for (const row of changed) upsert.run(keyOf(row), JSON.stringify(row));
        current = view(rows);
        transactions.onRollback(() => (current = before));
        for (const row of [...changed, ...gone.values()]) transactions.announce('machines', machineOf(row));
      });
    },
  };
}
