import type { PeerName } from '../../api/names.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

type Fact =
  /** Machines' tokens are derived from it. */
  | 'siteKey'
  /** Of the cluster's CA, as join tokens carry it. */
  | 'caHash'
  /** Present once this store has had the list of the cluster's Nodes. */
  | 'nodesListed'
  /** The name under which this agent last held the peer's namespace. */
  | `holder.${PeerName}`
  /** The Leases that this agent took over, one on each line. A restored peer may show one again. */
  | `replaced.${PeerName}`
  /** The other agent that holds it. */
  | `displacedBy.${PeerName}`
  /** Present from `--take-over` until the peer has been reached. */
  | `takeOver.${PeerName}`;

export interface FactStore {
  get(key: Fact): string | undefined;
  /** Writes only a change. */
  set(key: Fact, value: string | undefined): void;
}

export function factStore(db: Database, transactions: Transactions): FactStore {
  const facts = new Map(db.prepare<[], [Fact, string]>('SELECT key, value FROM facts').raw().all());
  return {
    get: (key) => facts.get(key),
    set(key, value) {
      if (facts.get(key) === value) return;
      if (value === undefined) {
        db.prepare('DELETE FROM facts WHERE key = ?').run(key);
        facts.delete(key);
      } else {
        db.prepare('INSERT OR REPLACE INTO facts VALUES (?, ?)').run(key, value);
        facts.set(key, value);
      }
      transactions.announce('facts', key);
    },
  };
}
