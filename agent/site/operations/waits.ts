/** Why what is asked of a machine does not happen now, and how `pxelet confirm` lifts that. */
import type { Hold } from '../../api/machine.ts';
import { union } from '../../lib/collections.ts';
import type { Seat, View } from '../boxes/view.ts';
import { whyNotRestarted } from '../requests/counters.ts';
import { isWipe, upgradeOf } from '../requests/requests.ts';
import { type Ledger, requestsOf } from '../store/ledger.ts';
import { decide, type Decision, holdsIn, pendingWipe, wipeFor } from './decision.ts';
import { dueRestart, dueUpgrade, IN_USE, MAY_BE_IN_USE } from './due.ts';
import { findingOf, NO_LEASE } from './gate.ts';
import { isLifted, lasting, passing } from './holds.ts';
import { lossOf } from './losses.ts';
import { OWN_RESTART } from './turns.ts';
import { stuckBehind } from './restart-steps.ts';

/** The holds of the machine's next boot, of its installer and of its restart. The one to show comes first. */
export function waitsOf(view: View, seat: Seat, decision: Decision = decide(view, seat)): Hold[] {
  const { box } = seat;
  const operation = view.ledger.operations.get(box.id);
  const isUnderWay = operation !== undefined && operation.step !== 'halted' && operation.step !== 'install';
  const due = isUnderWay ? undefined : dueRestart(view, seat);
  const { obstacle } = view.signsOf(box);
  const verb = due?.request.kind === 'Repair' ? 'repaired' : 'restarted';
  const liftsObstacle = obstacle?.reason === MAY_BE_IN_USE ? IN_USE : undefined;
  const wipe = pendingWipe(view, seat);
  // Why a trial has failed is shown before its Node is back.
  const showsUpgrade = isUnderWay ? operation.step === 'join' : due?.request.kind !== 'Restart';
  const upgrade = showsUpgrade ? dueUpgrade(view, seat) : undefined;
  const found = wipe && findingOf(seat, wipe);
  const inVain = whyNotRestarted(box);
  const noPower =
    due?.holds.length === 0 &&
    obstacle &&
    !isLifted(due.request, liftsObstacle) &&
    lasting('Power', liftsObstacle, `it is not ${verb}: ${obstacle.reason}`, seat);
  // Why a counter asks for nothing is shown after what holds back a real request.
  const isAsked = wipeFor(view, seat) !== undefined;
  const all = [
    // What a person has asked for comes before a repair.
    verb === 'restarted' && !found && noPower,
    ...(upgrade?.holds ?? []),
    ...(isAsked ? holdsIn(decision) : []),
    found?.hold,
    ...(due?.holds ?? []),
    noPower,
    operation?.step === 'drain' && passing('Drain', 'drain', 'its pods are being evicted'),
    stuckBehind(view, box, operation).length > 0 && OWN_RESTART,
    ...holdsIn(decision),
    inVain && lasting('Box', undefined, inVain, seat),
  ].flatMap((hold) => hold || []);
  return all.filter(
    (hold, at) => at === all.findIndex(({ id, message }) => (id ?? message) === (hold.id ?? hold.message)),
  );
}

/** A caution warns of a loss or a doubt. The other holds only delay a request. */
export const isCaution = ({ rule, passing, id }: Hold): boolean =>
  id !== undefined && !passing && rule !== 'Halt' && rule !== 'Clock';

/** One confirmation lifts the cautions if there are any, so that accepting a loss does not also jump the queue. */
export function liftable(holds: Hold[]): string[] {
  const cautions = holds.filter(isCaution);
  return (cautions.length ? cautions : holds).flatMap(({ id }) => id ?? []);
}

/** Lifts these holds from the box's open requests. Call it within a commit. */
export function lift(view: View, seat: Seat, holds: Hold[]): void {
  const [{ ledger, nowMs }, { box }] = [view, seat];
  const ids = holds.flatMap(({ id }) => id ?? []);
  if (ids.length === 0) return;
  const lost = ids.some((id) => id.startsWith('data ')) && (wipeFor(view, seat) ?? upgradeOf(ledger, box));
  const losses = lost ? lossOf(view, { ...seat, request: lost }) : [];
  for (const request of requestsOf(ledger, box))
    ledger.requests.put({ ...request, confirmed: union(request.confirmed ?? [], ids, losses) });
  // A clock that once ran ahead would otherwise close every window until that time.
  if (holds.some(({ rule }) => rule === 'Clock')) ledger.facts.set('latestMs', String(Math.round(nowMs)));
}

/** A wipe without the Lease was allowed to one agent. That agent may have carried it out after this store's last copy. */
export function dropLeaseConfirmations({ requests }: Ledger): void {
  for (const request of requests.all().filter(isWipe))
    requests.put({ ...request, confirmed: request.confirmed?.filter((id) => id !== NO_LEASE) });
}
