/**
 * Reads a store that no agent has open, and changes nothing. SQLite itself cannot: it folds the journal
 * into the main file on closing, and on a read-only disk it refuses a journal that has no index file.
 * The format is that of https://sqlite.org/fileformat2.html, section 4.
 */
import { readFileSync, statSync } from 'node:fs';
import Sqlite from 'better-sqlite3';
import { codeOf } from '../../lib/errors.ts';

const MIN_PAGE_BYTES = 512;
const LOG_HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;
const MAGIC_LITTLE_ENDIAN = 0x377f0682;
/** Where the main file says which kind of journal it has. */
const JOURNAL_KIND = { start: 18, end: 20, rollback: 1 };

type Checksum = [number, number];

/** The store's bytes as of its last commit. Nothing, if there is no store. Throws if an agent has it open. */
export function readSnapshot(path: string): Buffer | undefined {
  const log = `${path}-wal`;
  if (isStub(path)) return sizeOf(path) + sizeOf(log) > 0 ? Buffer.alloc(0) : undefined;
  refuseIfLocked(path);
  return withCommits(readFileSync(path), sizeOf(log) > 0 ? readFileSync(log) : Buffer.alloc(0));
}

/** A copy in memory. */
export function openSnapshot(snapshot: Buffer, options?: { readonly: boolean }): Sqlite.Database {
  const { start, end, rollback } = JOURNAL_KIND;
  // A database in memory can have no write-ahead log.
  return new Sqlite(snapshot.length < end ? snapshot : snapshot.fill(rollback, start, end), options);
}

export function lockedError(path: string): Error {
  return new Error(`another agent has the store ${path} open: stop it, or choose another stateDir`);
}

export function refuseIfLocked(path: string): void {
  if (isStub(path)) return;
  let db: Sqlite.Database | undefined;
  try {
    // A reader cannot take this lock, so it gives up before it makes a file. Only its reason matters.
    db = new Sqlite(path, { readonly: true, timeout: 0 });
    db.pragma('locking_mode = EXCLUSIVE');
    db.pragma('user_version');
  } catch (error) {
    if (codeOf(error) === 'SQLITE_BUSY') throw lockedError(path);
  } finally {
    db?.close();
  }
}

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** SQLite must not see such a main file: it would delete the journal, even when it only reads. */
const isStub = (path: string): boolean => sizeOf(path) < MIN_PAGE_BYTES;

function withCommits(main: Buffer, log: Buffer): Buffer {
  const frames = validFrames(log);
  // A commit's last frame gives the store's size in pages. The others have 0 there.
  const committed = frames.slice(0, frames.findLastIndex((frame) => frame.readUInt32BE(4) > 0) + 1);
  const last = committed.at(-1);
  if (!last) return main;
  const pageBytes = last.length - FRAME_HEADER_BYTES;
  const whole = Buffer.concat([main], last.readUInt32BE(4) * pageBytes);
  for (const frame of committed)
    frame.copy(whole, (frame.readUInt32BE(0) - 1) * pageBytes, FRAME_HEADER_BYTES);
  return whole;
}

/** The log ends at the first frame that is torn, or left over from an earlier round. */
function validFrames(log: Buffer): Buffer[] {
  if (log.length < LOG_HEADER_BYTES) return [];
  const littleEndian = log.readUInt32BE(0) === MAGIC_LITTLE_ENDIAN;
  const frameBytes = FRAME_HEADER_BYTES + log.readUInt32BE(8);
  const salt = log.subarray(16, 24);
  const frames: Buffer[] = [];
  let sum = checksum([0, 0], log.subarray(0, 24), littleEndian);
  if (!isStoredAt(log, 24, sum)) return [];
  for (let at = LOG_HEADER_BYTES; at + frameBytes <= log.length; at += frameBytes) {
    const frame = log.subarray(at, at + frameBytes);
    sum = checksum(sum, frame.subarray(0, 8), littleEndian);
    sum = checksum(sum, frame.subarray(FRAME_HEADER_BYTES), littleEndian);
    if (!salt.equals(frame.subarray(8, 16)) || !isStoredAt(frame, 16, sum)) break;
    frames.push(frame);
  }
  return frames;
}

function checksum([first, second]: Checksum, bytes: Buffer, littleEndian: boolean): Checksum {
  const words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let at = 0; at < bytes.length; at += 8) {
    first = (first + words.getUint32(at, littleEndian) + second) >>> 0;
    second = (second + words.getUint32(at + 4, littleEndian) + first) >>> 0;
  }
  return [first, second];
}

const isStoredAt = (bytes: Buffer, at: number, [first, second]: Checksum): boolean =>
  bytes.readUInt32BE(at) === first && bytes.readUInt32BE(at + 4) === second;
