import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

export interface KnownNode {
  name: string;
  uid: string;
  ready: boolean;
  /** The SMBIOS UUID of the box that its kubelet runs on. */
  uuid?: string;
}

/** The cluster's Nodes as last seen, and those that a reinstall has yet to delete. */
export interface NodeStore {
  get(name: string): KnownNode | undefined;
  /** Writes only what changed, and returns whether anything did. */
  update(seen: KnownNode[], gone: string[]): boolean;
  names(): string[];
  queueDeletion(node: KnownNode): void;
  deletions(): { name: string; uid: string }[];
  dropDeletion(uid: string): void;
}

export function nodeStore(db: Database, transactions: Transactions): NodeStore {
  const rows = db
    .prepare<[], { name: string; uid: string; ready: number; uuid: string | null }>('SELECT * FROM nodes')
    .all();
  const nodes = new Map<string, KnownNode>(
    rows.map((row) => [row.name, { ...row, ready: row.ready === 1, uuid: row.uuid ?? undefined }]),
  );
  return {
    get: (name) => nodes.get(name),
    names: () => [...nodes.keys()],
    update(seen, gone) {
      const changed = seen.filter(({ name, uid, ready, uuid }) => {
        const old = nodes.get(name);
        return old?.uid !== uid || old.ready !== ready || old.uuid !== uuid;
      });
      if (changed.length + gone.length === 0) return false;
      db.transaction(() => {
        for (const name of gone) db.prepare('DELETE FROM nodes WHERE name = ?').run(name);
        for (const { name, uid, ready, uuid } of changed)
          db.prepare('INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?)').run(
            name,
            uid,
            Number(ready),
            uuid ?? null,
          );
      })();
      for (const name of gone) nodes.delete(name);
      for (const node of changed) nodes.set(node.name, node);
      for (const name of [...gone, ...changed.map((node) => node.name)])
        transactions.announce('machines', name);
      return true;
    },
    queueDeletion: ({ uid, name }) =>
      void db.prepare('INSERT OR IGNORE INTO node_deletions VALUES (?, ?)').run(uid, name),
    deletions: () =>
      db.prepare<[], { name: string; uid: string }>('SELECT name, uid FROM node_deletions').all(),
    dropDeletion: (uid) => void db.prepare('DELETE FROM node_deletions WHERE uid = ?').run(uid),
  };
}
