/**
 * Random histories of one PXE, checked against the ledger at each rest. A seed fixes the choices, not
 * the timing, so a failure prints its history.
 *
 *     PXELET_MODEL_SEED=1000 PXELET_MODEL_RUNS=100 npx vitest run test/peers/sync/model
 */
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import type { PeerName } from '../../../agent/api/names.ts';
import { createPeer, startServer, type Server } from './peers.ts';
import type { Peers } from './synced-site.ts';
import { createWorld, type Pick, type World } from './world.ts';

const SEED = Number(process.env.PXELET_MODEL_SEED ?? 1);
const RUNS = Number(process.env.PXELET_MODEL_RUNS ?? 8);
const LENGTH = 80;

type Action = keyof World['actions'];
const WEIGHTS: Record<Action, number> = {
  editVars: 10,
  editMachine: 5,
  reinstall: 4,
  cancel: 3,
  boot: 8,
  delete: 2,
  resolveOnSite: 3,
  resolveOnPeer: 1,
  cut: 3,
  cutSoon: 2,
  mend: 4,
  crashSoon: 3,
  restart: 1,
  snapshot: 4,
  restore: 3,
  setClock: 1,
  settle: 6,
  rest: 3,
};
const DECK = Object.entries(WEIGHTS).flatMap(([action, weight]) =>
  Array<Action>(weight).fill(action as Action),
);

const servers = {} as Record<PeerName, Server>;
beforeAll(async () => {
  [servers.cluster, servers.hub] = await Promise.all([startServer(), startServer()]);
});

function picker(seed: number): Pick {
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 5000 });
  return (choices) => choices[numbers.pop()! % choices.length];
}

/** A write may be late on a busy machine, but a loop, or a write at each start, would show in every try. */
async function expectSilence({ agent }: World) {
  let steps: string[] = [];
  for (let tries = 0; tries < 3; tries++) {
    agent.steps.length = 0;
    await agent.start();
    await agent.settle();
    agent.site.resync();
    await agent.settle();
    // The hub's Lease is the heartbeat.
    steps = agent.steps.filter((step) => !step.endsWith('Lease'));
    if (steps.length === 0) return;
  }
  expect(steps, 'writes at rest').toEqual([]);
}

type Script = (play: (length: number) => Promise<void>, world: World, peers: Peers) => Promise<void>;

async function run(seed: number, names: PeerName[], script: Script = (play) => play(LENGTH)) {
  const peers = {} as Peers;
  for (const name of names) peers[name] = await createPeer(servers[name]);
  const history: string[] = [];
  const pick = picker(seed);
  const world = createWorld(peers, pick, (event) => history.push(event));
  let conflicts = 0;

  async function play(length: number) {
    for (let turn = 0; turn < length; turn++) {
      const action = pick(DECK);
      history.push(action);
      await world.actions[action]();
      conflicts += world.conflicts().length;
    }
  }

  try {
    await world.agent.start();
    // Each history begins with an installed disk, so that there is something to lose.
    for (const action of ['editVars', 'rest', 'boot', 'reinstall'] as const) await world.actions[action]();
    await script(play, world, peers);
    await world.actions.rest();
    await world.actions.boot();
    await world.actions.rest();
    await expectSilence(world);
    await world.actions.rest();
    return { conflicts, reinstalls: world.ledger.reinstalls };
  } catch (error) {
    throw new Error(`seed ${seed}:\n${history.join('\n')}`, { cause: error });
  } finally {
    await world.agent.stop();
  }
}

describe.each<[PeerName[]]>([[['cluster']], [['cluster', 'hub']]])('the store with %j', (names) => {
  test(
    'loses no edit, wipes no disk unasked, and comes to rest',
    async () => {
      const seeds = Array.from({ length: RUNS }, (_, index) => SEED + index);
      const results: Awaited<ReturnType<typeof run>>[] = [];
      const failures: unknown[] = [];
      const work = async () => {
        for (let seed; failures.length < 3 && (seed = seeds.shift()) !== undefined;)
          await run(seed, names).then(
            (result) => results.push(result),
            (error) => failures.push(error),
          );
      };
      await Promise.all([work(), work(), work(), work()]);
      if (failures.length) throw new AggregateError(failures);
      expect(
        results.some(({ conflicts }) => conflicts > 0),
        'some history has a conflict',
      ).toBe(true);
      expect(
        results.some(({ reinstalls }) => reinstalls > 0),
        'some history has a reinstall',
      ).toBe(true);
    },
    300_000 + RUNS * 60_000,
  );

  test('does so too when etcd is really restored from a snapshot', async () => {
    await run(SEED - 1, names, async (play, world, peers) => {
      const name = names.at(-1)!;
      const peer = peers[name]!;
      await play(25);
      await world.actions.rest();
      const [keys, snapshot] = [await peer.readKeys(), peer.api.snapshot()];
      await play(25);
      await world.restore(name, keys, async () => {
        await peer.api.restore(snapshot);
        await peer.served();
      });
      await play(25);
    });
  }, 400_000);
});
