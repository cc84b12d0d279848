/** The steps of an install, from the first byte until its system has shown that it works. */
import type { KnownNode } from '../../api/cluster.ts';
import { contentId, imageId } from '../../api/plan.ts';
import { union } from '../../lib/collections.ts';
import { formatDuration } from '../../lib/units.ts';
import { downMs, isAwaited, isFinished, mayRun } from '../boxes/health.ts';
import { formerBoxes, isSameUuid } from '../boxes/identity.ts';
import { lookalikeOf, nodeOf, oldNodesOf } from '../boxes/nodes.ts';
import { headline } from '../boxes/timeline.ts';
import type { Seat, View } from '../boxes/view.ts';
import { settingsId } from '../plan/settings.ts';
import { type Box, type Grant, requestsOf, type System } from '../store/ledger.ts';
import { isInTime, type Wiping } from './decision.ts';
import { operationFor } from './holds.ts';
import { STILL_UP_MS } from './restart-steps.ts';
import { foundsCluster, hasFounder, wasFounded } from './servers.ts';
import { beginAt, type EventOf, type Transition } from './transition.ts';

const began = (target: Grant['target']): string =>
  target ? `began to write ${target.path}` : 'received the installer';

export const withSystem = (box: Box, change: Partial<System>): Transition => ({
  box: { ...box, system: box.system && { ...box.system, ...change } },
});

/**
 * An entry has got new MACs, and they have shown another UUID. Under `spec.boot` no stamp protects the box that has the
 * old ones, so it keeps a record of its own.
 */
function formerBoxOf({ active, box, request }: Wiping): Box | undefined {
  const { machine, formerUuid: uuid, system } = box;
  const macs = box.macs.filter((mac) => !active.machine.macs.includes(mac));
  if (!uuid || !system || macs[0] !== box.macs[0] || active.plan.spec.image) return undefined;
  return { id: request.id, machine, macs, uuid, system: { ...system, grant: undefined }, ended: [] };
}

/** Spends the request. */
export function beginInstall(view: View, subject: Wiping, event: EventOf<'install'>): Transition {
  const { ledger } = view;
  const { active, box, request } = subject;
  const { plan, planId, machine } = active;
  const { name } = machine;
  const { seed, token, target, stampedSerial, handover, nics = [] } = event;
  const [before, former] = [box.system, formerBoxOf(subject)];
  const namesakes = [box, ...formerBoxes(ledger, name), ...ledger.boxes.with(`host ${name}`)];
  const replaces = request.cause !== 'NewEntry';
  const oldNodes = replaces ? oldNodesOf(view, box, name) : [];
  const { timeout: timeoutMs, attempts } = plan.spec.install;
  const role = plan.spec.k3s?.binary && (machine.role ?? 'agent');
  const founds = foundsCluster(view, subject);
  const system: System = {
    uid: before && !former ? before.uid : request.id,
    hostname: name,
    reinstall: Math.max(active.reinstall, before?.reinstall ?? 0),
    upgrade: Math.max(plan.spec.upgrade, before?.upgrade ?? 0) || undefined,
    serial: Math.max(...namesakes.map((other) => other.system?.serial ?? 0)) + 1,
    phase: 'Installing',
    attempts: 1,
    startedAt: new Date(view.nowMs).toISOString(),
    image: imageId(plan.assets),
    imageBefore: target ? undefined : before?.image,
    content: contentId(plan.assets),
    settings: settingsId(plan, machine),
    role,
    founded: role === 'server' ? founds || wasFounded(view, subject, true) : undefined,
    replaced: before && true,
    oldNode: (
      oldNodes.find((node) => node.name === name) ??
      oldNodes[0] ??
      box.node ??
      lookalikeOf(view, box)
    )?.uid,
    seed,
    isBroken: target && true,
    rejoins: (oldNodes.length > 0 && !plan.spec.k3s && !before?.role) || undefined,
    sinceMs: view.runningMs,
    // An image that has lost its node service may not boot either.
    service: plan.spec.image && before?.service && 'awaited',
    grant: {
      ...{ token, plan: planId, machine: name, macs: machine.macs, installed: active.installed },
      ...{ timeoutMs, attempts, reinstall: request.reinstall, replaces, founds, target, handover },
      stampedSerial,
      upgrade: request.upgrade,
      needsNoLease: view.lacksLease || undefined,
    },
  };
  const operation = operationFor(view, subject);
  const { managed = false, takesDown = false } = operation && !operation.halt ? operation : {};
  return {
    ...beginAt(view, subject, 'install', { managed, takesDown: before !== undefined || takesDown }),
    box: {
      ...{ ...box, system, node: undefined, splitFrom: undefined, formerUuid: undefined },
      // The box is known again by whichever of its NICs someone lists.
      macs: [
        ...box.macs.filter((mac) => !former?.macs.includes(mac)),
        ...nics.filter((mac) => ledger.boxes.with(mac).length === 0),
      ],
      marks: oldNodes.find(({ marks }) => marks)?.marks ?? box.marks,
    },
    former,
    // The install is a restart and an upgrade too.
    ends: union([request], requestsOf(ledger, box)),
    removes: oldNodes.map(({ name, uid }) => ({ name, uid })),
    note: ['installing', `${began(target)} (attempt 1 of ${attempts})`],
  };
}

/**
 * For the installs that began before the Nodes were first listed. Once an installer has reported, a Node of its name
 * may be the new install's own, as on a new k3s server.
 */
export function removeOldNodes(view: View, listed: KnownNode[]): void {
  const { boxes, removals } = view.ledger;
  for (const { name, uid, ready, uuid } of listed) {
    const box = boxes.with(`host ${name}`).find(({ system }) => system?.phase === 'Installing');
    const { grant, replaced, oldNode } = box?.system ?? {};
    // A record from a peer may be out of date. Any Node but the one that it names may be the new install's.
    if (!box?.system || !(grant ? (grant.replaces ?? replaced) : uid === oldNode)) continue;
    // The install may have finished unseen. The Node of a wiped disk does not stay Ready.
    const isBack = ready && (!replaced || !isInTime(view, box.system, STILL_UP_MS));
    const isHere = uuid !== undefined && (uuid === box.uuid || isSameUuid(uuid, box.uuid));
    if (grant && mayRun(box.system) && isHere && (grant.founds || isBack)) continue;
    if (boxes.with(`host ${name}`).some((other) => other.entry && other.id !== box.id)) continue;
    removals.put({ name, uid });
    boxes.put({ ...box, system: { ...box.system, oldNode: uid } });
  }
}

export function retryInstall(box: Box, { target, handover }: EventOf<'retry'>): Transition {
  const { grant, attempts: before = 0 } = box.system ?? {};
  if (!grant) return {};
  const attempts = before + 1;
  const count =
    attempts > grant.attempts ? 'again, after it was cut off' : `(attempt ${attempts} of ${grant.attempts})`;
  const again = {
    attempts,
    grant: { ...grant, target, handover },
    reason: undefined,
    isBroken: target && true,
  };
  return {
    ...withSystem(box, { ...again, phase: 'Installing' }),
    note: ['installing', `${began(target)} ${count}`],
  };
}

/** The counters that the install has used stay used. */
export function giveWay(box: Box, { by }: EventOf<'overtaken'>): Transition {
  const { reinstall = 0, serial = 0 } = box.system ?? {};
  const used = { reinstall: Math.max(reinstall, by.reinstall), serial: Math.max(serial, by.serial ?? 0) };
  return {
    box: { ...box, system: { ...by, ...used } },
    note: ['installed', 'its disk holds a later install, so nothing was written'],
  };
}

export function endHandover(box: Box, { givesBack }: EventOf<'handed over'>): Transition {
  const { grant } = box.system ?? {};
  const attempts = (grant?.attempts ?? 0) + Number(givesBack);
  return withSystem(box, { grant: grant && { ...grant, handover: undefined, attempts } });
}

export function reportInstall(box: Box, event: EventOf<'installed' | 'failed'>): Transition {
  const note: Transition['note'] =
    event.is === 'failed'
      ? ['failed', event.failure]
      : ['installed', 'the installer reported that it is done'];
  // A report may be repeated, and a failure after a success must not allow another attempt.
  if (!box.system?.grant || box.system.phase === 'Installed') return { note };
  return event.is === 'failed'
    ? { ...withSystem(box, { phase: 'Failed', reason: headline(event.failure), isBroken: true }), note }
    : { ...withSystem(box, { phase: 'Installed', reason: undefined }), note };
}

/** Under `spec.image`: it has not been given its node service yet, so a Node on its box is that of the system before. */
const isUnwritten = ({ phase, isBroken, service }: System): boolean =>
  phase === 'Installing' && isBroken === true && service !== undefined;

export function skipped(box: Box): Transition {
  const reason = box.system?.reason ?? 'its installer was cut off before it wrote, so it has its old system';
  const end = { phase: 'Failed', reason, grant: undefined, isBroken: undefined, wasSkipped: true } as const;
  return { ...withSystem(box, end), note: ['failed', reason] };
}

/** Follows a system until it works, and gives up on one whose time is over. */
export function followSystem(view: View, box: Box, seat: Seat | undefined): Transition | undefined {
  const { system } = box;
  if (!system || system.phase === 'Ready' || system.wasSkipped) return undefined;
  if (nodeOf(view, box)?.ready) {
    if (isUnwritten(system)) return isInTime(view, system, STILL_UP_MS) ? undefined : skipped(box);
    const ready = { phase: 'Ready', reason: undefined, grant: undefined, neverJoined: undefined } as const;
    const founded = system.founded === false || system.founded;
    return { ...withSystem(box, { ...ready, founded }), note: ['ready', 'its Node is Ready'] };
  }
  // It was installed beside the founder, whose own record goes when that is retired.
  if (system.founded === false && seat && isFinished(system) && hasFounder(view))
    return withSystem(box, { founded: true });

  const { install } = seat?.active.plan.spec ?? {};
  // A record that came from a peer has no grant, so the plan says how long it may take.
  const timeoutMs = system.grant?.timeoutMs ?? (system.phase === 'Installing' ? install?.timeout : undefined);
  if (timeoutMs !== undefined && system.sinceMs === undefined)
    return withSystem(box, { sinceMs: view.runningMs });
  if (timeoutMs !== undefined && !isInTime(view, system, timeoutMs)) {
    if (system.phase !== 'Installing') return withSystem(box, { grant: undefined });
    const reason = `the installer did not report within ${formatDuration(timeoutMs)}`;
    return { ...withSystem(box, { phase: 'Failed', reason, grant: undefined }), note: ['failed', reason] };
  }
  const isLate = seat && isAwaited(view, seat) && downMs(view, box) >= (install?.joinTimeout ?? Infinity);
  return isLate && !system.neverJoined ? withSystem(box, { neverJoined: true }) : undefined;
}
