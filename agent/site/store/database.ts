import { chmodSync, closeSync, mkdirSync, openSync } from 'node:fs';
import Sqlite from 'better-sqlite3';
import { codeOf, isDiskFault, messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { setAside, storePath } from './files.ts';
import { checkStoppedStore } from './integrity.ts';
import { migrate } from './migrations/index.ts';
import { lockedError, openSnapshot, readSnapshot } from './snapshot.ts';

export type Database = Sqlite.Database;

/**
 * Opens the store for this process alone, and brings it up to date. A damaged one is set aside. If the
 * disk takes no writes, the result is a copy in memory that is `readonly`.
 */
export function openDatabase(stateDir: string, log?: Log): Database {
  const path = storePath(stateDir);
  const damage = checkStoppedStore(stateDir);
  if (damage.length > 0) {
    const movedTo = setDamagedAside(stateDir, damage);
    log?.error(
      { damage, movedTo },
      'THE STORE IS DAMAGED and was set aside; starting empty, to be refilled by the peers or by "pxelet restore"',
    );
  }
  try {
    mkdirSync(stateDir, { recursive: true, mode: 0o700 });
    return openForWriting(path);
  } catch (error) {
    if (codeOf(error) === 'SQLITE_BUSY') throw lockedError(path);
    const snapshot = isDiskFault(error) && readSnapshot(path);
    if (!snapshot) throw new Error(`cannot open the store ${path}: ${messageOf(error)}`, { cause: error });
    log?.error(
      { error: messageOf(error) },
      'cannot write the store; machines still boot, but no install starts until the disk is repaired and the agent reloaded',
    );
    return openForReading(snapshot);
  }
}

function setDamagedAside(stateDir: string, damage: string[]): string | undefined {
  try {
    return setAside(stateDir, 'damaged', Date.now());
  } catch (error) {
    const what = `the store ${storePath(stateDir)} is damaged (${damage.join('; ')})`;
    throw new Error(`${what}, and cannot be set aside: ${messageOf(error)}`, { cause: error });
  }
}

function openForWriting(path: string): Database {
  createPrivately(path);
  const db = new Sqlite(path, { timeout: 0 });
  try {
    // The lock is held until the process ends, however it ends.
    db.pragma('locking_mode = EXCLUSIVE');
    db.pragma('journal_mode = WAL');
    db.pragma('synchronous = FULL');
    db.transaction(() => migrate(db)).exclusive();
    return db;
  } catch (error) {
    db.close();
    throw error;
  }
}

function openForReading(snapshot: Buffer): Database {
  const copy = openSnapshot(snapshot);
  try {
    migrate(copy);
    return openSnapshot(copy.serialize(), { readonly: true });
  } finally {
    copy.close();
  }
}

/** SQLite gives its journal the mode of the main file. */
function createPrivately(path: string): void {
  try {
    closeSync(openSync(path, 'wx', 0o600));
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error;
    chmodSync(path, 0o600);
  }
}

/** Rises with each write since the store was opened. */
export const writesOf = (db: Database): number =>
  db.prepare<[], number>('SELECT total_changes()').pluck().get() ?? 0;
