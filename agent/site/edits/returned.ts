/** Under failover: merges what only one agent's store has into the active agent's, before a copy replaces that store. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Asset } from '../../api/asset.ts';
import { type RawSpec, specDigest } from '../../api/spec.ts';
import type { SecretOrigin } from '../../api/status.ts';
import type { ImportedFile } from '../../assets/catalog.ts';
import { digest } from '../../lib/json.ts';
import { extrasOf, splitExtras } from '../merge/extras.ts';
import { getField, setField } from '../merge/fields.ts';
import { commonBase, merge } from '../merge/merge.ts';
import { isRetirement } from '../requests/requests.ts';
import { jsonFact } from '../store/facts.ts';
import type { Lease } from '../store/leases.ts';
import type { Revision, StoredPxe } from '../store/pxes.ts';
import type { Rival, RivalKind } from '../store/rivals.ts';
import type { Store } from '../store/store.ts';
import {
  addEdits,
  type Dot,
  dotOf,
  editedNames,
  type Edits,
  editsOf,
  type ExtraEdit,
  extraEditsOf,
  includes,
  isOff,
  newTerm,
} from './edit-counts.ts';
import { type HeldBoxes, heldBoxes, mergeCommands, mergeRecords, type Merger } from './returned-boxes.ts';

/** Another agent's revision, and the number that the PXE's revision had here once it was merged in. */
interface MergedRevision {
  id: string;
  spec: RawSpec;
  into: number;
}

interface HeldPxe extends Pick<StoredPxe, 'name' | 'spec' | 'deleted'> {
  dot: Dot;
  /** Names each of its revisions. */
  history: string[];
  merged: MergedRevision[];
  extras: RawSpec;
  extraEdits: ExtraEdit[];
  rivals: Rival[];
}

interface HeldSecret {
  name: string;
  dot: Dot;
  /** When the hub's copy was last read or deleted. */
  hubDot?: Dot;
  /** Of the value in use. A peer still has its own, and the hub's is in use only where the site has none. */
  source: SecretOrigin['source'];
  data?: Record<string, string>;
  rivals: Rival[];
}

/** It is JSON and not the store itself, so that agents of two versions understand each other. */
export interface Holdings extends HeldBoxes {
  /** Tells the stores of one site from those that began apart. */
  origin: string;
  /** Of the agent that last served from the store. */
  host: string;
  edits: Edits;
  pxes: HeldPxe[];
  secrets: HeldSecret[];
  formerSecrets: string[];
  power: { name: string; dot: Dot }[];
  leases: Lease[];
  /** The files themselves follow when the assets are compared. */
  assets: Asset[];
  imports: { source: string; asset: Asset; files: ImportedFile[] }[];
}

const MERGED_KEPT = 4;

const originOf = ({ facts }: Store): string => digest(['origin', facts.get('siteKey')]);
const idOf = ({ revision, at, spec }: Revision): string => digest([revision, at, spec]).slice(0, 16);
const mergedInto = ({ facts }: Store, name: string): MergedRevision[] =>
  jsonFact<MergedRevision[]>(facts, `merged.${name}`, []);

export function holdingsOf(store: Store): Holdings {
  const { pxes, secrets, rivals } = store;
  const editedSecrets = [...editedNames(store, 'secrets'), ...editedNames(store, 'hubSecrets')];
  return {
    ...heldBoxes(store),
    origin: originOf(store),
    host: store.facts.get('servedBy')?.split('/')[0] ?? 'another agent',
    edits: editsOf(store),
    pxes: pxes.list().map((pxe) => ({
      ...{ name: pxe.name, spec: pxe.spec, deleted: pxe.deleted },
      dot: dotOf(store, 'pxes', pxe.name),
      history: pxes.history(pxe.name).map(idOf),
      merged: mergedInto(store, pxe.name),
      extras: extrasOf(store, pxe),
      extraEdits: extraEditsOf(store, pxe.name),
      rivals: rivals.of('pxes', pxe.name),
    })),
    secrets: [...new Set([...secrets.names(), ...editedSecrets])].map((name) => ({
      name,
      dot: dotOf(store, 'secrets', name),
      hubDot: dotOf(store, 'hubSecrets', name),
      source: secrets.originOf(name)?.source ?? 'site',
      data: secrets.get(name),
      rivals: rivals.of('secrets', name),
    })),
    formerSecrets: secrets.formerValues(),
    power: editedNames(store, 'power').map((name) => ({ name, dot: dotOf(store, 'power', name) })),
    leases: store.leases.list(),
    assets: store.assets.all(),
    imports: store.assets.imports().flatMap(({ source }) => {
      const last = store.assets.lastImport(source);
      return last ? { source, ...last } : [];
    }),
  };
}

/** How the two stores stood to each other when the merge began. */
interface Comparison {
  store: Store;
  /** Whether this store lacks their edit. */
  isNews: (theirs: Dot, ours: Dot) => boolean;
  /** Whether their edit was made with ours in view. */
  isLater: (ours: Dot) => boolean;
  /** Keeps their values of these fields beside ours, as conflicts. */
  contest: (kind: RivalKind, name: string, values: Pick<Rival, 'path' | 'theirs'>[]) => void;
}

function compare(store: Store, theirs: Holdings): Comparison {
  const [edits, isKin, term] = [editsOf(store), theirs.origin === originOf(store), newTerm()];
  return {
    store,
    isNews: (dot, ours) => (dot === undefined ? !isKin : dot !== ours && !includes(edits, dot)),
    isLater: (ours) => isKin && includes(theirs.edits, ours),
    contest(kind, name, values) {
      if (values.length === 0) return;
      addEdits(store, { [term]: 1 });
      const found = { host: theirs.host, merge: `${term} 1` };
      const rivals = values.map(({ path, theirs }) => ({ path, theirs, ...found }));
      store.rivals.set(kind, name, withRivals(store.rivals.of(kind, name), rivals));
    },
  };
}

/** Gives the names of the PXEs and Secrets in which it found an edit. */
export function mergeHoldings(site: Merger, theirs: Holdings): string[] {
  const { store } = site;
  const comparison = compare(store, theirs);
  const { isNews, isLater } = comparison;
  const pxes = theirs.pxes.filter(({ name, dot }) => isNews(dot, dotOf(store, 'pxes', name)));
  const secrets = theirs.secrets.filter(({ name, dot }) => isNews(dot, dotOf(store, 'secrets', name)));
  // A peer's edit comes from that peer again, but its files would have to be downloaded.
  const needsAssets = ({ name, history, extraEdits }: HeldPxe): boolean =>
    !store.pxes.history(name).some((revision) => idOf(revision) === history.at(-1)) ||
    extraEdits.some(({ dot }) => isNews(dot, undefined));

  // First, so that an edit does not ask for an install that has been done.
  mergeRecords(site, theirs, pxes.length > 0);
  const retiring = store.requests.all().filter(isRetirement);
  store.transaction(() => {
    for (const kind of ['pxes', 'secrets'] as const)
      for (const { name, rivals } of theirs[kind]) mergeRivals(store, kind, name, rivals, theirs.edits);
    for (const secret of secrets) mergeSecret(comparison, secret);
    for (const secret of theirs.secrets) mergeHubCopy(comparison, secret);
    store.secrets.addFormerValues(unknownSecrets(store, theirs));
    if (theirs.pxes.some(needsAssets)) mergeAssets(store, theirs);
    for (const pxe of pxes) mergePxe(comparison, pxe);
    for (const pxe of theirs.pxes) mergeExtras(comparison, pxe);
    for (const { name, dot } of theirs.power) {
      const ours = dotOf(store, 'power', name);
      if (!isNews(dot, ours) || !(isLater(ours) || isOff(dot))) continue;
      for (const box of store.boxes.with(name))
        store.boxes.put({ ...box, keptOff: (box.entry && isOff(dot)) || undefined });
    }
    addEdits(store, theirs.edits);
    if (pxes.length > 0) store.facts.set('unreviewedMerge', 'yes');
  });
  mergeCommands(site, theirs, theirs.host, retiring);
  return [...pxes, ...secrets].map(({ name }) => name);
}

const isSameValue = (a: Rival, b: Rival): boolean => same(a.path, b.path) && same(a.theirs, b.theirs);

const withRivals = (known: Rival[], more: Rival[]): Rival[] => [
  ...known,
  ...more.filter((rival) => !known.some((other) => isSameValue(other, rival))),
];

/** The conflicts from earlier merges. One that either store has had and has settled stays settled. */
function mergeRivals(store: Store, kind: RivalKind, name: string, theirs: Rival[], theirEdits: Edits): void {
  const open = store.rivals
    .of(kind, name)
    .filter(
      (rival) => !includes(theirEdits, rival.merge) || theirs.some((other) => isSameValue(other, rival)),
    );
  const unseen = theirs.filter(({ merge }) => !includes(editsOf(store), merge));
  store.rivals.set(kind, name, withRivals(open, unseen));
}

/** Merges the value from the site or the cluster. A deletion loses against a value that it had not seen. */
function mergeSecret({ store, isLater, contest }: Comparison, theirs: HeldSecret): void {
  const [{ name, dot }, data] = [theirs, theirs.source === 'hub' ? undefined : theirs.data];
  const source = store.secrets.originOf(name)?.source;
  const ours = source === 'hub' ? undefined : store.secrets.get(name);
  const hasSeenOurs = isLater(dotOf(store, 'secrets', name));
  // The cluster's value comes from the cluster again, but would not replace the site's by itself.
  if (theirs.source === 'cluster' && !(source === 'site' && hasSeenOurs)) return;
  if (ours && !hasSeenOurs) {
    if (data && !same(data, ours)) contest('secrets', name, [{ path: ['secrets', name], theirs: data }]);
    return;
  }
  if (data) store.secrets.saveLocal(name, data);
  else if (ours) store.secrets.delete(name);
  // It stays their edit, so that an agent which has seen it there can replace or delete it here.
  if (dot) store.afterCommit(() => store.facts.set(`edited.secrets.${name}`, dot));
}

/** Only a deletion is merged, since a new version comes from the hub again. */
function mergeHubCopy({ store, isNews, isLater }: Comparison, { name, hubDot, data }: HeldSecret): void {
  const ours = dotOf(store, 'hubSecrets', name);
  const isDeleted = !data && isNews(hubDot, ours) && isLater(ours);
  if (isDeleted && store.secrets.originOf(name)?.source === 'hub') store.secrets.delete(name);
}

/** The other agent may have given these values to a node, whose journal may quote them. */
function unknownSecrets({ secrets }: Store, theirs: Holdings): string[] {
  const inUse = secrets.names().flatMap((name) => Object.values(secrets.get(name) ?? {}));
  const known = new Set([...inUse, ...secrets.formerValues()]);
  const values = [
    ...theirs.secrets.flatMap(({ data }) => Object.values(data ?? {})),
    ...theirs.formerSecrets,
  ];
  return values.filter((value) => !known.has(value));
}

/** An edit may name a file that only the other host has. What no PXE needs is collected. */
function mergeAssets({ assets }: Store, theirs: Holdings): void {
  for (const asset of theirs.assets) if (!asset.folder) assets.add(asset);
  for (const { source, asset, files } of theirs.imports)
    if (!assets.lastImport(source)) assets.saveImport(source, asset, files);
}

/** A deletion loses against an edit that it had not seen, as it does at a peer. */
function mergePxe({ store, isLater, contest }: Comparison, theirs: HeldPxe): void {
  const { name, spec, deleted, history } = theirs;
  const ours = store.pxes.get(name);
  const common = store.pxes.history(name).findLast((revision) => history.includes(idOf(revision)));
  const head = history.at(-1) ?? '';
  if (common && idOf(common) === head) return;
  const isUnedited = common ? common.revision === ours?.revision : isLater(dotOf(store, 'pxes', name));
  if (deleted) return void (ours?.deleted === false && isUnedited && store.pxes.bury(name, spec, 'site'));

  if (!ours || ours.deleted) {
    const { metadata, pins } = splitExtras(theirs.extras);
    store.pxes.save(name, spec, 'site', metadata);
    store.images.setPins(name, pins);
  } else {
    const merged = merge(isUnedited ? ours.spec : baseOf(store, theirs, common), ours.spec, spec);
    if (specDigest(merged.ours) !== specDigest(ours.spec)) store.pxes.save(name, merged.ours, 'site');
    contest('pxes', name, merged.conflicts);
  }
  const merged = [...mergedInto(store, name), { id: head, spec, into: store.pxes.revisionOf(name) }];
  store.facts.set(`merged.${name}`, JSON.stringify(merged.slice(-MERGED_KEPT)));
}

/**
 * Both stores may have a revision from after their common one, by a merge. A field that it changed has no known base,
 * so that a change back to the old value is a conflict and is not lost.
 */
function baseOf(store: Store, theirs: HeldPxe, common: Revision | undefined): RawSpec | undefined {
  if (!common) return undefined;
  const ours = { history: store.pxes.history(theirs.name).map(idOf), merged: mergedInto(store, theirs.name) };
  const sharedBy = (one: typeof ours, other: typeof ours): MergedRevision[] =>
    one.merged.filter(
      ({ id, into }) =>
        into > common.revision && (other.history.includes(id) || other.merged.some((each) => each.id === id)),
    );
  return [...sharedBy(ours, theirs), ...sharedBy(theirs, ours)].reduce(
    (base, { spec }) => commonBase(base, spec),
    common.spec,
  );
}

function mergeExtras({ store, isNews, isLater, contest }: Comparison, theirs: HeldPxe): void {
  const { name } = theirs;
  const pxe = store.pxes.get(name);
  if (!pxe || pxe.deleted || theirs.deleted) return;
  let extras = extrasOf(store, pxe);
  for (const { path, dot } of theirs.extraEdits) {
    const ours = extraEditsOf(store, name).find((edit) => same(edit.path, path));
    const value = getField(theirs.extras, path);
    if (!isNews(dot, ours?.dot) || same(value, getField(extras, path))) continue;
    if (!ours || isLater(ours.dot)) extras = setField(extras, path, value);
    else contest('pxes', name, [{ path, theirs: value }]);
  }
  const { metadata, pins } = splitExtras(extras);
  const repins = !same(pins, store.images.pins(name));
  if (repins) store.images.setPins(name, pins);
  // The new revision also has the PXE planned again, with the pins.
  if (repins || !same(metadata, pxe.metadata)) store.pxes.save(name, pxe.spec, 'site', metadata);
}
