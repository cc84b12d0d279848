/**
 * Under failover: numbers the edits that are made on site. The counts form a version vector, which tells an edit that a
 * store has missed from a value that it has since changed.
 */
import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual as same } from 'node:util';
import { digest } from '../../lib/json.ts';
import { extrasOf, ownValue, pathsIn } from '../merge/extras.ts';
import { getField } from '../merge/fields.ts';
import { jsonFact } from '../store/facts.ts';
import type { StoredPxe } from '../store/pxes.ts';
import type { Store } from '../store/store.ts';

/** By term: how many of its edits a store has. */
export type Edits = Record<string, number>;
/** One edit, as `TERM NUMBER`. A value from before failover has none. */
export type Dot = string | undefined;
/**
 * A Secret's copy from the hub is counted apart from the site's value, since neither replaces the other.
 * `power`: whether `pxelet power off` keeps a machine off. Its dot ends in `on` or `off`.
 */
export type Kind = 'pxes' | 'secrets' | 'hubSecrets' | 'power';

/** The last edit of one of a PXE's extras, which may have removed it. */
export interface ExtraEdit {
  path: string[];
  digest: string;
  dot?: Dot;
}

const MAX_TERMS = 200;

export const newTerm = (): string => `t${randomBytes(6).toString('hex')}`;
export const editsOf = ({ facts }: Store): Edits => jsonFact<Edits>(facts, 'edits', {});
export const dotOf = ({ facts }: Store, kind: Kind, name: string): Dot => facts.get(`edited.${kind}.${name}`);
export const isOff = (dot: Dot): boolean => dot?.endsWith(' off') === true;

export const extraEditsOf = ({ facts }: Store, pxe: string): ExtraEdit[] =>
  jsonFact<ExtraEdit[]>(facts, `edited.extras.${pxe}`, []);

export const editedNames = ({ facts }: Store, kind: Kind): string[] =>
  [...facts.all()].flatMap(([key]) =>
    key.startsWith(`edited.${kind}.`) ? key.slice(`edited.${kind}.`.length) : [],
  );

export function addEdits(store: Store, more: Edits): void {
  const edits = editsOf(store);
  for (const [term, count] of Object.entries(more)) edits[term] = Math.max(count, edits[term] ?? 0);
  store.facts.set('edits', JSON.stringify(Object.fromEntries(Object.entries(edits).slice(-MAX_TERMS))));
}

export function includes(edits: Edits, dot: Dot): boolean {
  const [term = '', number = 0] = dot?.split(' ') ?? [];
  return (edits[term] ?? 0) >= Number(number);
}

/** Notes the extras that have changed since the last call. */
function markExtras(store: Store, pxe: StoredPxe, dot: Dot): void {
  const [extras, known] = [extrasOf(store, pxe), extraEditsOf(store, pxe.name)];
  const added = pathsIn(extras).filter((path) => !known.some((old) => same(old.path, path)));
  const marked = [...known, ...added.map((path) => ({ path, digest: '' }))].map((old): ExtraEdit => {
    const now = digest([getField(extras, old.path)]).slice(0, 16);
    return now === old.digest ? old : { path: old.path, digest: now, dot };
  });
  store.facts.set(`edited.extras.${pxe.name}`, marked.length > 0 ? JSON.stringify(marked) : undefined);
}

/** Setting a field or a Secret to another agent's value settles that conflict. */
function dropMetRivals(store: Store, pxes: StoredPxe[], secrets: Iterable<string>): void {
  const { rivals } = store;
  for (const pxe of pxes) {
    const open = rivals
      .of('pxes', pxe.name)
      .filter(({ path, theirs }) => !same(theirs, ownValue(store, pxe, path)));
    rivals.set('pxes', pxe.name, open);
  }
  for (const name of secrets) {
    const open = rivals.of('secrets', name).filter(({ theirs }) => !same(theirs, store.secrets.get(name)));
    rivals.set('secrets', name, open);
  }
}

/** Numbers the edits of one term. What a peer has edited in a PXE is not counted, since it comes from that peer again. */
export function countEdits(store: Store, signal: AbortSignal): void {
  const term = newTerm();
  const living = (names: string[]): StoredPxe[] =>
    names.flatMap((name) => store.pxes.get(name) ?? []).filter(({ deleted }) => !deleted);
  const isKeptOff = (name: string): boolean => store.boxes.with(name).some(({ keptOff }) => keptOff);

  store.onCommit(({ pxes, pins, secrets, ownSecrets, hubSecrets, machines }) => {
    const edited = [...pxes].filter((name) => store.pxes.sourceOf(name) === 'site');
    const switched = [...machines].filter((name) => isKeptOff(name) !== isOff(dotOf(store, 'power', name)));
    if (edited.length + switched.length + pins.size + ownSecrets.size + hubSecrets.size > 0)
      store.transaction(() => {
        const number = (editsOf(store)[term] ?? 0) + 1;
        const dot = `${term} ${number}`;
        addEdits(store, { [term]: number });
        for (const name of edited) store.facts.set(`edited.pxes.${name}`, dot);
        for (const name of ownSecrets) store.facts.set(`edited.secrets.${name}`, dot);
        for (const name of hubSecrets) store.facts.set(`edited.hubSecrets.${name}`, dot);
        for (const name of switched)
          store.facts.set(`edited.power.${name}`, `${dot} ${isKeptOff(name) ? 'off' : 'on'}`);
        for (const pxe of living([...edited, ...pins])) markExtras(store, pxe, dot);
      });
    const contested = [...pxes, ...pins].filter((name) => store.rivals.of('pxes', name).length > 0);
    dropMetRivals(store, living(contested), secrets);
  }, signal);
}

/** For a store from before failover, so that the removal of an extra that it has will count as an edit. */
export function noteExtras(store: Store): void {
  for (const pxe of store.pxes.list()) if (!pxe.deleted) markExtras(store, pxe, undefined);
}
