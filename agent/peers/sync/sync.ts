/** One round of keeping one PXE in step with one peer. Any step may be the last before a crash. */
import { BASE_ANNOTATION, FINALIZER, RESOLVE_ANNOTATION } from '../../api/names.ts';
import type { PeerName } from '../../api/names.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import { type RawSpec, specDigest } from '../../api/spec.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isContainerGoing, releaseFinalizer } from '../../kube/finalizer.ts';
import { PXES } from '../../kube/kinds.ts';
import { digest } from '../../lib/json.ts';
import { commonBase } from '../../site/merge/merge.ts';
import type { LocalMetadata, StoredPxe } from '../../site/store/pxes.ts';
import type { Store } from '../../site/store/store.ts';
import type { MergeBase } from '../../site/store/sync.ts';
import { type Copy, findBase, readCopy } from './copy.ts';
import { hasUnreadEdit, hasUnseenEdit, hasUnsharedEdit, honourDeletion, pull, withValues } from './pull.ts';
import type { Pulled, SyncRound } from './pull.ts';
import { disownSpec, updateCopy } from './write.ts';

export interface SyncOptions {
  client: KubeClient;
  store: Store;
  peer: PeerName;
  namespace: string;
  asker: SyncRound['asker'];
  /** Whether a conflict with another peer stands. */
  disputed(pxe: StoredPxe): boolean;
  /** Called once the store has all of the peer's edits. The rest of the round only writes to the peer. */
  heard(name: string): void;
  /** Called with the outcome of a write that another follows, so that its watch event is not taken for an edit. */
  wrote(name: string, object: KubeObject): void;
}

/** Takes the peer's copy as it was just read, or nothing if there is none. Gives the copy as it is afterwards. */
export type Syncer = (name: string, object: KubeObject | undefined) => Promise<KubeObject | undefined>;

/** Serves one connection. */
export function createSyncer(options: SyncOptions): Syncer {
  const { client, store, peer, namespace } = options;
  const sync = store.sync[peer];
  const previous = new Map<string, MergeBase>();

  /** A missing copy does not mean that the PXE was deleted, so it is created again. */
  async function create(pxe: StoredPxe): Promise<KubeObject> {
    const { name, revision, metadata } = pxe;
    const spec = withValues(pxe.spec, sync.state(name).disagreements);
    sync.updateState(name, { revision: undefined });
    options.heard(name);
    const lastBound = sync.bases(name).findLast(({ uid }) => uid !== null)?.id;
    const draft = { uid: null, generation: 1, seen: specDigest(spec), revision };
    const mergeBase = propose(name, draft, commonBase(pxe.spec, spec), '', lastBound);
    const blank = { ...PXES, metadata: { name, namespace } };
    return written(pxe, mergeBase, await client.create(withBase(blank, spec, mergeBase, metadata)));
  }

  /** The base is committed before the write that names it. Its id is its digest, so a retry adds no second one. */
  function propose(
    name: string,
    draft: Omit<MergeBase, 'id' | 'baseId' | 'written'>,
    base: RawSpec,
    liveBaseId: string,
    salt?: number,
  ): MergeBase {
    const baseId = digest([draft, base, liveBaseId, salt]).slice(0, 20);
    const known = sync.bases(name).find((mergeBase) => mergeBase.baseId === baseId && mergeBase.written);
    return known ?? sync.agree(name, { ...draft, baseId, written: true }, base, liveBaseId);
  }

  function written(pxe: StoredPxe, mergeBase: MergeBase, object: KubeObject): KubeObject {
    const { uid = '' } = object.metadata;
    previous.set(pxe.name, { ...mergeBase, uid });
    options.wrote(pxe.name, object);
    store.transaction(() => {
      sync.bind(pxe.name, mergeBase.baseId, uid);
      const [{ revision }, metadata] = [pxe, digest(pxe.metadata)];
      const sent = sync.state(pxe.name);
      const [isNews, confirmed] = [metadata !== sent.metadata, Math.max(mergeBase.id, sent.confirmed ?? 0)];
      sync.updateState(pxe.name, {
        revision,
        confirmed,
        metadata,
        ...(isNews && { metadataRevision: revision }),
      });
    });
    return object;
  }

  function take(round: SyncRound, withdrawn = false): Pulled {
    const pulled = pull(round, { withdrawn });
    previous.set(round.name, pulled.mergeBase);
    options.heard(round.name);
    return pulled;
  }

  async function push({ object, ...copy }: Copy, { pxe, theirs, mergeBase }: Pulled): Promise<KubeObject> {
    const { name, revision, metadata } = pxe;
    const seen = specDigest(theirs);
    const edits = seen !== copy.seen;
    const sent = sync.state(name);
    const restored = mergeBase.revision < (sent.metadataRevision ?? 0);
    const newMetadata = Object.keys(metadata).length > 0 && (restored || sent.metadata !== digest(metadata));
    const marked = copy.hasFinalizer && object.metadata.annotations?.[RESOLVE_ANNOTATION] === undefined;
    if (!edits && !newMetadata && marked && mergeBase.written && mergeBase.revision >= pxe.born) {
      sync.updateState(name, { revision });
      return object;
    }
    const draft = { uid: copy.uid, generation: copy.generation + Number(edits), seen, revision };
    // A field in conflict has no base, so that a change back to its old value still counts as an edit.
    const next = propose(name, draft, commonBase(pxe.spec, theirs), copy.baseId);
    // Unless there is an edit to make, the spec keeps the spelling that it has.
    const update = withBase(object, edits ? theirs : object.spec, next, newMetadata ? metadata : {});
    return written(pxe, next, await updateCopy(client, object, update));
  }

  return async (name, object) => {
    const copy = object && readCopy(object);
    const collateral = copy?.deleting && (await isContainerGoing(client, namespace));
    // From here to the first write nothing waits, so no local edit can come between.
    const local = store.pxes.get(name);
    if (!copy) {
      if (local && !local.deleted) return disownSpec(client, await create(local));
      if (local) sync.updateState(name, { revision: local.revision, disagreements: [] });
      return undefined;
    }

    const round = { ...options, name, copy, base: findBase(sync, name, copy, previous.get(name)) };
    if (!copy.deleting) {
      if (!local?.deleted || hasUnseenEdit(round, local))
        return disownSpec(client, await push(copy, take(round)));
      return client.delete(refOf(copy.object), {
        uid: copy.uid,
        resourceVersion: copy.object.metadata.resourceVersion,
      });
    }
    const unread = hasUnreadEdit(round, local);
    if (local?.deleted && !unread) return object;
    // Without our finalizer, this deletion has been turned down before, or was not meant for the site.
    const refused = local && (!copy.hasFinalizer || hasUnsharedEdit(round, local) || options.disputed(local));
    if (collateral || unread || refused) {
      take(round, !collateral && !unread);
      return releaseFinalizer(client, copy.object);
    }
    honourDeletion(round);
    return object;
  };
}

function withBase(
  object: KubeObject,
  spec: unknown,
  { baseId }: MergeBase,
  given: LocalMetadata,
): KubeObject {
  const { managedFields, finalizers = [], labels, annotations, ...metadata } = object.metadata;
  const { [RESOLVE_ANNOTATION]: resolved, ...kept } = annotations ?? {};
  const { status, ...rest } = object;
  return {
    ...rest,
    spec,
    metadata: {
      ...metadata,
      labels: Object.keys(given.labels ?? {}).length ? { ...labels, ...given.labels } : labels,
      annotations: { ...kept, ...given.annotations, [BASE_ANNOTATION]: baseId },
      finalizers: finalizers.includes(FINALIZER) ? finalizers : [...finalizers, FINALIZER],
    },
  };
}
