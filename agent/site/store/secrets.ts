import { isUtf8 } from 'node:buffer';
import type { SecretOrigin } from '../../api/status.ts';
import { digest } from '../../lib/json.ts';
import type { Database } from './database.ts';
import { type FactStore, jsonFact } from './facts.ts';
import type { Transactions } from './transactions.ts';

type Data = Record<string, string>;

/**
 * The Secrets that templates read. Each is replaced whole. A change in the cluster replaces the site's copy,
 * unless that has a value which was given on site: the two are then in conflict, and the site's stays in use.
 */
export interface SecretStore {
  /** The hub's copy counts only where the site and the cluster have none. */
  get(name: string): Data | undefined;
  /** Where the value in use came from. */
  originOf(name: string): SecretOrigin | undefined;
  names(): string[];
  saveFromHub(name: string, copy: { version: string; data: Data }): void;
  /** Each returns whether the value changed. */
  saveLocal(name: string, data: Data): boolean;
  saveFromCluster(name: string, copy: { version: string; data: Data }): boolean;
  inConflict(name: string): boolean;
  /** Ends a conflict, if there is one. */
  resolve(name: string, take: 'site' | 'cluster'): void;
  delete(name: string): boolean;
  /** The values that were replaced or deleted, newest first. A node's journal may still quote them. */
  formerValues(): string[];
  addFormerValues(values: string[]): void;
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
  base_digest: string | null;
  cluster_data: string | null;
  cluster_digest: string | null;
  cluster_versions: string | null;
}

const VERSIONS_KEPT = 100;
/** In all, of the former values. */
const FORMER_CHARACTERS_KEPT = 1 << 20;
const BLANK: Row = {
  data: null,
  base_digest: null,
  cluster_data: null,
  cluster_digest: null,
  cluster_versions: null,
};
const COLUMNS = Object.keys(BLANK);

const parse = (json: string | null): Data | undefined =>
  json === null ? undefined : (JSON.parse(json) as Data);
const digestOf = (json: string | null): string | null => json && digest(parse(json));
const agreedOn = (data: string): Partial<Row> => ({ data, base_digest: digestOf(data), cluster_data: null });

export function secretStore(db: Database, transactions: Transactions, facts: FactStore): SecretStore {
  const select = db.prepare<[string], Row>(`SELECT ${COLUMNS.join()} FROM secrets WHERE name = ?`);
  const fromHub = db.prepare<[string], Record<'version' | 'data' | 'seen', string>>(
    'SELECT * FROM hub_secrets WHERE name = ?',
  );
  const rowOf = (name: string): Row => select.get(name) ?? BLANK;
  const inUse = (name: string): string | null => rowOf(name).data ?? fromHub.get(name)?.data ?? null;
  const formerValues = (): string[] => jsonFact<string[]>(facts, 'formerSecrets', []);

  function addFormerValues(values: string[]): void {
    if (values.length === 0) return;
    let room = FORMER_CHARACTERS_KEPT;
    const kept = [...new Set([...values, ...formerValues()])].filter(({ length }) => (room -= length) >= 0);
    facts.set('formerSecrets', JSON.stringify(kept));
  }

  function keepReplaced(before: string | null, after: string | null): void {
    const staying = Object.values(parse(after) ?? {});
    addFormerValues(Object.values(parse(before) ?? {}).filter((value) => !staying.includes(value)));
  }

  function announce(layer: 'ownSecrets' | 'hubSecrets', name: string): void {
    transactions.run(() => {
      transactions.announce(layer, name);
      transactions.announce('secrets', name);
    });
  }

  function update(name: string, change: Partial<Row>): boolean {
    const before = rowOf(name);
    const after = { ...before, ...change };
    if (digest(before) === digest(after)) return false;
    keepReplaced(before.data, after.data);
    db.prepare(
      `INSERT OR REPLACE INTO secrets (name, ${COLUMNS.join()}) VALUES (:name, :${COLUMNS.join(', :')})`,
    ).run({ name, ...after });
    const changed = digestOf(before.data) !== digestOf(after.data);
    if (changed) announce('ownSecrets', name);
    else if (before.cluster_data !== after.cluster_data) transactions.announce('secrets', name);
    return changed;
  }

  return {
    formerValues,
    addFormerValues,
    get: (name) => parse(inUse(name)),
    originOf(name) {
      const [{ data, cluster_digest: inCluster }, hub] = [rowOf(name), fromHub.get(name)];
      if (data !== null) return { source: digestOf(data) === inCluster ? 'cluster' : 'site' };
      return hub && { source: 'hub', version: hub.version };
    },
    names: () =>
      db
        .prepare<[], string>(
          'SELECT name FROM secrets WHERE data NOT NULL UNION SELECT name FROM hub_secrets',
        )
        .pluck()
        .all(),
    saveFromHub(name, copy) {
      const [seen, id] = [JSON.parse(fromHub.get(name)?.seen ?? '[]') as string[], digest(copy).slice(0, 20)];
      // A version that was read before comes from a snapshot, and must not undo a rotation.
      if (seen.includes(id)) return;
      keepReplaced(fromHub.get(name)?.data ?? null, JSON.stringify(copy.data));
      const texts = [copy.data, [...seen, id].slice(-VERSIONS_KEPT)].map((value) => JSON.stringify(value));
      db.prepare('INSERT OR REPLACE INTO hub_secrets VALUES (?, ?, ?, ?)').run(name, copy.version, ...texts);
      announce('hubSecrets', name);
    },
    saveLocal(name, given) {
      const data = JSON.stringify(given);
      const { cluster_data: disputed, cluster_digest: lastRead } = rowOf(name);
      return update(name, digest(given) === (digestOf(disputed) ?? lastRead) ? agreedOn(data) : { data });
    },
    saveFromCluster(name, copy) {
      const row = rowOf(name);
      const [data, ours, theirs] = [JSON.stringify(copy.data), digestOf(row.data), digest(copy.data)];
      const versions = JSON.parse(row.cluster_versions ?? '[]') as string[];
      const version = digest(copy).slice(0, 20);
      const known = versions.includes(version);
      // A version that was read before comes from a snapshot.
      const edited = !known && row.cluster_digest !== theirs;
      const takes = ours === null || (edited && [theirs, row.base_digest].includes(ours));
      return update(name, {
        ...(takes ? agreedOn(data) : edited && { base_digest: null, cluster_data: data }),
        cluster_digest: theirs,
        cluster_versions: JSON.stringify(known ? versions : [...versions, version].slice(-VERSIONS_KEPT)),
      });
    },
    inConflict: (name) => rowOf(name).cluster_data !== null,
    resolve(name, take) {
      const theirs = rowOf(name).cluster_data;
      if (theirs !== null) update(name, take === 'cluster' ? agreedOn(theirs) : { cluster_data: null });
    },
    delete(name) {
      if (inUse(name) === null) return false;
      keepReplaced(inUse(name), null);
      // The site's own goes first, which lets the hub's copy through.
      const isOwn = rowOf(name).data !== null;
      db.prepare(`DELETE FROM ${isOwn ? 'secrets' : 'hub_secrets'} WHERE name = ?`).run(name);
      announce(isOwn ? 'ownSecrets' : 'hubSecrets', name);
      return true;
    },
  };
}
