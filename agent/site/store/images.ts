/** A spec names a path and not its content. So `rollback` needs to know what each path held, and to keep those files. */
import type { Asset, AssetSource } from '../../api/asset.ts';
import { LIMITS } from '../../api/limits.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

export type FilesByPath = Map<string, Asset>;

export interface PastImage {
  files: FilesByPath;
  /** The last revision that was served with these files. */
  lastRevision: number;
  /** The first that was served with others. It is the same one if a file was overwritten. */
  nextRevision: number;
}

/** Serves `asset` for a path until the path holds a new file. */
export interface Pin {
  path: string;
  asset: Asset;
  /** The digest of what the path held at the rollback, if it held anything. */
  insteadOf?: string;
}

export const pinOf = (pins: Pin[], source: AssetSource): Pin | undefined =>
  pins.find(({ path }) => 'path' in source && source.path === path);

export interface ImageStore {
  /** Oldest first. */
  past(pxe: string): PastImage[];
  addPast(pxe: string, image: PastImage): void;
  pins(pxe: string): Pin[];
  setPins(pxe: string, pins: Pin[]): void;
}

export function imageStore(db: Database, transactions: Transactions): ImageStore {
  const selectPins = db.prepare<[string], string>('SELECT body FROM pins WHERE pxe = ?').pluck();
  return {
    past: (pxe) =>
      db
        .prepare<[string], Omit<PastImage, 'files'> & { files: string }>(
          `SELECT files, last_revision AS lastRevision, next_revision AS nextRevision
           FROM past_images WHERE pxe = ? ORDER BY id`,
        )
        .all(pxe)
        .map((row) => ({ ...row, files: new Map(JSON.parse(row.files) as [string, Asset][]) })),
    addPast(pxe, { files, lastRevision, nextRevision }) {
      db.prepare('INSERT INTO past_images VALUES (NULL, ?, ?, ?, ?)').run(
        pxe,
        lastRevision,
        nextRevision,
        JSON.stringify([...files]),
      );
      db.prepare(
        `DELETE FROM past_images WHERE id IN (
           SELECT id FROM past_images WHERE pxe = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`,
      ).run(pxe, LIMITS.revisionsPerPxe);
    },
    pins: (pxe) => JSON.parse(selectPins.get(pxe) ?? '[]') as Pin[],
    setPins(pxe, pins) {
      db.prepare('INSERT OR REPLACE INTO pins VALUES (?, ?)').run(pxe, JSON.stringify(pins));
      transactions.announce('pins', pxe);
    },
  };
}
