/** What a node service is told when it reports. As with the installer, that follows from the report and the ledger alone. */
import { liveNodeOf } from '../boxes/health.ts';
import { seatOfBox } from '../boxes/identity.ts';
import type { Seat, ServiceSigns, View } from '../boxes/view.ts';
import type { NodeReport } from '../installer/node-report.ts';
import { upgradeOf } from '../requests/requests.ts';
import type { Box, UpgradeRequest } from '../store/ledger.ts';
import type { Core } from './core.ts';
import { pendingWipe } from './decision.ts';
import { holdsOf, NO_LEASE } from './gate.ts';
import { isRestartDue, mayRepeat } from './orders.ts';
import { standingOf } from './servers.ts';
import { attemptOf, isOneWay, isStaged, isWanted } from './upgrades.ts';

export type Instruction =
  | { to: 'restart' | 'retire' | 'stop staging' | 'proceed' | 'commit' | 'fall back' }
  | { to: 'stage'; attempt: string; seat: Seat }
  | { to: 'try'; attempt: string; seat: Seat; isOneWay: boolean };

type ServiceReport = ServiceSigns & Pick<NodeReport, 'slots' | 'failed' | 'log'>;

/** The other rules only say when a machine may go down, and staging takes nothing down. */
const HOLD_STAGING = ['Plan', 'Box', 'Unverified', 'Disk', 'Halt'];

/** The upgrade whose system the machine is to write now, if there is one. */
function dueStaging(view: View, seat: Seat): UpgradeRequest | undefined {
  const request = upgradeOf(view.ledger, seat.box);
  if (!request || isStaged(seat) || seat.box.system?.slots?.trial || pendingWipe(view, seat))
    return undefined;
  const isHeld = holdsOf(view, { ...seat, request }).some(({ rule }) => HOLD_STAGING.includes(rule));
  return isHeld ? undefined : request;
}

/** It needs no operation, so a store that was lost during a trial judges it all the same. */
function judgeTrial(view: View, seat: Seat, { boot, isUp, slots }: ServiceReport): Instruction {
  // On a site of one box, k3s and the Lease come only after this.
  if (view.lacksLease && !upgradeOf(view.ledger, seat.box)?.confirmed?.includes(NO_LEASE))
    return { to: 'proceed' };
  if (!upgradeOf(view.ledger, seat.box) && !isWanted(seat, slots?.trial)) return { to: 'fall back' };
  const expectsNode = view.hasCluster && (seat.active.plan.spec.k3s ?? seat.box.node) !== undefined;
  const node = view.cluster === 'watched' ? liveNodeOf(view, seat) : undefined;
  const works = expectsNode ? node?.ready && node.bootId === boot : isUp;
  return { to: works ? 'commit' : 'proceed' };
}

/** Takes in a report of a box's node service, and commits what the answer needs. */
export function instruct(core: Core, { id }: Box, report: ServiceReport): Instruction | undefined {
  const { view } = core;
  const { boot, staging, isUp, freePercent, slots, failed, log } = report;
  core.notice(id, { service: { boot, staging, isUp, freePercent, atMs: view.runningMs } });
  if (view.canRecord) {
    if (slots) core.dispatch(id, { is: 'slots reported', slots, failed, log });
    core.dispatch(id, { is: 'service reported', boot });
  }
  const box = view.ledger.boxes.get(id) as Box;
  if (isRestartDue(view, box, boot)) return { to: 'restart' };
  const seat = seatOfBox(view, box);
  if (!seat) return undefined;
  if (slots?.trial) return judgeTrial(view, seat, report);
  if (!view.canRecord) return undefined;

  const operation = view.ledger.operations.get(id);
  const request = upgradeOf(view.ledger, box);
  if (operation?.request.kind === 'Retire' && (operation.step === 'restart' || operation.step === 'unlist')) {
    core.dispatch(id, { is: 'service ready', boot });
    // It may have been cancelled, or held back, since the last tick.
    const { step, service } = view.ledger.operations.get(id) ?? {};
    // Another server may have failed since the first order, which was lost.
    const leaving = { ...seat, box: { ...box, node: operation.node } };
    const standing = step === operation.step ? standingOf(view, leaving, true) : undefined;
    const isNeeded = standing?.is === 'member' && !standing.hasMajority;
    return step === 'unlist' && service?.boot === boot && !isNeeded ? { to: 'retire' } : undefined;
  }
  if (operation?.step === 'trial' && !staging) {
    core.dispatch(id, { is: 'service ready', boot });
    const { step, service } = view.ledger.operations.get(id) ?? {};
    if (request && step === 'trial' && service?.boot === boot && mayRepeat({ view, seat, operation }))
      return { to: 'try', attempt: attemptOf(request), seat, isOneWay: isOneWay(seat) };
  }
  if (staging) return request && staging === attemptOf(request) ? undefined : { to: 'stop staging' };
  const due = dueStaging(view, seat);
  return due && { to: 'stage', attempt: attemptOf(due), seat };
}
