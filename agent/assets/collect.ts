import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import type { Asset } from '../api/asset.ts';
import type { Clock } from '../lib/clock.ts';
import type { Log } from '../lib/log.ts';
import type { AssetRecord } from './catalog.ts';
import type { Findings } from './images/findings.ts';
import { writeReceipt } from './images/receipts.ts';
import type { Shelf } from './import.ts';
import { piecesKey } from './pieces.ts';

const DAY_MS = 86_400_000;
const KEEP_SPARE_MS = 30 * DAY_MS;
/** Covers the time between resolving an asset and recording the plan that uses it. */
const LATELY_MS = 5 * 60_000;
/** A file that the store does not know gets this long to be claimed: the store may have been lost. */
const SWEEP_EVERY_MS = 3_600_000;

/** Stands for a file itself, where an image's pieces will not do. */
export const fileKey = ({ sha256 }: Pick<Asset, 'sha256'>): string => `file:${sha256}`;

export interface Collector {
  /** Protects a digest, a source or a `fileKey` for a while. */
  touch(key: string): void;
  /** Removes all but the digests and sources that are `wanted` or `busy`. An image's file stays only by its `fileKey`. */
  collect(wanted: ReadonlySet<string>, busy: (key: string) => boolean): Promise<void>;
}

export function createCollector(shelf: Shelf, findings: Findings, clock: Clock, log: Log): Collector {
  const { blobs, store } = shelf;
  const touched = new Map<string, number>();
  let sweptMs = clock.monotonic();

  /** Whether an import by hand still waits for its first use. */
  function staysSpare({ sha256, spareSince }: AssetRecord, used: boolean): boolean {
    if (spareSince === null) return false;
    const ageMs = clock.now() - spareSince;
    // An age that collection could not have let pass means that the clock was set: count again.
    const clockJumped = ageMs < -DAY_MS || ageMs > 2 * KEEP_SPARE_MS;
    if (used || clockJumped) store.setSpareSince(sha256, used ? null : clock.now());
    return clockJumped || ageMs < KEEP_SPARE_MS;
  }

  /** Returns the files that the dropped assets named. */
  function dropRecords(wanted: ReadonlySet<string>, keeps: (key: string) => boolean): string[] {
    const imports = store.imports();
    const importedBy = (isKept: (source: string) => boolean): Set<string> =>
      new Set(imports.filter(({ source }) => isKept(source)).map(({ sha256 }) => sha256));
    // Pieces stay as long as their image, also while no plan has them. Otherwise each resync would make them anew.
    const pieces = new Set([...wanted, ...importedBy(keeps)].map((sha256) => piecesKey({ sha256 })));
    const stays = (source: string): boolean => keeps(source) || pieces.has(source);
    const imported = importedBy(stays);
    const sources = imports.map(({ source }) => source).filter((source) => !stays(source));
    const assets = store
      .all()
      .filter((asset) => !staysSpare(asset, wanted.has(asset.sha256)))
      .filter(({ sha256 }) => !keeps(sha256) && !imported.has(sha256));
    if (assets.length + sources.length === 0) return [];
    const files = store.remove(
      assets.map(({ sha256 }) => sha256),
      sources,
    );
    for (const { name, sha256, size } of assets)
      log.info({ name, sha256, size }, 'collected an unused asset');
    return files;
  }

  async function dropImageFiles(isNeeded: (image: Asset) => boolean): Promise<void> {
    const sources = new Set(store.imports().map(({ source }) => source));
    for (const { spareSince, ...image } of store.all()) {
      if (spareSince !== null || !sources.has(piecesKey(image)) || isNeeded(image)) continue;
      const finding = existsSync(blobs.pathOf(image.sha256)) && findings.get(image);
      if (!finding || !('facts' in finding)) continue;
      if (!(await writeReceipt(shelf, image, finding.facts.format)) || isNeeded(image)) continue;
      // A damaged piece may have been deleted meanwhile, and is then made again from this file.
      const pieces = store.lastImport(piecesKey(image))?.files ?? [];
      if (pieces.every(({ sha256 }) => existsSync(blobs.pathOf(sha256)))) await blobs.remove(image.sha256);
    }
  }

  return {
    touch: (key) => void touched.set(key, clock.monotonic()),
    async collect(wanted, busy) {
      for (const [key, atMs] of touched) if (clock.monotonic() - atMs > LATELY_MS) touched.delete(key);
      const keeps = (key: string): boolean => wanted.has(key) || touched.has(key) || busy(key);
      let files = dropRecords(wanted, keeps);
      await blobs.prepare();
      if (clock.monotonic() - sweptMs >= SWEEP_EVERY_MS) {
        sweptMs = clock.monotonic();
        files = [...(await blobs.names('sha256')), ...(await blobs.names('receipts'))];
      }
      const receipts = new Set(await blobs.names('receipts'));
      for (const sha256 of files) {
        if (keeps(sha256) || store.holds(sha256)) continue;
        await blobs.remove(sha256);
        if (receipts.has(sha256)) await rm(blobs.receiptOf(sha256), { force: true });
      }
      await blobs.removePartials((sha256) => !keeps(sha256));
      await dropImageFiles((image) => keeps(fileKey(image)) || [image.sha256, piecesKey(image)].some(busy));
    },
  };
}
