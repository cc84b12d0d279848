/** Writes that survive a power cut. A new file is readable only by its owner. */
import { closeSync, fsyncSync, openSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

/** Atomic: a power cut leaves the old file or the new. `beforeRename` runs once the draft is on disk. */
export function replaceFile(
  path: string,
  content: string | Buffer,
  beforeRename?: (draft: string) => void,
): void {
  const draft = `${path}.incoming`;
  rmSync(draft, { force: true });
  createFile(draft, content);
  try {
    beforeRename?.(draft);
    renameSync(draft, path);
    syncFolder(dirname(path));
  } finally {
    rmSync(draft, { force: true });
  }
}

/** Fails if the file exists. A write that fails leaves no file. */
export function createFile(path: string, content: string | Buffer): void {
  const fd = openSync(path, 'wx', 0o600);
  try {
    writeFileSync(fd, content);
    fsyncSync(fd);
    syncFolder(dirname(path));
  } catch (error) {
    rmSync(path);
    throw error;
  } finally {
    closeSync(fd);
  }
}

export function syncFolder(folder: string): void {
  const fd = openSync(folder, 'r');
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}
