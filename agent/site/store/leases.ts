import { type Ipv4, ipv4ToNumber } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Database } from './database.ts';
import { createTransactions, type Transactions } from './transactions.ts';

export interface Lease {
  address: Ipv4;
  mac: Mac;
  /** The machine that had this MAC when the lease was given. */
  machine: string | null;
  /** Both by the wall clock as it was then, in milliseconds since 1970. */
  writtenAt: number;
  expiresAt: number;
}

export interface LeaseStore {
  /** In the order of their addresses. Under failover, ended leases stay while an agent is away. */
  list(): Lease[];
  write(leases: readonly Lease[], removed: readonly Ipv4[]): void;
  share: Transactions['share'];
}

export const currentLeases = (store: LeaseStore, nowMs: number): Lease[] =>
  store.list().filter(({ expiresAt, writtenAt }) => expiresAt > Math.max(nowMs, writtenAt));

export function leaseStore(db: Database, { run, share } = createTransactions(db)): LeaseStore {
  const all = db.prepare<[], Lease>(
    'SELECT address, mac, machine, written_at AS writtenAt, expires_at AS expiresAt FROM leases',
  );
  const put = db.prepare<Lease>(
    `INSERT OR REPLACE INTO leases (address, mac, machine, written_at, expires_at)
     VALUES (@address, @mac, @machine, @writtenAt, @expiresAt)`,
  );
  const remove = db.prepare<[Ipv4]>('DELETE FROM leases WHERE address = ?');
  return {
    list: () => all.all().sort((a, b) => ipv4ToNumber(a.address) - ipv4ToNumber(b.address)),
    write: (leases, removed) =>
      run(() => {
        for (const address of removed) remove.run(address);
        for (const lease of leases) put.run(lease);
      }),
    share,
  };
}
