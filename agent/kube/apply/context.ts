import type { Inventory } from '../../api/inventory.ts';
import type { Named } from '../../api/object.ts';
import type { Log } from '../../lib/log.ts';
import type { KubeClient } from '../client.ts';
import type { Desired } from './desired.ts';
import type { Drift } from './drift.ts';

/** What objects of the group `manifests` may be. In both lists `*` stands for all. */
export interface Allow {
  /** As `Kind` or `Kind.group`. */
  kinds: readonly string[];
  /** Beyond the agent's own. */
  namespaces: readonly string[];
}

export interface ApplierOptions {
  client: KubeClient;
  inventory: Inventory;
  /** The default for objects that name none, and the value of the label `pxelet.dev/namespace`. */
  namespace: string;
  allow: Allow;
  /** All owners that have a plan, so that an object is kept for one that has yet to be reconciled. */
  owners: () => Iterable<string>;
  /**
   * What an owner's current plan names: the same array until that changes, empty for a deleted owner,
   * and undefined for one that is unknown or has no plan.
   */
  wants: (owner: string) => readonly Desired[] | undefined;
  /** What the plans that wait for their assets name. None of it is pruned meanwhile. */
  upcoming?: () => Named[];
  log: Log;
}

/** What every step of one reconcile works with. */
export interface Context extends ApplierOptions {
  drift: Drift;
  owner: string;
  /** Whether the plan has been superseded. Asked just before each write. */
  stale: () => boolean;
}

/** Tries for one object in one reconcile, when others keep changing it between our read and our write. */
export const MAX_TRIES = 4;
