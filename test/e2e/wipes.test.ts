/**
 * Promise 2 as a model. Whatever is edited, cut, lost or restored: no box gets an installer that nobody asked for,
 * no live Node is deleted unasked, and every request ends installed, cancelled, or waiting with a reason.
 * PXELET_MODEL_RUNS sets how many seeds run, and PXELET_MODEL_SEED the first.
 */
import { afterAll, beforeAll, expect, test } from 'vitest';
import { openTransport, type Transport } from '../../agent/kube/transport.ts';
import { messageOf } from '../../agent/lib/errors.ts';
import { type Server, startServer } from '../peers/sync/peers.ts';
import type { Dice } from './wipes/edits.ts';
import { createHistory } from './wipes/history.ts';
import { createWorld } from './wipes/world.ts';

const { PXELET_MODEL_RUNS: runs = 8, PXELET_MODEL_SEED: first = 1 } = process.env;
const SEEDS = Array.from({ length: Number(runs) }, (_, index) => Number(first) + index);
const LENGTH = 12;

type Step = keyof ReturnType<typeof createHistory>['steps'];

/** How often each step comes in a rough history, and in a calm one. */
const WEIGHTS: Record<Step, [rough: number, calm: number]> = {
  add: [4, 4],
  remove: [3, 2],
  rename: [3, 2],
  'change NICs': [3, 2],
  swap: [2, 0],
  move: [2, 0],
  raise: [4, 0],
  lower: [2, 0],
  'new box': [3, 0],
  'new image': [1, 2],
  policy: [1, 1],
  suspend: [1, 1],
  'set a var': [0, 0],
  'write it again': [3, 0],
  export: [1, 0],
  reinstall: [2, 5],
  replace: [3, 1],
  cancel: [1, 1],
  confirm: [1, 0],
  rollback: [1, 2],
  boot: [2, 5],
  'boot all': [9, 3],
  'boot half-way': [1, 1],
  cut: [4, 1],
  mend: [3, 1],
  diverge: [4, 1],
  resolve: [3, 2],
  reunite: [3, 0],
  'time passes': [1, 1],
  restart: [2, 3],
  lose: [1, 1],
  damage: [1, 0],
  restore: [1, 1],
  'take over': [1, 1],
  'outdate a backup': [4, 2],
  'leave a peer behind': [5, 0],
};

let server: Server;
let transport: Transport;
const closing = new AbortController();
const happened = new Set<string>();

beforeAll(async () => {
  server = await startServer();
  transport = await openTransport(server.api.kubeconfig, closing.signal, {
    connectMs: 50_000,
    silenceMs: 50_000,
  });
});

afterAll(() => {
  closing.abort();
  const kinds = ['installer', 'disk', 'conflict', 'store lost', 'store restored', 'taken over'];
  if (SEEDS.length >= 8) expect([...happened]).toEqual(expect.arrayContaining(kinds));
});

function seeded(seed: number): Dice {
  let state = seed * 0x9e3779b1;
  const below = (limit: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
  return { below, pick: (items) => items[below(items.length)] };
}

test.concurrent.each(SEEDS)('seed %i', { timeout: 600_000 }, async (seed) => {
  const [dice, calm, trail] = [seeded(seed), seed % 4 === 0, [] as string[]];
  const note = (event: string) => void (trail.push(event), happened.add(event.split(':')[0]));
  const world = await createWorld(server, seed);
  const { begin, steps, end, inTurn } = createHistory(world, { ...dice, seed, calm, transport, note });
  const deck = Object.entries(WEIGHTS).flatMap(([step, weights]) =>
    Array<Step>(weights[Number(calm)]).fill(step as Step),
  );
  try {
    await inTurn(begin, ...Array.from({ length: LENGTH }, () => steps[dice.pick(deck)]), end);
  } catch (error) {
    throw new Error(`${messageOf(error)}, after:\n${trail.join('\n')}`, { cause: error });
  } finally {
    await world.close();
  }
});
