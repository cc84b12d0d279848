/** The PXEMachines that a peer is given. They carry the records and orders, and hold nothing secret. */
import { hardware, isBlank } from '../api/hardware.ts';
import { boxRecord, installOrder, installRecord, machineSpec } from '../api/machine.ts';
import type { PeerName } from '../api/names.ts';
import type { Collection, KubeObject } from '../api/object.ts';
import { machineEntries } from '../api/spec.ts';
import { PXE_MACHINES } from '../kube/kinds.ts';
import { isRecord } from '../lib/json.ts';
import { boxesIn } from '../site/boxes/records.ts';
import { forEachPaced } from '../lib/wait.ts';
import { LAST_SEEN_STEP_MS } from '../site/boxes/discovery.ts';
import { pxeOfMachine } from '../site/boxes/machine-index.ts';
import { machineObject, machineResource } from '../site/plan/render/objects.ts';
import type { Site } from '../site/site.ts';
import { machineStatus } from '../site/status/machine.ts';
import { recordsOfName, unservedMachine } from '../site/status/unserved.ts';
import { discoveredViews } from '../site/status/views.ts';

export const machineCollection = (namespace: string): Collection => ({ ...PXE_MACHINES, namespace });

/** One for each machine that a PXE lists: in its plan, in its newest revision, or in a peer's side of a conflict. */
export async function machineObjects(
  site: Pick<Site, 'machines' | 'store'>,
  pxe: string,
  namespace: string,
): Promise<KubeObject[]> {
  const { machines, store } = site;
  const index = machines.index();
  const names = new Set([
    ...(index.byPxe.get(pxe) ?? []).map(({ machine }) => machine.name),
    ...machineEntries(store.pxes.get(pxe)?.spec ?? {}).map(({ name }) => name),
    ...index.disputed.map(({ name }) => name),
  ]);
  const objects: KubeObject[] = [];
  await forEachPaced(
    [...names].filter((name) => pxeOfMachine(index, name) === pxe),
    (name) => {
      const active = index.byName.get(name);
      const unserved = !active && unservedMachine(site, name);
      if (unserved)
        objects.push(machineResource({ name: pxe, namespace }, name, unserved.spec, unserved.status));
      if (!active) return;
      const served = machineStatus(site, active);
      const status = { ...served, ...recordsOfName(site, name, served) };
      objects.push(machineObject({ ...active.plan, namespace }, active.machine, status));
    },
  );
  return objects;
}

/** This owner cannot clash with a PXE, because their names are lower-case. */
export const DISCOVERED_OWNER = 'Discovered';
const MAX_EXPORTED = 50;

/**
 * The newest unknown machines, as PXEMachines, so that they can be adopted from the hub. Those that were sent to
 * their own system are all there, so that a store which is refilled spares them too.
 */
export function discoveredObjects(site: Pick<Site, 'machines' | 'store'>, namespace: string): KubeObject[] {
  const newest = discoveredViews(site).filter(
    ({ hardware }, at) => at < MAX_EXPORTED || (hardware && !isBlank(hardware)),
  );
  return newest.map(({ mac, uuid, arch, firstSeen, lastSeen, hardware, adoption }) =>
    machineResource(
      { name: DISCOVERED_OWNER, namespace },
      `discovered-${mac.replaceAll(':', '')}`,
      { macs: [mac], arch, uuid },
      {
        phase: 'Discovered',
        hardware,
        adoption,
        firstSeen: new Date(firstSeen).toISOString(),
        lastSeen: new Date(lastSeen - (lastSeen % LAST_SEEN_STEP_MS)).toISOString(),
      },
    ),
  );
}

/** Takes in what a peer's PXEMachines hold. A part that cannot be read does not spoil the others. */
export function learnFromMachines(
  { machines }: Pick<Site, 'machines'>,
  peer: PeerName,
  objects: KubeObject[],
): void {
  const read = objects.map(({ metadata: { name }, spec, status }) => {
    const fields = isRecord(status) ? status : {};
    return {
      name,
      install: installRecord.safeParse(fields.install).data,
      box: boxRecord.safeParse(fields.box).data,
      order: installOrder.safeParse(fields.order).data,
      inspected: fields.phase === 'Discovered' ? hardware.safeParse(fields.hardware).data : undefined,
      spec: machineSpec.safeParse(spec).data,
    };
  });
  for (const { inspected, spec } of machines.fences.causeAt(peer) ? read : [])
    if (inspected && spec && !isBlank(inspected)) machines.spare(spec, inspected);
  machines.learnFrom(
    peer,
    read.flatMap((records) => boxesIn(records.name, records)),
    read.flatMap(({ name, order }) => (order ? [[name, order]] : [])),
  );
}
