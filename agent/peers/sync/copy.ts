/** A peer's copy of a PXE, and which base it shares with the site. */
import { BASE_ANNOTATION, FINALIZER } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { canonicalSpec, type RawSpec, specDigest } from '../../api/spec.ts';
import { baseBefore, commonBase } from '../../site/merge/merge.ts';
import type { MergeBase, SyncStore } from '../../site/store/sync.ts';

export interface Copy {
  object: KubeObject;
  spec: RawSpec;
  uid: string;
  /** Empty if it has none. */
  baseId: string;
  generation: number;
  seen: string;
  deleting: boolean;
  /** Whether it has our finalizer. */
  hasFinalizer: boolean;
}

export function readCopy(object: KubeObject): Copy {
  const { uid = '', generation = 1, annotations, deletionTimestamp, finalizers = [] } = object.metadata;
  const spec = canonicalSpec(object.spec);
  const deleting = deletionTimestamp !== undefined;
  const baseId = annotations?.[BASE_ANNOTATION] ?? '';
  return {
    object,
    spec,
    uid,
    baseId,
    // Marking an object for deletion raises its generation, though its spec stays.
    generation: generation - Number(deleting),
    seen: specDigest(spec),
    deleting,
    hasFinalizer: finalizers.includes(FINALIZER),
  };
}

export interface Base {
  spec: RawSpec;
  /** The site's revision that the peer is sure to know of. */
  revision: number;
  /** The newest merge base that the copy may descend from. */
  latest: MergeBase;
  /** Whether that merge base was recorded from this same version of the copy. */
  exact: boolean;
  /** Whether the copy has the spec that it had when the site last wrote it. */
  unedited: boolean;
}

/**
 * The base id names the base, but a copy may have been read again, and edits taken from it, before a new
 * base id reached it. Each such reading is a merge base of its own under the old base id.
 *
 * `previous` is what this connection last agreed on. A peer cannot be restored without dropping the
 * connection, so the copy descends from that. After a reconnect it might descend from any of the
 * readings, and only what they all share is certain. If the peer has confirmed a later write, it was restored.
 * If not, the link may merely have broken, and a field with a value that no reading had is an ordinary edit.
 */
export function findBase(sync: SyncStore, name: string, copy: Copy, previous?: MergeBase): Base | undefined {
  // `kubectl replace` drops the base id, so a copy without one may descend from any merge base on its UID.
  const named = sync
    .bases(name)
    .filter(({ baseId, uid }) =>
      copy.baseId ? baseId === copy.baseId && (uid ?? copy.uid) === copy.uid : uid === copy.uid,
    );
  const exact = named.findLast(
    ({ generation, seen }) => generation === copy.generation && seen === copy.seen,
  );
  const candidates = exact ? [exact] : ancestorsOf(copy, named, previous);
  const latest = candidates.at(-1);
  if (!latest) return undefined;
  const specs = candidates.map((mergeBase) => sync.base(mergeBase));
  const { confirmed = Infinity } = sync.state(name);
  const brokeOff = copy.baseId !== '' && specs.length > 1 && confirmed < latest.id;
  return {
    spec: brokeOff ? baseBefore(copy.spec, specs) : specs.reduce(commonBase),
    revision: Math.min(...candidates.map(({ revision }) => revision)),
    latest,
    exact: exact !== undefined,
    unedited: named.findLast(({ written }) => written)?.seen === copy.seen,
  };
}

function ancestorsOf(copy: Copy, named: MergeBase[], previous: MergeBase | undefined): MergeBase[] {
  // An older base id came with an old export that was applied again. A newer one is a write whose answer was lost.
  const continues =
    previous?.uid === copy.uid &&
    previous.generation <= copy.generation &&
    !named.some(({ id, baseId, written }) => written && baseId === copy.baseId && id > previous.id);
  if (continues) return [previous];
  return named.filter(
    ({ baseId, written, generation }) => (written && baseId === copy.baseId) || generation < copy.generation,
  );
}
