export interface ManagedFields {
  manager?: string;
  operation?: 'Apply' | 'Update';
  subresource?: string;
  /** When this manager last changed a field, by the server's clock. */
  time?: string;
  /** The fields that this manager owns, as a tree of `f:NAME` keys. */
  fieldsV1?: Record<string, unknown>;
}

export interface Metadata {
  name: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  deletionGracePeriodSeconds?: number;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  managedFields?: ManagedFields[];
}

/** An object as plain JSON. Nothing maps it to a class, so no field is dropped on the way. */
export interface KubeObject {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
  [field: string]: unknown;
}

export interface ObjectRef {
  apiVersion: string;
  kind: string;
  namespace?: string;
  name: string;
}

/** What a list or a watch covers. Without a namespace, it covers them all. */
export interface Collection {
  apiVersion: string;
  kind: string;
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** The objects arrive with their apiVersion, kind and metadata, and nothing else. */
  metadataOnly?: boolean;
  /** Of a watch event's metadata, only the name and the resourceVersion arrive. The rest can be as large as a spec. */
  versionsOnly?: boolean;
}

export const FIELD_MANAGER = 'pxelet';

export function refOf({ apiVersion, kind, metadata: { namespace, name } }: KubeObject): ObjectRef {
  return namespace ? { apiVersion, kind, namespace, name } : { apiVersion, kind, name };
}

/** The API group of `apps/v1` is `apps`, and that of `v1` is empty. */
export function groupOf(apiVersion: string): string {
  return apiVersion.slice(0, Math.max(0, apiVersion.indexOf('/')));
}

/** `ConfigMap` or `Deployment.apps`: the spelling of kubectl and of `allowKinds`. */
export function groupKindOf({ apiVersion, kind }: { apiVersion: string; kind: string }): string {
  const group = groupOf(apiVersion);
  return group ? `${kind}.${group}` : kind;
}

/** For people: `Secret pxelet/node-1-boot`. */
export function describeRef({ kind, namespace, name }: ObjectRef): string {
  return namespace ? `${kind} ${namespace}/${name}` : `${kind} ${name}`;
}

/** Objects of which only the names matter. */
export type Named = readonly { ref: ObjectRef }[];
