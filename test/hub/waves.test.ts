import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { rolloutSpec } from '../../agent/api/rollout.ts';
import type { Progress } from '../../agent/hub/rollout/history.ts';
import { faultOf, revisionId, specsOf } from '../../agent/hub/rollout/revisions.ts';
import type { SiteReport } from '../../agent/hub/rollout/standing.ts';
import { nextStep } from '../../agent/hub/rollout/waves.ts';

const template = { boot: { kernel: { path: 'v2' } } };
const CANARY = { sites: { matchLabels: { ring: 'canary' } } };
const specWith = (more = {}) =>
  rolloutSpec.parse({
    sites: { matchLabels: { all: '' } },
    template,
    upgrade: true,
    waves: [CANARY, { percent: 100 }],
    ...more,
  });
const revision = revisionId(specWith());

const MARK = { revision, upgrades: true, asked: true, raise: { from: 0, to: 1 }, before: 'whole' };
const HAS = { cached: 'new', upgrade: 1, machines: { total: 1, booted: 0, upToDate: 1 }, rollout: MARK };
const counting = (counts: object, more = {}) => ({
  ...HAS,
  machines: { total: 1, booted: 0, ...counts },
  ...more,
});
const WELL = {
  name: 'm',
  image: 'new',
  upgrade: 0,
  health: 'True',
  upToDate: { status: 'True', reason: 'UpToDate' },
};
const lacking = (reason: string, more = {}) => [{ ...WELL, upToDate: { status: 'False', reason }, ...more }];
const ARMED = {
  pxe: counting({ outOfDate: 1, requested: 1 }),
  machines: lacking('OtherImage', { ordered: true }),
};
const KINDS = {
  fresh: {},
  unread: { pxe: { ...HAS, rollout: { ...MARK, isBehind: true, isUnread: true } }, machines: [WELL] },
  downloading: {
    pxe: { ...HAS, unready: { reason: 'AssetsPending', message: '' }, isFetching: true },
    machines: [WELL],
  },
  unreported: { pxe: HAS },
  staleReport: { pxe: HAS, machines: [{ ...WELL, image: 'old', health: 'False' }] },
  staleSettings: { pxe: counting({ outOfDate: 1 }), machines: [WELL] },
  armed: ARMED,
  outsideWindow: { ...ARMED, pxe: { ...ARMED.pxe, isWindowClosed: true } },
  oldImage: { pxe: counting({ outOfDate: 1 }), machines: lacking('OtherImage') },
  staging: { pxe: HAS, machines: [{ ...WELL, isUpgrading: true }] },
  silentAndStaging: { connected: false, pxe: HAS, machines: [{ ...WELL, isUpgrading: true }] },
  joining: { pxe: counting({}), machines: [{ ...WELL, health: 'Unknown' }] },
  done: { pxe: HAS, machines: [WELL] },
  partlyFound: {
    pxe: counting({ total: 2, upToDate: 1, foundInstalled: 1 }),
    machines: [WELL, ...lacking('FoundInstalled')],
  },
  found: { pxe: counting({ foundInstalled: 1 }), machines: lacking('FoundInstalled') },
  oldSettings: { pxe: counting({ outOfDate: 1 }), machines: lacking('OtherSettings') },
  empty: { pxe: counting({ total: 0 }) },
  blind: { pxe: HAS, machines: [{ ...WELL, health: 'Unknown', isNodeHidden: true }] },
  neverJoined: { pxe: HAS, machines: [{ ...WELL, health: 'False' }] },
  staleHalt: { pxe: HAS, machines: [{ ...WELL, ordered: true, halted: true }] },
  halted: { pxe: counting({ halted: 1 }), machines: [{ ...WELL, ordered: true, halted: true }] },
  conflict: { pxe: { ...HAS, conflict: 'both changed it' }, machines: [WELL] },
  silent: { connected: false },
  silentAndArmed: { ...ARMED, connected: false },
  silentAndInstalling: {
    connected: false,
    pxe: HAS,
    machines: [{ ...WELL, health: 'Unknown', isBusy: true }],
  },
  silentAndBroken: { connected: false, pxe: HAS, machines: [{ ...WELL, health: 'False' }] },
  old: { agent: { schema: 2 } },
  rolledBack: {
    pxe: { ...HAS, rollout: { ...MARK, altered: { isImage: true } } },
    machines: [{ ...WELL, health: 'False' }],
  },
  editedAndBroken: {
    pxe: { ...HAS, rollout: { ...MARK, altered: { isImage: false } } },
    machines: [{ ...WELL, health: 'False' }],
  },
  ahead: { pxe: { upgrade: 100 } },
  exhausted: { pxe: { upgrade: 2 ** 31 - 1 } },
};
type Kind = keyof typeof KINDS;
const kinds = Object.keys(KINDS) as Kind[];
const PROOF = ['done', 'partlyFound'];
const FAILING = ['neverJoined', 'halted', 'conflict', 'silentAndBroken', 'editedAndBroken'];
const PASSED_OVER = [
  ...['found', 'oldSettings', 'empty', 'blind', 'silent', 'silentAndArmed'],
  ...['old', 'rolledBack', 'ahead', 'exhausted', 'silentAndStaging'],
];
const site = (name: string, kind: Kind, ring = '') =>
  ({
    name,
    labels: { all: '', ring },
    connected: true,
    machines: [],
    ...KINDS[kind],
  }) as unknown as SiteReport;
const names = (writes: Map<SiteReport, unknown>) => [...writes.keys()].map(({ name }) => name);
const BEGUN = { revision, upgrades: true, upgrade: 1, wave: 1 };

test('for every pair of canaries, the next wave begins only if a machine runs the new system and no site is on its way', () => {
  for (const pair of kinds.flatMap((a) => kinds.map((b) => [a, b]))) {
    const sites = [site('a', pair[0], 'canary'), site('b', pair[1], 'canary'), site('c', 'fresh')];
    const { status, grants } = nextStep(specWith(), BEGUN, sites, 0);
    const passes =
      pair.some((kind) => PROOF.includes(kind)) &&
      pair.every((kind) => [...PROOF, ...PASSED_OVER].includes(kind));
    expect([status.wave, names(grants).includes('c'), status.phase], pair.join()).toEqual([
      passes ? 2 : 1,
      passes,
      pair.some((kind) => FAILING.includes(kind)) ? 'Halted' : 'Progressing',
    ]);
  }
});

test('whatever the sites report, no wave is skipped, a halt stays, and nothing is given while halted or paused', () => {
  const round = fc.record({
    now: fc.array(fc.constantFrom<Kind>('done', 'done', ...kinds), { minLength: 4, maxLength: 4 }),
    paused: fc.boolean(),
  });
  const waves = [CANARY, { percent: 50 }, { percent: 100 }];
  const property = fc.property(fc.array(round, { maxLength: 20 }), fc.nat(3), (rounds, maxFailures) => {
    let before = nextStep(specWith({ waves }), {}, [], 0).status;
    for (const { now, paused } of rounds) {
      const sites = now.map((kind, index) => site(`s${index}`, kind, index ? '' : 'canary'));
      const { status, grants } = nextStep(specWith({ waves, paused, maxFailures }), before, sites, 0);
      expect(status.wave - before.wave).toBeOneOf(paused || status.halted ? [0] : [0, 1]);
      if (before.halted) expect(status.halted).toBe(before.halted);
      const open = paused || status.halted ? [] : sites.slice(0, [1, 2, 4][status.wave - 1]);
      expect([...grants.keys()]).toEqual(open.filter((_, index) => now[index] === 'fresh'));
      before = status;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test('a soak starts again when its wave stops being healthy', () => {
  let status: object = BEGUN;
  const at = (minutes: number, kind: Kind) =>
    (status = nextStep(
      specWith({ soak: '1h' }),
      status,
      [site('a', kind, 'canary'), site('b', 'fresh')],
      minutes * 60_000,
    ).status).wave;
  expect([at(0, 'done'), at(50, 'joining'), at(61, 'done'), at(120, 'done'), at(121, 'done')]).toEqual([
    1, 1, 1, 1, 2,
  ]);
});

/** The phase after each of these reports, which are given with their minutes. */
function phasesAfter(...reports: [number, Kind][]) {
  let status: Partial<Progress> = BEGUN;
  return reports
    .map(([minutes, kind]) => {
      status = nextStep(specWith(), status, [site('a', kind, 'canary')], minutes * 60_000).status;
      return status.phase?.[0];
    })
    .join('');
}

test('the deadline counts neither downloads nor closed windows nor silence, and adds up short windows', () => {
  expect(
    phasesAfter([0, 'downloading'], [900, 'downloading'], [901, 'armed'], [1020, 'armed'], [1021, 'armed']),
  ).toBe('PPPPH');
  expect(
    phasesAfter(
      [0, 'armed'],
      [60, 'outsideWindow'],
      [1440, 'armed'],
      [1470, 'silentAndArmed'],
      [2880, 'armed'],
      [2909, 'armed'],
      [2910, 'armed'],
    ),
  ).toBe('PPPPPPH');
  // "hub run" was down while the window closed.
  expect(phasesAfter([0, 'armed'], [900, 'outsideWindow'], [1440, 'armed'])).toBe('PPP');
});

test('the deadline starts again with progress, but not when a site goes back and forth', () => {
  expect(
    phasesAfter([0, 'unread'], [100, 'armed'], [200, 'unreported'], [319, 'armed'], [320, 'unreported']),
  ).toBe('PPPPH');
});

test('the status of 10,000 stuck sites with the longest names and messages fits 400 kB', () => {
  const pxe = { ...ARMED.pxe, waiting: 'x'.repeat(300) };
  const sites = Array.from(
    { length: 10_000 },
    (_, n) => ({ ...site(String(n).padStart(63, 'x'), 'armed'), pxe }) as SiteReport,
  );
  const spec = specWith({ maxFailures: 10_000 });
  const { status } = nextStep(spec, nextStep(spec, BEGUN, sites, 0).status, sites, 3 * 3_600_000);
  expect(status.sites).toMatchObject({ failing: 500, updating: 9500 });
  expect(JSON.stringify(status).length).toBeLessThan(400_000);
});

describe('new settings', () => {
  const slotted = { ...WELL, keepsData: true, writtenImage: 'new' };
  function writesFor(machines: object[], mark: object = { owesSettings: true }, more = {}) {
    const pxe = counting({ total: 2 }, { rollout: { ...MARK, raise: undefined, ...mark } });
    const sites = [{ ...site('a', 'done', 'canary'), pxe, machines, ...more } as unknown as SiteReport];
    const { grants, recalls } = nextStep(specWith(), BEGUN, sites, 0);
    return [...recalls.values(), ...grants.values()].map(({ kind }) => kind);
  }

  test.each([
    ['a Plain machine has the image', [slotted, { ...WELL, writtenImage: 'new' }], ['raiseInPlace']],
    ['a machine was found installed', [slotted, WELL], ['raiseInPlace']],
    ['they may mend a machine', [slotted, { ...slotted, health: 'False' }], ['raiseInPlace']],
    ['a Plain machine has another image', [slotted, { ...WELL, writtenImage: 'old' }], []],
    ['a machine is not reported yet', [slotted], []],
    ['no machine has slots', [WELL, WELL], []],
  ])('are asked for, or not, if %s', (_, machines, writes) => {
    expect(writesFor(machines)).toEqual(writes);
  });

  test('are withdrawn from a site that falls silent before it has read the raise', () => {
    const raised = { raise: { from: 0, to: 1, inPlace: true } };
    const writes = (mark: object, connected: boolean) =>
      writesFor([slotted], { ...raised, ...mark }, { connected });
    expect(writes({ isBehind: true }, false)).toEqual(['withdraw']);
    expect([writes({ isBehind: true }, true), writes({}, false)]).toEqual([[], []]);
  });
});

test('the last wave does not pass on machines whose Nodes nobody sees, even if their node services report', () => {
  const blind = { ...site('a', 'blind'), pxe: { ...HAS, hasNodeService: true } } as unknown as SiteReport;
  expect(nextStep(specWith({ waves: [{ percent: 100 }] }), BEGUN, [blind], 0).status).toMatchObject({
    message: 'wave 1 of 1 waits for a machine that runs the new system and is healthy',
  });
});

test('a percentage that earlier waves have covered passes, and a selector that finds no site does not', () => {
  const waves = [CANARY, { percent: 10 }, { percent: 100 }];
  expect(
    nextStep(specWith({ waves }), { ...BEGUN, wave: 2 }, [site('a', 'done', 'canary'), site('b', 'fresh')], 0)
      .status.wave,
  ).toBe(3);
  expect(nextStep(specWith({ waves }), BEGUN, [site('b', 'fresh')], 0)).toMatchObject({
    grants: new Map(),
    status: { message: 'wave 1 of 3 has no site that can take the revision' },
  });
});

test('overrides merge maps by key, and replace an asset whole', () => {
  const url = { url: 'https://example.com/k', sha256: 'a'.repeat(64) };
  const overrides = [{ ...CANARY, spec: { boot: { kernel: url }, vars: { b: 3 } } }];
  const specOf = specsOf({ template: { ...template, vars: { a: 1, b: 2 } }, overrides, upgrade: false });
  expect(specOf({ ring: 'canary' })).toEqual({ boot: { kernel: url }, vars: { a: 1, b: 3 } });
  expect(specOf({})).toEqual({ ...template, vars: { a: 1, b: 2 } });
});

test.each([
  [{ ...template, machines: [] }, 'each site lists its own'],
  [{ ...template, upgrade: 1 }, 'cannot have upgrade'],
  [{ ...template, polcy: 'Once' }, 'for a, template.polcy'],
  [{ ...template, files: { big: 'x'.repeat(200_000) } }, 'limit of 131072 bytes'],
])('a faulty template is named: %#', (template, fault) => {
  expect(faultOf({ template, overrides: [], upgrade: false }, [{ name: 'a', labels: {} }])).toContain(fault);
});
