import { Mutex } from 'async-mutex';
import pLimit from 'p-limit';
import type { Collection } from '../../api/object.ts';
import type { ChangeSet } from './changes.ts';
import type { ApplierOptions } from './context.ts';
import { type Desired, identityOf } from './desired.ts';
import { createDrift, type OnDrift } from './drift.ts';
import { CONCURRENCY, type OnObject, reconcile } from './reconcile.ts';
import { createSweeper, type Sweeper } from './sweep.ts';

export interface ReconcileOptions {
  prune: boolean;
  /** Once this says that the plan has been superseded, no further write is started. */
  stale?: () => boolean;
}

export interface Applier extends Sweeper {
  /**
   * Records, applies, prunes. The failures of single objects are returned; an unreachable peer or a
   * failed store throws. Different owners may be reconciled at the same time.
   */
  reconcile(owner: string, desired: readonly Desired[], options: ReconcileOptions): Promise<ChangeSet>;
  /**
   * Calls back when someone else changes or deletes one of an owner's objects. A collection that is
   * forbidden or not served is read object by object instead. Resolves on abort.
   */
  watch(collections: readonly Collection[], onDrift: OnDrift, signal: AbortSignal): Promise<void>;
  /** Resolves when each collection given to `watch` so far has been listed, or has failed. */
  listed(): Promise<void>;
}

/** Serves one connection to one peer. */
export function createApplier(options: ApplierOptions): Applier {
  const drift = createDrift(options.client, options.namespace, options.log);
  const slots = pLimit(CONCURRENCY);
  const ownerLocks = mutexPerKey();
  const objectLocks = mutexPerKey();
  const onObject: OnObject = (ref, task) =>
    objectLocks(identityOf(ref), () => slots(() => drift.during(ref, task)));

  return {
    ...createSweeper(options),
    watch: drift.watch,
    listed: drift.listed,
    reconcile: (owner, desired, { prune, stale = () => false }) =>
      ownerLocks(owner, () => reconcile({ ...options, drift, owner, stale }, onObject, desired, prune)),
  };
}

/** Runs the tasks of one key one after another. A key that is idle takes no memory. */
function mutexPerKey(): <T>(key: string, task: () => Promise<T>) => Promise<T> {
  const mutexes = new Map<string, Mutex>();
  return (key, task) => {
    const mutex = mutexes.get(key) ?? new Mutex();
    mutexes.set(key, mutex);
    return mutex.runExclusive(task).finally(() => {
      if (!mutex.isLocked() && mutexes.get(key) === mutex) mutexes.delete(key);
    });
  };
}
