import { API_VERSION } from '../api/names.ts';
import type { Collection } from '../api/object.ts';
import { desire, type Desired } from '../kube/apply/desired.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import { machineObject } from '../site/render/objects.ts';
import type { Site } from '../site/site.ts';

export const machineCollection = (namespace: string): Collection => ({
  apiVersion: API_VERSION,
  kind: 'PXEMachine',
  namespace,
});

/** A machine's PXEMachine, which every peer gets. It holds nothing secret. */
export function desiredMachine(
  site: Pick<Site, 'machines'>,
  active: ActiveMachine,
  namespace: string,
): Desired {
  return desire(machineObject({ ...active.plan, namespace }, active.machine, site.machines.statusOf(active)));
}
