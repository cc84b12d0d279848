import { desire, type Desired } from '../../kube/apply/desired.ts';
import { LAST_SEEN_STEP_MS } from '../../site/machines/discovery.ts';
import { machineResource } from '../../site/render/objects.ts';
import type { Site } from '../../site/site.ts';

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
