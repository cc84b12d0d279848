/**
 * The pure model: seeded histories of a site, played against the real core with no I/O.
 * `PXELET_PURE_RUNS` sets how many, and `PXELET_PURE_SEED` the first. A tenth as many again have failover.
 */
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { compileFunction } from 'node:vm';
import { buildSync } from 'esbuild';
import { beforeAll, expect, test } from 'vitest';
import type * as Census from './census.ts';

const RUNS = Number(process.env.PXELET_PURE_RUNS ?? 20_000);
const FIRST_SEED = Number(process.env.PXELET_PURE_SEED ?? 1);

/** Under Vitest each call into another module goes through a getter. In one bundle it is a plain call. */
function bundle(): typeof Census {
  const { outputFiles } = buildSync({
    entryPoints: [fileURLToPath(new URL('census.ts', import.meta.url))],
    bundle: true,
    platform: 'node',
    packages: 'external',
    write: false,
  });
  const module = { exports: {} };
  compileFunction(outputFiles[0].text, ['module', 'require'])(module, createRequire(import.meta.url));
  return module.exports as typeof Census;
}

const { EVENT_NAMES, failureWithout, FIRST_FAILOVER_SEED, playAll, RULE_NAMES, trailOf } = bundle();

const OUTCOMES = [
  ...['nothing', 'data', 'a system', 'half a system', "another site's system"].map(
    (what) => `a disk is wiped that holds ${what}`,
  ),
  ...[
    'Box',
    'Unverified',
    'Data',
    'Quorum',
    'Version',
    'Disk',
    'Halt',
    'Clock',
    'Window',
    'Turn',
    'Drain',
  ].map((rule) => `confirmed: ${rule}`),
  ...[
    'a cluster is founded anew',
    'a server joins',
    'a member is removed',
    'a Node is deleted',
    'k3s is away',
  ],
  ...['a drain is blocked', 'a volume is lost', 'a datastore is lost', 'a wipe is excused', 'agent: halted'],
  ...[
    'a dead box is repaired',
    'a dead box is replaced',
    'boots nothing',
    'an install fails',
    'the plan lags',
  ],
  ...['the agent is killed before an effect', 'the agent is killed after an effect', 'a restart is lost'],
  ...["a restart's answer is lost", "the installer's job is lost", "the installer's report is lost"],
  ...['the agent is killed at the last byte', 'a peer is read', 'apply the last file'],
  ...['image', 'settings', 'k3s'].map((what) => `an upgrade in place is committed: ${what}`),
  ...['silent', 'restarted', 'offline', 'unreached', 'uncommitted', 'cancelled'].map(
    (why) => `a trial falls back: ${why}`,
  ),
  ...['a staging fails', 'a staging is refused', 'an image does not fit its slot', 'a snapshot fails'],
  ...[
    'the power is cut before the switch',
    'the power is cut in the switch',
    'a frozen trial is power-cycled',
  ],
  ...['the agent is killed before its answer', "a node's answer is lost", 'a failed upgrade is confirmed'],
  ...['a spare slot is started again', 'a volume is left behind', 'a snapshot is restored'],
  ...['a system is retired', 'a system is erased', 'a disk cannot be erased', 'a retirement is cancelled'],
  'a retired machine is unlisted',
  ...['a blank disk is written without the Lease', 'the Lease shows that the store is behind'],
];

let census: ReturnType<typeof playAll>;
const seedsFrom = (first: number, length: number) => Array.from({ length }, (_, at) => first + at);
const SEEDS = [...seedsFrom(FIRST_SEED, RUNS), ...seedsFrom(FIRST_FAILOVER_SEED + FIRST_SEED - 1, RUNS / 10)];
beforeAll(() => void (census = playAll(SEEDS)), 3_600_000);

test(`${SEEDS.length} histories keep every promise`, () => {
  const [first] = census.failing;
  expect(census.failing, first ? `\n${trailOf(first)}\n` : '').toEqual([]);
});

// The history of this seed depends on the jitter of a backoff.
test('a seed always gives the same history', () => {
  expect(new Set(Array.from({ length: 20 }, () => trailOf(3118))).size).toBe(1);
});

test('the histories reach each kind of event', () => {
  expect([...EVENT_NAMES, ...OUTCOMES].filter((kind) => !census.reached.has(kind))).toEqual([]);
});

// Random histories seldom need the rule unseenData, so cases.test.ts has a fixed history for it.
const PLAYED = RULE_NAMES.filter((name) => name !== 'unseenData');

// Removing a rule can only change the histories in which it objected, so only those are replayed.
test.each(PLAYED)('a history fails without the rule %s', (name) => {
  const passing = [...census.objections[name]].filter((seed) => !census.failing.includes(seed));
  expect(failureWithout(name, passing)).toMatch(/^seed/);
});
