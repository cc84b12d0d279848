import type Sqlite from 'better-sqlite3';
import leases from './001-leases.ts';
import assets from './002-assets.ts';
import inventory from './003-inventory.ts';
import pxes from './004-pxes.ts';
import machines from './005-machines.ts';
import sync from './006-sync.ts';
import orders from './007-orders.ts';
import edits from './008-edits.ts';
import secretConflicts from './009-secret-conflicts.ts';
import hardware from './010-hardware.ts';
import power from './011-power.ts';
import hubSecrets from './012-hub-secrets.ts';
import boxes from './013-boxes.ts';
import operationLog from './014-operation-log.ts';

/** The store's format is the count of these that it has run. A released one never changes. */
const MIGRATIONS: readonly (string | ((db: Sqlite.Database) => void))[] = [
  leases,
  assets,
  inventory,
  pxes,
  machines,
  sync,
  orders,
  edits,
  secretConflicts,
  hardware,
  power,
  hubSecrets,
  boxes,
  operationLog,
];

export const STORE_VERSION = MIGRATIONS.length;

export const versionOf = (db: Sqlite.Database): number =>
  db.pragma('user_version', { simple: true }) as number;

export function migrate(db: Sqlite.Database, to = STORE_VERSION): void {
  const from = versionOf(db);
  if (from >= to) return;
  for (const migration of MIGRATIONS.slice(from, to)) {
    if (typeof migration === 'string') db.exec(migration);
    else migration(db);
  }
  db.pragma(`user_version = ${to}`);
}

export class NewerStoreError extends Error {
  constructor(path: string, version: number) {
    super(
      `the store ${path} has format ${version}, and this pxelet reads up to ${STORE_VERSION}: upgrade pxelet`,
    );
  }
}
