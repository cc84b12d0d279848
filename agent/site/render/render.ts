import type { Machine } from '../../api/pxe.ts';
import type { KubeObject } from '../../api/object.ts';
import { type NetworkFacts, PLACEHOLDER_FACTS } from './facts.ts';
import { renderManifests } from './manifests.ts';
import { bootSecret, joinTokenSecret, machineObject } from './objects.ts';
import type { Plan } from './plan.ts';

const PLACEHOLDER_TOKEN = { id: 'TOKEN-ID', secret: 'TOKEN-SECRET' };

/**
 * Every object of a plan, with placeholders for tokens. Throws a `PlanError` at the first that fails
 * to render. It is a generator, so that a caller can keep its event loop turning meanwhile.
 */
export function* renderPlan(
  plan: Plan,
  networkOf: (machine?: Machine) => NetworkFacts,
): Generator<KubeObject> {
  for (const machine of plan.spec.machines) {
    yield machineObject(plan, machine, { phase: 'Pending' });
    yield bootSecret({ plan, machine, facts: { ...PLACEHOLDER_FACTS, network: networkOf(machine) } });
    if (plan.spec.k3s) yield joinTokenSecret(plan, machine, PLACEHOLDER_TOKEN, 'EXPIRY');
  }
  yield* renderManifests(plan, networkOf());
}
