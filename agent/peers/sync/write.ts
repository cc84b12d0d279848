/**
 * Writes a peer's copy with bytes in proportion to the change. Each write is a patch that fits one version of
 * the copy only, so its outcome is known, and the server is asked for nothing but the new version.
 */
import { BASE_ANNOTATION } from '../../api/names.ts';
import { FIELD_MANAGER, type KubeObject, type ManagedFields, refOf } from '../../api/object.ts';
import type { KubeClient } from '../../kube/client.ts';
import { ignoring } from '../../kube/errors.ts';
import { jsonPatch, type Operation, pointer } from '../../kube/json-patch.ts';
import { disowned, isOurUpdate, ownersAfter, specFieldsOf } from './managed-fields.ts';

/** Gives the copy the spec, labels, annotations and finalizers of `wanted`. */
export async function updateCopy(
  client: KubeClient,
  copy: KubeObject,
  wanted: KubeObject,
): Promise<KubeObject> {
  const edits = jsonPatch('/spec', copy.spec, wanted.spec);
  const marks = (['labels', 'annotations', 'finalizers'] as const).flatMap((key) =>
    jsonPatch(`/metadata/${key}`, copy.metadata[key], wanted.metadata[key]),
  );
  const resourceVersion = await tryPatch(client, copy, [...edits, ...marks]);
  // The answer to a whole object also says whether the copy has changed meanwhile, or what is wrong with the spec.
  if (!resourceVersion) return client.update(wanted);
  const generation = (copy.metadata.generation ?? 1) + Number(edits.length > 0);
  const managedFields = ownersAfter(copy, wanted.spec);
  return { ...copy, ...wanted, metadata: { ...wanted.metadata, resourceVersion, generation, managedFields } };
}

/** This is a write of its own, because the write that changes a field cannot disown it. */
export async function disownSpec(client: KubeClient, copy: KubeObject): Promise<KubeObject> {
  const [before, managedFields] = [copy.metadata.managedFields ?? [], disowned(copy)];
  const fromEnd = before.findIndex(isOurUpdate) - before.length;
  const [was, is] = [before.find(isOurUpdate), managedFields.find(isOurUpdate)];
  if (!was || !is) return copy;
  // The entry of a status that was written in the same second is sorted after ours.
  for (const index of [fromEnd, fromEnd - 1]) {
    const patch = ourEntryPatch(index, was, is);
    if (patch.length === 0) return copy;
    const resourceVersion = await tryPatch(client, copy, patch);
    if (resourceVersion) return { ...copy, metadata: { ...copy.metadata, resourceVersion, managedFields } };
  }

  const { resourceVersion } = copy.metadata;
  const live = await client.get(refOf(copy));
  // Another version is synced first, and disowned then.
  if (!live || live.metadata.resourceVersion !== resourceVersion) return copy;
  if (!live.metadata.managedFields) return live;
  return client.mergePatch(refOf(copy), { metadata: { resourceVersion, managedFields: disowned(live) } });
}

/** An API server counts a negative index from the end. Only our update's entry owns the base annotation. */
function ourEntryPatch(index: number, was: ManagedFields, is: ManagedFields): Operation[] {
  const entry = `/metadata/managedFields/${index}`;
  const changes = jsonPatch(`${entry}/fieldsV1/f:spec`, specFieldsOf(was), specFieldsOf(is));
  if (changes.length === 0) return [];
  const base = pointer(`${entry}/fieldsV1/f:metadata/f:annotations`, `f:${BASE_ANNOTATION}`);
  return [
    { op: 'test', path: `${entry}/manager`, value: FIELD_MANAGER },
    { op: 'test', path: base, value: {} },
    ...changes,
  ];
}

/** Gives the new version, or nothing if the patch does not fit, has too many operations, or leads to an invalid object. */
function tryPatch(client: KubeClient, copy: KubeObject, patch: Operation[]): Promise<string | undefined> {
  const { uid, resourceVersion } = copy.metadata;
  const guards: Operation[] = [
    { op: 'test', path: '/metadata/uid', value: uid },
    // The server then refuses any other version with a conflict.
    { op: 'replace', path: '/metadata/resourceVersion', value: resourceVersion },
  ];
  return client.patch(refOf(copy), [...guards, ...patch]).catch(ignoring(413, 422));
}
