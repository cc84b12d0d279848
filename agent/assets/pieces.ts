/**
 * The form in which the installer gets a disk image: a folder of zstd pieces, without the empty stretches. A cut
 * transfer loses one piece. The folder depends only on the disk's bytes, so its digest names the disk in any format.
 */
import { readFileSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Asset } from '../api/asset.ts';
import { STAMP_OFFSET } from '../api/image.ts';
import { LIMITS } from '../api/limits.ts';
import { formatSize } from '../lib/units.ts';
import { type Bytes, fileBytes, isZeros, zeros } from './blobs.ts';
import { BadImage } from './images/bad-image.ts';
import { checkWhole, type Table, tableOf } from './images/partitions.ts';
import { filter, startOf } from './images/programs.ts';
import { type ReadAt, SECTOR } from './images/volume.ts';

export const MIB = 2 ** 20;
const PIECE_MIB = 32;
/** Writing a shorter stretch of zeros is quicker than starting another piece. */
const LEAST_GAP_MIB = 4;
/** How many single MiBs a reader keeps, and how often it may unpack a piece for one. */
const READER = { keptMib: 32, maxLoads: 1024 };
const MAP = 'map.json';
/** The end of the folder's name. */
export const IN_PIECES = ' in pieces';

export interface ImageMap {
  /** The size of the disk that the image fills. */
  bytes: number;
  /** Each is the file named by its offset, `mib`. The first ends before the stamp. The rest of the disk is zeros. */
  pieces: { mib: number; bytes: number }[];
}

export const piecesKey = ({ sha256 }: Pick<Asset, 'sha256'>): string => `pieces:${sha256}`;

export function readImageMap(fileOf: (name: string) => { path: string } | undefined): ImageMap {
  const file = fileOf(MAP);
  if (!file) throw new Error('the image is no longer in the asset store');
  return JSON.parse(readFileSync(file.path, 'utf8')) as ImageMap;
}

/** Whole MiBs, and then the rest in whole sectors. A block is only valid until the next is asked for. */
async function* blocksOf(chunks: Bytes): AsyncGenerator<Buffer> {
  const block = Buffer.alloc(MIB);
  let filled = 0;
  for await (let chunk of chunks) {
    while (chunk.length > 0) {
      const part = chunk.subarray(0, MIB - filled);
      block.set(part, filled);
      chunk = chunk.subarray(part.length);
      filled = (filled + part.length) % MIB;
      if (filled === 0) yield block;
    }
  }
  if (filled > 0) yield block.fill(0, filled).subarray(0, Math.ceil(filled / SECTOR) * SECTOR);
}

interface Data {
  position: number;
  bytes: Buffer;
}

/** The MiBs that are not empty, the first without the stamp. It counts the disk's bytes into `size`. */
async function* dataOf(disk: Bytes, size: { bytes: number }, signal: AbortSignal): AsyncGenerator<Data> {
  let table: Table | undefined;
  for await (const block of blocksOf(disk)) {
    signal.throwIfAborted();
    const position = size.bytes;
    size.bytes += block.length;
    if (size.bytes > LIMITS.imageBytes)
      throw new BadImage(`is larger than the limit of ${formatSize(LIMITS.imageBytes)}`);
    if (position === 0) {
      table = tableOf(block);
      yield { position, bytes: block.subarray(0, STAMP_OFFSET) };
    } else if (isZeros(block)) {
      // An empty stretch of a qcow2 file is never read, so nothing else would let a boot be served.
      await nextTurn();
    } else yield { position, bytes: block };
  }
  if (!table) throw new BadImage('is empty');
  checkWhole(table.entries, size.bytes);
}

/** Gives `save` each file of the folder. */
export async function cutIntoPieces(
  disk: Bytes,
  signal: AbortSignal,
  save: (name: string, bytes: Bytes) => Promise<void>,
): Promise<ImageMap> {
  const map: ImageMap = { bytes: 0, pieces: [] };
  const blocks = dataOf(disk, map, signal);
  try {
    let next = await blocks.next();
    while (!next.done) {
      const start = next.value.position;
      let end = start;
      const belongs = ({ position, bytes }: Data): boolean =>
        position === start ||
        (start > 0 &&
          position - end < LEAST_GAP_MIB * MIB &&
          position + bytes.length - start <= PIECE_MIB * MIB);
      async function* piece(): AsyncGenerator<Buffer> {
        for (; !next.done && belongs(next.value); next = await blocks.next()) {
          yield* zeros(next.value.position - end);
          yield next.value.bytes;
          end = next.value.position + next.value.bytes.length;
        }
      }
      await save(String(start / MIB), filter(['zstd', '-3', '--check', '-c'], piece(), signal));
      map.pieces.push({ mib: start / MIB, bytes: end - start });
    }
  } finally {
    await blocks.return(undefined);
  }
  await save(MAP, [Buffer.from(JSON.stringify(map))]);
  return map;
}

/** The disk that the pieces were cut from, without its stamp. */
export async function* diskOf(
  map: ImageMap,
  pathOf: (name: string) => string,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  let position = 0;
  for (const { mib, bytes } of map.pieces) {
    yield* zeros(mib * MIB - position);
    yield* filter(['zstd', '-dc'], fileBytes(pathOf(String(mib))), signal);
    position = mib * MIB + bytes;
  }
  yield* zeros(map.bytes - position);
}

/** Reads any part of the disk from its pieces, with no room on disk and little memory. */
export function readerOf(map: ImageMap, pathOf: (name: string) => string, signal: AbortSignal): ReadAt {
  /** By MiB, the one used last at the end. */
  const kept = new Map<number, Buffer>();
  let loads = 0;

  async function* from(mib: number, piece: number): AsyncGenerator<Buffer> {
    let skipBytes = (mib - piece) * MIB;
    for await (const chunk of filter(['zstd', '-dc'], fileBytes(pathOf(String(piece))), signal)) {
      if (skipBytes < chunk.length) yield chunk.subarray(Math.max(0, skipBytes));
      skipBytes -= chunk.length;
    }
  }

  async function mibAt(mib: number): Promise<Buffer | undefined> {
    const piece = map.pieces.findLast((one) => one.mib <= mib);
    if (!piece || (mib - piece.mib) * MIB >= piece.bytes) return undefined;
    if (!kept.has(mib) && ++loads > READER.maxLoads)
      throw new BadImage('is damaged: its file system is too fragmented to examine');
    const bytes = kept.get(mib) ?? (await startOf(from(mib, piece.mib), MIB));
    kept.delete(mib);
    kept.set(mib, bytes);
    for (const oldest of kept.keys()) if (kept.size > READER.keptMib) kept.delete(oldest);
    return bytes;
  }

  return async (offset, length) => {
    signal.throwIfAborted();
    const bytes = Buffer.alloc(length);
    for (let done = 0; done < length; done += MIB - ((offset + done) % MIB)) {
      const position = offset + done;
      (await mibAt(Math.floor(position / MIB)))?.subarray(position % MIB).copy(bytes, done);
    }
    return bytes;
  };
}
