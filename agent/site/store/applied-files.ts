/** What each file said when it was last applied. It tells the edits of a file's author from everyone else's. */
import { LIMITS } from '../../api/limits.ts';
import type { RawSpec } from '../../api/spec.ts';
import type { Database } from './database.ts';

export interface AppliedFile {
  /** Its real path. Empty for a pipe. */
  file: string;
  /** Identifies the export that it was made from. Empty if it is none. */
  export: string;
  spec: RawSpec;
}

export interface AppliedFileStore {
  /** Oldest first. */
  of(pxe: string): AppliedFile[];
  /** Writes only a change. */
  save(pxe: string, applied: AppliedFile): void;
}

export function appliedFileStore(db: Database): AppliedFileStore {
  return {
    of: (pxe) =>
      db
        .prepare<[string], Record<keyof AppliedFile, string>>(
          'SELECT file, export, spec FROM applied_files WHERE pxe = ? ORDER BY id',
        )
        .all(pxe)
        .map((row) => ({ ...row, spec: JSON.parse(row.spec) as RawSpec })),
    save(pxe, applied) {
      const row = { ...applied, pxe, spec: JSON.stringify(applied.spec) };
      db.prepare(
        `INSERT OR REPLACE INTO applied_files (pxe, file, export, spec) SELECT :pxe, :file, :export, :spec
         WHERE NOT EXISTS (
           SELECT 1 FROM applied_files WHERE (pxe, file, export, spec) = (:pxe, :file, :export, :spec))`,
      ).run(row);
      db.prepare(
        `DELETE FROM applied_files WHERE id IN (
           SELECT id FROM applied_files WHERE pxe = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`,
      ).run(pxe, LIMITS.appliedFilesPerPxe);
    },
  };
}
