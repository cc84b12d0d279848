import type { Named } from '../../api/object.ts';
import type { Context } from './context.ts';
import { identityOf } from './desired.ts';

const indexes = new WeakMap<Named, { namespace: string; identities: Set<string> }>();

/**
 * Whether a plan names an object. Each entry counts both with a namespace and without, so the answer
 * needs no discovery, and an entry that fails to resolve still protects its object.
 */
export function names(plan: Named, namespace: string, identity: string): boolean {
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
export function isSpokenFor(
  { owner, owners, wants, upcoming, namespace }: Context,
  identity: string,
): boolean {
  const others = [...owners()].filter((other) => other !== owner).map((other) => wants(other) ?? []);
  return [...others, ...(upcoming?.() ?? [])].some((plan) => names(plan, namespace, identity));
}

/** An owner without a plan has given up nothing: it may only have failed to render. */
export function hasGivenUp({ wants, namespace }: Context, holder: string, identity: string): boolean {
  const plan = wants(holder);
  return plan !== undefined && !names(plan, namespace, identity);
}
