/** Takes a peer's edits and deletions into the store. Each function is one commit, and does not wait. */
import { isDeepStrictEqual as same } from 'node:util';
import { type PeerName, RESOLVE_ANNOTATION } from '../../api/names.ts';
import { machineEntries, type MachineEntry, type RawSpec, specDigest } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import { digest } from '../../lib/json.ts';
import { createFences, isOutdated } from '../../site/requests/fences.ts';
import { asksForInstall } from '../../site/requests/counters.ts';
import { proposeWipes } from '../../site/requests/review.ts';
import type { Asker } from '../../site/requests/requests.ts';
import { secretConflicts, secretOf } from '../../site/merge/conflicts.ts';
import { getField, selectConflicts, setField } from '../../site/merge/fields.ts';
import {
  advance,
  type Arbiter,
  baseEntries,
  type Conflict,
  doubtMachines,
  merge,
} from '../../site/merge/merge.ts';
import type { StoredPxe } from '../../site/store/pxes.ts';
import type { Store } from '../../site/store/store.ts';
import type { MergeBase, StoredConflict } from '../../site/store/sync.ts';
import type { Base, Copy } from './copy.ts';

export interface SyncRound {
  store: Store;
  peer: PeerName;
  name: string;
  copy: Copy;
  base: Base | undefined;
  /** For the requests that the copy has raised. */
  asker: () => Asker;
}

export interface Pulled {
  pxe: StoredPxe;
  /** What the peer's spec should become. */
  theirs: RawSpec;
  /** The merge base of the site and the copy as it was read. */
  mergeBase: MergeBase;
}

/** `withdrawn`: the copy is being deleted, and its side of any conflict with it. */
export function pull(round: SyncRound, { withdrawn = false } = {}): Pulled {
  const { store, peer, name, copy, base } = round;
  const sync = store.sync[peer];
  return store.transaction(() => {
    const local = store.pxes.get(name);
    // A copy that shares nothing with a deleted PXE is a new PXE of the same name.
    const isNew = !local || (local.deleted && !base);
    const known = isNew ? [] : sync.state(name).disagreements;
    const overrules: StoredConflict[] = [];
    const spec = isNew ? copy.spec : local.spec;
    const was = base?.spec ?? (isNew ? undefined : unionBase(round, spec));
    const claimed = copy.object.metadata.annotations?.[RESOLVE_ANNOTATION]?.split(',');
    const won = claimed ? selectConflicts(claimed, merge(was, spec, copy.spec).conflicts) : [];
    if (claimed && peer === 'cluster') {
      for (const conflict of selectConflicts(claimed, secretConflicts(store, spec)))
        store.secrets.resolve(secretOf(conflict) ?? '', 'cluster');
    }
    const { ours, theirs, conflicts } = merge(was, spec, copy.spec, arbiterFor(won, known, overrules));
    if (base) proposeWipes(store, baseEntries(base.spec), machineEntries(copy.spec), round.asker());
    const keeps = local && !local.deleted && specDigest(ours) === specDigest(local.spec);
    const pxe = keeps ? local : store.pxes.save(name, ours, peer);
    const agreed = advance(was, ours, copy.spec);
    const mergeBase = observe(round, agreed, isNew ? pxe.revision : (base?.revision ?? 0));

    // They count as lost until a write, which makes a later merge base, has put them back.
    const lost = known
      .filter((old) => hasLost(round, old))
      .map((old) => ({ ...old, since: Math.max(old.since, mergeBase.id + 1) }));
    const standing = conflicts
      .filter(({ path }) => !lost.some((old) => same(old.path, path)))
      .map(({ path, theirs }) => {
        const old = known.find((old) => same(old.path, path) && same(old.theirs, theirs));
        return { path, theirs, since: Math.min(old?.since ?? Infinity, mergeBase.id) };
      });
    const disagreements = withdrawn ? [] : [...standing, ...lost, ...overrules];
    sync.updateState(name, { disagreements });
    return { pxe, theirs: withValues(theirs, lost), mergeBase };
  });
}

/**
 * Behind a fence, a machine that only one side lists may have been installed and removed since, and the union would
 * install it again. So it is a conflict, unless someone on site has just asked for it or nothing is asked of it.
 */
function unionBase({ store, peer, name, copy }: SyncRound, ours: RawSpec): RawSpec | undefined {
  const { causeAt } = createFences(store, []);
  const fence = causeAt(peer);
  if (!fence) return undefined;
  const onlyIn = (spec: RawSpec, other: RawSpec): MachineEntry[] => {
    const names = new Set(machineEntries(other).map(({ name }) => name));
    return machineEntries(spec).filter(({ name }) => !names.has(name));
  };
  const askedOnSite = ({ name }: MachineEntry): boolean =>
    store.requests.with(name).some(({ inherited }) => !inherited);
  const other = peer === 'hub' ? 'cluster' : 'hub';
  // An outdated store has the bases of its past, so there only a lifted fence shows that the other copy is merged in.
  const hasOtherCopy = store.sync[other].bases(name).length > 0 && !isOutdated(causeAt(other));
  const peersDiffer = (entry: MachineEntry): boolean => hasOtherCopy && asksForInstall(store, entry);

  const doubted = [
    ...onlyIn(ours, copy.spec).filter(
      (entry) => !askedOnSite(entry) && (isOutdated(fence) || peersDiffer(entry)),
    ),
    ...onlyIn(copy.spec, ours).filter(peersDiffer),
  ];
  return doubtMachines(
    ours,
    copy.spec,
    doubted.map(({ name }) => name),
  );
}

/** Whether the peer was restored to before its side of a conflict, and nobody has edited that field since. */
function hasLost({ copy, base }: SyncRound, { path, theirs, since, overruled }: StoredConflict): boolean {
  const value = getField(copy.spec, path);
  if (overruled || same(value, theirs) || (base?.latest.id ?? 0) >= since) return false;
  return base?.exact === true || same(value, getField(base?.spec ?? {}, path));
}

/** Gives a peer its side of each conflict back. The site may hold the only record of those edits. */
export function withValues(spec: RawSpec, conflicts: StoredConflict[]): RawSpec {
  return conflicts.reduce(
    (result, { path, theirs, overruled }) => (overruled ? result : setField(result, path, theirs)),
    spec,
  );
}

/** Notes each overrule that it uses in `used`: those must last until the peer has the site's value. */
function arbiterFor(won: Conflict[], known: StoredConflict[], used: StoredConflict[]): Arbiter {
  return ({ path, theirs }) => {
    const overrule = known.find((old) => old.overruled && same(old.path, path) && same(old.theirs, theirs));
    if (overrule) used.push(overrule);
    if (overrule) return 'ours';
    return won.some((conflict) => same(conflict.path, path)) ? 'theirs' : undefined;
  };
}

function observe({ store, peer, name, copy, base }: SyncRound, agreed: RawSpec, revision: number): MergeBase {
  const sync = store.sync[peer];
  const { uid, baseId, generation, seen } = copy;
  sync.bind(name, baseId, uid);
  if (base?.exact && base.latest.baseId === baseId && digest(base.spec) === digest(agreed))
    return { ...base.latest, uid };
  return sync.agree(name, { baseId, uid, generation, seen, written: false, revision }, agreed, baseId);
}

/** Whether the site has an edit that whoever deleted the copy had not been shown. */
export function hasUnsharedEdit({ copy, base }: SyncRound, local: StoredPxe): boolean {
  if (!base || base.revision < local.born) return true;
  const { theirs, conflicts } = merge(base.spec, local.spec, copy.spec);
  return conflicts.length > 0 || specDigest(theirs) !== copy.seen;
}

/** Whether the copy holds an edit that the site had not seen when it deleted the PXE. */
export function hasUnseenEdit({ store, peer, name, copy, base }: SyncRound, tombstone: StoredPxe): boolean {
  if (base) return base.latest.seen !== copy.seen;
  // A store that was refilled from the other peer has never met this copy, but knows its content.
  const met = store.sync[peer].bases(name).length > 0;
  return met || !copy.baseId || copy.seen !== specDigest(tombstone.spec);
}

/**
 * Whether a copy that is being deleted has an edit that the site had not read, from before the deletion
 * or from after it. An edit counts as read once the site has written the copy again, so the answer is the
 * same after a crash that follows the pull.
 */
export function hasUnreadEdit(round: SyncRound, local: StoredPxe | undefined): boolean {
  const { copy, base } = round;
  if (!base && !copy.hasFinalizer) return false;
  if (local) return local.deleted ? hasUnseenEdit(round, local) : !base?.unedited;
  // The store was lost, but the status still says which generation the site had read.
  const { observedGeneration = 0, conditions = [] } = (copy.object.status ?? {}) as Partial<PxeStatus>;
  const sawDeletion = conditions.some(({ reason }) => reason === 'Deleting');
  return copy.generation > observedGeneration - Number(sawDeletion);
}

export function honourDeletion(round: SyncRound): void {
  const { store, peer, name, copy } = round;
  store.transaction(() => {
    const tombstone = store.pxes.bury(name, copy.spec, peer);
    // So that this deletion, if it is seen again, is known to be older than a PXE that is created later.
    observe(round, advance(undefined, copy.spec, copy.spec), tombstone.revision);
  });
}
