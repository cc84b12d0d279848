/** The PXEMachines that a peer is given. */
import { API_VERSION } from '../api/names.ts';
import type { Collection } from '../api/object.ts';
import { desire, type Desired } from '../kube/apply/desired.ts';
import { LAST_SEEN_STEP_MS } from '../site/machines/discovery.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import { machineObject, machineResource } from '../site/render/objects.ts';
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

/** No PXE's name has a capital. */
export const DISCOVERED_OWNER = 'Discovered';
const MAX_EXPORTED = 50;

/** The newest unknown machines, as PXEMachines, so that they can be adopted from the hub. */
export function discoveredObjects(site: Pick<Site, 'machines'>, namespace: string): Desired[] {
  const newest = site.machines.discovery.list().slice(0, MAX_EXPORTED);
  return newest.map(({ mac, uuid, arch, firstSeen, lastSeen }) =>
    desire(
      machineResource(
        { name: DISCOVERED_OWNER, namespace },
        `discovered-${mac.replaceAll(':', '')}`,
        { macs: [mac], arch, uuid },
        {
          phase: 'Discovered',
          firstSeen: new Date(firstSeen).toISOString(),
          lastSeen: new Date(lastSeen - (lastSeen % LAST_SEEN_STEP_MS)).toISOString(),
        },
      ),
    ),
  );
}
