/** What people do: they edit the files, run pxelet's commands, and handle the boxes. */
import { boxOf as recordOf, seatsOf } from '../../agent/site/boxes/identity.ts';
import { hasLostNode, whyNotReplaced } from '../../agent/site/operations/dead.ts';
import { lift, liftable, waitsOf } from '../../agent/site/operations/waits.ts';
import {
  askAgain,
  askFirstInstall,
  askRetirement,
  pendingInstall,
} from '../../agent/site/requests/commands.ts';
import { nextCounters } from '../../agent/site/requests/counters.ts';
import { endRequest, isRetirement, wipeOf } from '../../agent/site/requests/requests.ts';
import { foreignStamp, move } from './boots.ts';
import { nodeOn } from './k3s.ts';
import {
  type Box,
  boxOf,
  type Build,
  entriesIn,
  type Entry,
  entryOf,
  type Image,
  IMAGES,
  newBox,
  powerOn,
  type Pxe,
  pxeOf,
  systemOn,
  type World,
} from './world.ts';

const archives = new WeakMap<World, Pxe[][]>();

const describe = (world: World, { name, image, settings, upgrade, suspend, machines }: Pxe) =>
  `${name}(${image} ${settings}, upgrade ${upgrade}${suspend ? ', suspended' : ''}): ${machines
    .map((entry) => {
      const nics = entry.macs.map((mac) => mac.at(-1)).join('+');
      return `${entry.name}=${boxOf(world, entry).label}/${nics} ${entry.reinstall},${entry.restart}`;
    })
    .join('; ')}`;

export function apply(world: World, pxes: Pxe[], how: 'edit' | 'command' | 'stale' = 'edit') {
  const { agent, oracle, dice } = world;
  if (world.isTraced) world.log('  the files', pxes.map((pxe) => describe(world, pxe)).join(' | '));
  archives.set(world, [...(archives.get(world) ?? []), pxes]);
  oracle.edits(pxes, how === 'stale');
  const lags = dice.chance(world.mishapRate * 3);
  if (lags) world.log('the plan lags');
  agent.save(pxes, how === 'command' ? how : 'edit', lags);
  if (dice.chance(0.5)) agent.sendFiles();
}

/** The files with these entries changed, or taken out. */
const withEntries = ({ agent }: World, ...changes: [Entry, Partial<Entry> | undefined][]) =>
  agent.pxes.map((pxe) => {
    if (!changes.some(([entry]) => pxe.machines.includes(entry))) return pxe;
    const machines = pxe.machines.flatMap((entry) => {
      const change = changes.find(([changed]) => changed === entry);
      return !change ? entry : change[1] ? { ...entry, ...change[1] } : [];
    });
    return { ...pxe, machines };
  });

export const withPxe = ({ agent }: World, pxe: Pxe, change: Partial<Pxe>) =>
  agent.pxes.map((other) => (other === pxe ? { ...pxe, ...change } : other));

export const change = (world: World, entry: Entry, fields?: Partial<Entry>, how?: 'command') =>
  apply(world, withEntries(world, [entry, fields]), how);

const next = ({ agent }: World, entry: Entry) => nextCounters(agent.store.ledger, entry as never);

export function reinstall(world: World, entry: Entry) {
  const { core, store } = world.agent;
  const pending = pendingInstall(store.ledger, entry as never);
  const value = pending ? entry.reinstall : next(world, entry).reinstall;
  if (pending) askAgain(store.ledger, pending, core!.askerOf('site'));
  change(world, entry, { reinstall: value }, 'command');
  world.oracle.retires(boxOf(world, entry), undefined);
  world.oracle.asks(boxOf(world, entry), 'reinstall', pending?.cause === 'NewEntry' ? 0 : value, !pending);
}

/** k3s stays stopped until the next boot. */
function restoreSnapshot({ oracle, boxes }: World, listed: Box) {
  for (const box of boxes.filter((one) => one === listed || oracle.successorOf(one) === listed)) {
    box.hasK3sCrashed = true;
    oracle.restoresDatastore(box);
  }
}

export function confirm(world: World, entry: Entry) {
  const { agent, oracle } = world;
  const seat = agent.seatOf(entry.name);
  if (!seat) return;
  const { view, askerOf } = agent.core!;
  const holds = waitsOf(view, seat);
  const ids = liftable(holds);
  const shown = holds.filter(({ id, message }) =>
    id ? ids.includes(id) : message.includes('pxelet confirm'),
  );
  for (const { rule, message } of shown) world.log(`confirmed: ${rule}`, `${entry.name}: ${message}`);
  oracle.confirms(boxOf(world, seat.active.machine), shown);
  if (!systemOn(boxOf(world, entry))) oracle.asks(boxOf(world, entry), 'install', 0);
  if (shown.some(({ message }) => message.includes('restore its snapshot')))
    restoreSnapshot(world, boxOf(world, seat.active.machine));
  lift(view, seat, shown);
  askFirstInstall(view.ledger, { ...entry, installed: false } as never, askerOf('site'));
  if (view.fence) agent.serve();
}

/** The box is back at its firmware before the cluster has noticed. */
export function reboot(world: World, box: Box) {
  world.oracle.strikes(box);
  world.oracle.keepsOff(box, false);
  powerOn(box);
  move(world, box);
}

const freeName = ({ agent, dice }: World) =>
  dice.pick(
    [...'abcdefghijkl'].filter((name) => !entriesIn(agent.pxes).some((e) => e.name === name)).slice(0, 2),
  );

/** A box that no entry names: one that the site has had, or one from the shop or from another site. */
function unlistedBox(world: World, name: string) {
  const { dice, agent, setup } = world;
  const known = dice.pick(world.boxes.filter((box) => !entryOf(agent.pxes, box)));
  if (known && dice.chance(0.7)) return known;
  const box = newBox(world, dice.pick(['nothing', 'nothing', 'data', "another site's system"] as const));
  const [disk] = box.disks;
  if (disk.holds === "another site's system" && setup.installer === 'image')
    disk.stamp = foreignStamp(box, name);
  return box;
}

function plugIn(world: World, name: string) {
  const box = unlistedBox(world, name);
  if (box.state !== 'running') powerOn(box);
  return [box.macs[world.dice.chance(0.3) ? 1 : 0]];
}

function add(world: World, pxe: Pxe) {
  const { setup, dice } = world;
  const name = freeName(world);
  const role = setup.servers > 0 && dice.chance(0.3) ? 'server' : undefined;
  const entry: Entry = { name, macs: plugIn(world, name), role, reinstall: 0, restart: 0 };
  apply(world, withPxe(world, pxe, { machines: [...pxe.machines, entry] }));
}

const ALL_IMAGES = Object.keys(IMAGES) as Image[];
/** Only a trial tells one fault of an image from another. */
const PLAIN_IMAGES = ALL_IMAGES.filter((image) => (IMAGES[image].fault ?? 'panics') === 'panics');

const anyImage = ({ dice, setup }: World) =>
  dice.pick<Image>(
    setup.slots ? ['patched', 'patched', 'next minor', ...ALL_IMAGES] : ['patched', ...PLAIN_IMAGES],
  );

export function upgrade(world: World, entry: Entry, to: (pxe: Pxe) => Partial<Omit<Build, 'role'>>) {
  const { agent, oracle } = world;
  const pxe = pxeOf(agent.pxes, boxOf(world, entry))!;
  const { image = pxe.image, settings = pxe.settings } = to(pxe);
  const value = Math.max(pxe.upgrade + 1, ...pxe.machines.map((one) => next(world, one).upgrade));
  apply(world, withPxe(world, pxe, { image, settings, upgrade: value }), 'command');
  for (const box of pxe.machines.map((one) => boxOf(world, one))) {
    const system = systemOn(box);
    const { good } = system?.slots ?? {};
    if (good ? good.image !== image || good.settings !== settings : system && system.image !== image)
      oracle.asks(box, 'upgrade', value, true);
  }
}

export function retire(world: World, entry: Entry, erases: boolean) {
  const { agent, oracle } = world;
  if (!agent.seatOf(entry.name) || (erases && world.setup.installer === 'boot')) return;
  oracle.retires(boxOf(world, entry), erases ? 'erase' : 'retire');
  agent.core!.asking('command', () => {
    askRetirement(agent.store.ledger, entry as never, erases, agent.core!.askerOf('site'));
    agent.serve();
  });
}

export function cancelRetirement(world: World, entry: Entry) {
  const { ledger } = world.agent.store;
  const box = recordOf(ledger, entry as never);
  const request = box && wipeOf(ledger, box);
  if (!request || !isRetirement(request) || ledger.operations.get(box.id)?.step === 'erase') return;
  world.log('a retirement is cancelled', entry.name);
  world.oracle.retires(boxOf(world, entry), undefined);
  endRequest(ledger, request);
  world.agent.serve();
}

function switchOff(world: World, entry: Entry) {
  const seat = world.agent.seatOf(entry.name);
  const box = seat && boxOf(world, seat.active.machine);
  if (!box?.hasBmc) return;
  world.agent.core!.dispatch(seat!.box.id, { is: 'switched by hand', off: true });
  world.oracle.strikes(box);
  world.oracle.keepsOff(box, true);
  box.state = 'off';
}

/** `autoAdopt.replace`: a blank box is plugged in, and takes the place of a machine if the agent finds one dead. */
function offerSpare(world: World) {
  const { view } = world.agent.core!;
  const seat = seatsOf(view).find((one) => hasLostNode(view, one));
  if (!seat || seat.active.outdated || whyNotReplaced(view, seat)) return;
  const entry = entriesIn(world.agent.pxes).find(({ name }) => name === seat.active.machine.name)!;
  world.oracle.replaces(boxOf(world, entry));
  const spare = newBox(world);
  const macs = [spare.macs[0]];
  change(world, entry, { macs, reinstall: next(world, { ...entry, macs }).reinstall });
  powerOn(spare);
}

const ofPxe = (fields: (pxe: Pxe, world: World) => Partial<Pxe>) => (world: World, entry: Entry) => {
  const pxe = pxeOf(world.agent.pxes, boxOf(world, entry))!;
  apply(world, withPxe(world, pxe, fields(pxe, world)));
};

/** Each deed has a weight, and is done to one listed machine. */
export const DEEDS: Record<string, [weight: number, deed: (world: World, entry: Entry) => void]> = {
  reinstall: [8, reinstall],
  upgrade: [7, (world, entry) => upgrade(world, entry, () => ({ image: anyImage(world) }))],
  'upgrade the settings': [
    1,
    (world, entry) => upgrade(world, entry, ({ settings }) => ({ settings: (settings + 1) % 3 })),
  ],
  'roll back': [
    1,
    (world, entry) =>
      upgrade(world, entry, () => systemOn(boxOf(world, entry))?.slots?.spare ?? { image: 'first' }),
  ],
  retire: [2, (world, entry) => retire(world, entry, false)],
  'retire and erase': [2, (world, entry) => retire(world, entry, true)],
  'cancel the retirements': [
    1,
    (world) => entriesIn(world.agent.pxes).forEach((entry) => cancelRetirement(world, entry)),
  ],
  confirm: [8, confirm],
  reboot: [8, (world, entry) => reboot(world, boxOf(world, entry))],
  restart: [
    4,
    (world, entry) => {
      const { restart } = next(world, entry);
      change(world, entry, { restart });
      world.oracle.asks(boxOf(world, entry), 'restart', restart, !!systemOn(boxOf(world, entry)));
    },
  ],
  'raise reinstall': [3, (world, entry) => change(world, entry, { reinstall: entry.reinstall + 1 })],
  'raise restart': [1, (world, entry) => change(world, entry, { restart: entry.restart + 1 })],
  'raise upgrade': [1, ofPxe((pxe) => ({ upgrade: pxe.upgrade + 1 }))],
  'lower reinstall': [
    3,
    (world, entry) => change(world, entry, { reinstall: Math.max(0, entry.reinstall - 1) }),
  ],
  'lower restart': [1, (world, entry) => change(world, entry, { restart: 0 })],
  'lower upgrade': [1, ofPxe((pxe) => ({ upgrade: Math.max(0, pxe.upgrade - 1) }))],
  'change the image': [1, ofPxe((_, world) => ({ image: anyImage(world) }))],
  'suspend or resume': [1, ofPxe((pxe) => ({ suspend: !pxe.suspend }))],
  add: [4, (world) => add(world, world.dice.pick(world.agent.pxes))],
  remove: [3, (world, entry) => change(world, entry, undefined)],
  rename: [2, (world, entry) => change(world, entry, { name: freeName(world) })],
  'list both NICs': [1, (world, entry) => change(world, entry, { macs: boxOf(world, entry).macs })],
  'name another box': [1, (world, entry) => change(world, entry, { macs: plugIn(world, entry.name) })],
  swap: [
    2,
    (world, entry) => {
      const other = world.dice.pick(entriesIn(world.agent.pxes));
      apply(world, withEntries(world, [entry, { macs: other.macs }], [other, { macs: entry.macs }]));
    },
  ],
  replace: [
    3,
    (world, entry) => {
      const macs = plugIn(world, entry.name);
      const { reinstall } = next(world, { ...entry, macs });
      if (world.dice.chance(0.7)) DEEDS.unplug[1](world, entry);
      change(world, entry, { macs, reinstall }, 'command');
      world.oracle.asks(boxOf(world, { macs }), 'reinstall', reinstall, true);
    },
  ],
  'move to another PXE': [
    1,
    (world, entry) => {
      const from = pxeOf(world.agent.pxes, boxOf(world, entry))!;
      const rest = withEntries(world, [entry, undefined]);
      const name = from.name === 'main' ? 'other' : 'main';
      const to = rest.find((pxe) => pxe.name === name) ?? { ...from, name, machines: [] };
      apply(world, [...rest.filter((pxe) => pxe !== to), { ...to, machines: [...to.machines, entry] }]);
    },
  ],
  'delete a PXE': [1, (world) => apply(world, world.agent.pxes.slice(0, -1))],
  'put a stale file back': [3, (world) => putBack(world, world.dice.pick(archives.get(world)!))],
  cordon: [
    1,
    (world, entry) => {
      const node = world.agent.isWatching && nodeOn(world, boxOf(world, entry));
      if (node) node.cordon ??= 'hand';
      if (node && world.dice.chance(0.7)) DEEDS.unplug[1](world, entry);
    },
  ],
  'switch off': [1, switchOff],
  unplug: [
    1,
    (world, entry) => {
      world.oracle.strikes(boxOf(world, entry));
      boxOf(world, entry).state = 'off';
    },
  ],
  'plug in a spare': [3, offerSpare],
  'back up': [3, ({ agent }) => agent.backUp()],
};

const putBack = (world: World, pxes: Pxe[]) => apply(world, pxes, 'stale');

/** For a site that has no files left: someone applies the last that listed a machine. */
export const applyLastFile = (world: World) =>
  putBack(
    world,
    archives.get(world)!.findLast((pxes) => entriesIn(pxes).length > 0)!,
  );
