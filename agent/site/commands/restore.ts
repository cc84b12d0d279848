/** Brings a backup back without forgetting the installs that happened after it was made. */
import { type InstallRecord, installRecord } from '../../api/machine.ts';
import type { Clock } from '../../lib/clock.ts';
import { mergeRecords } from '../machines/records.ts';
import { newWipes, type Wipe } from '../machines/wipes.ts';
import { openBackup, replaceStore } from '../store/backup.ts';
import { setAsideFolders, storePath } from '../store/files.ts';
import { installStore } from '../store/installs.ts';
import { openSnapshot, readSnapshot } from '../store/snapshot.ts';
import { createStore, type Store } from '../store/store.ts';
import { createTransactions } from '../store/transactions.ts';

export interface Restored {
  pxes: { name: string; suspended: boolean; wipes: Wipe[] }[];
  /** The folder that holds the store that was replaced. */
  oldStore: string | undefined;
  /** False if there was no store, or only one whose install records cannot be read. */
  recordsKept: boolean;
}

/** With `suspend`, a PXE that would install a machine is suspended. */
export function restore(stateDir: string, file: string, clock: Clock, suspend: boolean): Restored {
  const db = openBackup(file);
  try {
    const store = createStore(db, clock);
    // After damage the agent starts empty, and the records that count are in the store that it set aside.
    const later = [stateDir, ...setAsideFolders(stateDir, 'damaged')].map(readRecords);
    for (const records of later) if (records) mergeRecords(store.installs, records);
    endRetries(store);
    store.fences.fenceAll();
    const pxes = store.pxes.list().flatMap(({ name, spec, deleted }) => {
      if (deleted) return [];
      const suspended = suspend && newWipes(store, undefined, spec).some(({ why }) => why !== 'netboot');
      const final = suspended ? store.pxes.save(name, { ...spec, suspend: true }, 'site').spec : spec;
      return { name, suspended, wipes: newWipes(store, undefined, final) };
    });
    return { pxes, oldStore: replaceStore(stateDir, db, clock.now()), recordsKept: later.every(Boolean) };
  } finally {
    db.close();
  }
}

function readRecords(folder: string): Map<string, InstallRecord> | undefined {
  const snapshot = readSnapshot(storePath(folder));
  if (!snapshot) return undefined;
  const db = openSnapshot(snapshot);
  try {
    return new Map(
      [...installStore(db, createTransactions(db)).all()].map((install) => [
        install.name,
        installRecord.parse(install),
      ]),
    );
  } catch {
    // The damage has reached the records. The caller says so.
    return undefined;
  } finally {
    db.close();
  }
}

/** An install that was running at the time of the backup may have used its other attempts since. */
function endRetries({ installs }: Store): void {
  installs.save(
    installs
      .running()
      .map((install) => ({ ...install, grant: install.grant && { ...install.grant, attempts: 0 } })),
  );
}
