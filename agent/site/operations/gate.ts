/**
 * The gate: whether a request may take a box out of service. A restart by the agent and a network boot both ask here,
 * so a power cut cannot get round it. Each rule gives a hold, or nothing.
 */
import type { Hold } from '../../api/machine.ts';
import { imageId } from '../../api/plan.ts';
import { digest } from '../../lib/json.ts';
import { counted, listed } from '../../lib/words.ts';
import { isFinished, isInService, isServiceListening, liveNodeOf, mayRun } from '../boxes/health.ts';
import { boxesWith, twinOf } from '../boxes/identity.ts';
import { hasSeenVolumes, hostOf, nodeNamed, nodeOf, rivalOf } from '../boxes/nodes.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isInEffect } from '../requests/counters.ts';
import { isRetirement, isUpgrade, isWipe } from '../requests/requests.ts';
import type { Request, WipeRequest } from '../store/ledger.ts';
import { whyNotDead } from './dead.ts';
import { changesSystem, halted, isLifted, lasting, passing, type Rule, type Subject } from './holds.ts';
import { atWorst, lossOf } from './losses.ts';
import { foundsCluster, installedServer, serversAway, standingOf, versionFault } from './servers.ts';
import { halt, serversFirst, turn, window } from './turns.ts';
import { datastoreMinor, FAILURE, failureOf, snapshotOf, wantedBy } from './upgrades.ts';

export const UNWRITABLE = 'the store cannot be written, so an install could not be recorded';
export const K3S_AWAY = 'k3s is unreachable, or the agent lacks the right to watch Nodes';
export const OUTDATED = "its PXE's newest revision is not in effect yet";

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
  // A server that takes another's place may have had a cluster, of which only an unread peer or a lost store knew.
  const replaces = isWipe(request) && request.cause !== 'NewEntry' && !box.system;
  if (replaces && foundsCluster(view, subject)) {
    const other = installedServer(view, subject);
    const doubt = view.fence ?? (other && `the server ${other} is installed, and may belong to one`);
    if (doubt) return lasting('Unverified', 'fence', `it would found a new cluster, but ${doubt}`, subject);
  }
  return !!view.fence && request.inherited && lasting('Unverified', 'fence', view.fence, subject);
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

const mayHoldVolumes = ({ active, box, request }: Subject): boolean =>
  changesSystem(request) &&
  (box.node !== undefined || (active.plan.spec.k3s !== undefined && mayRun(box.system)));

/** The agent that has the Lease may have cancelled the request, or carried it out. A blank disk is installed anyway. */
export const NO_LEASE = 'no lease';
export const NO_QUORUM =
  'k3s is unreachable, so this agent has no Lease and cannot tell what another has done meanwhile';
const lease: Rule = (view, subject) => {
  if (!view.lacksLease) return undefined;
  // k3s goes away with its only server, and no other agent can have had the Lease since.
  const isLast = isWipe(subject.request) && standingOf(view, subject, true).is === 'only server';
  if (isLast && view.hadLease) return undefined;
  // Its list of volumes may be older than the one that the last active agent had.
  const volumes =
    !view.hadLease && mayHoldVolumes(subject)
      ? '. A volume may have been bound since, and this machine may hold one'
      : '';
  const why = `its ${subject.request.kind.toLowerCase()} waits, because ${NO_QUORUM}${volumes}`;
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

const NOUNS: Partial<Record<Request['kind'], string>> = { Install: 'install', Upgrade: 'upgrade' };

const data: Rule = (view, subject) => {
  const lost = lossOf(view, subject);
  // A drain may take a volume away, and what is left needs no new confirmation.
  if (lost.every((loss) => isLifted(subject.request, loss))) return undefined;
  const why = `its ${NOUNS[subject.request.kind] ?? 'retirement'} would lose ${listed(lost)}`;
  return lasting('Data', `data ${digest(lost).slice(0, 8)}`, why, subject);
};

const unseenData: Rule = (view, subject) => {
  if (!view.hasCluster || hasSeenVolumes(view) || !mayHoldVolumes(subject)) return undefined;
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
  const away = serversAway(view, subject).find((name) => !isLifted(subject.request, `server ${name}`));
  // Confirming this hold does not accept a loss of quorum, so the checks below still apply.
  if (away) return passing('Quorum', `server ${away}`, `the k3s server ${away} is not back yet`);
  // A member that is down already costs nothing more by a restart. While k3s is away, one whose box runs may be back.
  const mayBeBack = view.cluster === 'away' && isServiceListening(view, subject.box);
  if (!wipes && !mayBeBack && !isInService(view, subject)) return undefined;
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
      : (box.system !== undefined || active.machine.role === 'server') &&
        versionFault(view, subject, isWipe(request));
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

/** A system that has failed is not tried again until someone asks. */
const failure: Rule = (view, { box, request }) => {
  const failed = request.kind === 'Upgrade' && failureOf(view, box);
  return failed && halted(`${FAILURE} ${failed.attempt}`, `its upgrade is halted: ${failed.reason}`);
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
