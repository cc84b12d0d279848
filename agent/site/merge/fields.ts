/** Reads, writes and names the fields of a spec, by their paths. */
import { childShape, type RawSpec, SPEC } from '../../api/spec.ts';
import { isRecord, type Shape } from '../../lib/json.ts';

const MAP: Shape = { kind: 'map' };

export function split(shape: Shape, value: unknown): Map<string, unknown> {
  if (shape.kind === 'list' && Array.isArray(value)) {
    return new Map(value.filter(isRecord).map((entry) => [String(entry.name), entry]));
  }
  return new Map(isRecord(value) ? Object.entries(value) : []);
}

export function join(shape: Shape, fields: Iterable<readonly [string, unknown]>): unknown {
  const present = [...fields].filter(([, value]) => value !== undefined);
  if (present.length === 0 && shape.kind !== 'entity') return undefined;
  return shape.kind === 'list' ? present.map(([, value]) => value) : Object.fromEntries(present);
}

export function getField(spec: RawSpec, path: readonly string[]): unknown {
  let [shape, value]: [Shape, unknown] = [SPEC, spec];
  for (const key of path) [shape, value] = [childShape(shape, key) ?? MAP, split(shape, value).get(key)];
  return value;
}

/** `undefined` removes the field. A field of an entity that is gone stays gone: alone, it would be invalid. */
export function setField(spec: RawSpec, path: readonly string[], value: unknown): RawSpec {
  function set(shape: Shape, old: unknown, [key, ...rest]: readonly string[]): unknown {
    if (key === undefined) return value;
    if (shape.kind === 'entity' && old === undefined) return undefined;
    const fields = split(shape, old);
    return join(shape, fields.set(key, set(childShape(shape, key) ?? MAP, fields.get(key), rest)));
  }
  return (set(SPEC, spec, path) ?? {}) as RawSpec;
}

/** Whether the path leads to a PXE's label, annotation or pin, which are not in its spec. */
export const isExtra = ([first = '']: readonly string[]): boolean =>
  ['labels', 'annotations', 'pins'].includes(first);

/** `spec.machines[node-1].vars.disk`, or `labels.team`. */
export function fieldName(path: readonly string[]): string {
  const [first, ...rest] = path;
  const steps = rest.map((key, index) => (first === 'machines' && index === 0 ? `[${key}]` : `.${key}`));
  return `${isExtra(path) ? '' : 'spec.'}${first}${steps.join('')}`;
}

const withoutSpec = (name: string): string => name.trim().replace(/^\.?spec\./, '');

/** The reverse of `fieldName`, except that a key with a dot becomes several steps, which select alike. */
export function fieldPath(name: string): string[] {
  const [, machine, rest = `.${name.replace(/^spec\./, '')}`] =
    /^spec\.machines\[(.*?)\](.*)$/s.exec(name) ?? [];
  return [...(machine === undefined ? [] : ['machines', machine]), ...rest.split('.').slice(1)];
}

/** A selector is `*`, a field's name with or without `spec.`, or the name of something that holds the field. */
export function selects(selector: string, path: readonly string[]): boolean {
  const names = path.map((_, index) => withoutSpec(fieldName(path.slice(0, index + 1))));
  return selector.trim() === '*' || names.includes(withoutSpec(selector));
}

/** Fields that merge as one while the two sides differ in one of the `keys`. */
interface Unit {
  keys: readonly string[];
  fields: readonly string[];
}

/** A counter asks for the wipe of one box, and a policy is safe only with the image that it was meant for. */
const BOX: Unit = { keys: ['macs'], fields: ['macs', 'reinstall'] };
const POLICY: Unit = {
  keys: ['policy', 'upgrade'],
  fields: ['policy', 'upgrade', 'boot', 'image', 'assets', 'files'],
};

/** The unit among the fields of the whole spec, or of a machine's entry. */
export function unitAt(path: readonly string[]): Unit | undefined {
  if (path.length === 0) return POLICY;
  return path.length === 2 && path[0] === 'machines' ? BOX : undefined;
}

/** The conflicts that the selectors name, and those that must be settled with them. */
export function selectConflicts<T extends { path: string[] }>(selectors: string[], conflicts: T[]): T[] {
  const unitOf = (path: string[], among: keyof Unit): string | undefined => {
    const parent = path[0] === 'machines' ? path.slice(0, 2) : [];
    return unitAt(parent)?.[among].includes(path[parent.length] ?? '') ? parent.join('/') : undefined;
  };
  const named = conflicts.filter(({ path }) => selectors.some((selector) => selects(selector, path)));
  const torn = conflicts.flatMap(({ path }) => unitOf(path, 'keys') ?? []);
  const units = named
    .flatMap(({ path }) => unitOf(path, 'fields') ?? [])
    .filter((unit) => torn.includes(unit));
  return conflicts.filter(
    (conflict) => named.includes(conflict) || units.some((unit) => unit === unitOf(conflict.path, 'fields')),
  );
}
