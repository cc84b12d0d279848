/** What a reconcile run works with, and which objects the other owners want. */
import type { Inventory, InventoryRow } from '../../api/inventory.ts';
import type { Named, ObjectRef } from '../../api/object.ts';
import type { Log } from '../../lib/log.ts';
import type { KubeClient } from '../client.ts';
import { type Desired, identityOf } from './desired.ts';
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
  /** The owner of an object that no plan decides about. It takes the object from any other, and nobody prunes it. */
  assignee?: (ref: ObjectRef) => string | undefined;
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

type Place = Pick<InventoryRow, 'identity' | 'ref'>;

const indexes = new WeakMap<Named, { namespace: string; identities: Set<string> }>();

/**
 * Whether a plan names an object. Each entry counts both with a namespace and without, so the answer
 * needs no discovery, and an entry that fails to resolve still protects its object.
 */
export function planNames(plan: Named, namespace: string, identity: string): boolean {
  let index = indexes.get(plan);
  if (index?.namespace !== namespace) {
    const identities = plan.flatMap(({ ref }) => [
      identityOf({ ...ref, namespace: ref.namespace || namespace }),
      identityOf({ ...ref, namespace: undefined }),
    ]);
    index = { namespace, identities: new Set(identities) };
    indexes.set(plan, index);
  }
  return index.identities.has(identity);
}

/** Whether another owner wants an object, or any owner is about to. */
export function isWantedElsewhere(
  { owner, owners, wants, upcoming, assignee, namespace }: Context,
  { identity, ref }: Place,
): boolean {
  if (assignee?.(ref)) return true;
  const others = [...owners()].filter((other) => other !== owner).map((other) => wants(other) ?? []);
  return [...others, ...(upcoming?.() ?? [])].some((plan) => planNames(plan, namespace, identity));
}

/** An owner without a plan has given up nothing: it may only have failed to render. */
export function hasGivenUp(context: Context, owner: string, { identity, ref }: Place): boolean {
  const { wants, namespace } = context;
  const assignee = context.assignee?.(ref);
  if (assignee) return assignee === context.owner;
  const plan = wants(owner);
  return plan !== undefined && !planNames(plan, namespace, identity);
}
