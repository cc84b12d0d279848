/** The gate's rules on when a working machine may go down: halts, the window, `maxUnavailable`, and servers first. */
import type { Hold } from '../../api/machine.ts';
import { isOpen, nextOpening } from '../../api/window.ts';
import { isAwaited, isFinished, isInService, isTakenOut, mayRun } from '../boxes/health.ts';
import { formerBoxes, seatsOf } from '../boxes/identity.ts';
import { nodeOf } from '../boxes/nodes.ts';
import { remembered, type Seat, type View } from '../boxes/view.ts';
import { isUpgrade, isWipe, wipeOf } from '../requests/requests.ts';
import { type Operation, requestsOf } from '../store/ledger.ts';
import { changesSystem, halted, lasting, operationFor, passing, type Rule, type Subject } from './holds.ts';
import { serverSeats } from './servers.ts';
import { failureOf, isOneWay } from './upgrades.ts';

export const OWN_RESTART = passing(
  'Turn',
  'own restart',
  'an earlier restart of this machine must end first',
);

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

/** A system that has not shown that it works may do so all the same: its report was lost, or k3s is away. */
function mayWorkUnseen(view: View, seat: Seat): boolean {
  const { system } = seat.box;
  if (!isFinished(system)) return mayRun(system);
  return view.cluster === 'away' && isAwaited(view, seat) && !system?.neverJoined;
}

/** Whether the request takes down a system that works, or might. */
function takesTurn(view: View, subject: Subject): boolean {
  const { box, request } = subject;
  const operation = operationFor(view, subject);
  if (operation && hasBegun(view, operation)) return false;
  if (changesSystem(request)) return box.system !== undefined;
  return request.kind === 'Restart' && (isInService(view, subject) || mayWorkUnseen(view, subject));
}

/** Whether the box's last install has failed or is unfinished. Reinstalling it takes nothing more down, and ends a halt. */
function isBroken(view: View, seat: Seat): boolean {
  const { phase, neverJoined, replaced } = seat.box.system ?? {};
  if (phase === 'Failed' || phase === 'Installing') return true;
  return isAwaited(view, seat) && !!(neverJoined ?? replaced);
}

const isKnownBroken = (view: View, seat: Seat): boolean => isBroken(view, seat) && !mayWorkUnseen(view, seat);

const OWN_HALT = 'own halt';

/** Each halt needs a confirmation of its own. */
export const ownHaltId = ({ sinceMs }: Operation): string => `${OWN_HALT} ${sinceMs}`;

/** The rule Halt also holds a machine for another's halt, so only the id tells the two apart. */
export const isOwnHalt = ({ id = '' }: Hold): boolean => id.startsWith(OWN_HALT);

export const halt: Rule = (view, subject) => {
  const own = view.ledger.operations.get(subject.box.id);
  if (own?.halt) return halted(ownHaltId(own), `its restart is halted: ${own.halt.reason}`);
  if (!takesTurn(view, subject) || isBroken(view, subject)) return undefined;
  // A wipe takes the place of the machine's own upgrade that has failed.
  const spared = isWipe(subject.request) && subject.active.machine.name;
  const [name, message] = [...tallyFor(view, subject).halts].find(([other]) => other !== spared) ?? [];
  return message !== undefined && halted(`halt ${name}`, message);
};

/** A time server may set the clock back a little. */
const CLOCK_SLACK_MS = 10 * 60_000;

/** The time of the store's last record, if the agent's clock is earlier. */
export function recordAheadOfClock({ nowMs, ledger }: View): number | undefined {
  const latest = Number(ledger.facts.get('latestMs') ?? 0);
  return nowMs < latest - CLOCK_SLACK_MS ? latest : undefined;
}

export const window: Rule = (view, subject) => {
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

export const turn: Rule = (view, subject) => {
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

export const serversFirst: Rule = (view, subject) => {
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
