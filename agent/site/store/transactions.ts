/** Commits, and tells listeners what each one changed. No writer has to notify anyone itself. */
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import type { Database } from './database.ts';

export interface Changes {
  /** PXEs whose spec, conflicts or install fences changed. */
  pxes: Set<string>;
  secrets: Set<string>;
  /** Machines whose install record changed. */
  machines: Set<string>;
  facts: Set<string>;
}

export interface Transactions {
  /** One commit. A nested call becomes part of the outer one. */
  run: <T>(work: () => T) => T;
  /** For a table's own module, after it has written a row. */
  announce(what: keyof Changes, name: string): void;
  /** Listeners run after the commit, and before the writer goes on. */
  onCommit: Emitter<Changes>['on'];
}

const noChanges = (): Changes => ({
  pxes: new Set(),
  secrets: new Set(),
  machines: new Set(),
  facts: new Set(),
});

export function createTransactions(db: Database): Transactions {
  const commits = createEmitter<Changes>();
  let open: Changes | undefined;

  function run<T>(work: () => T): T {
    if (open) return db.transaction(work)();
    const changes = (open = noChanges());
    let result: T;
    try {
      result = db.transaction(work)();
    } finally {
      open = undefined;
    }
    commits.emit(changes);
    return result;
  }

  return {
    run,
    announce(what, name) {
      const changes = open ?? noChanges();
      changes[what].add(name);
      if (!open) commits.emit(changes);
    },
    onCommit: commits.on,
  };
}
