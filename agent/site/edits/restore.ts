/** Brings a backup back without forgetting the installs that happened after it was made. */
import { type Config, configuredPeers } from '../../api/config.ts';
import type { Clock } from '../../lib/clock.ts';
import { createFences } from '../requests/fences.ts';
import { buildIndex } from '../boxes/machine-index.ts';
import type { Mac } from '../../lib/mac.ts';
import { restingCore } from '../operations/core.ts';
import { review } from '../requests/review.ts';
import { type BoxRecord, boxesInRow, learnBox } from '../boxes/records.ts';
import { pendingWipes, type Wipe } from './wipes.ts';
import { openBackup, replaceStore } from '../store/backup.ts';
import { setAsideFolders, storePath } from '../store/files.ts';
import { readRows } from '../store/ledger.ts';
import { migrate } from '../store/migrations/index.ts';
import { openSnapshot, readSnapshot } from '../store/snapshot.ts';
import { createStore, type Store } from '../store/store.ts';

export interface Restored {
  pxes: { name: string; suspended: boolean; wipes: Wipe[] }[];
  /** The folder that holds the store that was replaced. */
  oldStore: string | undefined;
  /** False if there was no store, or only one whose install records cannot be read. */
  recordsKept: boolean;
}

/** With `suspend`, a PXE that would install a machine is suspended. What `amend` adds counts as a part of the backup. */
export function restore(
  config: Config,
  file: string,
  clock: Clock,
  suspend: boolean,
  amend?: (store: Store) => void,
): Restored {
  const { stateDir } = config;
  const db = openBackup(file);
  try {
    const store = createStore(db, clock);
    // The other agents of the site start anew from this store.
    store.facts.set('shares', undefined);
    amend?.(store);
    // After damage the agent starts empty, and the records that count are in the store that it set aside.
    const later = [stateDir, ...setAsideFolders(stateDir, 'damaged')].map(readRecords);
    // A backup of format 6 has no requests yet.
    const index = buildIndex(
      store.pxes
        .list()
        .flatMap((pxe) =>
          pxe.deleted ? [] : { pxe, plan: store.plans.current().get(pxe.name), conflicts: [] },
        ),
    );
    const asker = { by: 'site', at: new Date(clock.now()).toISOString() };
    const fences = createFences(store, configuredPeers(config));
    store.transaction(() => {
      review(store, index, () => asker, true);
      fences.raise('restored');
      for (const record of later.flatMap((records) => records ?? [])) learnBox(store, record);
      review(store, index, () => asker, true);
    });
    const facts = {
      view: restingCore(store).view,
      hardwareOf: (macs: readonly Mac[]) => store.hardware.of(macs),
    };
    const pxes = store.pxes.list().flatMap(({ name, spec, deleted }) => {
      if (deleted) return [];
      const suspended = suspend && pendingWipes(facts, spec).some(({ why }) => why !== 'netboot');
      const final = suspended ? store.pxes.save(name, { ...spec, suspend: true }, 'site').spec : spec;
      return { name, suspended, wipes: pendingWipes(facts, final) };
    });
    return { pxes, oldStore: replaceStore(stateDir, db, clock.now()), recordsKept: later.every(Boolean) };
  } finally {
    db.close();
  }
}

function readRecords(folder: string): BoxRecord[] | undefined {
  const snapshot = readSnapshot(storePath(folder));
  if (!snapshot) return undefined;
  const db = openSnapshot(snapshot);
  try {
    migrate(db);
    return readRows(db, 'boxes').flatMap(boxesInRow);
  } catch {
    // The damage has reached the records. The caller says so.
    return undefined;
  } finally {
    db.close();
  }
}
