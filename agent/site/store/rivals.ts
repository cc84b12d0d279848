/** Under failover: the values that other agents were given for a field or a Secret, until someone chooses one. */
import { type FactStore, jsonFact } from './facts.ts';
import type { Transactions } from './transactions.ts';

export interface Rival {
  /** As in a conflict. */
  path: string[];
  /** Absent if the other agent has removed the field. */
  theirs?: unknown;
  /** The host of the agent that had the value. */
  host: string;
  /** The edit number of the merge that found it. A store that has that edit and lacks the value has settled it. */
  merge: string;
}

export type RivalKind = 'pxes' | 'secrets';

export interface RivalStore {
  /** Oldest first. */
  of(kind: RivalKind, name: string): Rival[];
  /** Writes only a change. */
  set(kind: RivalKind, name: string, rivals: Rival[]): void;
}

export function rivalStore(facts: FactStore, transactions: Transactions): RivalStore {
  return {
    of: (kind, name) => jsonFact<Rival[]>(facts, `rivals.${kind}.${name}`, []),
    set(kind, name, rivals) {
      const text = rivals.length > 0 ? JSON.stringify(rivals) : undefined;
      if (text === facts.get(`rivals.${kind}.${name}`)) return;
      facts.set(`rivals.${kind}.${name}`, text);
      transactions.announce(kind, name);
    },
  };
}
