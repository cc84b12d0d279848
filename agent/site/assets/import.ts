import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import type { FileHandle } from 'node:fs/promises';
import type { Asset } from '../../api/asset.ts';
import type { AssetStore, Content, ImportedFile } from '../store/assets.ts';
import { type Blobs, chunksOf, digestOf, withFile } from './blobs.ts';
import { Absent, fingerprintOf, type Scan, type SourceFile } from './scan.ts';

/** Neither follow a link nor wait on a pipe that took the file's place after the scan. */
const READ_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

export interface Shelf {
  blobs: Blobs;
  store: AssetStore;
}

/** Brings a source's copy in the store up to date. A source that has not changed causes no write. */
export function importSource(shelf: Shelf, source: string, scan: () => Promise<Scan>): Promise<Asset> {
  const { blobs, store } = shelf;
  return blobs.holding(async () => {
    const last = store.lastImport(source);
    try {
      const { name, folder, files: found } = await scan();
      const files = await copyChanged(blobs, found, last?.files ?? []);
      const [only] = files;
      const { sha256, size } = folder || !only ? digestOfListing(files) : only;
      const asset = { sha256, size, name, folder };
      const unchanged =
        last?.asset.sha256 === sha256 && files.every((file, index) => file === last.files[index]);
      if (!unchanged) store.saveImport(source, asset, files);
      return asset;
    } catch (error) {
      const kept = error instanceof Absent ? await keptImport(shelf, source) : undefined;
      if (kept) return kept;
      throw error;
    }
  });
}

/** The last import of a source, if all its files are still whole. */
export async function keptImport({ blobs, store }: Shelf, source: string): Promise<Asset | undefined> {
  const last = store.lastImport(source);
  for (const file of last?.files ?? []) if (!(await isStored(blobs, file))) return undefined;
  return last?.asset;
}

export async function isStored(blobs: Blobs, { sha256, size }: Content): Promise<boolean> {
  return (await blobs.sizeOf(sha256)) === size;
}

async function copyChanged(blobs: Blobs, found: SourceFile[], last: ImportedFile[]): Promise<ImportedFile[]> {
  const before = new Map(last.map((file) => [file.subpath, file]));
  const stored = new Map<SourceFile, ImportedFile>();
  for (const file of found) {
    const copy = await storedCopy(blobs, file, before.get(file.subpath));
    if (copy) stored.set(file, copy);
  }
  const missing = found.filter((file) => !stored.has(file));
  if (missing.length > 0) await blobs.prepare(missing.reduce((sum, { size }) => sum + size, 0));
  const files: ImportedFile[] = [];
  for (const file of found) {
    files.push(stored.get(file) ?? (await readSource(file, (handle) => blobs.write(chunksOf(handle)))));
  }
  if (missing.length > 0) await blobs.sync();
  return files;
}

async function storedCopy(
  blobs: Blobs,
  file: SourceFile,
  last?: ImportedFile,
): Promise<ImportedFile | undefined> {
  if (last?.size !== file.size) return undefined;
  // A stick that is plugged in again has new inodes and the same bytes: reading them spares a copy.
  const now = last.stamp === file.fingerprint ? last : await readSource(file, digestOf);
  return (await isStored(blobs, now)) ? now : undefined;
}

function readSource(
  { subpath, realPath, fingerprint }: SourceFile,
  read: (file: FileHandle) => Promise<Content>,
): Promise<ImportedFile> {
  return withFile(realPath, READ_FLAGS, async (file) => {
    const checkUnchanged = async (): Promise<void> => {
      if (fingerprintOf(await file.stat({ bigint: true })) === fingerprint) return;
      throw new Error(`${realPath} changed while it was read: wait until it is written in full`);
    };
    await checkUnchanged();
    const content = await read(file);
    await checkUnchanged();
    return { subpath, stamp: fingerprint, ...content };
  });
}

export function digestOfListing(files: ImportedFile[]): Content {
  const hash = createHash('sha256').update('pxelet folder\0');
  for (const { sha256, subpath } of files) hash.update(`${sha256} ${subpath}\0`);
  return { sha256: hash.digest('hex'), size: files.reduce((sum, { size }) => sum + size, 0) };
}
