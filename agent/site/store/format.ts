import type Sqlite from 'better-sqlite3';
import { MIGRATIONS } from './migrations/index.ts';

export const STORE_VERSION = MIGRATIONS.length;

export const versionOf = (db: Sqlite.Database): number =>
  db.pragma('user_version', { simple: true }) as number;

export function migrate(db: Sqlite.Database, to = STORE_VERSION): void {
  const from = versionOf(db);
  if (from >= to) return;
  for (const sql of MIGRATIONS.slice(from, to)) db.exec(sql);
  db.pragma(`user_version = ${to}`);
}

export class NewerStoreError extends Error {
  constructor(path: string, version: number) {
    super(
      `the store ${path} has format ${version}, and this pxelet reads up to ${STORE_VERSION}: upgrade pxelet`,
    );
  }
}
