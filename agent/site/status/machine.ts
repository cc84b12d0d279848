/** A machine's status, as every view and both peers get it. */
import { isDeepStrictEqual as same } from 'node:util';
import { LIMITS } from '../../api/limits.ts';
import {
  type Hold,
  INSTALLERS_CHOICE,
  type MachineStatus,
  type Phase,
  WILL_BE_WIPED,
  WIPE_IS_ASKED,
} from '../../api/machine.ts';
import { type Finding, isFinished, isServiceListening, no, upToDate, yes } from '../boxes/health.ts';
import { boxOf, type Identity, seatOf } from '../boxes/identity.ts';
import type { ActiveMachine } from '../boxes/machine-index.ts';
import { recordsOf } from '../boxes/records.ts';
import { headline } from '../boxes/timeline.ts';
import type { Seat, View } from '../boxes/view.ts';
import { describeTarget } from '../installer/disks.ts';
import { decide, phaseOf } from '../operations/decision.ts';
import { dataOf, unkeptVolumes } from '../operations/losses.ts';
import type { Machines } from '../operations/machines.ts';
import { isOwnHalt } from '../operations/turns.ts';
import { FAILURE, failureOf, wantedBy } from '../operations/upgrades.ts';
import { waitsOf } from '../operations/waits.ts';
import { mayShareReport } from '../plan/quotes.ts';
import { refOf } from '../plan/settings.ts';
import { isRetirement, orderOf, upgradeOf, wipeOf, wipeOfMachine } from '../requests/requests.ts';
import type { Step } from '../store/steps.ts';
import type { Store } from '../store/store.ts';
import { shownHealth, warningsOf } from '../operations/warnings.ts';
import { requestsOf } from '../store/ledger.ts';

interface Source {
  machines: Machines;
  store: Store;
}

const NEXT_BOOT: Record<NonNullable<MachineStatus['boot']>, string> = {
  install: WILL_BE_WIPED,
  resume: 'returns to the installer, to finish its install',
  inspect: 'is installed at its next network boot if its disks are blank',
  live: 'boots its image from the network',
  disk: 'boots from its disk',
};

const INSTALLED: Record<Phase, Finding> = {
  Pending: no('Pending', 'its install has not begun'),
  Installing: no('Installing', 'its installer is running'),
  Failed: no('InstallFailed', 'its install has failed'),
  Installed: yes('Installed', 'it is installed'),
  Ready: yes('Installed', 'it is installed'),
  Booted: no('Diskless', 'it boots from the network every time'),
};

function summarize({ at, kind, message }: Step): NonNullable<MachineStatus['lastStep']> {
  return { at: new Date(at).toISOString(), kind, message: headline(message) };
}

/** A cancellation adds no step, so the last step of a cancelled upgrade would read as if that went on. */
function lastStepOf(store: Store, { box }: Seat, step: Step): MachineStatus['lastStep'] {
  const summary = summarize(step);
  const isCancelled = step.kind === 'upgrading' && !upgradeOf(store, box);
  return isCancelled ? { ...summary, message: `${summary.message}, but the upgrade was cancelled` } : summary;
}

/** The parts of a status that a lost store is refilled from. */
export type RecordsStatus = Pick<MachineStatus, 'install' | 'box' | 'order'>;

export function recordsStatus(store: Store, entry: Identity): RecordsStatus {
  return { ...recordsOf(store, entry), order: orderOf(store, boxOf(store, entry), entry.name) };
}

/** What someone at the hub needs to find out why a boot went wrong. */
function diagnosisOf({ machines }: Source, { active, box }: Seat): Pick<MachineStatus, 'steps' | 'report'> {
  const steps = machines.timeline.recent(active.machine.name);
  const { phase, startedAt = '' } = box.system ?? {};
  const hasFallenBack = failureOf(machines.view, box) !== undefined;
  const failure = machines.timeline.lastOf(active.machine.name, hasFallenBack ? 'halted' : 'failed');
  const isCurrent = failure && (phase === 'Failed' || hasFallenBack) && failure.at >= Date.parse(startedAt);
  const latest = steps.slice(-LIMITS.sharedSteps);
  // A machine that boots again and again would push its failure out.
  const isPushedOut = isCurrent && !latest.some((step) => same(step, failure));
  return {
    steps: (isPushedOut ? [failure, ...latest.slice(1)] : latest).map(summarize),
    report:
      isCurrent && mayShareReport(active.plan, failure.message)
        ? failure.message.slice(-LIMITS.sharedReportLength).replace(/\p{Surrogate}/gu, '')
        : undefined,
  };
}

function systemStatus(view: View, seat: Seat): MachineStatus['system'] {
  const { system } = seat.box;
  const wanted = system?.image && seat.active.plan.spec.image && refOf(wantedBy(seat));
  if (!wanted) return undefined;
  return {
    layout: system.layout ?? 'Plain',
    reason: system.layout ? system.layoutReason : 'it was installed before pxelet had the layout AB',
    current: isFinished(system) ? refOf(system) : undefined,
    wanted,
    previous: system.previous,
    unkept: system.layout === 'AB' ? some(unkeptVolumes(view, seat).slice(0, LIMITS.sharedData)) : undefined,
    freePercent: view.signsOf(seat.box).service?.freePercent,
  };
}

/** Also one that a peer's side of a conflict asks for. */
function askedWipe(store: Store, { active: { plan, machine }, box }: Seat): MachineStatus['wipe'] {
  const request = wipeOfMachine(store, box, machine.name);
  if (!request || request.kind === 'Retire' || plan.spec.policy !== 'Once') return undefined;
  if (request.kind === 'Erase') return { disk: 'every disk' };
  const { image } = plan.spec;
  const disks = store.hardware.of(request.macs)?.disks;
  return { disk: image ? describeTarget(disks, { ...image.disk, ...machine.disk }) : INSTALLERS_CHOICE };
}

const some = <T>(list: T[]): T[] | undefined => (list.length ? list : undefined);

export function machineStatus(source: Source, active: ActiveMachine): MachineStatus {
  const { machines, store } = source;
  const { view } = machines;
  const { name, macs } = active.machine;
  const seat = seatOf(view, active);
  const decision = decide(view, seat);
  const found = machines.foundBy(active);
  // A disk that cannot take the image keeps its request, since nothing was written.
  const phase = found?.isFailure && !found.isWhole ? 'Failed' : phaseOf(view, seat);
  // While pxelet's own installer is at work, its progress is the news.
  const returns = decision.boot === 'retry' && decision.grant.target && phase === 'Installing';
  const boot = decision.boot !== 'retry' ? decision.boot : returns ? 'resume' : 'install';
  const operation = store.operations.get(seat.box.id);
  // A wipe that has been asked for since takes the upgrade's place.
  const isGivenUp = wipeOf(store, seat.box) !== undefined || seat.box.system?.phase === 'Failed';
  const failure = isGivenUp ? undefined : failureOf(view, seat.box);
  const holds: Hold[] = waitsOf(view, seat, decision);
  const [stall, step] = [machines.stalls.of(name, boot !== 'disk'), machines.timeline.last(name)];
  const wipe = boot === 'disk' ? askedWipe(store, seat) : undefined;
  const hold = holds.find((each) => !isOwnHalt(each) && !each.id?.startsWith(FAILURE));
  const halted = failure?.reason ?? operation?.halt?.reason;
  return {
    phase,
    conditions: [
      { type: 'Installed', ...INSTALLED[phase] },
      { type: 'Healthy', ...shownHealth(view, seat) },
      { type: 'UpToDate', ...upToDate(seat) },
    ],
    system: systemStatus(view, seat),
    armed: boot === 'install',
    boot,
    nextBoot: wipe ? `${NEXT_BOOT[boot]}, while ${WIPE_IS_ASKED} and waits` : NEXT_BOOT[boot],
    wipe,
    retirement: requestsOf(store, seat.box).find(isRetirement)?.id,
    waiting: hold?.message ?? (wipe && !halted ? active.blockedReason : undefined),
    warnings: some(warningsOf(view, seat)),
    holds: some(holds),
    data: some(dataOf(view, seat).slice(0, LIMITS.sharedData)),
    restart:
      operation?.managed && operation.step !== 'halted'
        ? { cause: operation.request.kind, step: operation.step }
        : isServiceListening(view, seat.box) && view.signsOf(seat.box).service?.staging
          ? { cause: 'Upgrade', step: 'stage' }
          : undefined,
    halted,
    hardware: store.hardware.of(macs),
    stall,
    lastStep: step && lastStepOf(store, seat, step),
    ...((phase === 'Failed' || stall || failure) && diagnosisOf(source, seat)),
    ...recordsStatus(store, active.machine),
  };
}
