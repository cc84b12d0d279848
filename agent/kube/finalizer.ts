import { FINALIZER, GROUP } from '../api/names.ts';
import type { KubeClient } from './client.ts';
import { type KubeObject, refOf } from '../api/object.ts';

/** Deleting a namespace or a CRD deletes all that is in it, and nobody meant that for the site. */
export async function isContainerGoing(client: KubeClient, namespace: string): Promise<boolean> {
  const containers = await Promise.all([
    client.get({ apiVersion: 'v1', kind: 'Namespace', name: namespace }),
    client.get({
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      name: `pxes.${GROUP}`,
    }),
  ]);
  return containers.some((container) => !container || container.metadata.deletionTimestamp);
}

/** For an object that is being deleted. Gives nothing if that was the last finalizer. */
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
