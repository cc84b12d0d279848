import type { Inventory, InventoryRow } from '../../api/inventory.ts';
import type { Database } from './database.ts';

type Text = string | null;
type Columns = [string, string, string, string, Text, string, Text, Text, Text, Text, Text];

const COLUMNS =
  'owner, identity, api_version, kind, namespace, name, group_name, uid, resource_version, digest, stamp';

/** A named parameter must be present, even where a row has no value for it. */
const UNSET = {
  namespace: null,
  group: null,
  uid: null,
  resourceVersion: null,
  digest: null,
  liveDigest: null,
};

export function inventoryStore(db: Database, peer: string): Inventory {
  const selectOwners = db
    .prepare('SELECT DISTINCT owner FROM inventory WHERE peer = ? ORDER BY owner')
    .pluck();
  const select = db
    .prepare(`SELECT ${COLUMNS} FROM inventory WHERE peer = ? AND owner = ? ORDER BY rowid`)
    .raw();
  const selectOne = db
    .prepare(`SELECT ${COLUMNS} FROM inventory WHERE peer = ? AND owner = ? AND identity = ?`)
    .raw();
  const remove = db.prepare('DELETE FROM inventory WHERE peer = ? AND owner = ? AND identity = ?');
  const upsert = db.prepare(`
    INSERT INTO inventory (peer, ${COLUMNS}) VALUES (
      :peer, :owner, :identity, :apiVersion, :kind, :namespace, :name, :group, :uid, :resourceVersion, :digest, :liveDigest)
    ON CONFLICT (peer, owner, identity) DO UPDATE SET
      api_version = excluded.api_version, group_name = excluded.group_name, uid = excluded.uid,
      resource_version = excluded.resource_version, digest = excluded.digest, stamp = excluded.stamp`);
  const write = db.transaction((put: readonly InventoryRow[], drop: readonly InventoryRow[]) => {
    for (const row of put) upsert.run({ ...UNSET, ...row.ref, ...row, peer });
    for (const row of drop) remove.run(peer, row.owner, row.identity);
  });
  const owners = (): string[] => selectOwners.all(peer) as string[];
  const rowsOf = (owner: string): InventoryRow[] => (select.all(peer, owner) as Columns[]).map(toRow);

  return {
    owners,
    list: (owner) => (owner === undefined ? owners().flatMap(rowsOf) : rowsOf(owner)),
    get: (owner, identity) => (selectOne.all(peer, owner, identity) as Columns[]).map(toRow)[0],
    commit(put, drop = []) {
      if (put.length + drop.length > 0) write(put, drop);
    },
  };
}

function toRow(columns: Columns): InventoryRow {
  const [owner, identity, apiVersion, kind, namespace, name, group, uid, version, digest, liveDigest] =
    columns;
  return {
    owner,
    identity,
    ref: namespace === null ? { apiVersion, kind, name } : { apiVersion, kind, namespace, name },
    group: group ?? undefined,
    uid: uid ?? undefined,
    resourceVersion: version ?? undefined,
    digest: digest ?? undefined,
    liveDigest: liveDigest ?? undefined,
  };
}
