import { MANAGED_BY_LABEL, NAMESPACE_LABEL, OWNER_LABEL } from '../../api/names.ts';
import { FIELD_MANAGER, type KubeObject, type ManagedFields } from '../../api/object.ts';
import { digest, isRecord } from '../../lib/json.ts';

/** Selects what is labelled for any owner in the namespace. */
export function labelSelectorOf(namespace: string): string {
  return `${MANAGED_BY_LABEL}=pxelet,${NAMESPACE_LABEL}=${namespace}`;
}

export function isSelected({ metadata: { labels } }: KubeObject, namespace: string): boolean {
  return labels?.[MANAGED_BY_LABEL] === 'pxelet' && labels[NAMESPACE_LABEL] === namespace;
}

export function labelledOwner(live: KubeObject, namespace: string): string | undefined {
  return isSelected(live, namespace) ? live.metadata.labels?.[OWNER_LABEL] : undefined;
}

/** The labelled owner, if our field manager applied the object. Labels alone are not enough, because others can copy them. */
export function provenOwner(live: KubeObject, namespace: string): string | undefined {
  return ourFields(live) && labelledOwner(live, namespace);
}

/**
 * The owner of a live object. If the inventory row has the object's UID, the row's owner keeps it even
 * when someone has edited its labels. Only our own relabelling, in a hand-over, changes the owner.
 */
export function ownerOf(
  live: KubeObject,
  namespace: string,
  row: { owner: string; uid?: string },
): string | undefined {
  const proven = provenOwner(live, namespace);
  if (row.uid !== live.metadata.uid) return proven;
  const labelIsOurs = dig(ourFields(live)?.fieldsV1, 'f:metadata', 'f:labels', `f:${OWNER_LABEL}`);
  return proven !== undefined && labelIsOurs ? proven : row.owner;
}

export const RELEASED_ANNOTATION = 'pxelet.dev/released-by';

/** It holds the UID, so that a copy of the object does not count as released. */
export const releaseMark = (live: KubeObject, namespace: string, owner: string): string =>
  [namespace, owner, live.metadata.uid].join('/');

/** Whether this owner released the object, and nobody has taken it up since. */
export function isReleasedBy(live: KubeObject, namespace: string, owner: string): boolean {
  const { annotations, labels } = live.metadata;
  return (
    annotations?.[RELEASED_ANNOTATION] === releaseMark(live, namespace, owner) && !labels?.[MANAGED_BY_LABEL]
  );
}

/**
 * A digest of our part of a live object: the values at the fields that we send, as the server spells
 * them, and its record of which fields are ours. It ignores a status or a label that others add.
 */
export function liveDigestOf(live: KubeObject, sent: KubeObject): string {
  const { labels, annotations, finalizers } = sent.metadata;
  const shape = { ...sent, metadata: { labels, annotations, finalizers } };
  return digest([live.metadata.uid, ourFields(live)?.fieldsV1, project(live, shape)]);
}

function ourFields({ metadata }: KubeObject): ManagedFields | undefined {
  return metadata.managedFields?.find(
    ({ manager, operation, subresource }) =>
      manager === FIELD_MANAGER && operation === 'Apply' && !subresource,
  );
}

function project(value: unknown, shape: unknown): unknown {
  if (!isRecord(value) || !isRecord(shape)) return value;
  const keys = Object.keys(shape).filter((key) => shape[key] !== undefined);
  return Object.fromEntries(keys.map((key) => [key, project(value[key], shape[key])]));
}

function dig(value: unknown, ...keys: string[]): unknown {
  return keys.reduce((inner, key) => (isRecord(inner) ? inner[key] : undefined), value);
}
