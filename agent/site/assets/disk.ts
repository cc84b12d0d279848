import { createHash } from 'node:crypto';
import { open, stat, statfs, type FileHandle } from 'node:fs/promises';
import { codeOf } from '../../lib/errors.ts';
import type { Content } from '../store/assets.ts';

const MIB = 2 ** 20;
/** Left free for the store and for k3s, which share the disk: this much, or 5% of a small disk. */
const RESERVE_BYTES = 256 * MIB;
/** Syncing as we go keeps a large copy from stalling the store's own commits behind it. */
const SYNC_EVERY_BYTES = 8 * MIB;

export class NoRoom extends Error {}

function noRoom(folder: string, needed: string): NoRoom {
  return new NoRoom(`not enough free space in ${folder}: it needs ${needed}; free some, or move stateDir`);
}

export async function checkRoom(folder: string, neededBytes: number): Promise<void> {
  const { bavail, blocks, bsize } = await statfs(folder);
  const spareBytes = bavail * bsize - Math.min(RESERVE_BYTES, (blocks * bsize) / 20);
  if (neededBytes <= spareBytes) return;
  throw noRoom(folder, neededBytes > 0 ? `${Math.ceil(neededBytes / MIB)} MiB` : 'more');
}

/** Appends durably, and stops before the disk is full. */
export async function appendAll(
  file: FileHandle,
  folder: string,
  chunks: AsyncIterable<Uint8Array>,
): Promise<void> {
  let unsyncedBytes = 0;
  try {
    for await (const chunk of chunks) {
      await file.appendFile(chunk);
      unsyncedBytes += chunk.length;
      if (unsyncedBytes < SYNC_EVERY_BYTES) continue;
      unsyncedBytes = 0;
      await file.datasync();
      await checkRoom(folder, 0);
    }
    await file.sync();
  } catch (error) {
    throw ['ENOSPC', 'EDQUOT'].includes(codeOf(error) ?? '') ? noRoom(folder, 'more') : error;
  }
}

/** Each chunk is valid only until the next is asked for: one buffer serves a file of any size. */
export async function* chunksOf(file: FileHandle): AsyncGenerator<Uint8Array> {
  const buffer = Buffer.allocUnsafe(MIB / 4);
  for (let position = 0; ;) {
    const { bytesRead } = await file.read(buffer, 0, buffer.length, position);
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}

export async function digestOf(file: FileHandle, signal?: AbortSignal): Promise<Content> {
  const hash = createHash('sha256');
  let size = 0;
  for await (const chunk of chunksOf(file)) {
    signal?.throwIfAborted();
    hash.update(chunk);
    size += chunk.length;
  }
  return { sha256: hash.digest('hex'), size };
}

export async function withFile<T>(
  path: string,
  flags: string | number,
  use: (file: FileHandle) => Promise<T>,
): Promise<T> {
  const file = await open(path, flags, 0o600);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

export async function sizeOf(path: string): Promise<number | undefined> {
  try {
    return (await stat(path)).size;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}
