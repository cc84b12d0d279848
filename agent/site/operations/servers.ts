/** What the site knows of its k3s servers: which there are, whether one can be spared, and how a new one joins. */
import type { KnownNode, NodeRef } from '../../api/cluster.ts';
import { isFinished, isTakenOut, liveNodeOf, mayRun } from '../boxes/health.ts';
import { formerBoxes, seatsOf } from '../boxes/identity.ts';
import { nodeOf, oldNodesOf } from '../boxes/nodes.ts';
import { remembered, type Seat, type View } from '../boxes/view.ts';
import type { JoinFacts } from '../plan/render/facts.ts';
import { wantsToFound } from '../plan/render/k3s.ts';
import { minorOf } from '../plan/settings.ts';
import { isRetirement, wipeOf } from '../requests/requests.ts';
import type { Ledger, System } from '../store/ledger.ts';

const serverNodes = (view: View): KnownNode[] =>
  remembered(view, 'server nodes', () =>
    view.cluster === 'unseen' ? [] : view.ledger.nodes.all().filter(({ server }) => server),
  );

/** A record of format 12, or of a machine that was found installed, has no role. */
const isServerSystem = ({ active }: Seat, system: System | undefined): boolean =>
  system !== undefined &&
  (system.phase !== 'Failed' || mayRun(system)) &&
  (system.role ?? active.machine.role) === 'server';

/** The machines that run a server, or are listed as one. */
export const serverSeats = (view: View): Seat[] =>
  remembered(view, 'server seats', () =>
    seatsOf(view).filter(
      (seat) =>
        seat.active.machine.role === 'server' ||
        isServerSystem(seat, seat.box.system) ||
        nodeOf(view, seat.box)?.server,
    ),
  );

/** The server that the machine has been until now, on its own box or on the one that it replaces. */
function formerServer(view: View, seat: Seat): System | undefined {
  const { box, active } = seat;
  const [replaced] = formerBoxes(view.ledger, active.machine.name, box);
  // An install that has failed may have wiped a server before it.
  return [box.system, replaced?.entry ? undefined : replaced?.system].find((system) =>
    mayRun(system) ? isServerSystem(seat, system) : system?.founded && system.replaced,
  );
}

/** The Nodes that go down with the machine. An install also deletes another box's Node that has its name. */
function leavingNodes(view: View, seat: Seat, wipes: boolean): (KnownNode | undefined)[] {
  if (!wipes) return [liveNodeOf(view, seat)];
  const [{ ledger }, { active, box }] = [view, seat];
  const [wipe, old] = [wipeOf(ledger, box), oldNodesOf(view, box, active.machine.name)];
  return wipe && isRetirement(wipe)
    ? old.filter(({ uid }) => uid === box.node?.uid || ledger.removals.get(uid))
    : old;
}

/** The servers besides this machine: their Nodes, and the machines that have a server's system. */
function otherServers(
  view: View,
  { active, box }: Seat,
  own: (KnownNode | undefined)[] = oldNodesOf(view, box, active.machine.name),
): { nodes: KnownNode[]; seats: Seat[] } {
  // With k3s gone for good, the Nodes of wiped servers stay. The last of the old servers does not count on them.
  const isWiped = (node?: KnownNode): boolean => !!node && !!view.ledger.removals.get(node.uid);
  const failedToFound = box.system?.isBroken === true && box.system.grant?.founds === true;
  const isOld =
    view.cluster === 'away' && (failedToFound || own.some((node) => node?.server && !isWiped(node)));
  return {
    nodes: serverNodes(view).filter(
      (node) => !own.includes(node) && node.member !== 'removed' && !(isOld && isWiped(node)),
    ),
    seats: serverSeats(view).filter(
      (other) => other.box.id !== box.id && isServerSystem(other, other.box.system),
    ),
  };
}

/** A server goes on running when its entry is removed. */
const hasUnlistedServer = (view: View): boolean =>
  remembered(view, 'unlisted server', () =>
    view.ledger.boxes.all().some(({ entry, system }) => !entry && system?.founded === true && mayRun(system)),
  );

const isHealthy = ({ ready, member }: KnownNode): boolean => ready && member !== 'ailing';

export const isMember = (node: KnownNode | undefined): boolean => !!node?.member && node.member !== 'removed';

/** Whether an old Node may be deleted now. A server that has failed since that was decided may leave etcd in need of it. */
export function isDispensable({ nodes }: Ledger, { uid }: NodeRef): boolean {
  const members = nodes.all().filter(isMember);
  const others = members.filter((node) => node.uid !== uid);
  const isWorking = others.length > 0 && members.some((node) => node.uid === uid && isHealthy(node));
  return !isWorking || others.filter(isHealthy).length > others.length / 2;
}

/** What it means for the cluster if a machine goes down, or is wiped. */
export type Standing =
  | { is: 'no server' }
  | { is: 'only server' }
  /** There are other servers, and their health cannot be told now. */
  | { is: 'unknown' }
  | { is: 'member'; node: KnownNode; members: number; unhealthy: string[]; hasMajority: boolean };

/** For a machine without a server's Node. Where servers have Nodes it is no member, unless it has joined unseen. */
function mayBeMember(view: View, seat: Seat): boolean {
  const { system } = seat.box;
  if (serverNodes(view).length === 0) return mayRun(formerServer(view, seat));
  const { step, node } = view.ledger.operations.get(seat.box.id) ?? {};
  const hasJustLeft = step === 'restart' && node !== undefined;
  return view.cluster === 'away' && !hasJustLeft && mayRun(system) && isServerSystem(seat, system);
}

export function standingOf(view: View, seat: Seat, wipes: boolean): Standing {
  const own = leavingNodes(view, seat, wipes);
  const node = own.find((each) => each?.server);
  if (!node && !mayBeMember(view, seat)) return { is: 'no server' };

  const others = otherServers(view, seat, own);
  const hasCompany = others.seats.length + others.nodes.length > 0 || (!wipes && hasUnlistedServer(view));
  if (!node) return { is: hasCompany ? 'unknown' : 'only server' };
  const voters = others.nodes.filter(({ member }) => !node.member || member);
  if (voters.length === 0) return { is: 'only server' };
  if (view.cluster !== 'watched') return { is: 'unknown' };
  const unhealthy = voters.filter((other) => !isHealthy(other)).map(({ name }) => name);
  // A box may have a member of its own, and take the place of another.
  const members = voters.length + own.filter((each) => each?.server && each.member !== 'removed').length;
  const hasMajority = voters.length - unhealthy.length > members / 2;
  return { is: 'member', node, members, unhealthy: unhealthy.sort(), hasMajority };
}

/** The other servers that the agent has taken out of service, and that are not back yet. */
export function serversAway(view: View, { box }: Seat): string[] {
  // One that has never joined is not waited for.
  const isAway = (other: Seat): boolean =>
    isTakenOut(view, other) && !(other.box.system?.neverJoined && !view.ledger.operations.get(other.box.id));
  return serverSeats(view)
    .filter((other) => other.box.id !== box.id && isAway(other))
    .map(({ active }) => active.machine.name);
}

/** The old Node whose etcd member must be removed before the machine is installed. */
export function memberToRemove(view: View, seat: Seat): KnownNode | undefined {
  const node = leavingNodes(view, seat, true).find((each) => each?.member);
  return node && standingOf(view, seat, true).is !== 'only server' ? node : undefined;
}

/** Whether the site has had a cluster. Unless it must be `certain`, a first server that is being installed counts. */
export function wasFounded(view: View, seat: Seat, certain = false): boolean {
  const former = formerServer(view, seat);
  const proves = ({ box: { system }, active }: Seat): boolean =>
    !(certain && system?.isBroken && system.grant?.founds) &&
    (system?.founded ?? (system?.phase === 'Ready' || wantsToFound(active.plan, active.machine)));
  const { nodes, seats } = otherServers(view, seat);
  if (hasUnlistedServer(view)) return true;
  return nodes.length > 0 || seats.some(proves) || (former !== undefined && former.founded !== false);
}

export const hasFounder = (view: View): boolean =>
  serverSeats(view).some(({ box: { system } }) => system?.founded && isFinished(system));

/** Another installed server. If the records lack its cluster, they may only be out of date. */
export const installedServer = (view: View, seat: Seat): string | undefined =>
  wasFounded(view, seat) ? undefined : otherServers(view, seat).seats[0]?.active.machine.name;

/** A site founds its cluster once. Only when no other server is left does a server found it anew. */
export function foundsCluster(view: View, seat: Seat): boolean {
  const { plan, machine } = seat.active;
  if (machine.role !== 'server') return false;
  const { nodes, seats } = otherServers(view, seat);
  if (!wasFounded(view, seat)) return wantsToFound(plan, machine);
  return (
    formerServer(view, seat) !== undefined &&
    nodes.length === 0 &&
    (view.cluster === 'unseen' || serverNodes(view).length === 0 ? seats.length === 0 : true)
  );
}

export function joinFactsOf(view: View, seat: Seat, founds = foundsCluster(view, seat)): JoinFacts {
  const { nodes, seats } = otherServers(view, seat);
  const placesOf = (some: KnownNode[]): string[] =>
    some.flatMap(({ name, address }) => [name, address ?? []].flat());
  const live = nodes.find((node) => isHealthy(node) && node.address)?.address;
  const listed = seats.find(
    ({ active, box }) => active.machine.address && box.system?.phase !== 'Installing',
  );
  const own = serverNodes(view).filter((node) => !nodes.includes(node));
  // The address of a server whose Node has been deleted is known only from its entry.
  const absent = serverSeats(view).filter(({ box }) => box.system?.replaced && !nodeOf(view, box));
  return {
    founds,
    live: live ?? (nodes.length ? undefined : listed?.active.machine.address),
    down: [
      ...placesOf([...own, ...nodes.filter((node) => !isHealthy(node))]),
      ...(live
        ? absent.flatMap(({ active: { machine } }) => [machine.name, machine.address ?? []].flat())
        : []),
    ],
  };
}

/** Why the plan's k3s must not join this cluster, by Kubernetes' rules on version skew. */
export function versionFault(view: View, seat: Seat, wipes: boolean): string | undefined {
  const { plan, machine } = seat.active;
  const wanted = minorOf(plan.k3sVersion);
  const others = otherServers(view, seat, leavingNodes(view, seat, wipes)).nodes.filter(
    ({ version }) => minorOf(version) >= 0,
  );
  const [oldest, newest = oldest] = others
    .toSorted((a, b) => minorOf(a.version) - minorOf(b.version))
    .filter((_, at) => at === 0 || at === others.length - 1);
  if (!oldest || !newest) return undefined;
  const against = ({ name, version }: KnownNode): string => `the server ${name} runs ${version}`;
  const k3s = `k3s ${plan.k3sVersion}`;
  if (machine.role !== 'server')
    return wanted > minorOf(oldest.version)
      ? `${k3s} is ahead of the servers: ${against(oldest)}`
      : undefined;
  if (wanted > minorOf(oldest.version) + 1) return `${k3s} skips a minor version: ${against(oldest)}`;
  return wanted < minorOf(newest.version)
    ? `${k3s} goes back a minor version: ${against(newest)}`
    : undefined;
}
