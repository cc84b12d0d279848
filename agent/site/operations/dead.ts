/** When a box counts as dead. Only a dead box is repaired, or replaced by `autoAdopt`. */
import { formatDuration } from '../../lib/units.ts';
import { downMs, healthOf, isServiceListening, liveNodeOf } from '../boxes/health.ts';
import { seatsOf } from '../boxes/identity.ts';
import { remembered, type Seat, type View } from '../boxes/view.ts';
import { requestsOf } from '../store/ledger.ts';

/** A node that is merely restarting is back sooner than this. */
export const DEAD_MS = 5 * 60_000;

/** For a machine whose Node is not Ready: why that does not show that its box is dead. */
export function whyNotDead(view: View, seat: Seat): string | undefined {
  if (seat.box.keptOff) return 'it was switched off by hand';
  if (liveNodeOf(view, seat)?.cordonedByHand) return 'someone has cordoned its Node';
  if (isServiceListening(view, seat.box)) return 'its node service still reports, so the box is running';
  if (view.cluster !== 'watched') return 'k3s is unreachable, or the agent lacks the right to watch Nodes';
  const unhealthy = remembered(
    view,
    'unhealthy',
    () => seatsOf(view).filter((other) => healthOf(view, other).status === 'False').length,
  );
  return unhealthy > 1
    ? `${unhealthy} machines are unhealthy, so the cause is probably the network or the cluster`
    : undefined;
}

/** A power cycle is tried first, unless the agent has no way to make one. */
function awaitsRepair(view: View, { active: { plan, machine }, box }: Seat): boolean {
  const hasAttempts = (box.repairs ?? 0) < (plan.spec.repair?.attempts ?? 0);
  const isHindered = view.signsOf(box).obstacle ?? view.ledger.operations.get(box.id)?.halt;
  const isAsked = requestsOf(view.ledger, box).length > 0;
  return hasAttempts && machine.power !== undefined && !isHindered && !isAsked;
}

export const hasLostNode = (view: View, seat: Seat): boolean =>
  /^Node(NotReady|Gone)$/.test(healthOf(view, seat).reason);

/** For a machine that has lost its Node: why no other box may take its place now. */
export function whyNotReplaced(view: View, seat: Seat): string | undefined {
  const { active, box } = seat;
  const deadMs = Math.min(DEAD_MS, active.plan.spec.repair?.after ?? DEAD_MS);
  const step = view.ledger.operations.get(box.id)?.step;
  if (liveNodeOf(view, seat)?.own) return "it is the agent's own host";
  const reason = whyNotDead(view, seat) ?? active.blockedReason;
  if (reason) return reason;
  if (step && step !== 'halted') return 'it is being restarted';
  if (downMs(view, box) < deadMs) return `it has been down for less than ${formatDuration(deadMs)}`;
  return awaitsRepair(view, seat) ? 'it is power-cycled first' : undefined;
}
