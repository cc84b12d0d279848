import { isUtf8 } from 'node:buffer';
import { digest } from '../base/digest.ts';
import type { Database } from './database.ts';

type Data = Record<string, string>;

/** The Secrets that templates read. Whichever of the cluster and `pxelet apply` changed one last holds. */
export interface SecretStore {
  get(name: string): Data | undefined;
  /** Each returns whether the value changed. */
  saveLocal(name: string, data: Data): boolean;
  saveFromCluster(name: string, data: Data): boolean;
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

export function secretStore(db: Database): SecretStore {
  const select = db.prepare<[string], { data: string; cluster_digest: string | null }>(
    'SELECT * FROM secrets WHERE name = ?',
  );

  function get(name: string): Data | undefined {
    const row = select.get(name);
    return row && (JSON.parse(row.data) as Data);
  }

  function save(name: string, data: Data, clusterDigest: string | null): boolean {
    const changed = digest(get(name) ?? null) !== digest(data);
    db.prepare('INSERT OR REPLACE INTO secrets VALUES (?, ?, ?)').run(
      name,
      JSON.stringify(data),
      clusterDigest,
    );
    return changed;
  }

  return {
    get,
    saveLocal: (name, data) => save(name, data, select.get(name)?.cluster_digest ?? null),
    saveFromCluster: (name, data) =>
      select.get(name)?.cluster_digest !== digest(data) && save(name, data, digest(data)),
    delete: (name) => db.prepare('DELETE FROM secrets WHERE name = ?').run(name).changes > 0,
  };
}
