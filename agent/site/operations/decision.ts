/** The one answer to "what does this machine boot now?", for DHCP, TFTP and HTTP alike. */
import type { Hold, Phase } from '../../api/machine.ts';
import { sharesMac } from '../../lib/mac.ts';
import { downMs } from '../boxes/health.ts';
import { formerBoxes } from '../boxes/identity.ts';
import { nodeOf, oldNodesOf } from '../boxes/nodes.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isTakenBack, whyUnasked } from '../requests/counters.ts';
import { isExempt } from '../requests/fences.ts';
import { wipeOfMachine } from '../requests/requests.ts';
import type { Grant, System, WipeRequest } from '../store/ledger.ts';
import { DEAD_MS } from './dead.ts';
import {
  holdsOf,
  INHERITED,
  isLiveNode,
  K3S_AWAY,
  NO_LEASE,
  NO_QUORUM,
  UNKNOWN_QUORUM,
  UNWRITABLE,
} from './gate.ts';
import { isLifted, lasting, operationFor, passing } from './holds.ts';
import { memberToRemove, standingOf } from './servers.ts';

export type Decision =
  /** The policy Always. */
  | { boot: 'live' }
  | { boot: 'install'; request: WipeRequest }
  /** pxelet's installer looks at the disks, and writes only if they are blank. Or it waits there for k3s. */
  | { boot: 'inspect'; request: WipeRequest; holds: Hold[]; reason: string }
  /** A further attempt at the install that has begun. */
  | { boot: 'retry'; grant: Grant }
  /** `holds`: something was asked of the machine, and the reason says why it does not happen. */
  | { boot: 'disk'; reason: string; holds: Hold[] };

export type Wiping = Seat & { request: WipeRequest };

export const isArmed = ({ boot }: Decision): boolean => boot === 'install' || boot === 'retry';

export const holdsIn = (decision: Decision): Hold[] => ('holds' in decision ? decision.holds : []);

const toDisk = (reason: string): Decision => ({ boot: 'disk', reason, holds: [] });

const held = (holds: Hold[]): Decision => ({ boot: 'disk', reason: holds[0]?.message ?? '', holds });

/** The machine's open wipe, unless only a peer's copy asks for it. */
export function wipeFor({ ledger }: View, { active, box }: Seat): WipeRequest | undefined {
  const open = wipeOfMachine(ledger, box, active.machine.name);
  return open?.proposed ? undefined : open;
}

/** The wipe that the machine's next install would carry out, whether or not it may start now. */
export function pendingWipe(view: View, seat: Seat): WipeRequest | undefined {
  const request = wipeFor(view, seat);
  return request && seat.active.machine.macs.every((mac) => request.macs.includes(mac)) ? request : undefined;
}

export function decide(view: View, seat: Seat): Decision {
  const { active, box } = seat;
  if (active.plan.spec.policy === 'Always') return decideDiskless(view, seat);

  const request = wipeFor(view, seat);
  if (request) return decideWipe(view, { ...seat, request });
  const unasked = whyUnasked(active, box);
  if (unasked && !view.canRecord) return held([passing('Plan', undefined, UNWRITABLE)]);
  if (unasked) return held([lasting('Box', undefined, active.blockedReason ?? unasked, seat)]);
  const { system } = box;
  return system?.phase === 'Installing' || system?.phase === 'Failed'
    ? decideRetry(view, seat, system)
    : toDisk('it is installed');
}

function decideWipe(view: View, subject: Wiping): Decision {
  const { active, box, request } = subject;
  const { image } = active.plan.spec;
  const holds = holdsOf(view, subject);
  // The request is for the box that the entry had, where no confirmation of this machine reaches it.
  if (request.box !== box.id && !pendingWipe(view, subject)) return held(holds.filter(({ id }) => !id));
  // An erasure that has begun is finished whatever has come up since, unless another agent may have finished it.
  if (image && operationFor(view, subject)?.step === 'erase') {
    const doubt = holds.find(({ id }) => id === NO_LEASE);
    return doubt ? { boot: 'inspect', request, holds, reason: doubt.message } : { boot: 'install', request };
  }
  if (request.kind === 'Retire') return holds.length ? held(holds) : toDisk('it is being retired');
  const first = holds[0] ?? PREPARATIONS.drain(view, subject) ?? PREPARATIONS.leave(view, subject);
  if (!first) return { boot: 'install', request };
  if (holds.length === 0) return held([first]);

  // A blank disk may be installed despite these holds, unless that would delete a Ready Node.
  const isDoubted =
    !request.found &&
    !(request.kind === 'Erase' && request.inherited) &&
    holds.every(({ id }) => id === INHERITED || (id === NO_LEASE && !box.system)) &&
    !oldNodesOf(view, box, active.machine.name).some(({ ready }) => ready);
  const [only, another] = holds.filter(({ id }) => id !== NO_LEASE);
  const waits = only?.id === UNKNOWN_QUORUM && !another && awaitsFailover(view, subject);
  return image && (isDoubted || waits)
    ? { boot: 'inspect', request, holds, reason: first.message }
    : held(holds);
}

/** How long the agent may take to turn to another API server. */
export const FAILOVER_MS = 60_000;

/**
 * A server that goes down for its install may be the one that the agent was talking to, so its box waits in the
 * installer for a while. If k3s stays away, the others may need this member, and the box boots its disk.
 */
const awaitsFailover = (view: View, subject: Wiping): boolean =>
  isPastDrain(view, subject) && view.cluster === 'away' && view.awayMs < FAILOVER_MS;

/** The image may be an installer, so whatever holds back installs also spares an installed disk. */
function decideDiskless({ ledger, fence, lacksLease }: View, seat: Seat): Decision {
  const { active, box } = seat;
  if (!box.system && formerBoxes(ledger, active.machine.name).length === 0) return { boot: 'live' };
  if (active.blockedReason) return held([lasting('Plan', undefined, active.blockedReason, seat)]);
  if (lacksLease) return held([passing('Unverified', undefined, NO_QUORUM)]);
  return fence && !isExempt(ledger, active.plan.name)
    ? held([lasting('Unverified', 'fence', fence, seat)])
    : { boot: 'live' };
}

/**
 * Whether the machine's etcd member must go before its box does. pxelet's installer waits for that, but another
 * installer does not, and without a majority of other members nothing can remove it once the box is down.
 */
export function leavesFirst(view: View, seat: Seat): boolean {
  const standing = memberToRemove(view, seat) && standingOf(view, seat, true);
  return standing?.is === 'member' && (!seat.active.plan.spec.image || !standing.hasMajority);
}

/** A member that is gone for good is removed without anyone restarting it. */
export function hasGoneForGood(view: View, seat: Seat): boolean {
  const member = memberToRemove(view, seat);
  if (!member || member.ready) return false;
  return member !== nodeOf(view, seat.box) || downMs(view, seat.box) >= DEAD_MS;
}

export const DRAIN = 'drain';
export const LEAVE = 'leave';
export const LEAVING = 'its etcd member is being removed';
export const NO_DRAIN = passing('Drain', DRAIN, `it cannot be drained: ${K3S_AWAY}`);

function isPastDrain(view: View, subject: Wiping): boolean {
  const { step } = operationFor(view, subject) ?? {};
  return step === 'leave' || step === 'restart';
}

/** What must happen between the gate and the installer. */
export const PREPARATIONS = {
  drain(view: View, subject: Wiping): Hold | undefined {
    const { active, request } = subject;
    const isDrained = isPastDrain(view, subject) || isLifted(request, DRAIN);
    const drains = active.plan.spec.install.restart || request.kind === 'Erase';
    if (!drains || isDrained || !isLiveNode(view, subject)) return undefined;
    if (view.cluster !== 'watched') return NO_DRAIN;
    return passing(
      'Drain',
      DRAIN,
      `it is ${request.kind === 'Erase' ? 'erased' : 'installed'} after its drain`,
    );
  },
  leave(view: View, subject: Wiping): Hold | undefined {
    if (!leavesFirst(view, subject)) return undefined;
    if (operationFor(view, subject) ?? isLifted(subject.request, LEAVE))
      return passing('Quorum', undefined, LEAVING);
    const { name } = subject.active.machine;
    const message = `its etcd member must be removed first: switch its old system off, or run "pxelet restart ${name}" or "pxelet confirm ${name}"`;
    return { rule: 'Quorum', id: LEAVE, message, passing: false };
  },
};

/** Timeouts count the agent's running time, by a clock that cannot jump. */
export const isInTime = (view: View, system: System, timeoutMs: number): boolean =>
  view.runningMs - (system.sinceMs ?? view.runningMs) < timeoutMs;

/**
 * A site that was off for a week must not hand a silent, finished machine its installer again. A clock that has
 * gone back says nothing about how long it was off.
 */
function mayRetry(view: View, system: System, { timeoutMs, attempts }: Grant): boolean {
  const agoMs = view.nowMs - Date.parse(system.startedAt ?? '');
  const isRecent = (system.sinceMs ?? 0) > view.startedMs || (agoMs >= 0 && agoMs < timeoutMs);
  return system.attempts < attempts && isInTime(view, system, timeoutMs) && isRecent;
}

function decideRetry(view: View, { active, box }: Seat, system: System): Decision {
  const { grant } = system;
  const { macs } = active.machine;
  // pxelet's own installer looks at the disk before it writes, so an install that was cut off may return to it.
  const mayReturn = grant?.target && system.phase === 'Installing' && isInTime(view, system, grant.timeoutMs);
  if (!grant || !(mayReturn || mayRetry(view, system, grant)))
    return toDisk('its install has no attempts or time left: "pxelet reinstall" allows another');
  if (isTakenBack(active, grant.reinstall)) return toDisk('its reinstall was cancelled');
  if (grant.isWithdrawn) return toDisk('its upgrade was cancelled: "pxelet reinstall" installs it');
  if (active.installed && !grant.installed) return toDisk('its entry now has "installed: true"');
  if (!sharesMac(macs, grant.macs) || macs.some((mac) => !box.macs.includes(mac)))
    return toDisk('its MACs are not those of the box whose install began');
  // Only pxelet's installer looks at the disk first.
  if (view.lacksLease && !grant.needsNoLease && !grant.target) return toDisk(NO_QUORUM);
  return active.blockedReason ? toDisk(active.blockedReason) : { boot: 'retry', grant };
}

export function phaseOf(view: View, seat: Seat): Phase {
  const { active, box } = seat;
  if (active.plan.spec.policy === 'Always') return view.hasBooted(active.machine.name) ? 'Booted' : 'Pending';
  if (pendingWipe(view, seat)?.kind === 'Install') return 'Pending';
  return box.system?.phase ?? (active.installed ? 'Installed' : 'Pending');
}
