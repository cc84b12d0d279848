/** The store's files in stateDir. */
import { existsSync, lchownSync, mkdtempSync, readdirSync, renameSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { syncFolder } from '../../lib/durable-file.ts';

export type SetAsideReason = 'damaged' | 'replaced';

/** The main file comes first: if a move is cut short, no store is left that lacks its last commits. */
const SUFFIXES = ['', '-wal', '-shm', '-journal'];

export function storePath(stateDir: string): string {
  return join(stateDir, 'pxelet.db');
}

/** Moves the store and its journal to a new folder, and returns that. Nothing, if there is no store. */
export function setAside(stateDir: string, reason: SetAsideReason, nowMs: number): string | undefined {
  const files = SUFFIXES.map((suffix) => storePath(stateDir) + suffix).filter(existsSync);
  if (files.length === 0) return undefined;
  const stamp = new Date(nowMs).toISOString().replace(/[-:]|\.\d+/g, '');
  const folder = mkdtempSync(join(stateDir, `${reason}-${stamp}-`));
  giveToOwner(folder, stateDir);
  for (const file of files) renameSync(file, join(folder, basename(file)));
  syncFolder(folder);
  syncFolder(stateDir);
  return folder;
}

/** The folders that `setAside` made, and that nobody has removed. */
export function setAsideFolders(stateDir: string, reason: SetAsideReason): string[] {
  const names = existsSync(stateDir) ? readdirSync(stateDir) : [];
  return names.filter((name) => name.startsWith(`${reason}-`)).map((name) => join(stateDir, name));
}

/** Root runs the commands, and the agent must be able to open what they leave. */
export function giveToOwner(path: string, stateDir: string): void {
  const { uid, gid } = statSync(stateDir);
  if (process.getuid?.() === 0) lchownSync(path, uid, gid);
}
