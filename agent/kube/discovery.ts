/** Which kinds the server has, and under which paths. */
import type { ObjectRef } from '../api/object.ts';
import { ApiError, ignoring } from './errors.ts';

export interface Kind {
  apiVersion: string;
  kind: string;
}

/** How the server serves a kind. */
export interface Resource extends Kind {
  plural: string;
  namespaced: boolean;
  listable: boolean;
}

export interface Discovery {
  /** Undefined if this version of the kind is not served. A miss always asks the server again. */
  resource(kind: Kind): Promise<Resource | undefined>;
  /** The kinds of an API group, each once, at the most preferred version that has it. Never cached. */
  resourcesOf(group: string): Promise<Resource[]>;
  /** The names of all API groups. That of the core group is empty. */
  groups(): Promise<string[]>;
}

interface Group {
  name: string;
  /** The preferred one comes first. */
  versions: { groupVersion: string }[];
}

/** Every server has these, so a connection that uses no others need not download the core group's 7 kB. */
const BUILT_IN: readonly Resource[] = (
  [
    ['v1', 'ConfigMap', 'configmaps', true],
    ['v1', 'Event', 'events', true],
    ['v1', 'Namespace', 'namespaces', false],
    ['v1', 'Node', 'nodes', false],
    ['v1', 'Secret', 'secrets', true],
    ['v1', 'Service', 'services', true],
    ['coordination.k8s.io/v1', 'Lease', 'leases', true],
    ['apiextensions.k8s.io/v1', 'CustomResourceDefinition', 'customresourcedefinitions', false],
  ] as const
).map(([apiVersion, kind, plural, namespaced]) => ({ apiVersion, kind, plural, namespaced, listable: true }));

const API_VERSION = /^([a-z0-9][a-z0-9.-]*\/)?[a-z0-9][a-z0-9-]*$/;

function apiPath(apiVersion: string): string {
  return `${apiVersion.includes('/') ? '/apis' : '/api'}/${apiVersion}`;
}

export function createDiscovery(
  get: (path: string) => Promise<unknown>,
): Discovery & { forget: (apiVersion: string) => void } {
  const known = new Map<string, Resource[]>();
  const asking = new Map<string, Promise<Resource[]>>();

  const find = <T>(path: string): Promise<T | undefined> => (get(path) as Promise<T>).catch(ignoring(404));

  async function ask(apiVersion: string): Promise<Resource[]> {
    const list = await find<{
      resources?: { name: string; kind: string; namespaced: boolean; verbs?: string[] }[];
    }>(apiPath(apiVersion));
    const resources = (list?.resources ?? [])
      .filter(({ name }) => !name.includes('/'))
      .map(({ name, kind, namespaced, verbs }) => {
        return { apiVersion, kind, plural: name, namespaced, listable: verbs?.includes('list') ?? false };
      });
    known.set(apiVersion, resources);
    return resources;
  }

  function refresh(apiVersion: string): Promise<Resource[]> {
    const answer = asking.get(apiVersion) ?? ask(apiVersion).finally(() => asking.delete(apiVersion));
    asking.set(apiVersion, answer);
    return answer;
  }

  return {
    forget: (apiVersion) => void known.delete(apiVersion),

    async resource({ apiVersion, kind }) {
      const matches = (resource: Resource): boolean =>
        resource.kind === kind && resource.apiVersion === apiVersion;
      const cached = BUILT_IN.find(matches) ?? known.get(apiVersion)?.find(matches);
      if (cached || !API_VERSION.test(apiVersion)) return cached;
      return (await refresh(apiVersion)).find(matches);
    },

    async resourcesOf(group) {
      const versions = group
        ? ((await find<Group>(`/apis/${encodeURIComponent(group)}`))?.versions ?? [])
        : [{ groupVersion: 'v1' }];
      const all = (await Promise.all(versions.map(({ groupVersion }) => refresh(groupVersion)))).flat();
      return all.filter((resource) => resource === all.find(({ kind }) => kind === resource.kind));
    },

    async groups() {
      const { groups } = (await get('/apis')) as { groups: Group[] };
      return ['', ...groups.map(({ name }) => name)];
    },
  };
}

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
