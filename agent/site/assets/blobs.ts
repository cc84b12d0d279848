import { createHash, randomUUID } from 'node:crypto';
import { renameSync } from 'node:fs';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { codeOf } from '../../lib/errors.ts';
import type { Content } from '../store/assets.ts';
import { appendAll, checkRoom, sizeOf, withFile } from './disk.ts';

/** The files on disk. One gets its digest for a name only once it is whole, verified and synced. */
export interface Blobs {
  root: string;
  pathOf(sha256: string): string;
  partialOf(sha256: string): string;
  names(folder: 'sha256' | 'partial'): Promise<string[]>;
  /** No file that `work` finds or writes is removed before it ends, so it has time to record them. */
  holding<T>(work: () => Promise<T>): Promise<T>;
  sizeOf(sha256: string): Promise<number | undefined>;
  /** Comes before any write. */
  prepare(neededBytes?: number): Promise<void>;
  write(chunks: AsyncIterable<Uint8Array>): Promise<Content>;
  adopt(path: string, sha256: string): Promise<void>;
  /** Makes the names of all that was written or adopted durable. */
  sync(): Promise<void>;
  remove(sha256: string): Promise<void>;
}

export function openBlobs(stateDir: string): Blobs {
  const root = resolve(stateDir, 'assets');
  const pathOf = (sha256: string): string => join(root, 'sha256', sha256);
  const scratchPath = (): string => join(root, 'scratch', randomUUID());
  const held = new Set<string>();
  let holders = 0;
  let scratchCleared: Promise<void> | undefined;

  function hold(sha256: string): string {
    if (holders > 0) held.add(sha256);
    return pathOf(sha256);
  }

  return {
    root,
    pathOf,
    partialOf: (sha256) => join(root, 'partial', sha256),
    names: (folder) => readdir(join(root, folder)),
    async holding(work) {
      holders++;
      try {
        return await work();
      } finally {
        if (--holders === 0) held.clear();
      }
    },
    sizeOf: (sha256) => sizeOf(hold(sha256)),
    async prepare(neededBytes) {
      // What a crash left half copied. On a read-only disk, the write that follows gives the error.
      await (scratchCleared ??= rm(join(root, 'scratch'), { recursive: true }).catch(() => undefined));
      for (const folder of ['sha256', 'partial', 'scratch']) {
        await mkdir(join(root, folder), { recursive: true, mode: 0o700 });
      }
      if (neededBytes) await checkRoom(root, neededBytes);
    },
    async write(chunks) {
      const hash = createHash('sha256');
      let size = 0;
      async function* hashed(): AsyncGenerator<Uint8Array> {
        for await (const chunk of chunks) {
          hash.update(chunk);
          size += chunk.length;
          yield chunk;
        }
      }
      const scratch = scratchPath();
      try {
        await withFile(scratch, 'wx', (file) => appendAll(file, root, hashed()));
        const sha256 = hash.digest('hex');
        await rename(scratch, hold(sha256));
        return { sha256, size };
      } catch (error) {
        await rm(scratch, { force: true });
        throw error;
      }
    },
    adopt: (path, sha256) => rename(path, hold(sha256)),
    sync: () => withFile(join(root, 'sha256'), 'r', (folder) => folder.sync()),
    async remove(sha256) {
      if (held.has(sha256)) return;
      // The name goes at once, before an import can come to rely on it. Freeing the blocks is the slow part.
      const scratch = scratchPath();
      try {
        renameSync(pathOf(sha256), scratch);
      } catch (error) {
        if (codeOf(error) !== 'ENOENT') throw error;
      }
      await rm(scratch, { force: true, recursive: true });
    },
  };
}
