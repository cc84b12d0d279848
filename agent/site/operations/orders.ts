/** Whether an order to go down still stands. It is committed before it is sent, and may reach the box late or never. */
import type { Hold } from '../../api/machine.ts';
import { seatOfBox } from '../boxes/identity.ts';
import type { View } from '../boxes/view.ts';
import { asksForRestart } from '../requests/counters.ts';
import { isWipe } from '../requests/requests.ts';
import type { Box, Request } from '../store/ledger.ts';
import { holdsOf, NO_LEASE } from './gate.ts';
import { hasJoinedSince, type Ongoing } from './operation.ts';

/** What still asks for a restart that has been sent. A restart's own request ends then, so its counter tells. */
export function sentRequest({ view, seat, operation }: Ongoing): Request | undefined {
  const { request, box, machine, restart, isCalledOff } = operation;
  if (isCalledOff) return undefined;
  const isAsked = restart === undefined ? !isWipe(request) : asksForRestart(seat.box, restart);
  const standIn = { ...request, kind: 'Restart', box, machine, restart: 0 } as const;
  return view.ledger.requests.get(request.id) ?? (isAsked ? standIn : undefined);
}

/** An order that has not arrived is not repeated if it is cancelled, another server has gone down or the Lease is lost. */
export function mayRepeat(ongoing: Ongoing): boolean {
  const request = sentRequest(ongoing);
  const objects = ({ rule, id }: Hold): boolean => rule === 'Quorum' || id === NO_LEASE;
  return request !== undefined && !holdsOf(ongoing.view, { ...ongoing.seat, request }).some(objects);
}

/** The box's operation, if it has ordered the node service to restart, and that order still stands. */
export function standingOrder(view: View, box: Box): Ongoing | undefined {
  const operation = view.ledger.operations.get(box.id);
  if (operation?.step !== 'restart' || !operation.service?.restarts) return undefined;
  const seat = seatOfBox(view, box);
  const ongoing = seat && { view, seat, operation };
  return ongoing && sentRequest(ongoing) && !hasJoinedSince(ongoing) ? ongoing : undefined;
}

/** Whether the node service is to restart this boot. The operation is in the store, so this outlasts the agent. */
export function isRestartDue(view: View, box: Box, boot: string): boolean {
  const order = standingOrder(view, box);
  return order?.operation.service?.boot === boot && mayRepeat(order);
}
