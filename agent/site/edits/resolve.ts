/** The command `resolve`, which chooses between the two sides of a conflict. */
import { isDeepStrictEqual as same } from 'node:util';
import type { PeerName } from '../../api/names.ts';
import type { RawSpec } from '../../api/spec.ts';
import { type PeerConflict, secretOf } from '../merge/conflicts.ts';
import { extrasOf, splitExtras } from '../merge/extras.ts';
import { fieldName, isExtra, selectConflicts, setField } from '../merge/fields.ts';
import type { Site } from '../site.ts';
import type { StoredPxe } from '../store/pxes.ts';
import type { Store } from '../store/store.ts';
import { commitEdits, requirePxe } from './edits.ts';
import type { EditResult } from './proposal.ts';

/** The conflicts that a `resolve` is about, and those that must be settled with them. */
export function chooseConflicts<T extends Pick<PeerConflict, 'path' | 'peer'>>(
  pxe: string,
  open: T[],
  take: PeerName | 'site',
  field = '*',
): T[] {
  const chosen = selectConflicts(
    [field],
    open.filter(({ peer }) => take === 'site' || take === peer),
  );
  if (chosen.length > 0) return chosen;
  const others = open.map(({ path, peer }) => `${fieldName(path)} (with the ${peer})`).join(', ');
  throw new Error(others ? `no such conflict. PXE ${pxe} has: ${others}` : `PXE ${pxe} has no conflict`);
}

/** The chosen value wins against every peer that has another. */
export function resolve(
  site: Site,
  name: string,
  take: PeerName | 'site',
  field?: string,
): Promise<EditResult[]> {
  const pxe = requirePxe(site, name);
  return takeSide(site, pxe, chooseConflicts(name, site.conflicts(pxe), take, field), take);
}

export function takeSide(
  site: Site,
  pxe: StoredPxe,
  named: PeerConflict[],
  take: PeerName | 'site',
): Promise<EditResult[]> {
  // The peers' values are taken, or else one agent's. Those of further agents stay in conflict with the result.
  const chosen = named.filter(({ rival }) => take === 'site' || rival?.merge === named[0]?.rival?.merge);
  return settleConflicts(site, pxe, chosen, () => take !== 'site');
}

/** Choosing a side asks for no install, so an order that follows from it still waits for unread peers. */
export function settleConflicts(
  site: Site,
  pxe: StoredPxe,
  chosen: PeerConflict[],
  takesPeer: (conflict: PeerConflict) => boolean,
): Promise<EditResult[]> {
  const { store } = site;
  const { name } = pxe;
  const taken = chosen.filter((conflict) => !secretOf(conflict) && takesPeer(conflict));
  const withTaken = (fields: RawSpec, conflicts: PeerConflict[]): RawSpec =>
    conflicts.reduce((result, { path, theirs }) => setField(result, path, theirs), fields);
  const ofExtras = taken.filter(({ path }) => isExtra(path));
  const extras = ofExtras.length > 0 && splitExtras(withTaken(extrasOf(store, pxe), ofExtras));
  const spec = withTaken(
    pxe.spec,
    taken.filter(({ path }) => !isExtra(path)),
  );

  function record(): void {
    for (const conflict of chosen) settleStored(store, name, conflict, takesPeer(conflict));
    const ofSpec = chosen.filter((conflict) => !secretOf(conflict) && !isExtra(conflict.path));
    for (const peer of site.peers.keys()) overrule(store.sync[peer], name, ofSpec);
  }
  return commitEdits(site, [{ name, spec, ...extras }], { record, authority: 'inherited' });
}

/** Settles a Secret, and drops another agent's value that has been decided on. */
function settleStored({ rivals, secrets }: Store, pxe: string, conflict: PeerConflict, takes: boolean): void {
  const { path, theirs, rival } = conflict;
  const secret = secretOf(conflict);
  const [kind, name] = secret ? (['secrets', secret] as const) : (['pxes', pxe] as const);
  const all = rivals.of(kind, name);
  const decided = all.filter(
    (other) => same(other.path, path) && (secret ? other.merge === rival?.merge : same(other.theirs, theirs)),
  );
  if (secret && !rival) secrets.resolve(secret, takes ? 'cluster' : 'site');
  if (secret && takes && decided[0]) secrets.saveLocal(secret, decided[0].theirs as Record<string, string>);
  rivals.set(
    kind,
    name,
    all.filter((other) => !decided.includes(other)),
  );
}

/** Lets the site's value win over the peer's at the next sync. */
function overrule(sync: Store['sync'][PeerName], name: string, chosen: PeerConflict[]): void {
  const stored = sync.state(name).disagreements;
  const lost = selectConflicts(
    chosen.map(({ path }) => fieldName(path)),
    stored,
  );
  if (lost.length === 0) return;
  // A unit is settled whole, also in the fields in which this peer has agreed with the site until now.
  const agreed = chosen.filter((conflict) => !stored.some(({ path }) => same(path, conflict.path)));
  const disagreements = [
    ...stored.map((old) => (lost.includes(old) ? { ...old, overruled: true } : old)),
    ...agreed.map(({ path, ours }) => ({ path, theirs: ours, since: 0, overruled: true })),
  ];
  sync.updateState(name, { disagreements });
}
