/**
 * The gate's rule on disks: what becomes of a box that reports from pxelet's installer. Each verdict follows from
 * that report and the ledger alone, so either side may die at any point.
 */
import { describeDisk, isBlank } from '../../api/hardware.ts';
import type { DiskHints } from '../../api/image.ts';
import type { Hold } from '../../api/machine.ts';
import { imageId } from '../../api/plan.ts';
import { seatOf } from '../boxes/identity.ts';
import type { ActiveMachine } from '../boxes/machine-index.ts';
import { isOwnStamp, isStampOf, recordOfStamp, type Stamp } from '../boxes/stamp.ts';
import type { Seat } from '../boxes/view.ts';
import { chooseDisk, identityOf } from '../installer/disks.ts';
import type { Misfit } from '../installer/fitness.ts';
import type { HardwareReport, ReportedDisk } from '../installer/report.ts';
import { isUpgrade } from '../requests/requests.ts';
import type { Grant } from '../store/ledger.ts';
import type { Core } from './core.ts';
import { decide, holdsIn, LEAVING, wipeFor, type Wiping } from './decision.ts';
import { NO_LEASE, NO_QUORUM, UNKNOWN_QUORUM } from './gate.ts';
import { isLifted, lasting, passing } from './holds.ts';
import { memberToRemove } from './servers.ts';

export type Admission =
  | { to: 'write'; disk: ReportedDisk }
  | { to: 'erase'; disks: ReportedDisk[] }
  | { to: 'wait' | 'restart' | 'power_off'; reason: string };

/** One report from a listed machine. */
export interface Arrival {
  active: ActiveMachine;
  report: HardwareReport;
  /** The ids by which this site knows its own stamps. */
  sites: string[];
  /** Absent if they have changed in a revision that is not in effect. */
  hints: DiskHints | undefined;
  /** Undefined while the image is being examined, as it is once after an upgrade of the agent. */
  unfitness(disk: ReportedDisk): Misfit[] | undefined;
  /** The keys of the machine's next install. */
  keys(): { seed: string; token: string };
}

/** How often an install that was cut off may start again, beyond `install.attempts`. */
const RETURNS = 3;

const wait = (reason: string): Admission => ({ to: 'wait', reason });
const restart = (reason: string): Admission => ({ to: 'restart', reason });
const NOT_FOR_INSTALLER = restart("this boot needs another image than pxelet's installer");

const targetOf = ({ boot }: HardwareReport, disk: ReportedDisk): Grant['target'] => ({
  ...{ boot, path: disk.path },
  identity: identityOf(disk),
});

/** An install is done when its finished stamp has been read back from the disk. It may be one that no record has. */
function takeStamp(core: Core, active: ActiveMachine, stamp: Stamp): void {
  const { box } = seatOf(core.view, active);
  const { phase, grant } = box.system ?? {};
  const [isNews, record] = [!isStampOf(box, stamp), recordOfStamp(box, stamp)];
  if (!isNews && phase === 'Installing' && grant) return void core.dispatch(box.id, { is: 'installed' });
  // This store is out of date, and another attempt would wipe that system.
  if (isNews && stamp.serial > (grant?.stampedSerial ?? Infinity))
    core.dispatch(box.id, { is: 'overtaken', by: record.system });
  core.learn([record]);
  // An install that never got its steps has left the old system as it was.
  const seat = seatOf(core.view, active);
  if (seat.box.system?.isBroken && decide(core.view, seat).boot !== 'retry')
    core.dispatch(box.id, { is: isStampOf(seat.box, stamp) ? 'found whole' : 'found unwritten' });
}

export function admit(core: Core, arrival: Arrival): Admission {
  const { view } = core;
  const { active, report, sites } = arrival;
  // A NIC may have moved to another box, so the disk must bear a stamp too.
  if (report.disks.some(({ stamp }) => stamp)) core.sawNics(seatOf(view, active).box, report.macs);
  const { box } = seatOf(view, active);
  const isOwn = (stamp: Stamp | undefined): stamp is Stamp =>
    stamp !== undefined && isOwnStamp(view.ledger, box, report.macs, sites, stamp);
  const [own] = report.disks
    .filter(({ stamp }) => isOwn(stamp))
    .sort((a, b) => (b.stamp?.serial ?? 0) - (a.stamp?.serial ?? 0));

  const whole = own?.stamp?.finished ? own.stamp : undefined;
  const isNews = whole && !isStampOf(box, whole);
  if (whole && box.id) takeStamp(core, active, whole);
  const seat = seatOf(view, active);

  const decision = decide(view, seat);
  if (decision.boot === 'retry') return resume(core, seat, report, decision.grant);
  if (decision.boot !== 'disk') {
    if (decision.boot === 'live' || !active.plan.spec.image) return NOT_FOR_INSTALLER;
    const subject = { ...seat, request: decision.request };
    const erases = decision.request.kind === 'Erase';
    if (decision.boot === 'inspect' && (erases || decision.holds.some(({ id }) => id === UNKNOWN_QUORUM)))
      return wait(decision.reason);
    return erases ? erase(core, subject, report) : start(core, subject, arrival, holdsIn(decision), own);
  }

  if (isNews && !box.system && !wipeFor(view, seat)) return restart('its disk holds its install already');
  const { phase, reason } = seat.box.system ?? {};
  const failure = phase === 'Failed' && !whole ? `its install failed: ${reason}. ` : '';
  // A box with nothing to start stays, so that its install can begin without anyone going to it.
  const stays = failure || (decision.holds.length > 0 && isBlank(report.hardware));
  return stays ? wait(failure + decision.reason) : restart(decision.reason);
}

/** What speaks against writing this disk. */
export const DISK_RULES = {
  /** Until a box is known to be this machine's, an install on any of its disks may be someone else's. */
  foreign({ box }: Seat, disk: ReportedDisk, { disks }: HardwareReport, own?: ReportedDisk): Misfit[] {
    return (box.system ? [disk] : disks)
      .filter((one) => one.strangeStamp || (one.stamp?.finished && one.stamp.uid !== own?.stamp?.uid))
      .map((one) => ({
        id: `disk ${identityOf(one)}`,
        reason: `its box holds a pxelet install that is not known as this machine's, on ${describeDisk(one)}`,
      }));
  },
  /** The system disk may have died, and left a data disk as the only one. */
  stamped({ box }: Seat, disk: ReportedDisk, _: HardwareReport, own?: ReportedDisk): Misfit[] {
    const isOwn = disk.stamp !== undefined && disk.stamp.uid === own?.stamp?.uid;
    if (!box.system || isOwn || disk.contents.length === 0) return [];
    const reason = `a reinstall writes only the disk with its stamp or a blank one, and ${describeDisk(disk)} is neither`;
    return [{ id: `disk ${identityOf(disk)}`, reason }];
  },
};

/** If an upgrade's steps never reached the box, the next upgrade may name the image that is still on its disk. */
function unchanged({ active, request }: Wiping, own?: ReportedDisk): Misfit[] {
  const isSame =
    isUpgrade(request) && own?.stamp?.finished && own.stamp.image === imageId(active.plan.assets);
  return isSame
    ? [{ id: 'same image', reason: 'its disk still has this image, which an upgrade would wipe' }]
    : [];
}

function awaitsLeave(core: Core, subject: Wiping): boolean {
  const waits = memberToRemove(core.view, subject) !== undefined && core.view.cluster === 'watched';
  if (waits) core.dispatch(subject.box.id, { is: 'in installer' });
  return waits;
}

/** Every disk of the box. One that cannot be erased waits for a person. */
function erase(core: Core, subject: Wiping, { disks }: HardwareReport): Admission {
  const { active, box, request } = subject;
  if (awaitsLeave(core, subject)) return wait(LEAVING);
  const idOf = (disk: ReportedDisk | undefined): string => `disk ${disk ? identityOf(disk) : 'none'}`;
  const left = disks.filter((disk) => !disk.erased);
  if (left.length > 0) return (core.dispatch(box.id, { is: 'erasing' }), { to: 'erase', disks: left });
  const stuck = disks.find((disk) => disk.erased === 'failed' && !isLifted(request, idOf(disk)));
  if (stuck ?? (disks.length === 0 && !isLifted(request, idOf(undefined)))) {
    const why = stuck ? `${describeDisk(stuck)} cannot be erased` : 'the installer finds no disk to erase';
    const hold = lasting('Disk', idOf(stuck), why, subject);
    core.dispatch(box.id, { is: 'in installer', found: { hold, plan: active.planId, isWhole: false } });
    return wait(hold.message);
  }
  core.dispatch(box.id, { is: 'erased', disks });
  return { to: 'power_off', reason: 'it is retired, and its disks are erased' };
}

const HINTS_CHANGED = 'its disk hints have changed, in a revision that is not in effect yet';

function start(core: Core, subject: Wiping, arrival: Arrival, holds: Hold[], own?: ReportedDisk): Admission {
  const { active, box, request } = subject;
  const { report, hints } = arrival;
  // A system that pxelet's installer did not write has no stamp.
  const isWhole =
    own?.stamp?.finished ??
    report.disks.some(
      ({ stamp, contents }) =>
        (stamp?.finished && arrival.sites.includes(stamp.site ?? '')) ||
        (box.system !== undefined && !box.system.service && contents.length > 0),
    );

  function hold(why: Hold, isFailure?: boolean): Admission {
    const found = { hold: why, plan: active.planId, isWhole, isFailure };
    core.dispatch(box.id, { is: 'in installer', found });
    return isWhole ? restart(why.message) : wait(why.message);
  }
  /** A box that goes back to its disk is looked at again only when someone says so. */
  const again = isWhole ? `. Then run "pxelet reinstall ${active.machine.name}"` : '';

  const [doubt] = isBlank(report.hardware) ? [] : holds;
  // A lack of the Lease is not stored as a finding, which would still hold once the Lease is back.
  if (doubt) return doubt.id === NO_LEASE ? wait(doubt.message) : hold(doubt);
  if (!hints) return hold(passing('Disk', undefined, HINTS_CHANGED));
  const disk = chooseDisk(report.disks, hints, own);
  if (typeof disk === 'string') return hold(lasting('Disk', undefined, disk + again, subject));

  const unfit = arrival.unfitness(disk);
  if (!unfit) return wait('its image is being examined');
  const faults = [
    ...unfit,
    ...unchanged(subject, own),
    ...Object.values(DISK_RULES).flatMap((rule) => rule(subject, disk, report, own)),
  ];
  const fault = faults.find(({ id }) => !isLifted(request, id));
  if (fault?.id) return hold(lasting('Disk', fault.id, fault.reason, subject), false);
  if (fault) return hold(lasting('Disk', undefined, fault.reason + again, subject), true);

  if (awaitsLeave(core, subject)) return wait(LEAVING);
  const target = targetOf(report, disk);
  // A stamp of release 0.1.0 counts as the box's own once this install is on record.
  const stampedSerial = Math.max(
    0,
    ...report.disks.map(({ stamp }) =>
      stamp?.finished && (stamp.uid === own?.stamp?.uid || !stamp.site) ? stamp.serial : 0,
    ),
  );
  core.dispatch(box.id, { is: 'install', ...arrival.keys(), target, stampedSerial, nics: report.macs });
  return { to: 'write', disk };
}

/** The install has begun before: it was cut off, it failed with attempts left, or the answer was lost. */
function resume(core: Core, { box }: Seat, report: HardwareReport, grant: Grant): Admission {
  const { phase, attempts = 0 } = box.system ?? {};
  const fail = (failure: string): Admission => (
    core.dispatch(box.id, { is: 'failed', failure }),
    wait(failure)
  );
  if (!grant.target) return NOT_FOR_INSTALLER;

  const { boot, path, identity } = grant.target;
  const begun = report.disks.find(({ stamp }) => isStampOf(box, stamp));
  const isSameBoot = boot === report.boot;
  const [disk, twin] = begun
    ? [begun]
    : report.disks.filter((one) => identityOf(one) === identity && (!isSameBoot || one.path === path));
  if (!disk || twin) return fail('the disk that its install began on cannot be found again');
  // The write has not begun, so another store may have gone on from there, and cancelled it.
  const wouldWipe = !begun && disk.contents.length > 0;
  if (wouldWipe && core.view.lacksLease && !grant.needsNoLease) return wait(NO_QUORUM);
  if (wouldWipe && grant.attempts === 0)
    return fail(
      'its install had written nothing when the store was restored, and may have been cancelled since',
    );
  if (isSameBoot && !begun && phase === 'Installing') return { to: 'write', disk };

  if (attempts >= grant.attempts + RETURNS)
    return fail(`its install was cut off ${attempts} times, and its disk is half written`);
  core.dispatch(box.id, { is: 'retry', target: targetOf(report, disk) });
  return { to: 'write', disk };
}
