/**
 * The steps of a restart, and the table of all steps. Each is committed before its effect is
 * carried out, so the agent may die at any point and go on from the store.
 */
import { formatDuration } from '../../lib/units.ts';
import { isAwaited, isInService, isServiceListening, liveNodeOf } from '../boxes/health.ts';
import type { Seat, View } from '../boxes/view.ts';
import { counterOf } from '../requests/counters.ts';
import { isWipe, restartOf, wipeOf } from '../requests/requests.ts';
import { type Box, type Operation, type Request, requestsOf } from '../store/ledger.ts';
import { decide, DRAIN, FAILOVER_MS, leavesFirst } from './decision.ts';
import { BOOTING_MS, nodeToDrain } from './due.ts';
import type { Finding } from './gate.ts';
import { isLifted } from './holds.ts';
import { OWN_RESTART, ownHaltId } from './turns.ts';
import { type Context, giveUp, hasJoinedSince, openRequest, release } from './operation.ts';
import { mayRepeat, sentRequest } from './orders.ts';
import { erase, stop, unlist } from './retire-steps.ts';
import { memberToRemove } from './servers.ts';
import { type Event, goTo, halt, requestIds, type Transition, waitedMs } from './transition.ts';
import { hasOneNode, isAwayOnTrial, rejoin, trial } from './trial-steps.ts';

/** A Node whose kubelet has been silent for this long is not Ready any more. So one that is has not gone down. */
export const STILL_UP_MS = 2 * 60_000;
const MAX_SENT = 2;
const MAX_RESTARTS = 3;

/** For a box that pxelet's installer cannot install. One without a whole system stays there, and needs no restart. */
export function stopAt(view: View, box: Box, operation: Operation | undefined, found: Finding): Transition {
  if (found.isWhole) return halt(view, box, operation, found.hold.message);
  const isOver = operation?.step === 'erase' || (operation?.managed && operation.step === 'restart');
  return isOver ? goTo(view, operation, 'uncordon') : {};
}

function drain(context: Context): Transition {
  const { view, seat, operation, event } = context;
  const request = operation.sent > 0 ? sentRequest(context) : openRequest(context);
  // An order that has been sent may yet take the box down.
  if (!request) return operation.sent > 0 ? goTo(view, operation, 'restart') : release(context);
  const { node } = operation;
  const { timeout, force } = seat.active.plan.spec.install.drain;
  const staying = event.is === 'drained' ? event.staying : undefined;
  const isAlone = request.kind === 'Upgrade' && hasOneNode(view);
  if (node && !isAlone && !isLifted(request, DRAIN) && staying?.length !== 0) {
    if (!staying)
      return view.cluster === 'watched' ? { effect: { do: 'drain', node: node.name, force } } : {};
    if (waitedMs(view, operation) < timeout) return {};
    const more = staying.length > 3 ? `, and ${staying.length - 3} more` : '';
    const pods = staying.slice(0, 3).join(', ') + more;
    return giveUp(context, `it was not drained within ${formatDuration(timeout)}: ${pods}`);
  }
  if (request.kind === 'Upgrade') return goTo(view, operation, 'trial', { wasAlone: isAlone });
  return goTo(view, operation, isWipe(request) && leavesFirst(view, seat) ? 'leave' : 'restart');
}

function leave(context: Context): Transition {
  const { view, seat, operation } = context;
  const member = memberToRemove(view, seat);
  // Removing the member that the agent talks to cuts it off for a moment.
  const isOpen =
    view.cluster === 'watched' ? openRequest(context) : view.ledger.requests.get(operation.request.id);
  if (!isOpen) return release(context);
  if (!member) return goTo(view, operation, 'restart');
  // A server that is sent back to its disk needs its member.
  if (view.awayMs >= FAILOVER_MS && decide(view, seat).boot === 'disk')
    return operation.sent > 0
      ? giveUp(context, 'k3s was unreachable when its etcd member was to be removed')
      : release(context);
  const { joinTimeout } = seat.active.plan.spec.install;
  if (waitedMs(view, operation) >= joinTimeout)
    return giveUp(context, `k3s has not removed its etcd member within ${formatDuration(joinTimeout)}`);
  return {
    box: member.marks && { ...seat.box, marks: member.marks },
    effect: view.cluster === 'watched' ? { do: 'remove', node: member } : undefined,
  };
}

/** A restart must not be sent twice. So it is committed before it is sent, and `awaitBoot` finds out whether it arrived. */
function send(context: Context): Transition {
  const { view, seat, operation, event } = context;
  const { box } = seat;
  const { kind } = operation.request;
  const gently = kind === 'Restart';
  if (event.is !== 'prepared')
    return { effect: { do: 'prepare', netboot: isWipe(operation.request), gently } };

  const { noNetboot } = event;
  const node = liveNodeOf(view, seat);
  const restart = restartOf(view.ledger, box);
  const boot = isServiceListening(view, box) ? view.signsOf(box).service?.boot : undefined;
  const sent = {
    sent: operation.sent + 1,
    taken: false,
    noNetboot,
    restart: restart ? counterOf(restart) : operation.restart,
    node: operation.node && { ...operation.node, bootId: node?.bootId ?? operation.node.bootId },
    service: boot === undefined ? undefined : { boot, restarts: event.byService },
  };
  return {
    ...goTo(view, operation, 'restart', sent),
    box: kind === 'Repair' ? { ...box, repairs: (box.repairs ?? 0) + 1 } : undefined,
    ends: restart && [restart],
    note: noNetboot === undefined ? undefined : ['restarting', `no one-time network boot: ${noNetboot}`],
    effect: { do: 'switch', call: (event.isOn ?? node?.ready) ? 'cycle' : 'on', gently },
  };
}

function hasStartedAnew({ view, seat, operation: { node, service } }: Context): boolean {
  const live = liveNodeOf(view, seat);
  if (node && live) return live.uid !== node.uid || live.bootId !== node.bootId;
  const boot = view.signsOf(seat.box).service?.boot;
  return service !== undefined && boot !== undefined && boot !== service.boot;
}

const unsetNetboot = ({ noNetboot }: Operation): string | undefined =>
  noNetboot && `its one-time network boot could not be set: ${noNetboot}`;

/** The last step of a network boot since the restart was sent. */
function netbootSince({ view, seat, operation }: Context): string | undefined {
  const { netboot } = view.signsOf(seat.box);
  return netboot && view.runningMs - netboot.atMs <= waitedMs(view, operation) ? netboot.what : undefined;
}

function whyNotInstalled(context: Context): string {
  const last = netbootSince(context);
  if (last !== undefined) return `its network boot broke off after it ${last}`;
  return (
    unsetNetboot(context.operation) ?? 'it asked for no network boot, so check its boot order and its link'
  );
}

function awaitBoot(context: Context): Transition {
  const { view, seat, operation, event } = context;
  const { request, taken, node, service, sent } = operation;
  if (event.is === 'switched') {
    if (event.unanswered === undefined) return { operation: { ...operation, taken: true } };
    return { note: ['restarting', `may not have restarted, so the agent waits for it: ${event.unanswered}`] };
  }
  if (request.kind === 'Repair') return goTo(view, operation, 'join');
  const isInstall = isWipe(request) && openRequest(context) !== undefined;
  if (hasStartedAnew(context))
    return isInstall
      ? giveUp(context, `it came back from its disk: ${whyNotInstalled(context)}`)
      : goTo(view, operation, 'join');
  if (!operation.isCalledOff && !sentRequest(context))
    return { operation: { ...operation, isCalledOff: true } };
  // A Node has joined before the node service got its order.
  const joined =
    !isWipe(request) && !operation.isCalledOff && hasJoinedSince(context) && nodeToDrain(view, seat);
  if (joined && service?.restarts && joined.bootId === service.boot)
    return goTo(view, operation, 'drain', { node: joined });
  if (!node && !service && taken && !isInstall) {
    // Nothing may show that it is back, so the others wait for as long as a boot takes.
    const isBack = liveNodeOf(view, seat)?.ready === true || waitedMs(view, operation) >= BOOTING_MS;
    const isAsked = requestsOf(view.ledger, seat.box).length > 0;
    return isBack || isAsked || isWipe(request) ? release(context) : {};
  }

  const { joinTimeout } = seat.active.plan.spec.install;
  const [waited, live] = [waitedMs(view, operation), node && liveNodeOf(view, seat)];
  if (operation.isCalledOff && waited >= STILL_UP_MS && hasSignOfLife(view, seat, operation))
    return release(context);
  const hasBooted = netbootSince(context) !== undefined;
  const hasNotGoneDown = live
    ? live.ready && waited >= STILL_UP_MS
    : isInstall && waited >= joinTimeout && !hasBooted;
  const isLost = !taken && hasNotGoneDown && sent < MAX_SENT;
  if (isLost && isInstall && hasJoinedSince(context)) return release(context);
  if (isLost && (isWipe(request) ? isInstall : mayRepeat(context))) return send(context);
  if (waited < joinTimeout) return { effect: { do: 'keep on' } };
  const isDown = !isWipe(request) && (node ?? service) && !hasSignOfLife(view, seat, operation);
  if (!taken) return giveUp(context, 'its power control did not confirm the restart', isDown);
  const what = isInstall
    ? 'its install has not begun'
    : `its ${node ? 'Node' : 'node service'} has not come back`;
  const cause = hasBooted ? undefined : unsetNetboot(operation);
  const why = `${what} ${formatDuration(joinTimeout)} after its restart`;
  return giveUp(context, cause ? `${why}: ${cause}` : why, isDown);
}

function restart(context: Context): Transition {
  const { operation } = context;
  if (operation.request.kind === 'Retire') return stop(context);
  if (operation.sent > 0) return awaitBoot(context);
  const request = openRequest(context);
  if (!request || hasJoinedSince(context)) return release(context);
  // A server that has left etcd waits for someone to boot it.
  if (!operation.managed) return hasStartedAnew(context) ? release(context) : {};
  if (!isWipe(request)) return send(context);
  // The restart itself can raise a hold, as when k3s goes down with the box, and would then be repeated for ever.
  const { restarts = 0 } = request;
  if (restarts >= MAX_RESTARTS)
    return giveUp(context, `it was restarted ${restarts} times, and its install has not begun`);
  const sending = send(context);
  return sending.operation ? { ...sending, request: { ...request, restarts: restarts + 1 } } : sending;
}

/** The install has a timeout of its own. One that fails, or does not join, halts the others at the gate. */
const install = ({ view, seat, operation }: Context): Transition =>
  seat.box.system?.phase === 'Installing' ? {} : goTo(view, operation, 'join');

function join(context: Context): Transition {
  const { view, seat, operation } = context;
  const { install, repair } = seat.active.plan.spec;
  const { kind } = operation.request;
  if (kind === 'Upgrade') return rejoin(context);
  if (isWipe(operation.request) && operation.sent === 0) {
    const isAsked = requestsOf(view.ledger, seat.box).length > 0;
    return isAwaited(view, seat) && !seat.box.system?.neverJoined && !isAsked ? {} : release(context);
  }
  const isBack = operation.node ? liveNodeOf(view, seat)?.ready : isInService(view, seat);
  const patienceMs = kind === 'Repair' ? (repair?.after ?? 0) : install.joinTimeout;
  if (isBack || waitedMs(view, operation) >= patienceMs) return release(context);
  // A BMC may show "on" for a while after it has taken an "off".
  return operation.taken ? {} : { effect: { do: 'keep on' } };
}

const STEPS = { drain, leave, restart, install, trial, erase, join, unlist };

function uncordon(view: View, operation: Operation, event: Event): Transition {
  const { node, halt } = operation;
  const isCordoned = node && view.cluster === 'watched' && view.ledger.nodes.get(node.name)?.uid === node.uid;
  if (isCordoned && operation.managed && event.is !== 'uncordoned')
    return { effect: { do: 'uncordon', node: node.name } };
  // k3s may be away for good. If it returns, each cordon that no operation names is lifted.
  return halt ? goTo(view, operation, 'halted', { node: undefined }) : { operation: null };
}

const hasSignOfLife = (view: View, seat: Seat, { service }: Operation): boolean =>
  liveNodeOf(view, seat)?.ready ?? (service !== undefined && isServiceListening(view, seat.box));

/** A halt ends when someone cancels, confirms or asks anew, or when a box that was only restarted is back. */
function isHaltOver(view: View, box: Box, seat: Seat | undefined, operation: Operation): boolean {
  const { halt, request, sent } = operation;
  if (!seat || !halt) return true;
  const open = requestsOf(view.ledger, box);
  const goesAhead = (one: Request): boolean =>
    !halt.requests.includes(one.id) || isLifted(one, ownHaltId(operation));
  // A restart's request ends when it is sent, so one that is cancelled later is another.
  const stands = open.some(({ id }) => id === request.id) || (request.kind === 'Restart' && sent > 0);
  if (open.some(goesAhead) || (!stands && halt.requests !== requestIds(view, box))) return true;
  if (halt.isDown) return hasSignOfLife(view, seat, operation);
  return request.kind === 'Repair' && isInService(view, seat);
}

/** The requests behind an operation that cannot end while k3s is away. A dead server may keep it away for good. */
export function stuckBehind(view: View, box: Box, operation: Operation | undefined): Request[] {
  const isStuck = view.cluster === 'away' && operation && operation.sent > 0 && !operation.halt;
  if (!isStuck) return [];
  // An upgrade that is still open after its trial needs another operation.
  const isDone = operation.step === 'join' && operation.request.kind === 'Upgrade';
  const waits = ({ id, kind }: Request): boolean =>
    (isDone || id !== operation.request.id) && !(kind === 'Upgrade' && wipeOf(view.ledger, box));
  return requestsOf(view.ledger, box).filter(waits);
}

export function advance(
  view: View,
  box: Box,
  seat: Seat | undefined,
  operation: Operation,
  event: Event,
): Transition {
  const { step } = operation;
  if (step === 'uncordon') return uncordon(view, operation, event);
  if (step === 'halted') return isHaltOver(view, box, seat, operation) ? { operation: null } : {};
  if (!seat && isAwayOnTrial(view, box, operation)) return {};
  const isOvertaken = stuckBehind(view, box, operation).some((open) => isLifted(open, OWN_RESTART.id));
  // The cordon of a machine that is no longer listed is lifted too.
  if (!seat || isOvertaken) return goTo(view, operation, 'uncordon');
  return STEPS[step]({ view, seat, operation, event });
}
