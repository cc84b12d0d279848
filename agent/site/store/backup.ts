/** A backup is the store as one SQLite file. It holds Secrets, and no assets. */
import {
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname } from 'node:path';
import { codeOf, reasonOf } from '../../lib/errors.ts';
import type { Database } from './database.ts';
import { giveToOwner, setAside, storePath, syncFolder } from './files.ts';
import { checkSnapshot } from './integrity.ts';
import { migrate, versionOf } from './migrations/index.ts';
import { openSnapshot, readSnapshot, refuseIfLocked } from './snapshot.ts';

/** Never replaces a file, so a backup that fails costs no older one. */
export function writeBackup(file: string, snapshot: Buffer, stateDir: string): void {
  const damage = checkSnapshot(snapshot, storePath(stateDir));
  if (damage.length > 0) throw new Error(`the store is damaged, so no backup was made: ${damage.join('; ')}`);
  writePrivately(file, snapshot);
}

/** A copy in memory, checked and brought up to date. The file may also be a store that was set aside. */
export function openBackup(file: string): Database {
  if (!existsSync(file) || !statSync(file).isFile()) throw new Error(`there is no file ${file}`);
  const snapshot = readSnapshot(file) ?? Buffer.alloc(0);
  const refuse = (why: string): Error =>
    new Error(`${file} is no sound backup, so nothing was changed: ${why}`);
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
  const incoming = `${path}.incoming`;
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  rmSync(incoming, { force: true });
  // First, so that a full disk stops the restore before the old store has moved.
  writePrivately(incoming, db.serialize());
  try {
    giveToOwner(incoming, stateDir);
    refuseIfLocked(path);
    const folder = setAside(stateDir, 'replaced', nowMs);
    renameSync(incoming, path);
    syncFolder(stateDir);
    return folder;
  } finally {
    rmSync(incoming, { force: true });
  }
}

function writePrivately(file: string, bytes: Buffer): void {
  let fd: number | undefined;
  try {
    fd = openSync(file, 'wx', 0o600);
    writeFileSync(fd, bytes);
    fsyncSync(fd);
    syncFolder(dirname(file));
  } catch (error) {
    if (fd !== undefined) rmSync(file);
    const reason = codeOf(error) === 'EEXIST' ? 'it exists already: choose another name' : reasonOf(error);
    throw new Error(`cannot write ${file}: ${reason}`, { cause: error });
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
