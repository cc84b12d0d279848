/** The steps of `pxelet retire` that follow its drain: the system is stopped or its disks are erased, and its entry goes. */
import { describeDisk } from '../../api/hardware.ts';
import { isServiceListening, mayYetReport, RETIRED, SILENCE_MS } from '../boxes/health.ts';
import { nodeOf } from '../boxes/nodes.ts';
import type { View } from '../boxes/view.ts';
import type { ReportedDisk } from '../installer/report.ts';
import { isUpgrade, wipeOf } from '../requests/requests.ts';
import type { System } from '../store/ledger.ts';
import type { Wiping } from './decision.ts';
import { type Context, giveUp, hasJoinedSince, openRequest, release } from './operation.ts';
import { isDispensable } from './servers.ts';
import { beginAt, type Transition, waitedMs } from './transition.ts';

const METHODS = {
  'secure-discard': 'a secure discard and zeros',
  discard: 'a discard and zeros',
  zeros: 'zeros',
};

/** The operation goes on at this step. The box's Node is deleted, and its system counts as failed. */
function leaveCluster(
  view: View,
  subject: Wiping,
  step: 'erase' | 'unlist',
  end: Partial<System>,
): Transition {
  const { box, request } = subject;
  const live = nodeOf(view, box);
  const node = live ? { name: live.name, uid: live.uid } : view.ledger.operations.get(box.id)?.node;
  // Otherwise a peer's record of the working system would count as the later one.
  const serial = (box.system?.serial ?? 0) + 1;
  const system =
    box.system && ({ ...box.system, ...end, serial, phase: 'Failed', grant: undefined } as const);
  return {
    ...beginAt(view, subject, step, { managed: true, takesDown: !!system, node, macs: request.macs }),
    box: { ...box, node: undefined, system },
    removes: box.node && [box.node],
  };
}

/** Even if the request is cancelled from here on, the system may be damaged. */
export function beginErasing(view: View, subject: Wiping): Transition {
  if (view.ledger.operations.get(subject.box.id)?.step === 'erase') return {};
  const left = leaveCluster(view, subject, 'erase', { reason: 'the erasing of its disks was begun' });
  return { ...left, note: ['retiring', 'began to erase its disks'] };
}

/** The record stays, so that listing the box again installs nothing unasked. */
function retired(view: View, subject: Wiping, how: string, end?: Partial<System>): Transition {
  const { box, request } = subject;
  const reason = `${RETIRED}, and ${how}`;
  const spent = box.system ? subject : { ...subject, box: { ...box, declined: request.reinstall } };
  const left = leaveCluster(view, spent, 'unlist', { ...end, reason, isBroken: true });
  return { ...left, ends: [request], note: ['retired', reason] };
}

export function erased(view: View, subject: Wiping, disks: ReportedDisk[]): Transition {
  const told = disks.map((disk) =>
    disk.erased && disk.erased !== 'failed'
      ? `${disk.path} (serial ${disk.serial}) was erased by ${METHODS[disk.erased]}, and reads back as zeros`
      : `${describeDisk(disk)} was not erased`,
  );
  return retired(view, subject, told.join('; '), { layout: undefined, slots: undefined });
}

/** Without `--erase`. A k3s that went on running would join the cluster again, so its node service turns it off. */
export function stop(context: Context): Transition {
  const { view, seat, operation, event } = context;
  const request = openRequest(context);
  if (request?.kind !== 'Retire' || hasJoinedSince(context)) return release(context);
  const subject = { ...seat, request };
  if (event.is === 'service ready') {
    const done = retired(view, subject, 'its system is switched off, with its disks as they were');
    const service = { boot: event.boot, restarts: false };
    return { ...done, operation: done.operation && { ...done.operation, service } };
  }
  const mayReport = isServiceListening(view, seat.box) || mayYetReport(view);
  if (mayReport && waitedMs(view, operation) < SILENCE_MS) return {};
  return retired(view, subject, 'its disks are as they were: if its system still runs, switch it off');
}

/** The installer reports again when it is done, and starts over after a power cut, unless the old system starts. */
export function erase(context: Context): Transition {
  const { view, seat, operation } = context;
  const { service } = view.signsOf(seat.box);
  const isBack = service !== undefined && service.atMs > view.runningMs - waitedMs(view, operation);
  return view.ledger.requests.get(operation.request.id) && !isBack && !seat.box.node ? {} : release(context);
}

/** For how long a node service that goes on reporting is told again to switch its box off. */
const STOPPING_MS = 2 * 60_000;

/** The order to switch off may be lost. A node service that has obeyed it reports no more. */
function mayNotHaveStopped({ view, seat, operation }: Context): boolean {
  if (!operation.service || waitedMs(view, operation) >= STOPPING_MS) return false;
  const { service } = view.signsOf(seat.box);
  return service
    ? service.boot === operation.service.boot && isServiceListening(view, seat.box)
    : mayYetReport(view);
}

/** The next server may not leave while this one's member still counts. */
export function unlist(context: Context): Transition {
  const { view, seat, operation } = context;
  const { node, macs } = operation;
  // It may linger in the last good plan, under a name that is another box's by now.
  if (!seat.box.entry) return release(context);
  // An entry that has been given other MACs since may name another box.
  if (seat.box.entry.macs.some((mac) => !macs?.includes(mac))) return release(context);
  // A reinstall or another retirement has been asked for since.
  const wipe = wipeOf(view.ledger, seat.box);
  if (wipe && !isUpgrade(wipe)) return release(context);
  const isLeaving = node && view.cluster === 'watched' && view.ledger.removals.get(node.uid);
  const awaitsRemoval = isLeaving && view.ledger.nodes.get(node.name)?.member;
  const isLate = waitedMs(view, operation) >= seat.active.plan.spec.install.joinTimeout;
  if (awaitsRemoval && isLate && !isDispensable(view.ledger, node)) {
    const remedy = `when the other servers are healthy, run "pxelet retire ${seat.box.machine}" again`;
    return {
      ...giveUp(context, `etcd would lose its quorum without it: ${remedy}`),
      box: { ...seat.box, node },
      spares: node,
    };
  }
  return awaitsRemoval || mayNotHaveStopped(context)
    ? {}
    : { effect: { do: 'unlist', machine: seat.box.machine } };
}
