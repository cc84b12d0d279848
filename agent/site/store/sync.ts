import type { PeerName } from '../../api/names.ts';
import type { RawSpec } from '../../api/spec.ts';
import type { Database } from './database.ts';

/** "A copy with this stamp, UID, generation and content agrees with the site on this base." */
export interface MergeBase {
  id: number;
  stamp: string;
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
  /** The id of the first agreement whose copy had this value. A copy older than that has lost it. */
  since: number;
  /** Set by `pxelet resolve`: the site's value wins over this one. */
  overruled?: boolean;
}

export interface SyncState {
  /** The site's revision that the peer was last known to have in full. */
  revision?: number;
  disagreements: StoredConflict[];
  /** The digest of the labels and annotations that were last sent. */
  metadata?: string;
  /** The revision that they first went with. A peer that is restored to before it needs them again. */
  metadataRevision?: number;
}

export interface SyncStore {
  /** Oldest first. */
  bases(pxe: string): MergeBase[];
  base(agreement: MergeBase): RawSpec;
  /** Never lets go of those that carry `liveStamp`. */
  agree(pxe: string, agreement: Omit<MergeBase, 'id'>, base: RawSpec, liveStamp: string): MergeBase;
  /** Ties the agreement of a creation to the object that it made. */
  bind(pxe: string, stamp: string, uid: string): void;
  state(pxe: string): SyncState;
  /** Writes only a change, and returns whether there was one. */
  updateState(pxe: string, change: Partial<SyncState>): boolean;
}

/** A peer that is restored to before the oldest of these is merged by union. */
const MAX_AGREEMENTS = 100;

export function syncStore(db: Database, peer: PeerName): SyncStore {
  const selectState = db
    .prepare<[string, string], string>('SELECT body FROM sync_states WHERE peer = ? AND pxe = ?')
    .pluck();
  const selectAgreements = db.prepare<[string, string], Omit<MergeBase, 'written'> & { written: number }>(
    'SELECT id, stamp, uid, generation, seen, written, revision FROM bases WHERE peer = ? AND pxe = ? ORDER BY id',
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
      (pxe: string, agreement: Omit<MergeBase, 'id'>, base: RawSpec, liveStamp: string) => {
        const { lastInsertRowid } = db
          .prepare(
            `INSERT INTO bases (peer, pxe, stamp, uid, generation, seen, written, revision, spec)
         VALUES (:peer, :pxe, :stamp, :uid, :generation, :seen, :written, :revision, :spec)`,
          )
          .run({ ...agreement, peer, pxe, written: Number(agreement.written), spec: JSON.stringify(base) });
        // A stamp goes whole: with only some of its bases left, it would be misread.
        db.prepare(
          `DELETE FROM bases WHERE peer = :peer AND pxe = :pxe AND stamp != :liveStamp AND stamp NOT IN (
           SELECT stamp FROM bases WHERE peer = :peer AND pxe = :pxe ORDER BY id DESC LIMIT ${MAX_AGREEMENTS})`,
        ).run({ peer, pxe, liveStamp });
        return { ...agreement, id: Number(lastInsertRowid) };
      },
    ),
    bind(pxe, stamp, uid) {
      db.prepare('UPDATE bases SET uid = ? WHERE peer = ? AND pxe = ? AND stamp = ? AND uid IS NULL').run(
        uid,
        peer,
        pxe,
        stamp,
      );
    },
    state,
    updateState(pxe, change) {
      const old = state(pxe);
      const body = JSON.stringify({ ...old, ...change });
      if (body === JSON.stringify(old)) return false;
      db.prepare('INSERT OR REPLACE INTO sync_states VALUES (?, ?, ?)').run(peer, pxe, body);
      return true;
    },
  };
}
