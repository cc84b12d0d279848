import type { InventoryRow } from '../../api/inventory.ts';
import { ownerLabels } from '../../api/names.ts';
import { groupKindOf, groupOf, type KubeObject, type ObjectRef, refOf } from '../../api/object.ts';
import type { KubeClient } from '../client.ts';
import { isKindNotServed, isStatus } from '../errors.ts';
import type { Change } from './changes.ts';
import { type Context, isWantedElsewhere, MAX_TRIES } from './context.ts';
import type { Saw } from './drift.ts';
import { labelledOwner, ownerOf, RELEASED_ANNOTATION, releaseMark } from './ownership.ts';
import { CRD } from './targets.ts';

export interface Pruned {
  /** The object is gone or no longer this owner's, so its row can go. */
  done: boolean;
  change?: Change;
}

/** Deleting one of these would also delete data that pxelet did not create. */
const RELEASED_KINDS = ['Namespace', 'PersistentVolumeClaim', CRD];
const PRUNE_ANNOTATION = 'pxelet.dev/prune';

/** Deletes or releases the object of a row that the plan no longer names. */
export async function prune(context: Context, row: InventoryRow, saw: Saw): Promise<Pruned> {
  for (let tries = 1; ; tries++) {
    const live = await find(context.client, row.ref);
    saw(live);
    if (!live || ownerOf(live, context.namespace, row) !== row.owner) return { done: true };
    if (context.stale() || isWantedElsewhere(context, row)) return { done: false };
    try {
      return await (isKept(context, live) ? release(context, live, saw) : remove(context, live, saw));
    } catch (error) {
      if (!isStatus(error, 404, 409) || tries === MAX_TRIES) throw error;
    }
  }
}

/** Reads an object through whichever version of its kind is served. */
async function find(client: KubeClient, ref: ObjectRef): Promise<KubeObject | undefined> {
  try {
    return await client.get(ref);
  } catch (error) {
    if (!isKindNotServed(error)) throw error;
  }
  // A server that is still starting has not yet listed all its kinds. This call then fails.
  await client.request('GET', '/readyz');
  const served = (await client.resourcesOf(groupOf(ref.apiVersion))).find(({ kind }) => kind === ref.kind);
  return served && client.get({ ...ref, apiVersion: served.apiVersion });
}

/** An object that has lost our labels is released, not deleted, even if the inventory has its UID. */
function isKept({ owner, namespace }: Context, live: KubeObject): boolean {
  return (
    RELEASED_KINDS.includes(groupKindOf(live)) ||
    live.metadata.annotations?.[PRUNE_ANNOTATION] === 'disabled' ||
    labelledOwner(live, namespace) !== owner
  );
}

/** A patch, because an apply without the labels would remove every other field of ours too. */
async function release({ client, owner, namespace }: Context, live: KubeObject, saw: Saw): Promise<Pruned> {
  const { uid, resourceVersion, labels: present } = live.metadata;
  const ours = Object.entries(ownerLabels(owner, namespace)).filter(
    ([key, value]) => present?.[key] === value,
  );
  if (ours.length > 0) {
    const labels = Object.fromEntries(ours.map(([key]) => [key, null]));
    // Whoever changed our labels has taken the object, so it is not ours to take back.
    const mark = labelledOwner(live, namespace) === owner ? releaseMark(live, namespace, owner) : null;
    const annotations = { [RELEASED_ANNOTATION]: mark };
    saw(await client.mergePatch(refOf(live), { metadata: { uid, resourceVersion, labels, annotations } }));
  }
  return { done: true, change: 'released' };
}

async function remove({ client }: Context, live: KubeObject, saw: Saw): Promise<Pruned> {
  const { uid = '', resourceVersion, deletionTimestamp } = live.metadata;
  if (deletionTimestamp) return { done: false };
  const ref = refOf(live);
  // Some kinds answer with the object even when it is gone.
  const left = (await client.delete(ref, { uid, resourceVersion })) && (await client.get(ref));
  saw(left);
  return { done: left?.metadata.uid !== uid, change: 'deleted' };
}
