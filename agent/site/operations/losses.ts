/** What a wipe or an upgrade in place would lose, in words. The gate, the previews and the status all ask here. */
import { twinOf } from '../boxes/identity.ts';
import { strayNodesOf, volumesOn } from '../boxes/nodes.ts';
import type { Seat, View } from '../boxes/view.ts';
import { furtherKept } from '../plan/layout.ts';
import { isWipe } from '../requests/requests.ts';
import type { Subject } from './holds.ts';
import { standingOf } from './servers.ts';

/** If the box may be an installed one seen through another NIC, that one's data is at risk. */
export function atWorst<T extends Seat>({ ledger }: View, seat: T): T {
  const box = twinOf(ledger, seat.box);
  return box ? { ...seat, box } : seat;
}

/** What a wipe of the machine would lose, in words. */
export function dataOf(view: View, listedSeat: Seat): string[] {
  if (view.reportedData) return view.reportedData.get(listedSeat.active.machine.name) ?? [];
  const seat = atWorst(view, listedSeat);
  const isListedServer = seat.active.machine.role === 'server';
  const isOnlyServer = standingOf(view, seat, true).is === 'only server';
  return [
    ...(isOnlyServer ? ['the cluster, whose only k3s server it is'] : []),
    ...volumesOn(view, seat.box),
    ...strayNodesOf(view, seat.box)
      .filter(({ name, server }) => (server && isListedServer) || view.ledger.volumes.with(name).length > 0)
      .map(({ name }) => `the data of the Node ${name}, if that runs on this box`),
  ];
}

/** cloud-init takes each new system for a new machine. Only its own `disk_setup` can be turned off. */
const FORMATS_DISKS =
  /\b(mkfs|mke2fs|wipefs|sgdisk|sfdisk|parted|pvcreate|luksFormat|blkdiscard|zpool create)\b/;

/** The volumes that an upgrade in place would leave behind in the old slot. */
export function unkeptVolumes(view: View, { active: { plan, machine }, box }: Seat): string[] {
  if (view.reportedUnkept) return view.reportedUnkept.get(machine.name) ?? [];
  const kept = [...(box.system?.kept ?? []), ...furtherKept(plan.spec, machine)];
  return volumesOn(view, box, kept).map((volume) => `${volume}, which is outside image.keep`);
}

/** What an upgrade in place would lose. */
export function unkeptOf(view: View, seat: Seat): string[] {
  const [command] = FORMATS_DISKS.exec(seat.active.plan.spec.image?.cloudInit ?? '') ?? [];
  return [
    ...unkeptVolumes(view, seat),
    ...(command ? [`what "${command}" in cloudInit overwrites when it runs again`] : []),
  ];
}

export function lossOf(view: View, subject: Subject): string[] {
  if (subject.request.kind === 'Upgrade') return unkeptOf(view, subject);
  return isWipe(subject.request) ? dataOf(view, subject) : [];
}
