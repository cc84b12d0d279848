/** The three-way merge of specs. Pure, and the same for every peer. */
import { isDeepStrictEqual as same } from 'node:util';
import { childShape, machineEntries, type MachineEntry, type RawSpec, SPEC } from '../../api/spec.ts';
import { isRecord, type Shape } from '../../lib/json.ts';
import { join, split, unitAt } from './fields.ts';

export interface Conflict {
  path: string[];
  ours: unknown;
  theirs: unknown;
}

/** Each side with the other's edits. They differ only in their conflicts and in the order of machines. */
export interface Merged {
  ours: RawSpec;
  theirs: RawSpec;
  conflicts: Conflict[];
}

/** Picks the winner of a conflict, or leaves it standing. */
export type Arbiter = (conflict: Conflict) => 'ours' | 'theirs' | undefined;

/** In a base: nobody knows what was agreed here, so any difference is a conflict. */
const UNKNOWN = '\u0000unknown';

/** Without a base, the result is the union, and values that differ are conflicts. */
export function merge(base: RawSpec | undefined, ours: RawSpec, theirs: RawSpec, arbiter?: Arbiter): Merged {
  const conflicts: Conflict[] = [];

  function mergeField(path: string[], was: unknown, ours: unknown, theirs: unknown): [unknown, unknown] {
    const doubtful = was === UNKNOWN || (!base && isDecisive(path));
    if (!doubtful) {
      if (same(was, theirs)) return [ours, ours];
      if (same(was, ours)) return [theirs, theirs];
      if (isCounter(path)) return Number(ours ?? 0) > Number(theirs ?? 0) ? [ours, ours] : [theirs, theirs];
    }
    const conflict = { path, ours, theirs };
    const winner = arbiter?.(conflict);
    if (winner) return [conflict[winner], conflict[winner]];
    conflicts.push(conflict);
    return [ours, theirs];
  }

  function mergeAt(
    shape: Shape | undefined,
    path: string[],
    was: unknown,
    ours: unknown,
    theirs: unknown,
  ): [unknown, unknown] {
    if (same(ours, theirs)) return [ours, theirs];
    if (!divides(shape, ours, theirs)) return mergeField(path, was, ours, theirs);
    const [baseOf, a, b] = [baseFields(shape, was), split(shape, ours), split(shape, theirs)];
    const known = (key: string): unknown => (!base && isDecisive([...path, key]) ? UNKNOWN : baseOf(key));
    const torn = tornFields(shape, path, known, a, b);
    const results = new Map(
      keysOf(a, b).map((key) => [
        key,
        mergeAt(
          childShape(shape, key),
          [...path, key],
          torn.includes(key) ? UNKNOWN : baseOf(key),
          a.get(key),
          b.get(key),
        ),
      ]),
    );
    const side = (keys: string[], index: 0 | 1): unknown =>
      join(
        shape,
        keys.map((key) => [key, results.get(key)?.[index]]),
      );
    return [side(keysOf(a, b), 0), side(keysOf(b, a), 1)];
  }

  const [mergedOurs = {}, mergedTheirs = {}] = mergeAt(SPEC, [], base, ours, theirs);
  return { ours: mergedOurs as RawSpec, theirs: mergedTheirs as RawSpec, conflicts };
}

/**
 * Moves the base forward wherever the two sides are equal, and leaves it elsewhere. A base keeps its
 * machines by name, since it may hold one of which nothing is known.
 */
export function advance(base: RawSpec | undefined, ours: RawSpec, theirs: RawSpec): RawSpec {
  return (advanceAt(SPEC, [], base, ours, theirs, !base) ?? {}) as RawSpec;
}

/** A base that keeps what two specs or bases have in common. Where they differ, any difference will be a conflict. */
export function commonBase(a: RawSpec, b: RawSpec): RawSpec {
  return (advanceAt(SPEC, [], UNKNOWN, a, b, false) ?? {}) as RawSpec;
}

/**
 * The base of a copy that descends from one of these, oldest first. Where they differ and the copy has the value
 * of none, it was edited after all of them, so the newest counts. Elsewhere only what they have in common does.
 */
export function baseBefore(copy: RawSpec, bases: RawSpec[]): RawSpec {
  function at(shape: Shape | undefined, common: unknown, values: unknown[], theirs: unknown): unknown {
    if (common === UNKNOWN)
      return values.some((value) => value === UNKNOWN || same(value, theirs)) ? UNKNOWN : values.at(-1);
    if (!shape || !isRecord(common)) return common;
    const [each, ofCopy] = [values.map((value) => split(shape, value)), split(shape, theirs)];
    const fields = Object.entries(common).map(([key, was]) => {
      const inner = each.map((base) => base.get(key));
      return [key, at(childShape(shape, key), was, inner, ofCopy.get(key))] as const;
    });
    return join(shape.kind === 'list' ? { kind: 'map' } : shape, fields);
  }
  return (at(SPEC, bases.reduce(commonBase), bases, copy) ?? {}) as RawSpec;
}

/** The base for a union in which these machines, which only one side lists, are conflicts. */
export function doubtMachines(ours: RawSpec, theirs: RawSpec, names: string[]): RawSpec {
  const base = advance(undefined, ours, theirs);
  const doubted = Object.fromEntries(names.map((name) => [name, UNKNOWN]));
  return { ...base, machines: { ...(base.machines as object | undefined), ...doubted } };
}

/** The machines of a base, without those whose MACs or counter it does not know. */
export function baseEntries(base: RawSpec): MachineEntry[] {
  const entries = [...split({ kind: 'list' }, base.machines).values()].filter(isRecord);
  return machineEntries({
    machines: entries.filter(({ macs, reinstall }) => macs !== UNKNOWN && reinstall !== UNKNOWN),
  });
}

/** The fields of a unit are merged together. The unit conflicts as a whole if each side has a change in it that the other lacks. */
function tornFields(
  shape: Shape,
  path: string[],
  baseOf: (key: string) => unknown,
  a: Map<string, unknown>,
  b: Map<string, unknown>,
): readonly string[] {
  const { keys = [], fields = [] } = unitAt(path) ?? {};
  if (keys.every((key) => same(a.get(key), b.get(key)))) return [];
  const changes = (side: typeof a, other: typeof a): boolean =>
    fields.some((key) => changesAlone(childShape(shape, key), baseOf(key), side.get(key), other.get(key)));
  return changes(a, b) && changes(b, a) ? fields : [];
}

function changesAlone(shape: Shape | undefined, was: unknown, side: unknown, other: unknown): boolean {
  if (same(side, other)) return false;
  if (!divides(shape, side, other)) return !same(side, was);
  const [baseOf, a, b] = [baseFields(shape, was), split(shape, side), split(shape, other)];
  return keysOf(a, b).some((key) =>
    changesAlone(childShape(shape, key), baseOf(key), a.get(key), b.get(key)),
  );
}

function advanceAt(
  shape: Shape | undefined,
  path: string[],
  was: unknown,
  ours: unknown,
  theirs: unknown,
  union: boolean,
): unknown {
  if (same(ours, theirs) && (!shape || shape.kind === 'entity')) return ours;
  if (!divides(shape, ours, theirs) || ours === UNKNOWN || theirs === UNKNOWN) {
    return union && isDecisive(path) ? UNKNOWN : was;
  }
  const [baseOf, a, b] = [baseFields(shape, was), split(shape, ours), split(shape, theirs)];
  const fields = keysOf(a, b).map(
    (key) =>
      [
        key,
        advanceAt(childShape(shape, key), [...path, key], baseOf(key), a.get(key), b.get(key), union),
      ] as const,
  );
  return join(shape.kind === 'list' ? { kind: 'map' } : shape, fields);
}

/** Whether two values merge key by key. An entity that one side lacks does not. */
function divides(shape: Shape | undefined, ours: unknown, theirs: unknown): shape is Shape {
  return shape !== undefined && (shape.kind !== 'entity' || (ours !== undefined && theirs !== undefined));
}

function baseFields(shape: Shape, was: unknown): (key: string) => unknown {
  const fields = split(shape, was);
  return (key) => (was === UNKNOWN ? UNKNOWN : fields.get(key));
}

function keysOf(first: Map<string, unknown>, second: Map<string, unknown>): string[] {
  return [...new Set([...first.keys(), ...second.keys()])];
}

const isCounter = (path: string[]): boolean =>
  path[0] === 'upgrade' ||
  (path.length === 3 && path[0] === 'machines' && /^(reinstall|restart)$/.test(path[2] ?? ''));

/** For these, absent is a value too, and a union that took the other side's could wipe a disk. */
const isDecisive = (path: string[]): boolean => isCounter(path) || path[0] === 'policy';

/** The paths of the fields in which two specs differ. */
export function changedFields(a: RawSpec, b: RawSpec): string[][] {
  return merge(commonBase(a, b), a, b).conflicts.map(({ path }) => path);
}
