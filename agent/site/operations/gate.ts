/**
 * The gate: whether a request may take a box out of service. A restart by the agent and a network boot both ask here,
 * so a power cut cannot get round it. Each rule gives a hold, or nothing.
 */
import type { Hold } from '../../api/machine.ts';
import { imageId } from '../../api/plan.ts';
import { isOpen, nextOpening } from '../../api/window.ts';
import { digest } from '../../lib/json.ts';
import { counted, listed } from '../../lib/words.ts';
import { isAwaited, isFinished, isInService, isTakenOut, liveNodeOf, mayRun } from '../boxes/health.ts';
import { boxesWith, formerBoxes, seatsOf, twinOf } from '../boxes/identity.ts';
import {
  hasSeenVolumes,
  hostOf,
  nodeNamed,
  nodeOf,
  rivalOf,
  strayNodesOf,
  volumesOn,
} from '../boxes/nodes.ts';
import { remembered, type Seat, type View } from '../boxes/view.ts';
import { furtherKept } from '../plan/layout.ts';
import { isInEffect } from '../requests/counters.ts';
import { isRetirement, isUpgrade, isWipe, requestsOf, wipeOf } from '../requests/requests.ts';
import type { Operation, Request, UpgradeRequest, WipeRequest } from '../store/ledger.ts';
import { whyNotDead } from './dead.ts';
import { foundsCluster, serverAway, serverSeats, standingOf, versionFault } from './servers.ts';
import { datastoreMinor, FAILURE, failureOf, isOneWay, snapshotOf, wantedBy } from './upgrades.ts';

/** A request, with the machine and the box that it is for. */
export interface Subject extends Seat {
  request: Request;
}

/** The box's operation, if that carries out this request. */
export function operationFor({ ledger }: View, { box, request }: Subject): Operation | undefined {
  const operation = ledger.operations.get(box.id);
  return operation?.request.id === request.id ? operation : undefined;
}

type Rule = (view: View, subject: Subject) => Hold | undefined | false;

export const UNWRITABLE = 'the store cannot be written, so an install could not be recorded';
export const K3S_AWAY = 'k3s is unreachable, or the agent lacks the right to watch Nodes';
export const OUTDATED = "its PXE's newest revision is not in effect yet";
/** A time server may set the clock back a little. */
const CLOCK_SLACK_MS = 10 * 60_000;

/** A hold that can end by itself. */
export const passing = (rule: Hold['rule'], id: string | undefined, message: string): Hold => ({
  ...{ rule, id, message },
  passing: true,
});

/** A hold that needs a person. With an id, its message says how to lift it. */
export function lasting(rule: Hold['rule'], id: string | undefined, why: string, { active }: Seat): Hold {
  const message = id ? `${why}: "pxelet confirm ${active.machine.name}" goes ahead anyway` : why;
  return { rule, id, message, passing: false };
}

export const OWN_RESTART = passing(
  'Turn',
  'own restart',
  'an earlier restart of this machine must end first',
);

const changesSystem = <T extends Pick<Request, 'kind'>>(
  request: T,
): request is T & (WipeRequest | UpgradeRequest) => request.kind === 'Upgrade' || isWipe(request);

const plan: Rule = (view, subject) => {
  const { active, box, request } = subject;
  if (!view.canRecord) return passing('Plan', undefined, UNWRITABLE);
  if (active.blockedReason) return lasting('Plan', undefined, active.blockedReason, subject);
  // A reinstall would put an outdated image on the disk.
  const isOutdated =
    changesSystem(request) && (!isInEffect(active, request) || (box.system && active.outdated));
  return isOutdated && passing('Plan', undefined, OUTDATED);
};

const sameBox: Rule = ({ ledger }, subject) => {
  const { active, box, request } = subject;
  const { name, macs } = active.machine;
  const strangers = isWipe(request) ? macs.filter((mac) => !request.macs.includes(mac)) : [];
  if (!isWipe(request) || strangers.length === 0) return undefined;
  const remedy =
    boxesWith(ledger, macs).length > 1
      ? 'these are two boxes, so take one out'
      : `"pxelet ${(box.system ?? box.declined) === undefined ? 'confirm' : 'reinstall'} ${name}" wipes that one`;
  const why = `its install was asked for the box ${request.macs.join(', ')}, and its entry now names ${strangers.join(', ')}`;
  return lasting('Box', undefined, `${why}: ${remedy}`, subject);
};

const fence: Rule = (view, subject) => {
  const { request, box } = subject;
  if (!view.fence) return undefined;
  // A server that takes another's place may have had a cluster, of which only the unread peer knows.
  const replaces = isWipe(request) && request.cause !== 'NewEntry' && !box.system;
  if (replaces && foundsCluster(view, subject))
    return lasting('Unverified', 'fence', `it would found a new cluster, but ${view.fence}`, subject);
  return request.inherited && lasting('Unverified', 'fence', view.fence, subject);
};

/** The request may have been cancelled, or carried out, by a store that is lost. A blank disk is installed anyway. */
export const INHERITED = 'inherited';
const inherited: Rule = (view, subject) => {
  const { request, box } = subject;
  if (!isWipe(request)) {
    const what = request.kind.toLowerCase();
    const why = `its ${what} was asked for before this store was created or restored, and may have been done or cancelled since`;
    const id = request.kind === 'Upgrade' ? 'inherited upgrade' : INHERITED;
    return request.inherited && lasting('Unverified', id, why, subject);
  }
  const { system } = box;
  // A `spec.boot` installer may never have run, and this upgrade goes back to the image that it was to replace.
  const isInDoubt = isUpgrade(request) && !isFinished(system) && mayRun(system);
  if (isInDoubt && system?.imageBefore === imageId(subject.active.plan.assets)) {
    const why = 'its last install never reported, so it may still have this image';
    return lasting('Unverified', 'unreported', why, subject);
  }
  // A first install that no earlier store has seen is that of a new site.
  if (!request.inherited || !(box.system ?? request.wasOpen ?? request.inherited === 'backup'))
    return undefined;
  const why =
    request.inherited === 'backup'
      ? `only the backup or the old store asks for its ${NOUNS[request.kind] ?? 'retirement'}, which may have been cancelled or carried out since`
      : 'its install was asked for before this store was created or restored, and may have been cancelled or carried out since';
  const founds = foundsCluster(view, subject) ? ', and it would found a new cluster' : '';
  return lasting('Unverified', INHERITED, why + founds, subject);
};

/** The agent that has the Lease may have cancelled the request, or carried it out. A blank disk is installed anyway. */
export const NO_LEASE = 'no lease';
export const NO_QUORUM =
  'k3s is unreachable, so this agent has no Lease and cannot tell what another has done meanwhile';
const lease: Rule = (view, subject) => {
  if (!view.lacksLease) return undefined;
  // k3s goes away with its only server, and no other agent can have had the Lease since.
  const isLast = isWipe(subject.request) && standingOf(view, subject, true).is === 'only server';
  if (isLast && view.hadLease) return undefined;
  const why = `its ${subject.request.kind.toLowerCase()} waits, because ${NO_QUORUM}`;
  return { ...lasting('Unverified', NO_LEASE, why, subject), passing: true };
};

const twin: Rule = (view, subject) => {
  const { request, box } = subject;
  const other = isWipe(request) && twinOf(view.ledger, box);
  // A command asks for the wipe of whatever the box holds, but would leave a Node and an etcd member behind.
  if (!other || (request.command && !box.splitFrom && !nodeOf(view, other))) return undefined;
  const why = box.splitFrom
    ? `its MAC was listed as a NIC of the installed box of ${other.machine}`
    : `its box has the UUID of ${other.machine}, which is installed and no longer listed`;
  return lasting('Unverified', 'twin', why, subject);
};

/** k3s would refuse the new install for as long as another machine's box has the Node of its name, and a wipe deletes its own. */
const name: Rule = (view, subject) => {
  const { active, box, request } = subject;
  const rival = isWipe(request) && !isLifted(request, 'rival') && rivalOf(view, box);
  if (rival)
    return lasting('Unverified', 'rival', `its Node may run on the box of ${rival.machine}`, subject);
  const node = nodeNamed(view, active.machine.name);
  const host = node && isWipe(request) && (!request.command || box.system) && hostOf(view.ledger, node);
  if (!host || host.id === box.id || !host.entry) return undefined;
  return lasting('Unverified', 'name', `the Node of its name runs on the box of ${host.machine}`, subject);
};

/** If the box may be an installed one seen through another NIC, that one's data is at risk. */
function atWorst<T extends Seat>({ ledger }: View, seat: T): T {
  const box = twinOf(ledger, seat.box);
  return box ? { ...seat, box } : seat;
}

/** What a wipe of the machine would lose, in words. */
export function dataOf(view: View, listedSeat: Seat): string[] {
  if (view.reportedData) return view.reportedData.get(listedSeat.active.machine.name) ?? [];
  const seat = atWorst(view, listedSeat);
  const isListedServer = seat.active.machine.role === 'server';
  const isOnlyServer = standingOf(view, seat, true).is === 'only server';
  return [
    ...(isOnlyServer ? ['the cluster, whose only k3s server it is'] : []),
    ...volumesOn(view, seat.box),
    ...strayNodesOf(view, seat.box)
      .filter(({ name, server }) => (server && isListedServer) || view.ledger.volumes.with(name).length > 0)
      .map(({ name }) => `the data of the Node ${name}, if that runs on this box`),
  ];
}

/** cloud-init takes each new system for a new machine. Only its own `disk_setup` can be turned off. */
const FORMATS_DISKS =
  /\b(mkfs|mke2fs|wipefs|sgdisk|sfdisk|parted|pvcreate|luksFormat|blkdiscard|zpool create)\b/;

/** The volumes that an upgrade in place would leave behind in the old slot. */
export function unkeptVolumes(view: View, { active: { plan, machine }, box }: Seat): string[] {
  if (view.reportedUnkept) return view.reportedUnkept.get(machine.name) ?? [];
  const kept = [...(box.system?.kept ?? []), ...furtherKept(plan.spec, machine)];
  return volumesOn(view, box, kept).map((volume) => `${volume}, which is outside image.keep`);
}

/** What an upgrade in place would lose. */
export function unkeptOf(view: View, seat: Seat): string[] {
  const [command] = FORMATS_DISKS.exec(seat.active.plan.spec.image?.cloudInit ?? '') ?? [];
  return [
    ...unkeptVolumes(view, seat),
    ...(command ? [`what "${command}" in cloudInit overwrites when it runs again`] : []),
  ];
}

export function lossOf(view: View, subject: Subject): string[] {
  if (subject.request.kind === 'Upgrade') return unkeptOf(view, subject);
  return isWipe(subject.request) ? dataOf(view, subject) : [];
}

const NOUNS: Partial<Record<Request['kind'], string>> = { Install: 'install', Upgrade: 'upgrade' };

const data: Rule = (view, subject) => {
  const lost = lossOf(view, subject);
  // A drain may take a volume away, and what is left needs no new confirmation.
  if (lost.every((loss) => isLifted(subject.request, loss))) return undefined;
  const why = `its ${NOUNS[subject.request.kind] ?? 'retirement'} would lose ${listed(lost)}`;
  return lasting('Data', `data ${digest(lost).slice(0, 8)}`, why, subject);
};

const unseenData: Rule = (view, subject) => {
  const { active, box, request } = subject;
  if (!changesSystem(request) || !view.hasCluster || hasSeenVolumes(view)) return undefined;
  if (!box.node && !(active.plan.spec.k3s && mayRun(box.system))) return undefined;
  const why =
    view.cluster === 'watched'
      ? 'it may hold a volume, and the agent lacks the right to list volumes, which "pxelet setup" grants'
      : "the agent has not seen the cluster's volumes yet, and it may hold one";
  return lasting('Data', 'unseen data', why, subject);
};

export const UNKNOWN_QUORUM = 'unknown quorum';
const quorum: Rule = (view, subject) => {
  const wipes = isWipe(subject.request);
  const standing = standingOf(view, wipes ? atWorst(view, subject) : subject, wipes);
  if (standing.is === 'no server' || standing.is === 'only server' || view.reportedData) return undefined;
  const away = serverAway(view, subject);
  // Confirming this hold does not accept a loss of quorum, so the checks below still apply.
  if (away && !isLifted(subject.request, `server ${away}`))
    return passing('Quorum', `server ${away}`, `the k3s server ${away} is not back yet`);
  // A member that is down already costs nothing more by a restart.
  if (!wipes && !isInService(view, subject)) return undefined;
  if (standing.is === 'unknown') {
    const why = "it is a k3s server, and the agent cannot see whether the others keep etcd's quorum";
    return view.cluster === 'away'
      ? passing('Quorum', UNKNOWN_QUORUM, `${why}: ${K3S_AWAY}`)
      : lasting('Quorum', UNKNOWN_QUORUM, why, subject);
  }
  const { members, unhealthy, hasMajority, node } = standing;
  // Servers without etcd share a database, and one of them is enough.
  if (hasMajority || (!node.member && unhealthy.length < members - 1)) return undefined;
  if (!wipes && members === 2 && unhealthy.length === 0) return undefined;
  const ailing = unhealthy.length ? `, and ${listed(unhealthy)} is not healthy` : '';
  const why = `etcd would lose its quorum: it has ${counted(members, 'member')}${ailing}`;
  return lasting('Quorum', `quorum ${unhealthy.join()}`.trim(), why, subject);
};

const version: Rule = (view, subject) => {
  const { active, box, request } = subject;
  if (!changesSystem(request) || isRetirement(request)) return undefined;
  const { k3sVersion } = active.plan;
  // The datastore stays, so its own version counts too.
  const own = request.kind === 'Upgrade' ? datastoreMinor(box) : undefined;
  const steps = own === undefined ? 0 : (wantedBy(subject).minor || own) - own;
  if (steps < 0) {
    const why = `k3s ${k3sVersion} must not open a datastore of v1.${own}, so first stop k3s there and restore its snapshot ${snapshotOf(wantedBy(subject).minor)}`;
    // The newer k3s opens the datastore again at its next start, so the confirmation is for this boot.
    return lasting('Version', `restored ${k3sVersion} ${view.signsOf(box).service?.boot}`, why, subject);
  }
  const fault =
    steps > 1
      ? `k3s ${k3sVersion} skips a minor version: its datastore is of v1.${own}`
      : (box.system !== undefined || active.machine.role === 'server') && versionFault(view, subject);
  return !!fault && lasting('Version', `version ${k3sVersion}`, fault, subject);
};

export type Finding = NonNullable<WipeRequest['found']>;

/** What the installer has found against the request, under the plan that is served, unless that is confirmed. */
export const findingOf = ({ active }: Seat, request: WipeRequest): Finding | undefined =>
  request.found?.plan === active.planId && !isLifted(request, request.found.hold.id)
    ? request.found
    : undefined;

/** What the installer found when it last looked. A box without a whole system stays in it, and is looked at again. */
const disk: Rule = (_, { active, request }) =>
  isWipe(request) && request.found?.isWhole && request.found.plan === active.planId && request.found.hold;

/** What only pxelet's installer and node service can do, and what only a reinstall can change. */
const means: Rule = (view, subject) => {
  const { active, box, request } = subject;
  const { name, role = 'agent' } = active.machine;
  const { image, k3s, network } = active.plan.spec;
  if (request.kind === 'Erase' && !image)
    return lasting('Disk', undefined, 'only the installer of spec.image can erase its disks', subject);
  if (request.kind !== 'Upgrade') return undefined;
  const { member, address } = nodeOf(view, box) ?? {};
  const fixed = network?.subnet && active.machine.address;
  const why = [
    !image && 'its PXE has no spec.image any more',
    box.system?.role &&
      box.system.role !== (k3s?.binary && role) &&
      `it was installed as a k3s ${box.system.role}`,
    member && address && fixed && fixed !== address && `etcd knows it by the address ${address}`,
  ].find(Boolean);
  const message = `it cannot be upgraded in place, since ${why}: "pxelet reinstall ${name}" wipes it`;
  return !!why && lasting('Disk', undefined, message, subject);
};

const halted = (id: string, message: string): Hold => ({ rule: 'Halt', id, message, passing: false });

/** A system that has failed is not tried again until someone asks. */
const failure: Rule = (view, { box, request }) => {
  const failed = request.kind === 'Upgrade' && failureOf(view, box);
  return failed && halted(`${FAILURE} ${failed.attempt}`, `its upgrade is halted: ${failed.reason}`);
};

interface Tally {
  /** Why each machine halts the others. */
  halts: Map<string, string>;
  /** Out of service by the agent's doing. */
  taken: string[];
  /** Out of service for any reason. */
  down: string[];
  /** The installer has found something against their wipe, and has sent them back to their disks. */
  sentBack: Seat[];
}

/** Whether the machine has been in service, and is not now. */
function isMissed(view: View, seat: Seat): boolean {
  const { active, box } = seat;
  const { name } = active.machine;
  if (isInService(view, seat)) return false;
  if (active.plan.spec.policy === 'Always') return view.hasBooted(name);
  const { phase, oldNode, attempts } = box.system ?? {};
  if (phase) return phase === 'Ready' || oldNode !== undefined || attempts === 0;
  // Its box is being replaced.
  return formerBoxes(view.ledger, name).some((former) => former.node && !nodeOf(view, former)?.ready);
}

function tallyOf(view: View, pxe: string): Tally {
  const tally: Tally = { halts: new Map(), taken: [], down: [], sentBack: [] };
  for (const seat of seatsOf(view, view.index.byPxe.get(pxe))) {
    const { name } = seat.active.machine;
    const { system } = seat.box;
    const operation = view.ledger.operations.get(seat.box.id);
    const awaited = isAwaited(view, seat);
    // Whatever kept one machine from its new image would probably keep the next too.
    if (operation?.halt && operation.takesDown && changesSystem(operation.request))
      tally.halts.set(name, `restarts are halted at ${name}`);
    if (system?.phase === 'Failed' && operation?.step !== 'erase' && operation?.step !== 'unlist')
      tally.halts.set(name, `reinstalls are halted, because ${name} has failed`);
    if (awaited && system?.neverJoined && system.attempts > 0)
      tally.halts.set(name, `reinstalls are halted, because ${name} has not joined`);

    if (failureOf(view, seat.box)?.wasTried)
      tally.halts.set(name, `upgrades are halted, because ${name} has fallen back`);

    const isTaken = isTakenOut(view, seat);
    if (isTaken) tally.taken.push(name);
    if (isTaken || operation?.halt?.isDown || isMissed(view, seat)) tally.down.push(name);
    else if (system?.service && wipeOf(view.ledger, seat.box)?.found?.isWhole) tally.sentBack.push(seat);
  }
  return tally;
}

const tallyFor = (view: View, { active: { plan } }: Seat): Tally =>
  remembered(view, `tally ${plan.name}`, () => tallyOf(view, plan.name));

/** Whether an operation is past turning back: its box has left the cluster, or has been told to restart. */
function hasBegun({ ledger }: View, { step, halt, managed, node, sent, taken }: Operation): boolean {
  if (halt || step === 'drain') return false;
  if (step === 'trial') return taken === true;
  if (step !== 'restart' || !managed) return true;
  return node ? sent > 0 || ledger.nodes.get(node.name)?.uid !== node.uid : taken === true;
}

/** Whether the request takes down a system that works, or might. */
function takesTurn(view: View, subject: Subject): boolean {
  const { box, request } = subject;
  const operation = operationFor(view, subject);
  if (operation && hasBegun(view, operation)) return false;
  if (changesSystem(request)) return box.system !== undefined;
  return request.kind === 'Restart' && isInService(view, subject);
}

/** Whether the box's last install has failed or is unfinished. Reinstalling it takes nothing more down, and ends a halt. */
function isBroken(view: View, seat: Seat): boolean {
  const { phase, neverJoined, replaced } = seat.box.system ?? {};
  if (phase === 'Failed' || phase === 'Installing') return true;
  return isAwaited(view, seat) && !!(neverJoined ?? replaced);
}

/** An install that has not reported may have finished all the same. */
const isKnownBroken = (view: View, seat: Seat): boolean =>
  isBroken(view, seat) && (isFinished(seat.box.system) || !mayRun(seat.box.system));

const OWN_HALT = 'own halt';

/** Each halt needs a confirmation of its own. */
export const ownHaltId = ({ sinceMs }: Operation): string => `${OWN_HALT} ${sinceMs}`;

/** The rule Halt also holds a machine for another's halt, so only the id tells the two apart. */
export const isOwnHalt = ({ id = '' }: Hold): boolean => id.startsWith(OWN_HALT);

const halt: Rule = (view, subject) => {
  const own = view.ledger.operations.get(subject.box.id);
  if (own?.halt) return halted(ownHaltId(own), `its restart is halted: ${own.halt.reason}`);
  if (!takesTurn(view, subject) || isBroken(view, subject)) return undefined;
  // A wipe takes the place of the machine's own upgrade that has failed.
  const spared = isWipe(subject.request) && subject.active.machine.name;
  const [name, message] = [...tallyFor(view, subject).halts].find(([other]) => other !== spared) ?? [];
  return message !== undefined && halted(`halt ${name}`, message);
};

/** The time of the store's last record, if the agent's clock is earlier. */
export function recordAheadOfClock({ nowMs, ledger }: View): number | undefined {
  const latest = Number(ledger.facts.get('latestMs') ?? 0);
  return nowMs < latest - CLOCK_SLACK_MS ? latest : undefined;
}

const window: Rule = (view, subject) => {
  const { window } = subject.active.plan.spec.install;
  if (!window || !takesTurn(view, subject)) return undefined;
  const [now, latest] = [view.nowMs, recordAheadOfClock(view)];
  const time = (ms: number): string => new Date(ms).toISOString();
  if (latest !== undefined) {
    const why = `the agent's clock is earlier than its last record, of ${time(latest)}, so no install window opens`;
    return lasting('Clock', 'window', why, subject);
  }
  if (isOpen(window, now)) return undefined;
  const opening = nextOpening(window, now);
  const until = opening ? ` until ${time(opening)}` : '';
  return passing('Window', 'window', `the install window is closed${until}`);
};

/** Whether the node service has yet to report after the box's last network boot. */
function isStarting(view: View, { active, box }: Seat): boolean {
  const { netboot, service } = view.signsOf(box);
  if (!netboot || netboot.atMs <= (service?.atMs ?? -1)) return false;
  return view.runningMs - netboot.atMs < active.plan.spec.install.joinTimeout;
}

const turn: Rule = (view, subject) => {
  const { active, box, request } = subject;
  const operation = view.ledger.operations.get(box.id);
  if (isWipe(request) && operation && !isWipe(operation.request) && operation.step !== 'halted')
    return OWN_RESTART;
  if (!takesTurn(view, subject) || isKnownBroken(view, subject)) return undefined;
  const { maxUnavailable } = active.plan.spec.install;
  const { taken, down, sentBack } = tallyFor(view, subject);
  const starting = sentBack.filter((seat) => isStarting(view, seat)).map((seat) => seat.active.machine.name);
  // Machines that are all down would otherwise wait for each other.
  const away = (isInService(view, subject) ? [...down, ...starting] : taken).filter(
    (other) => other !== active.machine.name,
  );
  const why = `maxUnavailable is ${maxUnavailable}, and ${away[0]} is not back yet`;
  return away.length >= maxUnavailable && passing('Turn', 'turn', why);
};

const serversFirst: Rule = (view, subject) => {
  if (!isUpgrade(subject.request) || !takesTurn(view, subject) || isKnownBroken(view, subject))
    return undefined;
  const servers = serverSeats(view);
  if (servers.some(({ box }) => box.id === subject.box.id)) return undefined;
  const isUpgrading = ({ box }: Seat): boolean =>
    [...requestsOf(view.ledger, box), view.ledger.operations.get(box.id)?.request].some(isUpgrade);
  // A lone agent cannot restart its own host, so that is waited for only where the versions' order needs it.
  const counts = (seat: Seat): boolean =>
    !nodeOf(view, seat.box)?.own ||
    seat.active.plan.spec.agent !== undefined ||
    seat.box.system?.layout !== 'AB' ||
    isOneWay(seat);
  const server = servers.filter(counts).find(isUpgrading)?.active.machine.name;
  const why = `servers are upgraded first, and ${server} is not done`;
  return !!server && passing('Turn', 'servers first', why);
};

const dead: Rule = (view, subject) => {
  if (subject.request.kind !== 'Repair') return undefined;
  const { repairs = 0 } = subject.box;
  const isSpent = repairs >= (subject.active.plan.spec.repair?.attempts ?? 0);
  const why = whyNotDead(view, subject) ?? (isSpent && `it is still down after ${repairs} power cycles`);
  return !!why && lasting('Dead', undefined, `it is not repaired: ${why}`, subject);
};

/** In the order in which their holds are shown. The model test takes each out in turn. */
export const RULES: Record<string, Rule> = {
  ...{ plan, sameBox, fence, inherited, lease, twin, name, data, unseenData, quorum, version, disk },
  ...{ means, failure, halt, window, turn, serversFirst, dead },
};

export const isLifted = ({ confirmed }: Request, id: string | undefined): boolean =>
  id !== undefined && confirmed?.includes(id) === true;

/** All that holds the request back, less what `pxelet confirm` has lifted. */
export function holdsOf(view: View, subject: Subject): Hold[] {
  const holds: Hold[] = [];
  for (const rule of Object.values(RULES)) {
    const hold = rule(view, subject);
    if (hold && !isLifted(subject.request, hold.id)) holds.push(hold);
  }
  return holds;
}

/** Whether the box has a Node to drain, or may have one that the agent has never been shown. */
export function isLiveNode(view: View, seat: Seat): boolean {
  if (view.cluster !== 'unseen') return liveNodeOf(view, seat)?.ready === true;
  return view.hasCluster && seat.active.plan.spec.k3s !== undefined && isInService(view, seat);
}
