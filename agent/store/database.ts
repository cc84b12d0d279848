import { chmodSync, closeSync, mkdirSync, openSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { codeOf } from '../base/errors.ts';
import { MIGRATIONS } from './migrations/index.ts';

export type Database = Sqlite.Database;

export const STORE_VERSION = MIGRATIONS.length;

export function storePath(stateDir: string): string {
  return join(stateDir, 'pxelet.db');
}

/** Opens the store for this process alone, and brings it up to date. */
export function openDatabase(stateDir: string): Database {
  const path = storePath(stateDir);
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  createPrivately(path);
  const db = new Sqlite(path, { timeout: 0 });
  try {
    // The lock is held until the process ends, however it ends.
    db.pragma('locking_mode = EXCLUSIVE');
    const version = db.pragma('user_version', { simple: true }) as number;
    if (version > STORE_VERSION) {
      throw new Error(
        `the store ${path} has format ${version}, and this pxelet reads up to ${STORE_VERSION}: upgrade pxelet`,
      );
    }
    db.pragma('journal_mode = WAL');
    db.pragma('synchronous = FULL');
    db.transaction(() => migrate(db, version)).exclusive();
    return db;
  } catch (error) {
    db.close();
    if (codeOf(error) !== 'SQLITE_BUSY') throw error;
    throw new Error(`another agent has the store ${path} open: stop it, or choose another stateDir`, {
      cause: error,
    });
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

function migrate(db: Database, from: number): void {
  if (from === STORE_VERSION) return;
  for (const sql of MIGRATIONS.slice(from)) db.exec(sql);
  db.pragma(`user_version = ${STORE_VERSION}`);
}
