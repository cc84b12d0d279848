/** What an upgrade in place has come to, by the node's own report of its slots. */
import { hasSystem } from '../boxes/health.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isSameSystem, parseLabel, refOf, type SystemId, wantedSystem } from '../plan/settings.ts';
import { upgradeOf } from '../requests/requests.ts';
import type { Box, System, UpgradeRequest } from '../store/ledger.ts';
import type { EventOf, Transition } from './transition.ts';

/** The copy of a server's datastore from before its last trial on this minor version, within k3s's data folder. */
export const snapshotOf = (minor = 0): string => `server/db/before-upgrade-1.${minor}`;

export const wantedBy = ({ active }: Seat): SystemId => wantedSystem(active.plan, active.machine);

export const isWanted = (seat: Seat, label: string | undefined): boolean =>
  isSameSystem(parseLabel(label ?? ''), wantedBy(seat));

/** The spare slot may also still hold the wanted system from before an earlier upgrade. */
export const isStaged = (seat: Seat): boolean => isWanted(seat, seat.box.system?.slots?.spare);

export const FAILURE = 'failure';

const countOf = (attempt: string): number => Number(attempt.split('.')[1]);

/**
 * An attempt is named by the counter that asks for it, which every store has, and by how many went before it.
 * Each confirmation of a failure allows one more.
 */
export function attemptOf({ upgrade, confirmed = [] }: UpgradeRequest): string {
  const failures = confirmed.filter((hold) => hold.startsWith(`${FAILURE} ${upgrade}.`));
  return `${upgrade}.${Math.max(-1, ...failures.map(countOf)) + 1}`;
}

/** How the open upgrade has failed. The node remembers that, so no store can try it again unasked. */
export function failureOf({ ledger }: View, box: Box): System['failed'] {
  const [request, failed] = [upgradeOf(ledger, box), box.system?.failed];
  if (!request || !failed?.attempt.startsWith(`${request.upgrade}.`)) return undefined;
  return countOf(failed.attempt) >= countOf(attemptOf(request)) ? failed : undefined;
}

/** The minor version of the k3s that has opened the machine's datastore, if it is a server. */
export const datastoreMinor = ({ system }: Box): number | undefined =>
  (system?.role === 'server' && parseLabel(system.slots?.current ?? '')?.minor) || undefined;

/** Whether a trial leaves a datastore that the present k3s must not open again. */
export const isOneWay = (seat: Seat): boolean =>
  (wantedBy(seat).minor ?? 0) > (datastoreMinor(seat.box) ?? Infinity);

/** The node's report overrules the record of which system it runs. */
export function noteSlots(box: Box, { slots, failed, log }: EventOf<'slots reported'>): Transition {
  const [was, now] = [box.system, parseLabel(slots.current)];
  if (!was || !now) return {};
  const isOther =
    refOf(now)?.id !== refOf(was)?.id || (was.slots !== undefined && was.slots.current !== slots.current);
  const spare = refOf(parseLabel(slots.spare ?? '') ?? {});
  const previous = isOther || spare?.id === was.previous?.id ? spare : undefined;
  const { image, content, settings } = isOther ? now : was;
  const system = { ...was, image, content, settings, slots, failed, previous };

  let note: Transition['note'];
  if (failed && failed.attempt !== was.failed?.attempt) note = ['halted', [failed.reason, ...log].join('\n')];
  else if (isOther) note = ['upgraded', `has committed the system ${refOf(now)?.id}, and kept its data`];
  else if (slots.trial && !was.slots?.trial) note = ['upgrading', 'has started its new system, on trial'];
  else if (spare && was.slots && !was.slots.spare && !was.slots.trial)
    note = ['upgrading', `has staged the system ${spare.id}`];
  return { box: { ...box, system }, note };
}

/** Ends the request of a machine that has committed the wanted system. */
export function endUpgrade({ ledger }: View, seat: Seat): Transition | undefined {
  const { box, active } = seat;
  const request = upgradeOf(ledger, box);
  if (!request || !box.system || box.system.slots?.trial || active.outdated) return undefined;
  if (!hasSystem(box.system, wantedBy(seat))) return undefined;
  return { box: { ...box, system: { ...box.system, upgrade: request.upgrade } }, ends: [request] };
}
