import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { canonicalSpec, type RawSpec, specDigest } from '../../../agent/api/spec.ts';
import { fieldName, getField, selects, setField } from '../../../agent/site/merge/fields.ts';
import { advance, changedFields, commonBase, merge } from '../../../agent/site/merge/merge.ts';

// Few keys and few values, so that edits often meet.
const some = (fields: Record<string, fc.Arbitrary<unknown>>) => fc.record(fields, { requiredKeys: [] });
const value = fc.constantFrom('x', 'y', 'z');
const vars = some({ a: value, constructor: value });
const entry = some({ vars, reinstall: fc.integer({ min: 1, max: 3 }), macs: fc.subarray(['p', 'q']) });
const machines = fc
  .shuffledSubarray(['m1', 'm2'])
  .chain((names) => fc.tuple(...names.map((name) => entry.map((fields) => ({ name, ...fields })))));
const spec = some({
  policy: fc.constantFrom('Once', 'Always'),
  boot: some({ kernel: some({ url: value }), grub: some({ shim: value, image: value }) }),
  vars,
  machines,
  ofALaterVersion: value,
}).map((fields) => canonicalSpec(JSON.parse(JSON.stringify(fields))));

const check = (property: (a: RawSpec, b: RawSpec, c: RawSpec) => void) => () =>
  fc.assert(fc.property(spec, spec, spec, property), { seed: 1, numRuns: 300 });
const expectSame = (a: RawSpec, b: RawSpec) =>
  expect(specDigest(a), JSON.stringify([a, b])).toBe(specDigest(b));
const names = (paths: string[][]) => paths.map(fieldName).sort();
const conflictsOf = (...args: Parameters<typeof merge>) =>
  names(merge(...args).conflicts.map(({ path }) => path));
const agreedOn = (spec: RawSpec) => advance(undefined, spec, spec);
const withMachine = (fields: object) => ({ machines: [{ name: 'm1', ...fields }] });

describe('a merge', () => {
  test(
    'gives both sides an edit that one side made',
    check((base, edited) => {
      const { ours, theirs, conflicts } = merge(agreedOn(base), base, edited);
      expect(conflicts).toEqual([]);
      expectSame(ours, edited);
      expect(theirs).toEqual(edited);
    }),
  );

  test(
    'favours neither side',
    check((base, a, b) => {
      for (const was of [base, undefined]) {
        expect(merge(was, a, b).ours).toEqual(merge(was, b, a).theirs);
        expect(conflictsOf(was, a, b)).toEqual(conflictsOf(was, b, a));
      }
    }),
  );

  test(
    'loses no edit, but for the lower of two counters',
    check((base, a, b) => {
      const { ours } = merge(base, a, b);
      for (const path of changedFields(base, a)) {
        const [wanted, got] = [getField(a, path), getField(ours, path)];
        if (path.at(-1) === 'reinstall') expect(Number(got ?? 0)).toBeGreaterThanOrEqual(Number(wanted ?? 0));
        else if (getField(base, path) === undefined && !Array.isArray(wanted) && typeof wanted === 'object') {
          // An entity that both sides added has the fields of both.
          const { reinstall, ...fields } = wanted as RawSpec;
          expect(got).toMatchObject(fields);
        } else expect(got).toEqual(wanted);
      }
    }),
  );

  test(
    'invents no value',
    check((base, a, b) => {
      const { ours } = merge(base, a, b);
      for (const path of changedFields(a, ours)) expect(getField(ours, path)).toEqual(getField(b, path));
    }),
  );

  test(
    'leaves the sides different in exactly their conflicts',
    check((base, a, b) => {
      for (const was of [base, undefined]) {
        const { ours, theirs } = merge(was, a, b);
        expect(names(changedFields(ours, theirs))).toEqual(conflictsOf(was, a, b));
      }
    }),
  );

  test(
    'leaves no conflict if an arbiter decides',
    check((base, a, b) => {
      const { ours, theirs, conflicts } = merge(base, a, b, () => 'theirs');
      expect(conflicts).toEqual([]);
      expectSame(ours, theirs);
      expectSame(ours, merge(base, a, b).theirs);
    }),
  );

  test('merges machines by name, and each side keeps its order', () => {
    const [m1, m2, m3] = ['m1', 'm2', 'm3'].map((name) => ({ name }));
    const moved = { ...m1, address: '192.0.2.1' };
    expect(merge({ machines: [m1, m2] }, { machines: [m2, moved] }, { machines: [m3, m1, m2] })).toEqual({
      ours: { machines: [m2, moved, m3] },
      theirs: { machines: [m3, moved, m2] },
      conflicts: [],
    });
  });

  test('takes an asset whole, so that no URL gets the digest of another', () => {
    const image = (url: string, sha256: string) => ({ boot: { kernel: { url, sha256 } } });
    expect(conflictsOf(image('a', '1'), image('b', '1'), image('a', '2'))).toEqual(['spec.boot.kernel']);
  });

  test('sees a conflict in a machine that is removed here and edited there', () => {
    expect(conflictsOf(withMachine({}), {}, withMachine({ reinstall: 1 }))).toEqual(['spec.machines[m1]']);
  });

  test('takes the higher of two counters, and a cancellation that is the only edit', () => {
    const [one, two, three] = [1, 2, 3].map((reinstall) => withMachine({ reinstall }));
    expect(merge(one, two, three)).toEqual({ ours: three, theirs: three, conflicts: [] });
    expect(merge(two, one, two)).toEqual({ ours: one, theirs: one, conflicts: [] });
  });

  test('without a base takes the union, but neither a counter nor a policy', () => {
    const theirs = { vars: { b: 2, c: 2 }, policy: 'Always', ...withMachine({ reinstall: 1 }) };
    const ours = { vars: { a: 1, c: 1 }, ...withMachine({}) };
    expect(merge(undefined, ours, theirs).ours).toEqual({ ...ours, vars: { a: 1, b: 2, c: 1 } });
    expect(conflictsOf(undefined, ours, theirs)).toEqual([
      'spec.machines[m1].reinstall',
      'spec.policy',
      'spec.vars.c',
    ]);
  });
});

describe('a base', () => {
  test(
    'that advanced at a reading gives the same merge again, as after a crash before the write',
    check((base, a, b) => {
      for (const was of [agreedOn(base), undefined]) {
        const { ours, theirs } = merge(was, a, b);
        const stored = JSON.parse(JSON.stringify(advance(was, ours, b)));
        const again = merge(stored, ours, b);
        expect(again.ours).toEqual(ours);
        expectSame(again.theirs, theirs);
      }
    }),
  );

  test(
    'does not advance where the sides differ',
    check((base, a, b) => {
      const advanced = advance(agreedOn(base), a, b);
      for (const path of changedFields(a, b)) expect(getField(advanced, path)).toEqual(getField(base, path));
    }),
  );

  test(
    'that is common to two bases decides only what each of them would',
    check((first, second, a) => {
      const b = merge(first, second, a, () => 'ours').ours;
      const common = merge(commonBase(agreedOn(first), agreedOn(second)), a, b);
      for (const base of [first, second]) {
        const { ours } = merge(base, a, b);
        for (const path of changedFields(a, common.ours))
          expect(getField(common.ours, path)).toEqual(getField(ours, path));
      }
    }),
  );

  test(
    'that is common to several bases does not depend on their order',
    check((...specs) => {
      const [a, b, c] = specs.map(agreedOn);
      expect(commonBase(a, a)).toEqual(a);
      expect(commonBase(commonBase(a, b), c)).toEqual(commonBase(a, commonBase(c, b)));
    }),
  );
});

describe('fields', () => {
  test(
    'that differ are all that must be set to turn one spec into another',
    check((a, b) => {
      const paths = changedFields(a, b);
      expect(paths.length === 0).toBe(specDigest(a) === specDigest(b));
      expectSame(
        paths.reduce((spec, path) => setField(spec, path, getField(b, path)), a),
        b,
      );
    }),
  );

  test('leave no empty map when removed, and recreate no machine when set', () => {
    expect(setField({ vars: { a: 1 } }, ['vars', 'a'], undefined)).toEqual({});
    expect(setField({}, ['machines', 'm1', 'reinstall'], 1)).toEqual({});
  });

  test('may be named __proto__', () => {
    const spec = setField({}, ['vars', '__proto__'], 'x');
    expect(JSON.stringify(merge({}, {}, spec).ours)).toBe('{"vars":{"__proto__":"x"}}');
  });

  test.each([
    ['*', true],
    ['spec.machines[m1].vars.disk', true],
    [' machines[m1] ', true],
    ['.spec.machines', true],
    ['machines[m]', false],
    ['machines[m1].vars.dis', false],
    ['vars', false],
    ['', false],
  ])('are selected by %j: %s', (selector, expected) => {
    expect(selects(selector, ['machines', 'm1', 'vars', 'disk'])).toBe(expected);
  });
});
