import type { VolumeKind } from '../../api/cluster.ts';
import type { PeerName } from '../../api/names.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

export type Fact =
  /** Machines' tokens are derived from it. */
  | 'siteKey'
  /** The seeds of the keys that installers and nodes know the agent by, one on each line. */
  | 'agentKeys'
  /** What templates and stamps call the site. Under failover they stay as they are, whichever host is active. */
  | 'siteName'
  | 'hostId'
  /** Under failover: the agent that last served from this store, and its last two epochs. */
  | 'servedBy'
  | 'epochs'
  /** Under failover: which agent leases which addresses while another is away. */
  | 'shares'
  /** Under failover: how many edits of each agent's terms this store has, and which one last changed each thing. */
  | 'edits'
  | `edited.${'pxes' | 'secrets' | 'hubSecrets' | 'extras' | 'power'}.${string}`
  /** Under failover: the last revisions of a PXE that were merged in from other agents. */
  | `merged.${string}`
  /** Under failover: present from a merge of another agent's PXEs until their requests are open. Those may be out of date. */
  | 'unreviewedMerge'
  /** Under failover: other agents' values that are in conflict with this store's. */
  | `rivals.${'pxes' | 'secrets'}.${string}`
  /** The values that Secrets have had, which logs may still quote. */
  | 'formerSecrets'
  /** Of the cluster's CA, as join tokens carry it. */
  | 'caHash'
  /** Present once this store has had the list of the cluster's Nodes. */
  | 'nodesListed'
  /** The same for each kind of volume, for as long as the agent may watch it. */
  | `listed.${VolumeKind}`
  /** The running clock and the watched clock, when they were last saved. */
  | 'clocks'
  /** The latest time that the wall clock has shown at a commit. */
  | 'latestMs'
  /** Present from when the hub refuses the site its Lease, until it allows that again. */
  | 'revoked'
  /** The boots that have stalled, as JSON. */
  | 'stalls'
  /** Present if a peer has told that this unknown box was spared, after it had come to the installer again. */
  | `spared.${string}`
  /** What a BMC said to a login, by a digest of it. It is not tried again, so that the account is not locked. */
  | `refusedLogin.${string}`
  /** The name under which this agent last held the peer's namespace. */
  | `holder.${PeerName}`
  /** The Leases that this agent took over, one on each line. A restored peer may show one again. */
  | `replaced.${PeerName}`
  /** The other agent that holds it. */
  | `displacedBy.${PeerName}`
  /** Present from `--take-over` until the peer has been reached. */
  | `takeOver.${PeerName}`
  /** Why the store may lack install records that the peer has. Present until the peer has been read. */
  | `fence.${PeerName}`
  /** The PXEs whose policy Always someone on site has asked for since then, one on each line. */
  | 'fence.exempt';

export interface FactStore {
  get(key: Fact): string | undefined;
  all(): Iterable<[Fact, string | undefined]>;
  /** Writes only a change. */
  set(key: Fact, value: string | undefined): void;
}

/** For a fact that holds JSON. */
export function jsonFact<T>(facts: FactStore, key: Fact, absent: T): T {
  const text = facts.get(key);
  return text === undefined ? absent : (JSON.parse(text) as T);
}

export function factStore(db: Database, transactions: Transactions): FactStore {
  const facts = new Map(db.prepare<[], [Fact, string]>('SELECT key, value FROM facts').raw().all());
  return {
    get: (key) => facts.get(key),
    all: () => facts,
    set(key, value) {
      const old = facts.get(key);
      if (old === value) return;
      const remember = (text: string | undefined): unknown =>
        text === undefined ? facts.delete(key) : facts.set(key, text);
      if (value === undefined) db.prepare('DELETE FROM facts WHERE key = ?').run(key);
      else db.prepare('INSERT OR REPLACE INTO facts VALUES (?, ?)').run(key, value);
      remember(value);
      transactions.onRollback(() => remember(old));
      transactions.announce('facts', key);
    },
  };
}
