/** Finds the JSON patch (RFC 6902) from one value to another. */
import { isDeepStrictEqual as same } from 'node:util';
import { isRecord, stableJson } from '../lib/json.ts';

export interface Operation {
  op: 'add' | 'replace' | 'remove' | 'test';
  path: string;
  value?: unknown;
}

export const pointer = (parent: string, key: string): string =>
  `${parent}/${key.replaceAll('~', '~0').replaceAll('/', '~1')}`;

/** `undefined` is a value that is absent. A value is replaced whole where that takes fewer bytes. */
export function jsonPatch(path: string, before: unknown, after: unknown): Operation[] {
  if (same(before, after)) return [];
  if (after === undefined) return [{ op: 'remove', path }];
  const whole: Operation[] = [{ op: before === undefined ? 'add' : 'replace', path, value: after }];
  let parts = whole;
  if (Array.isArray(before) && Array.isArray(after)) parts = listPatch(path, before, after);
  else if (isRecord(before) && isRecord(after)) {
    const [was, is] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
    const keys = [...new Set([...was.keys(), ...is.keys()])];
    parts = keys.flatMap((key) => jsonPatch(pointer(path, key), was.get(key), is.get(key)));
  }
  return JSON.stringify(parts).length < JSON.stringify(whole).length ? parts : whole;
}

const nameOf = (entry: unknown): unknown => (isRecord(entry) ? entry.name : undefined);
const identityOf = (entry: unknown): string => stableJson(nameOf(entry) ?? entry);

/** A patch can address an entry only by its position, so it first tests the name of one that has a name. */
function listPatch(path: string, before: unknown[], after: unknown[]): Operation[] {
  const [was, is] = [before.map(identityOf), after.map(identityOf)];
  const [existed, remains] = [new Set<unknown>(was), new Set<unknown>(is)];
  const operations: Operation[] = [];
  for (let from = 0, to = 0; from < before.length || to < after.length;) {
    const at = `${path}/${to}`;
    const goes = from < before.length && (to === after.length || !remains.has(was[from]));
    const stays = was[from] === is[to] || (goes && to < after.length && !existed.has(is[to]));
    if (!goes && !stays) {
      operations.push({ op: 'add', path: at, value: after[to++] });
      continue;
    }
    const name = nameOf(before[from]);
    const changes = jsonPatch(at, before[from++], stays ? after[to++] : undefined);
    if (changes.length && name !== undefined)
      operations.push({ op: 'test', path: `${at}/name`, value: name });
    operations.push(...changes);
  }
  return operations;
}
