/** A backup is the store as one SQLite file. It holds Secrets, and no assets. */
import { existsSync, mkdirSync, statSync } from 'node:fs';
import { createFile, replaceFile } from '../../lib/durable-file.ts';
import { codeOf, reasonOf } from '../../lib/errors.ts';
import type { Database } from './database.ts';
import { giveToOwner, setAside, storePath } from './files.ts';
import { checkSnapshot } from './integrity.ts';
import { migrate, versionOf } from './migrations/index.ts';
import { openSnapshot, readSnapshot, refuseIfLocked } from './snapshot.ts';

/** Never replaces a file, so a backup that fails costs no older one. */
export function writeBackup(file: string, snapshot: Buffer, stateDir: string): void {
  const damage = checkSnapshot(snapshot, storePath(stateDir));
  if (damage.length > 0) throw new Error(`the store is damaged, so no backup was made: ${damage.join('; ')}`);
  try {
    createFile(file, snapshot);
  } catch (error) {
    throw cannotWrite(file, error);
  }
}

/** A copy in memory, checked and brought up to date. The file may also be a store that was set aside. */
export function openBackup(file: string): Database {
  if (!existsSync(file) || !statSync(file).isFile()) throw new Error(`there is no file ${file}`);
  const snapshot = readSnapshot(file) ?? Buffer.alloc(0);
  const refuse = (why: string): Error =>
    new Error(`${file} is not a valid backup, so nothing was changed: ${why}`);
  const damage = checkSnapshot(snapshot, file);
  if (damage.length > 0) throw refuse(damage.join('; '));
  const db = openSnapshot(snapshot);
  if (versionOf(db) === 0) throw refuse('it holds no store');
  migrate(db);
  return db;
}

/** Puts `db` in the store's place. Returns the folder that holds the old store, if there was one. */
export function replaceStore(stateDir: string, db: Database, nowMs: number): string | undefined {
  const path = storePath(stateDir);
  let folder: string | undefined;
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  try {
    // The new store is on disk first, so that a full disk stops the restore before the old one has moved.
    replaceFile(path, db.serialize(), (draft) => {
      giveToOwner(draft, stateDir);
      refuseIfLocked(path);
      folder = setAside(stateDir, 'replaced', nowMs);
    });
  } catch (error) {
    throw codeOf(error) ? cannotWrite(path, error) : error;
  }
  return folder;
}

function cannotWrite(file: string, error: unknown): Error {
  const reason = codeOf(error) === 'EEXIST' ? 'it exists already: choose another name' : reasonOf(error);
  return new Error(`cannot write ${file}: ${reason}`, { cause: error });
}
