import { apiPath, type Resource } from './discovery.ts';
import { ApiError } from './errors.ts';
import type { ObjectRef } from '../api/object.ts';

export type Query = Record<string, string | number | undefined>;

export function collectionPath(resource: Resource, namespace: string | undefined): string {
  const scope = resource.namespaced && namespace !== undefined ? `/namespaces/${segment(namespace)}` : '';
  return `${apiPath(resource.apiVersion)}${scope}/${resource.plural}`;
}

export function objectPath(resource: Resource, ref: ObjectRef, subresource?: string): string {
  if (resource.namespaced && !ref.namespace) {
    throw new ApiError(422, 'Invalid', `${ref.kind} ${ref.name} needs a namespace`);
  }
  const path = `${collectionPath(resource, ref.namespace)}/${segment(ref.name)}`;
  return subresource ? `${path}/${segment(subresource)}` : path;
}

export function withQuery(path: string, query: Query): string {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    value === undefined ? [] : `${key}=${encodeURIComponent(value)}`,
  );
  return pairs.length > 0 ? `${path}${path.includes('?') ? '&' : '?'}${pairs.join('&')}` : path;
}

/** The server's own rule. Any other name would address something else: an empty one, the whole collection. */
export function isPathSegment(name: string): boolean {
  return !/^\.{0,2}$|[/%]|\p{Surrogate}/u.test(name);
}

function segment(name: string): string {
  if (!isPathSegment(name)) throw new ApiError(422, 'Invalid', `${JSON.stringify(name)} is not a valid name`);
  return encodeURIComponent(name);
}
