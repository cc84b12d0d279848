/** A peer's copy of a PXE, and which base it shares with the site. */
import { BASE_ANNOTATION } from '../api/names.ts';
import { canonicalSpec, type RawSpec, specDigest } from '../api/spec.ts';
import type { KubeObject } from '../kube/object.ts';
import type { Agreement, SyncStore } from '../store/sync.ts';
import { blur } from './merge.ts';

export interface Copy {
  object: KubeObject;
  spec: RawSpec;
  uid: string;
  /** Empty if it has none. */
  stamp: string;
  generation: number;
  seen: string;
  deleting: boolean;
}

export function readCopy(object: KubeObject): Copy {
  const { uid = '', generation = 1, annotations, deletionTimestamp } = object.metadata;
  const spec = canonicalSpec(object.spec);
  const deleting = deletionTimestamp !== undefined;
  // Marking an object for deletion raises its generation, though its spec stays.
  const stamp = annotations?.[BASE_ANNOTATION] ?? '';
  return {
    object,
    spec,
    uid,
    stamp,
    generation: generation - Number(deleting),
    seen: specDigest(spec),
    deleting,
  };
}

export interface Base {
  spec: RawSpec;
  /** The site's revision that the peer is sure to know of. */
  revision: number;
  /** The agreement that was made about this very copy, if there is one. */
  exact?: Agreement;
}

/**
 * The stamp names the base, but a copy may have been read again, and edits taken from it, before a new
 * stamp reached it. Each such reading is an agreement of its own under the old stamp.
 *
 * `previous` is what this connection last agreed on. A peer cannot be restored without dropping the
 * connection, so the copy descends from that. After a reconnect it might descend from any of the
 * readings, and only what they all share is certain.
 */
export function findBase(sync: SyncStore, name: string, copy: Copy, previous?: Agreement): Base | undefined {
  const named = sync
    .agreements(name)
    .filter(({ stamp, uid }) => stamp === copy.stamp && (uid ?? copy.uid) === copy.uid);
  const exact = named.findLast(
    ({ generation, seen }) => generation === copy.generation && seen === copy.seen,
  );
  if (exact) return { spec: sync.base(exact), revision: exact.revision, exact };

  // `kubectl replace` drops the stamp.
  const continues =
    previous?.uid === copy.uid &&
    previous.generation <= copy.generation &&
    [previous.stamp, ''].includes(copy.stamp);
  const candidates = continues
    ? [previous]
    : named.filter(({ written, generation }) => written || generation < copy.generation);
  if (candidates.length === 0) return undefined;
  return {
    spec: candidates.map((agreement) => sync.base(agreement)).reduce(blur),
    revision: Math.min(...candidates.map(({ revision }) => revision)),
  };
}
