/** Sweeps each of a peer's collections once per connection, and retries those that could not be listed. */
import { type Collection, describeRef } from '../api/object.ts';
import type { Sweeper } from '../kube/apply/sweep.ts';
import type { Log } from '../lib/log.ts';
import type { PeerState } from '../site/peer-state.ts';

export interface Sweeps {
  /** Sweeps what is left to sweep. Gives the owners that have gained rows. */
  sweepRemaining(): Promise<string[]>;
  /** Sweeps again for a PXE that arrived after the last sweep, because it may own some of the orphans. */
  sweepForNewOwner(owner: string): Promise<void>;
}

interface Options {
  sweeper: Sweeper;
  /** Besides those that the allow lists name. */
  collections: Collection[];
  owners(): string[];
  state: PeerState;
  log: Log;
}

const keyOf = ({ apiVersion, kind, namespace }: Collection): string => `${apiVersion} ${kind} ${namespace}`;

export function createSweeps(options: Options): Sweeps {
  const { sweeper, state, log } = options;
  const swept = new Set<string>();
  const sweptOwners = new Set<string>();

  async function sweep(afresh: boolean): Promise<string[]> {
    const owners = new Set(options.owners());
    const all = [...options.collections, ...(await sweeper.allowedCollections())];
    const due = new Map(all.map((each) => [keyOf(each), each]));
    if (!afresh) for (const key of swept) due.delete(key);

    const { adopted, orphans, skipped } = await sweeper.sweep([...due.values()], (owner) =>
      owners.has(owner),
    );
    const found = orphans.map(describeRef);
    state.orphans = afresh ? found : [...state.orphans, ...found];
    if (found.length)
      log.warn({ orphans: found.slice(0, 20) }, 'found objects of an unknown PXE, which are not pruned');
    for (const key of due.keys()) swept.add(key);
    for (const each of skipped) swept.delete(keyOf(each));
    if (afresh) for (const owner of owners) sweptOwners.add(owner);
    return adopted;
  }

  return {
    sweepRemaining: () => sweep(swept.size === 0),
    async sweepForNewOwner(owner) {
      if (state.orphans.length && !sweptOwners.has(owner)) await sweep(true);
    },
  };
}
