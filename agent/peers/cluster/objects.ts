import { desire, type Desired, MANIFESTS } from '../../kube/apply/desired.ts';
import { forEachPaced } from '../../lib/wait.ts';
import type { ActiveMachine } from '../../site/machines/machine-index.ts';
import { joinTokenExpiry } from '../../site/render/join-token.ts';
import { renderManifests } from '../../site/render/manifests.ts';
import { bootSecret, joinTokenSecret } from '../../site/render/objects.ts';
import type { Plan } from '../../site/render/plan.ts';
import type { Site } from '../../site/site.ts';
import type { StoredPlan } from '../../site/store/plans.ts';

/** The boot manifests of a plan, with the site's real addresses, tokens and phases. */
export function clusterObjects(
  site: Pick<Site, 'machines' | 'networks' | 'clock'>,
): (plan: StoredPlan) => Promise<Desired[]> {
  const { machines, networks } = site;
  /** Each step of a boot causes a reconcile run, so nothing is rendered again unless its inputs have changed. */
  const rendered = new WeakMap<Plan, Map<string, { inputs: string; objects: Desired[] }>>();

  function remembered(plan: Plan, key: string, inputs: unknown, render: () => Desired[]): Desired[] {
    const entries = rendered.get(plan) ?? new Map<string, { inputs: string; objects: Desired[] }>();
    const [entry, json] = [entries.get(key), JSON.stringify(inputs)];
    if (entry?.inputs === json) return entry.objects;
    const objects = render();
    rendered.set(plan, entries.set(key, { inputs: json, objects }));
    return objects;
  }

  function secretOf(active: ActiveMachine): Desired[] {
    const { plan, machine } = active;
    const network = networks.likelyFacts(machine);
    const facts = machines.facts(machine, machines.keysOf(active), network);
    return remembered(plan, machine.name, facts, () => {
      const subject = { plan, machine, facts };
      const { ref, digest } = desire(bootSecret(subject));
      // Only the digest stays in memory.
      return [{ ref, digest, body: () => bootSecret(subject) }];
    });
  }

  return async ({ plan }) => {
    const objects: Desired[] = [];
    const expiry = joinTokenExpiry(site.clock.now());
    await forEachPaced(machines.index().byPxe.get(plan.name) ?? [], (active) => {
      objects.push(...secretOf(active));
      for (const token of machines.joinTokens(active))
        objects.push(desire(joinTokenSecret(plan, active.machine, token, expiry)));
    });
    const network = networks.likelyFacts();
    return [
      ...objects,
      ...remembered(plan, '', network, () =>
        renderManifests(plan, network).map((object) => desire(object, MANIFESTS)),
      ),
    ];
  };
}
