import type { PeerName } from '../../api/names.ts';
import type { RawSpec } from '../../api/spec.ts';
import { stableJson } from '../../lib/json.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

/** Records which spec is the common ancestor of the site's PXE and one version of a peer's copy. */
export interface MergeBase {
  id: number;
  /** The value of the copy's base annotation. */
  baseId: string;
  uid: string | null;
  generation: number;
  /** The digest of the copy's spec. */
  seen: string;
  /** True if the copy is one that the site wrote, false if it is one that the site only read. */
  written: boolean;
  /** The site's revision that the peer knows of. */
  revision: number;
}

export interface StoredConflict {
  path: string[];
  /** Absent if the peer has no such field. */
  theirs?: unknown;
  /** The id of the first merge base whose copy had this value. A copy older than that has lost it. */
  since: number;
  /** Set by `pxelet resolve`: the site's value wins over this one. */
  overruled?: boolean;
}

export interface SyncState {
  /** The site's revision that the peer was last known to have in full. */
  revision?: number;
  /** The id of the newest merge base that the peer has confirmed a write of. */
  confirmed?: number;
  disagreements: StoredConflict[];
  /** The digest of the labels and annotations that were last sent. */
  metadata?: string;
  /** The revision that they first went with. A peer that is restored to before it needs them again. */
  metadataRevision?: number;
}

export interface SyncStore {
  /** Oldest first. */
  bases(pxe: string): MergeBase[];
  base(mergeBase: MergeBase): RawSpec;
  /** Adds a base and drops the oldest, but never those with `liveBaseId`, which the copy still names. */
  agree(pxe: string, mergeBase: Omit<MergeBase, 'id'>, base: RawSpec, liveBaseId: string): MergeBase;
  /** Ties the merge base of a creation to the object that it made. */
  bind(pxe: string, baseId: string, uid: string): void;
  state(pxe: string): SyncState;
  /** Writes only a change. */
  updateState(pxe: string, change: Partial<SyncState>): void;
}

/** A peer that is restored to before the oldest of these is merged by union. */
const MAX_BASES = 100;

export function syncStore(db: Database, transactions: Transactions, peer: PeerName): SyncStore {
  const selectState = db
    .prepare<[string, string], string>('SELECT body FROM sync_states WHERE peer = ? AND pxe = ?')
    .pluck();
  const selectAgreements = db.prepare<[string, string], Omit<MergeBase, 'written'> & { written: number }>(
    'SELECT id, stamp AS baseId, uid, generation, seen, written, revision FROM bases WHERE peer = ? AND pxe = ? ORDER BY id',
  );
  const state = (pxe: string): SyncState =>
    JSON.parse(selectState.get(peer, pxe) ?? '{"disagreements":[]}') as SyncState;

  return {
    bases: (pxe) => selectAgreements.all(peer, pxe).map((row) => ({ ...row, written: row.written === 1 })),
    base: ({ id }) =>
      JSON.parse(
        db.prepare<[number], string>('SELECT spec FROM bases WHERE id = ?').pluck().get(id) ?? '{}',
      ) as RawSpec,
    agree: db.transaction(
      (pxe: string, mergeBase: Omit<MergeBase, 'id'>, base: RawSpec, liveBaseId: string) => {
        const { lastInsertRowid } = db
          .prepare(
            `INSERT INTO bases (peer, pxe, stamp, uid, generation, seen, written, revision, spec)
         VALUES (:peer, :pxe, :baseId, :uid, :generation, :seen, :written, :revision, :spec)`,
          )
          .run({ ...mergeBase, peer, pxe, written: Number(mergeBase.written), spec: JSON.stringify(base) });
        // The rows of one base id are dropped together: with only some left, a merge would start from the wrong one.
        db.prepare(
          `DELETE FROM bases WHERE peer = :peer AND pxe = :pxe AND stamp != :liveBaseId AND stamp NOT IN (
           SELECT stamp FROM bases WHERE peer = :peer AND pxe = :pxe ORDER BY id DESC LIMIT ${MAX_BASES})`,
        ).run({ peer, pxe, liveBaseId });
        return { ...mergeBase, id: Number(lastInsertRowid) };
      },
    ),
    bind(pxe, baseId, uid) {
      db.prepare('UPDATE bases SET uid = ? WHERE peer = ? AND pxe = ? AND stamp = ? AND uid IS NULL').run(
        uid,
        peer,
        pxe,
        baseId,
      );
    },
    state,
    updateState(pxe, change) {
      const old = state(pxe);
      const next = { ...old, ...change };
      const body = JSON.stringify(next);
      if (body === JSON.stringify(old)) return;
      db.prepare('INSERT OR REPLACE INTO sync_states VALUES (?, ?, ?)').run(peer, pxe, body);
      const lostCopy = old.revision !== undefined && next.revision === undefined;
      if (lostCopy || stableJson(old.disagreements) !== stableJson(next.disagreements))
        transactions.announce('pxes', pxe);
    },
  };
}
