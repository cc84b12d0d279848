import { isDeepStrictEqual as same } from 'node:util';
import type { PeerName } from '../../api/names.ts';
import { machineEntries, type MachineEntry, type RawSpec, secretNames } from '../../api/spec.ts';
import type { ConflictStatus } from '../../api/status.ts';
import { groupBy } from '../../lib/collections.ts';
import type { StoredPxe } from '../store/pxes.ts';
import type { Rival } from '../store/rivals.ts';
import type { Store } from '../store/store.ts';
import { ownValue } from './extras.ts';
import { fieldName, getField, setField } from './fields.ts';
import type { Conflict } from './merge.ts';

export interface PeerConflict extends Conflict {
  peer: PeerName;
  /** Set if the value is from another agent of the site, and not from the peer's copy. */
  rival?: Pick<Rival, 'merge' | 'host'>;
}

/** What the last syncs left standing, less what has been settled on site since, perhaps offline. */
export function openConflicts(store: Store, peers: readonly PeerName[], pxe: StoredPxe): PeerConflict[] {
  if (pxe.deleted) return [];
  const ofSpec = peers.flatMap((peer) =>
    store.sync[peer].state(pxe.name).disagreements.flatMap(({ path, theirs, overruled }) => {
      const ours = getField(pxe.spec, path);
      return overruled || same(ours, theirs) ? [] : { peer, path, ours, theirs };
    }),
  );
  if (!peers.includes('cluster')) return ofSpec;
  const ofAgents = rivalConflicts(store, pxe).filter(
    ({ path, theirs }) => !ofSpec.some((other) => same(other.path, path) && same(other.theirs, theirs)),
  );
  return [...ofSpec, ...secretConflicts(store, pxe.spec), ...ofAgents];
}

/** The site's agents run on the cluster's servers, so their values are shown as the cluster's. */
function rivalConflicts(store: Store, pxe: StoredPxe): PeerConflict[] {
  const ofSecrets = [...new Set(secretNames(pxe.spec))].flatMap((name) => store.rivals.of('secrets', name));
  return [...store.rivals.of('pxes', pxe.name), ...ofSecrets].flatMap(({ path, theirs, merge, host }) => {
    const secret = secretOf({ path });
    const ours = secret ? store.secrets.get(secret) : ownValue(store, pxe, path);
    const values = secret ? { ours: undefined, theirs: undefined } : { ours, theirs };
    return same(ours, theirs) ? [] : { peer: 'cluster', path, ...values, rival: { merge, host } };
  });
}

/** Tells apart the sides that a PXE is in conflict with: each peer, and each agent that has returned. */
const sideOf = ({ peer, rival }: PeerConflict): string => rival?.merge ?? peer;

/** Each has the path `secrets.NAME`, which no field has, and no values. */
export function secretConflicts({ secrets }: Store, spec: RawSpec): PeerConflict[] {
  return [...new Set(secretNames(spec))]
    .filter((name) => secrets.inConflict(name))
    .map((name) => ({ peer: 'cluster', path: ['secrets', name], ours: undefined, theirs: undefined }));
}

/** The Secret that a conflict is about, if it is not about the spec. */
export const secretOf = ({ path: [field, name] }: Pick<Conflict, 'path'>): string | undefined =>
  field === 'secrets' ? name : undefined;

const MAX_SHOWN = 1000;

export function conflictStatus({ peer, path, ours, theirs, rival }: PeerConflict): ConflictStatus {
  const shown = (value: unknown): string => {
    if (secretOf({ path })) return '(hidden)';
    const text = value === undefined ? '(absent)' : JSON.stringify(value);
    return text.length > MAX_SHOWN ? `${text.slice(0, MAX_SHOWN)}…` : text;
  };
  const peerValue = rival && secretOf({ path }) ? `(hidden, from ${rival.host})` : shown(theirs);
  return { field: fieldName(path), peer, siteValue: shown(ours), peerValue };
}

/** Each peer's value of the machines' entries that are in conflict. An entry that a peer has removed has none. */
export function disputedEntries(spec: RawSpec, conflicts: PeerConflict[]): MachineEntry[] {
  const ofMachines = conflicts.filter(({ path }) => path[0] === 'machines');
  return [...groupBy(ofMachines, sideOf).values()].flatMap((ofPeer) => {
    const copy = ofPeer.reduce((result, { path, theirs }) => setField(result, path, theirs), spec);
    return machineEntries(copy).filter(({ name }) => ofPeer.some(({ path }) => path[1] === name));
  });
}
