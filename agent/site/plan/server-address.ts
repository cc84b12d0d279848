/** The default of `k3s.server`: which server a PXE's machines join, or which of them founds the cluster. */
import { type Plan, PlanError } from '../../api/plan.ts';
import type { PxeSpec } from '../../api/pxe.ts';
import { parseIpv4 } from '../../lib/ipv4.ts';
import type { Store } from '../store/store.ts';
import { wantsToFound } from './render/k3s.ts';
import { firstServerOf } from './render/template.ts';

export interface ClusterKnowledge {
  store: Store;
  /** Whether the config names a cluster. */
  hasCluster: boolean;
}

/** Undefined if the PXE needs none. Throws a `PlanError` if it needs one, and the site knows none. */
export function chooseServerAddress(
  { store, hasCluster }: ClusterKnowledge,
  { name, spec }: Pick<Plan, 'name' | 'spec'>,
): string | undefined {
  if (!spec.k3s || spec.k3s.server) return undefined;
  const others = [...store.plans.current().values()]
    .map(({ plan }) => plan)
    .filter((plan) => plan.name !== name);
  const running = runningServer(store, [spec, ...others.map((plan) => plan.spec)]);
  if (running) return running;

  // A cluster that the agent has yet to see may have servers, so none is chosen to found another.
  const isUnseen = hasCluster && !store.facts.get('nodesListed');
  const elsewhere = others.flatMap((plan) => plan.spec.machines.filter((one) => wantsToFound(plan, one)));
  const address = isUnseen
    ? undefined
    : [...elsewhere, firstServerOf(spec)].find((one) => one?.address)?.address;
  if (address ?? (spec.autoAdopt?.servers && spec.machines.length === 0)) return address;
  const why = isUnseen
    ? "the agent has not seen its cluster's Nodes yet"
    : 'no machine has "role: server" and an address, and no cluster shows a server';
  throw new PlanError({
    path: ['spec', 'k3s', 'server'],
    message: `cannot be worked out, so set it: ${why}`,
  });
}

/** A server that was installed before the first one is no member of anything yet. */
function runningServer(store: Store, specs: PxeSpec[]): string | undefined {
  const runs = (name: string): boolean =>
    store.boxes
      .with(name)
      .some(({ system }) => system && system.role !== 'agent' && system.founded !== false);
  const listed = specs
    .flatMap(({ machines }) => machines)
    .find(({ name, role, address }) => role === 'server' && address && runs(name));
  const ofNodes = store.nodes
    .all()
    .flatMap(({ server, address }) => (server && parseIpv4(address ?? '')) || []);
  return listed?.address ?? ofNodes.sort()[0];
}
