import { isUtf8 } from 'node:buffer';
import { digest } from '../../lib/json.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

type Data = Record<string, string>;

/** The Secrets that templates read. Each is replaced whole, by the copy that changed most recently. */
export interface SecretStore {
  get(name: string): Data | undefined;
  /** Each returns whether the value changed. */
  saveLocal(name: string, data: Data): boolean;
  /** Without a copy, it notes that the cluster has none. */
  saveFromCluster(name: string, copy: { version: string; data: Data } | undefined): boolean;
  delete(name: string): boolean;
}

/** Templates render text. A value that is not UTF-8 is left out, so that using it fails and is not garbled. */
export function decodeSecretData(data: Data = {}): Data {
  const values = Object.entries(data).map(([key, value]) => [key, Buffer.from(value, 'base64')] as const);
  return Object.fromEntries(
    values.filter(([, bytes]) => isUtf8(bytes)).map(([key, bytes]) => [key, bytes.toString()]),
  );
}

export function encodeSecretData(data: Data): Data {
  return Object.fromEntries(
    Object.entries(data).map(([key, text]) => [key, Buffer.from(text).toString('base64')]),
  );
}

interface Row {
  data: string | null;
  cluster_digest: string | null;
  cluster_versions: string | null;
}

const VERSIONS_KEPT = 100;
const BLANK: Row = { data: null, cluster_digest: null, cluster_versions: null };

export function secretStore(db: Database, transactions: Transactions): SecretStore {
  const select = db.prepare<[string], Row>(
    'SELECT data, cluster_digest, cluster_versions FROM secrets WHERE name = ?',
  );
  const dataOf = ({ data }: Row): Data | undefined =>
    data === null ? undefined : (JSON.parse(data) as Data);
  const rowOf = (name: string): Row => select.get(name) ?? BLANK;

  function update(name: string, change: Partial<Row>): boolean {
    const before = rowOf(name);
    const after = { ...before, ...change };
    if (digest(before) === digest(after)) return false;
    db.prepare(
      'INSERT OR REPLACE INTO secrets VALUES (:name, :data, :cluster_digest, :cluster_versions)',
    ).run({ name, ...after });
    const changed = digest(dataOf(before) ?? null) !== digest(dataOf(after) ?? null);
    if (changed) transactions.announce('secrets', name);
    return changed;
  }

  return {
    get: (name) => dataOf(rowOf(name)),
    saveLocal: (name, data) => update(name, { data: JSON.stringify(data) }),
    saveFromCluster(name, copy) {
      const row = rowOf(name);
      if (!copy) return update(name, { cluster_versions: row.cluster_versions ?? '[]' });
      const versions = JSON.parse(row.cluster_versions ?? '[]') as string[];
      const version = digest(copy).slice(0, 20);
      const known = versions.includes(version);
      // A version that was read before comes from a snapshot. At the first look, the age of a copy is unknown.
      const edited = !known && row.cluster_versions !== null && row.cluster_digest !== digest(copy.data);
      return update(name, {
        data: edited || row.data === null ? JSON.stringify(copy.data) : row.data,
        cluster_digest: digest(copy.data),
        cluster_versions: JSON.stringify(known ? versions : [...versions, version].slice(-VERSIONS_KEPT)),
      });
    },
    delete(name) {
      const found = db.prepare('DELETE FROM secrets WHERE name = ? AND data NOT NULL').run(name).changes > 0;
      transactions.announce('secrets', name);
      return found;
    },
  };
}
