import { FINALIZER } from '../api/names.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import type { KubeClient } from './client.ts';
import { PXE_CRD } from './ensure.ts';
import { NAMESPACES } from './kinds.ts';

/** Deleting a namespace or a CRD deletes every PXE in it. Such a deletion must not delete the site's PXEs too. */
export async function isContainerGoing(client: KubeClient, namespace: string): Promise<boolean> {
  const containers = await Promise.all([client.get({ ...NAMESPACES, name: namespace }), client.get(PXE_CRD)]);
  return containers.some((container) => !container || container.metadata.deletionTimestamp);
}

/** Gives nothing if that was the last finalizer: an object that is being deleted is then gone. */
export async function releaseFinalizer(
  client: KubeClient,
  object: KubeObject,
): Promise<KubeObject | undefined> {
  const { finalizers = [], resourceVersion } = object.metadata;
  if (!finalizers.includes(FINALIZER)) return object;
  const others = finalizers.filter((finalizer) => finalizer !== FINALIZER);
  const released = await client.mergePatch(refOf(object), {
    metadata: { resourceVersion, finalizers: others },
  });
  return others.length ? released : undefined;
}
