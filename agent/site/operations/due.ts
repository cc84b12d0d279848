/** Which restart a box is due, and how its operation begins. */
import type { Hold } from '../../api/machine.ts';
import {
  downMs,
  healthOf,
  isInService,
  isServiceListening,
  liveNodeOf,
  mayYetReport,
} from '../boxes/health.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isRetirement, isWipe, restartOf, upgradeOf } from '../requests/requests.ts';
import type { Operation, Request } from '../store/ledger.ts';
import {
  decide,
  DRAIN,
  hasGoneForGood,
  isArmed,
  LEAVE,
  leavesFirst,
  NO_DRAIN,
  pendingWipe,
} from './decision.ts';
import { findingOf, holdsOf, isLiveNode, OUTDATED } from './gate.ts';
import { isLifted, passing, type Subject } from './holds.ts';
import { memberToRemove } from './servers.ts';
import { beginAt, type EventOf, goTo, type Transition } from './transition.ts';
import { isStaged } from './upgrades.ts';

export const BOOTING_MS = 2 * 60_000;
/** The edit that asks for a restart is itself a revision, which takes a moment to come into effect. */
const PLANNING_MS = 30_000;

const PURPOSE: Record<Request['kind'], string> = {
  Install: 'restarted for its install',
  Upgrade: 'restarted to try its new system',
  Retire: 'retired',
  Erase: 'restarted to have its disks erased',
  Restart: 'restarted as was asked',
  Repair: 'restarted because it has no Ready Node',
};

/** A repair is asked for by the box's state, and so is not stored. */
export function repairOf(view: View, seat: Seat): Request | undefined {
  const { active, box } = seat;
  const { repair } = active.plan.spec;
  if (!repair || downMs(view, box) < repair.after || healthOf(view, seat).status !== 'False')
    return undefined;
  // The next boot of an armed machine wipes it, and a repair never does that.
  if (isArmed(decide(view, seat))) return undefined;
  const asked = { by: 'agent', at: new Date(view.nowMs).toISOString(), restart: 0 };
  return { id: `repair ${box.repairs ?? 0}`, kind: 'Repair', box: box.id, machine: box.machine, ...asked };
}

/** What an upgrade in place needs of the node, once the gate lets it pass. */
function unreadiness(view: View, seat: Seat): Hold[] {
  if (!isServiceListening(view, seat.box)) {
    const why = `its node service does not report: if its system does not work, "pxelet reinstall ${seat.active.machine.name}" wipes it`;
    return [{ rule: 'Power', message: why, passing: mayYetReport(view) }];
  }
  if (seat.box.system?.slots?.trial) return [passing('Stage', undefined, 'its trial is not over')];
  return isStaged(seat)
    ? []
    : [passing('Stage', undefined, 'its new system is being written into its spare slot')];
}

/** A request, and what holds it back. */
interface Due {
  request: Request;
  holds: Hold[];
}

function judge(view: View, seat: Seat, request: Request): Due {
  const holds = holdsOf(view, { ...seat, request });
  const hasNode = liveNodeOf(view, seat) !== undefined || isLiveNode(view, seat);
  const cannotDrain = request.kind !== 'Repair' && hasNode && view.cluster !== 'watched';
  if (holds.length === 0 && cannotDrain && !isLifted(request, DRAIN)) holds.push(NO_DRAIN);
  return { request, holds };
}

export function dueUpgrade(view: View, seat: Seat): Due | undefined {
  const request = upgradeOf(view.ledger, seat.box);
  const due = request && !pendingWipe(view, seat) ? judge(view, seat, request) : undefined;
  return due?.holds.length === 0 ? { ...due, holds: unreadiness(view, seat) } : due;
}

/** The request that the agent is to restart the box for. */
export function dueRestart(view: View, seat: Seat): Due | undefined {
  const { active, box } = seat;
  const restart = restartOf(view.ledger, box);
  const wipe = active.plan.spec.policy === 'Once' ? pendingWipe(view, seat) : undefined;
  // A new box without power control is switched on by whoever plugs it in.
  const isAutomatic = active.plan.spec.install.restart && (box.system ?? active.machine.power);
  const isManaged = restart ?? ((wipe && isRetirement(wipe)) || isAutomatic);
  const install = wipe && isManaged ? judge(view, seat, wipe) : undefined;
  // A restart that was asked for leads into the install only if that may start.
  const isPlanning = ({ message }: Hold): boolean =>
    message === OUTDATED && Math.abs(view.nowMs - Date.parse(restart?.at ?? '')) < PLANNING_MS;
  if (install?.holds.every(isPlanning)) return install;
  if (restart) return judge(view, seat, restart);
  // An upgrade that may start comes before a repair, since the new system may fix the Node.
  const upgrade = dueUpgrade(view, seat);
  const repair = upgrade?.holds.length === 0 ? undefined : repairOf(view, seat);
  return repair ? judge(view, seat, repair) : (install ?? upgrade);
}

export function nodeToDrain(view: View, seat: Seat): Operation['node'] {
  const live = view.cluster === 'watched' ? liveNodeOf(view, seat) : undefined;
  return live && { name: live.name, uid: live.uid, bootId: live.bootId };
}

function begin(view: View, subject: Subject, step: Operation['step'], managed: boolean): Transition {
  const { box, request } = subject;
  const { kind } = request;
  // A Node that is down can be neither drained nor waited for.
  const node = kind === 'Repair' ? undefined : nodeToDrain(view, subject);
  const takesDown = isWipe(request) ? !!(box.system ?? memberToRemove(view, subject)) : kind !== 'Repair';
  return {
    ...beginAt(view, subject, step, { managed, takesDown, node }),
    box: { ...box, keptOff: undefined },
    note: ['restarting', managed ? `is ${node ? 'drained and ' : ''}${PURPOSE[kind]}` : 'leaves etcd'],
  };
}

/** For a box in pxelet's installer, whose etcd member must go before its disk is written. */
export const beginLeaving = (view: View, subject: Subject, operation: Operation | undefined): Transition =>
  operation?.request.id !== subject.request.id || operation.halt
    ? begin(view, subject, 'leave', false)
    : operation.step === 'leave'
      ? {}
      : goTo(view, operation, 'leave');

export const IN_USE = 'in use';
export const MAY_BE_IN_USE =
  "it is switched on and may be in use, and the agent has not read its peers' install records yet";

/** A store that has read neither its peers nor the Nodes cannot tell a new box from one that is at work. */
const mayBeInUse = (view: View, { box, request }: Subject): boolean =>
  isWipe(request) && !box.system && !!view.fence && view.cluster !== 'watched' && !isLifted(request, IN_USE);

/** For a box without an operation. Nothing is drained that could not then be restarted, so a probe comes first. */
export function beginDue(view: View, seat: Seat, event: EventOf<'tick' | 'probed'>): Transition {
  const wipe = pendingWipe(view, seat);
  const { netboot, obstacle } = view.signsOf(seat.box);
  const isUp = isInService(view, seat);
  const leaves = wipe && wipe.kind !== 'Retire' && leavesFirst(view, seat);
  if (leaves && holdsOf(view, { ...seat, request: wipe }).length === 0) {
    const { plan, machine } = seat.active;
    const managed = plan.spec.install.restart && machine.power !== undefined && !obstacle;
    const needsProbe = managed && isUp;
    if (hasGoneForGood(view, seat) || (isLifted(wipe, LEAVE) && !needsProbe))
      return begin(view, { ...seat, request: wipe }, managed ? 'drain' : 'leave', managed);
  }

  const { request, holds } = dueRestart(view, seat) ?? {};
  if (!request || holds?.length) return {};
  const subject = { ...seat, request };
  // It needs no power control.
  if (request.kind === 'Retire') return begin(view, subject, 'drain', true);
  // The installer would only find the same again.
  if (isWipe(request) && findingOf(seat, request)) return {};
  if (isWipe(request) && !isUp && netboot && view.runningMs - netboot.atMs < BOOTING_MS) return {};
  if (event.is === 'probed') return event.request === request.id ? begin(view, subject, 'drain', true) : {};
  const onlyIfOff = mayBeInUse(view, subject);
  const stands = obstacle?.request === request.id && (onlyIfOff || obstacle.reason !== MAY_BE_IN_USE);
  if (stands && view.runningMs < obstacle.untilMs) return {};
  const drains =
    request.kind !== 'Repair' && !isLifted(request, DRAIN) && liveNodeOf(view, seat) !== undefined;
  const gently = request.kind === 'Restart' || request.kind === 'Upgrade';
  return { effect: { do: 'probe', request: request.id, drains, gently, isUp, onlyIfOff } };
}
