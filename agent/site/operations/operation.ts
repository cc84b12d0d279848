/** What the steps of every kind of operation share. */
import type { Hold } from '../../api/machine.ts';
import { liveNodeOf } from '../boxes/health.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isWipe } from '../requests/requests.ts';
import type { Operation, Request } from '../store/ledger.ts';
import { leavesFirst } from './decision.ts';
import { repairOf } from './due.ts';
import { holdsOf, INHERITED, NO_LEASE, UNKNOWN_QUORUM } from './gate.ts';
import { type Event, goTo, halt, type Transition } from './transition.ts';

/** One operation, with all that its steps read. */
export interface Context {
  view: View;
  seat: Seat;
  operation: Operation;
  event: Event;
}

export type Ongoing = Omit<Context, 'event'>;

/** The operation's request, if it is still open and the gate still lets it pass. */
export function openRequest({ view, seat, operation }: Context): Request | undefined {
  const { id, kind } = operation.request;
  const request = kind === 'Repair' ? repairOf(view, seat) : view.ledger.requests.get(id);
  if (!request || (isWipe(request) && seat.active.plan.spec.policy !== 'Once')) return undefined;
  // These say only that k3s is away just now, as it is while the agent turns to another server.
  const isAway = ({ id }: Hold): boolean => id === UNKNOWN_QUORUM && operation.sent > 0;
  // The installer has begun this operation, which it does despite that hold only if the disks are blank.
  const isMoot = ({ id }: Hold): boolean => (id === INHERITED || id === NO_LEASE) && !operation.managed;
  const passes = holdsOf(view, { ...seat, request }).every((hold) => isAway(hold) || isMoot(hold));
  return passes ? request : undefined;
}

export const giveUp = ({ view, seat, operation }: Context, reason: string, isDown?: boolean): Transition =>
  halt(view, seat.box, operation, reason, isDown);

export const release = ({ view, operation }: Context): Transition => goTo(view, operation, 'uncordon');

/** Whether a Node has come up since the drain, or a member since the last one left. */
export function hasJoinedSince({ view, seat, operation }: Ongoing): boolean {
  if (view.cluster !== 'watched') return false;
  const node = liveNodeOf(view, seat);
  const isUndrained = operation.managed && node?.ready && node.uid !== operation.node?.uid;
  return isUndrained || (isWipe(operation.request) && leavesFirst(view, seat));
}
