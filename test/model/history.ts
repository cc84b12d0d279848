/** One seeded history: a site is set up, people and faults take turns at it, and then it must come to rest. */
import { Agent } from './agent.ts';
import { createDice, type Dice } from './dice.ts';
import { finish } from './ending.ts';
import { FAILOVER_FAULTS, FAULTS } from './faults.ts';
import { newCluster } from './k3s.ts';
import { Oracle } from './oracle.ts';
import { apply, applyLastFile, DEEDS } from './people.ts';
import { pass } from './time.ts';
import { entriesIn, type Entry, HOUR, MINUTE, newBox, powerOn, type Setup, type World } from './world.ts';

const byWeight = (table: Record<string, [number, unknown]>) =>
  Object.entries(table).flatMap(([name, [weight]]) => Array<string>(weight).fill(name));
const EVENTS = [...byWeight(DEEDS), ...byWeight(FAULTS)];
const WITH_FAILOVER = [...EVENTS, ...byWeight(FAILOVER_FAULTS)];
const ALL_FAULTS = { ...FAULTS, ...FAILOVER_FAULTS };
/** The sites of this seed and those above it have failover. */
export const FIRST_FAILOVER_SEED = 1_000_001;
const IN_PLACE = ['upgrade', 'upgrade', 'upgrade', 'upgrade the settings', 'roll back', 'confirm', 'confirm'];

function drawSetup(dice: Dice, failover = false): Setup {
  const k3s = failover ? 'seen' : dice.pick(['none', 'unseen', 'seen', 'seen', 'seen', 'seen'] as const);
  const servers = k3s === 'none' ? 0 : dice.pick([0, 0, 0, 1, 1, 1, 2, 3, 3, 3, 5]);
  const installer = dice.chance(0.75) ? 'image' : 'boot';
  return {
    installer,
    slots: installer === 'image' && dice.chance(0.5),
    k3s,
    servers,
    workers: servers === 0 ? dice.between(1, 3) : servers < 5 ? dice.between(0, 1) : 0,
    hub: dice.chance(0.5),
    failover,
    bmcs: dice.pick(['all', 'all', 'some', 'none'] as const),
    restart: dice.chance(0.5),
    window: dice.chance(0.15),
    repair: k3s !== 'none' && dice.chance(0.4),
    maxUnavailable: dice.pick([1, 1, 2]),
  };
}

type Log = (world: World, kind: string, detail?: string) => void;

export function createWorld(dice: Dice, log: Log, isTraced = false, setup = drawSetup(dice)) {
  let serial = 0;
  const world = {
    dice,
    setup,
    isTraced,
    elapsedMs: 0,
    epochMs: Date.UTC(2027, 0, 1) + dice.pick([1.5, 8, 13.5, 20]) * HOUR,
    boxes: [],
    cluster: setup.k3s !== 'none' && setup.servers === 0 ? newCluster() : undefined,
    cut: { cluster: false, hub: false },
    mishapRate: 0,
    serial: () => ++serial,
    log: (kind, detail) => log(world, kind, detail),
  } as unknown as World;
  world.oracle = new Oracle(world);
  world.agent = new Agent(world);
  return world;
}

/** Lists the site's boxes and switches them on. Three rounds later it works. */
export function open(world: World) {
  const { setup, dice, agent } = world;
  const machines = Array.from({ length: setup.servers + setup.workers }, (_, at): Entry => {
    const box = newBox(world, dice.chance(0.2) ? 'data' : 'nothing');
    const role = at < setup.servers ? 'server' : undefined;
    const k3s = role && at === 0 ? ({ 'cluster-init': true } as const) : undefined;
    powerOn(box);
    return { name: 'abcde'[at], macs: [box.macs[0]], role, k3s, reinstall: 0, restart: 0 };
  });
  agent.start();
  for (const peer of agent.peers) agent.sync(peer);
  apply(world, [{ name: 'main', image: 'first', settings: 0, upgrade: 0, suspend: false, machines }]);
}

function happen(world: World, event: string) {
  const { agent, dice } = world;
  if (event in ALL_FAULTS) {
    const box = dice.pick(world.boxes);
    world.log(event, ALL_FAULTS[event][1].length > 1 ? box.label : '');
    ALL_FAULTS[event][1](world, box);
  } else if (agent.core) {
    const entry = dice.pick(entriesIn(agent.pxes));
    // A store that has been lost is left to its peers, if it has any.
    if (!entry && agent.fences.reason()) return;
    world.log(entry ? event : 'apply the last file', entry?.name);
    if (entry) DEEDS[event][1](world, entry);
    else applyLastFile(world);
  }
  agent.watch();
}

function run(world: World) {
  const { dice, agent } = world;
  open(world);
  if (dice.chance(0.3)) agent.sync('hub');
  for (let rounds = dice.chance(0.85) ? 3 : 0; rounds > 0; rounds--) pass(world, MINUTE);
  if (dice.chance(0.5)) agent.backUp();
  for (const peer of agent.peers) if (dice.chance(0.8)) agent.sync(peer);
  if (dice.chance(0.3)) happen(world, 'a local volume is bound');
  world.mishapRate = dice.pick([0.01, 0.05, 0.15]);
  // Each history has a few kinds of event that keep coming, so that rare combinations are met.
  const kinds = world.setup.failover ? WITH_FAILOVER : EVENTS;
  const favourites = Array.from({ length: 4 }, () => dice.pick(kinds));
  if (world.setup.slots) {
    favourites.push(dice.pick(IN_PLACE), dice.pick(IN_PLACE));
    if (dice.chance(0.7)) happen(world, 'upgrade');
    for (let rounds = dice.between(0, 4); rounds > 0; rounds--) pass(world, MINUTE);
  }
  for (let events = dice.between(4, 14); events > 0; events--) {
    happen(world, dice.pick(dice.chance(0.4) ? favourites : kinds));
    for (let rounds = dice.pick([0, 0, 1, 1, 2]); rounds > 0; rounds--)
      pass(world, dice.pick([0.5, 0.5, 1, 3, 11, 20]) * MINUTE);
  }
  finish(world);
}

function worldOf(seed: number, log: Log, isTraced = false) {
  const dice = createDice(seed);
  return createWorld(dice, log, isTraced, drawSetup(dice, seed >= FIRST_FAILOVER_SEED));
}

/** The jitter of the core's backoff must follow from the seed too, or a failure could not be played again. */
function runSeeded(world: World, seed: number) {
  const { random } = Math;
  Math.random = createDice(-seed).next;
  try {
    run(world);
  } finally {
    Math.random = random;
  }
}

/** Gives what went wrong, if anything did. `reached` is told the kind of each event. */
export function play(seed: number, reached: (kind: string) => void = () => undefined) {
  try {
    return void runSeeded(
      worldOf(seed, (_, kind) => reached(kind)),
      seed,
    );
  } catch (error) {
    return error as Error;
  }
}

/** Replays a history, and returns its log. */
export function trailOf(seed: number) {
  const lines: string[] = [];
  function log({ elapsedMs }: World, kind: string, detail = '') {
    lines.push(`${(elapsedMs / MINUTE).toFixed(0).padStart(4)} min  ${kind}${detail && `: ${detail}`}`);
  }
  const world = worldOf(seed, log, true);
  try {
    runSeeded(world, seed);
  } catch (error) {
    lines.push(`FAILS: ${(error as Error).message}`);
  }
  const setup = Object.entries(world.setup).map(([key, value]) => `${key} ${value}`);
  return [`seed ${seed}: ${setup.join(', ')}`, ...lines].join('\n');
}
