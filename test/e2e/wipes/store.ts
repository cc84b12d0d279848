/** Faults for the store of a stopped agent. */
import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Config, configuredPeers } from '../../../agent/api/config.ts';
import { systemClock } from '../../../agent/lib/clock.ts';
import { restore } from '../../../agent/site/edits/restore.ts';
import { createLeadership } from '../../../agent/site/leadership.ts';
import { createFences } from '../../../agent/site/requests/fences.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { storePath } from '../../../agent/site/store/files.ts';
import { createStore } from '../../../agent/site/store/store.ts';

export const copyStore = ({ stateDir }: Config, file: string) => copyFileSync(storePath(stateDir), file);

/** The assets stay, so that a restored store has its images. */
export function loseStore({ stateDir }: Config) {
  for (const name of readdirSync(stateDir))
    if (name !== 'assets') rmSync(join(stateDir, name), { recursive: true });
}

/** Overwrites the first page, which has the schema and no record. */
export function damageStore({ stateDir }: Config) {
  writeFileSync(storePath(stateDir), readFileSync(storePath(stateDir)).fill(0xff, 0, 4096));
}

export const restoreStore = (config: Config, file: string) => restore(config, file, systemClock, false);

/** Another host starts with `--take-over`: with an empty store, or with the one that it had when it last served. */
export function takeOver(config: Config, itsStore?: string) {
  loseStore(config);
  if (itsStore) copyFileSync(itsStore, storePath(config.stateDir));
  const db = openDatabase(config.stateDir);
  const store = createStore(db, systemClock);
  createFences(store, configuredPeers(config)).raise('takeOver');
  createLeadership(store, configuredPeers(config)).takeOver();
  db.close();
}
