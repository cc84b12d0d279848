/** Commits, and tells listeners what each one changed. No writer has to notify anyone itself. */
import { setImmediate, setTimeout } from 'node:timers/promises';
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import { isDiskFault } from '../../lib/errors.ts';
import type { Database } from './database.ts';

export interface Changes {
  /** PXEs whose spec or conflicts changed. */
  pxes: Set<string>;
  /** PXEs whose pins changed. */
  pins: Set<string>;
  secrets: Set<string>;
  /** Of those: the ones whose value from the site or the cluster changed, and the ones whose copy from the hub did. */
  ownSecrets: Set<string>;
  hubSecrets: Set<string>;
  /** Machines whose box, request, operation or Node changed. */
  machines: Set<string>;
  facts: Set<string>;
}

export interface Transactions {
  /** One commit. A nested call becomes part of the outer one. */
  run: <T>(work: () => T) => T;
  /**
   * Runs `work` soon, in one commit with the work of others, and settles when that is on disk. Nothing else runs
   * meanwhile, so nobody sees a change before it is durable. If that commit fails, each work runs again by itself.
   */
  share: <T>(work: () => T) => Promise<T>;
  /** For what must not happen unless the changes so far are on disk. If it throws, so does the writer's call. */
  afterCommit: (effect: () => void) => void;
  /** For a table's own module, after it has written a row. */
  announce(what: keyof Changes, name: string): void;
  /** For a table that keeps a copy in memory: how to take a change back if the commit fails. */
  onRollback: (undo: () => void) => void;
  /** Listeners run after the commit, and before the writer goes on. */
  onCommit: Emitter<Changes>['on'];
  /** How many commits have failed because the disk was full, read-only or broken. */
  diskFaults: () => number;
}

const noChanges = (): Changes => ({
  pxes: new Set(),
  pins: new Set(),
  secrets: new Set(),
  ownSecrets: new Set(),
  hubSecrets: new Set(),
  machines: new Set(),
  facts: new Set(),
});

/** A commit that took longer than this is an outlier, and does not lengthen the pause before the next. */
const MAX_REST_MS = 250;

/** The work of each takes about a millisecond. */
const MAX_SHARERS = 50;

export function createTransactions(db: Database): Transactions {
  const commits = createEmitter<Changes>();
  const undos: (() => void)[] = [];
  const effects: (() => void)[] = [];
  let next: { jobs: (() => void)[]; committed: Promise<void> } | undefined;
  let open: Changes | undefined;
  let restsUntilMs = 0;
  let diskFaults = 0;

  function transact<T>(work: () => T): { result: T; changes: Changes } {
    // SQLite ends the whole transaction at some errors, such as a full disk. What follows must not commit by itself.
    if (open && !db.inTransaction) throw new Error('the commit has failed');
    const [outer, undoMark, effectMark] = [open, undos.length, effects.length];
    const changes = (open ??= noChanges());
    try {
      const result = db.transaction(work)();
      if (!outer) undos.length = 0;
      return { result, changes };
    } catch (error) {
      for (const undo of undos.splice(undoMark).reverse()) undo();
      effects.length = effectMark;
      if (!outer && isDiskFault(error)) diskFaults++;
      throw error;
    } finally {
      open = outer;
    }
  }

  function run<T>(work: () => T): T {
    const { result, changes } = transact(work);
    if (open) return result;
    const due = effects.splice(0);
    commits.emit(changes);
    for (const effect of due) effect();
    return result;
  }

  function commitTogether(jobs: (() => void)[]): void {
    const runAll = (): void => jobs.forEach((job) => job());
    let changes: Changes;
    try {
      ({ changes } = transact(runAll));
    } catch {
      // Some work does without its writes, and a full disk must not fail that too.
      return runAll();
    }
    commits.emit(changes);
  }

  /** A commit holds the event loop. Resting as long again lets DHCP be answered, and the next commit fill. */
  async function commitSoon(jobs: (() => void)[], before: Promise<void> | undefined): Promise<void> {
    await before?.catch(() => undefined);
    const restMs = restsUntilMs - performance.now();
    await (restMs >= 1 ? setTimeout(restMs) : setImmediate());
    const startMs = performance.now();
    if (next?.jobs === jobs) next = undefined;
    commitTogether(jobs);
    restsUntilMs = performance.now() + Math.min(MAX_REST_MS, performance.now() - startMs);
  }

  async function share<T>(work: () => T): Promise<T> {
    let outcome!: { result: T } | { error: unknown };
    let due: (() => void)[] = [];
    if (!next || next.jobs.length >= MAX_SHARERS) {
      const jobs: (() => void)[] = [];
      next = { jobs, committed: commitSoon(jobs, next?.committed) };
    }
    next.jobs.push(() => {
      try {
        outcome = { result: work() };
      } catch (error) {
        outcome = { error };
      }
      due = effects.splice(0);
    });
    await next.committed;
    for (const effect of due) effect();
    if ('error' in outcome) throw outcome.error;
    return outcome.result;
  }

  return {
    run,
    share,
    afterCommit: (effect) => void (open ? effects.push(effect) : effect()),
    announce(what, name) {
      const changes = open ?? noChanges();
      changes[what].add(name);
      if (!open) commits.emit(changes);
    },
    onRollback: (undo) => void (open && undos.push(undo)),
    onCommit: commits.on,
    diskFaults: () => diskFaults,
  };
}
