/** Which systems machines run, are to run and can go back to, for a PXEFleet, a rollout's status and the metrics. */
import { FLEET_LIMITS, SYSTEM_ROLES, type SystemSpread } from '../api/fleet.ts';
import type { SystemRef } from '../api/machine.ts';

export interface HasSystems {
  systems?: Partial<Record<(typeof SYSTEM_ROLES)[number], SystemRef>>;
}

/** The most widespread first. Each role and each var that a file mentions makes another system, so they may be many. */
export function systemsOf(machines: Iterable<HasSystems>): { systems: SystemSpread[]; omitted: number } {
  const byId = new Map<string, SystemSpread>();
  for (const machine of machines)
    for (const role of SYSTEM_ROLES) {
      const { id, image = '' } = machine.systems?.[role] ?? {};
      if (id === undefined) continue;
      const spread = byId.get(id) ?? { id, image, current: 0, wanted: 0, previous: 0 };
      // A recompressed image has two ids. The lower is used, so that the order of the reports makes no difference.
      byId.set(id, {
        ...spread,
        image: image < spread.image ? image : spread.image,
        [role]: spread[role] + 1,
      });
    }
  const weight = ({ current, wanted, previous }: SystemSpread): number => current + wanted + previous;
  const all = [...byId.values()].sort((a, b) => weight(b) - weight(a) || (a.id < b.id ? -1 : 1));
  return {
    systems: all.slice(0, FLEET_LIMITS.systems),
    omitted: Math.max(0, all.length - FLEET_LIMITS.systems),
  };
}
