/** Commits, and tells listeners what each one changed. No writer has to notify anyone itself. */
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import type { Database } from './database.ts';

export interface Changes {
  /** PXEs whose spec or conflicts changed. */
  pxes: Set<string>;
  secrets: Set<string>;
  /** Machines whose install record, order or Node changed. */
  machines: Set<string>;
  facts: Set<string>;
}

export interface Transactions {
  /** One commit. A nested call becomes part of the outer one. */
  run: <T>(work: () => T) => T;
  /** For a table's own module, after it has written a row. */
  announce(what: keyof Changes, name: string): void;
  /** For a table that keeps a copy in memory: how to take a change back if the commit fails. */
  onRollback(undo: () => void): void;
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

  const undos: (() => void)[] = [];

  function run<T>(work: () => T): T {
    const [outer, mark] = [open, undos.length];
    const changes = (open ??= noChanges());
    let result: T;
    try {
      result = db.transaction(work)();
    } catch (error) {
      for (const undo of undos.splice(mark).reverse()) undo();
      throw error;
    } finally {
      open = outer;
    }
    if (outer) return result;
    undos.length = 0;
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
    onRollback: (undo) => void (open && undos.push(undo)),
    onCommit: commits.on,
  };
}
