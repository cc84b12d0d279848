import type { Database } from './database.ts';

export interface DeliveryStore {
  /** The files of an installer that have left whole under this token. */
  files(token: string): string[];
  add(token: string, file: string): void;
  remove(token: string, file: string): void;
  clear(token: string): void;
  /** For machines of the policy Always, which have no install record. */
  hasBooted(name: string): boolean;
  markBooted(name: string): void;
  keepBooted(isServed: (name: string) => boolean): void;
}

export function deliveryStore(db: Database): DeliveryStore {
  const booted = new Set(db.prepare<[], string>('SELECT name FROM booted').pluck().all());
  return {
    files: (token) =>
      db.prepare<[string], string>('SELECT file FROM deliveries WHERE token = ?').pluck().all(token),
    add: (token, file) => void db.prepare('INSERT OR IGNORE INTO deliveries VALUES (?, ?)').run(token, file),
    remove: (token, file) =>
      void db.prepare('DELETE FROM deliveries WHERE token = ? AND file = ?').run(token, file),
    clear: (token) => void db.prepare('DELETE FROM deliveries WHERE token = ?').run(token),
    hasBooted: (name) => booted.has(name),
    keepBooted: db.transaction((isServed: (name: string) => boolean) => {
      for (const name of booted)
        if (!isServed(name) && booted.delete(name)) db.prepare('DELETE FROM booted WHERE name = ?').run(name);
    }),
    markBooted(name) {
      if (booted.has(name)) return;
      booted.add(name);
      db.prepare('INSERT OR IGNORE INTO booted VALUES (?)').run(name);
    },
  };
}
