import { type Collection, FIELD_MANAGER, type KubeObject, type ObjectRef, refOf } from '../api/object.ts';
import type { Clock } from '../lib/clock.ts';
import { collectionPath, createDiscovery, objectPath, withQuery } from './discovery.ts';
import type { Discovery, Kind, Query, Resource } from './discovery.ts';
import { ApiError, apiErrorOf, isKindNotServed, isStatus, KIND_NOT_SERVED } from './errors.ts';
import type { Operation } from './json-patch.ts';
import { garbled, openTransport, type StreamOptions, type Timeouts } from './transport.ts';

export interface List<T = KubeObject> {
  items: T[];
  resourceVersion: string;
}

export interface WatchEvent {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  object: KubeObject;
}

/** How much of an object the answer is to hold. */
type Wanted = Pick<Collection, 'metadataOnly'>;

/** Every call on a kind that is not served fails with `KIND_NOT_SERVED`, `get` and `delete` too. */
export interface KubeClient extends Discovery {
  server: string;
  /** The cluster's CA, byte for byte as the kubeconfig has it. */
  caPem: string | undefined;
  /** Undefined if the server says that there is no such object. */
  get(ref: ObjectRef & Wanted): Promise<KubeObject | undefined>;
  /** Of each page, only what `extract` takes is kept, so a large collection is never in memory whole. */
  list<T = KubeObject>(collection: Collection, extract?: (object: KubeObject) => T): Promise<List<T>>;
  create(object: KubeObject): Promise<KubeObject>;
  update(object: KubeObject, subresource?: string): Promise<KubeObject>;
  mergePatch(ref: ObjectRef & Wanted, patch: object, subresource?: string): Promise<KubeObject>;
  /** A JSON patch or a merge patch. Returns only the new resourceVersion, to save bandwidth. */
  patch(ref: ObjectRef, patch: Operation[] | object, subresource?: string): Promise<string>;
  /** Server-side apply, forcing conflicts. */
  apply(object: KubeObject): Promise<KubeObject>;
  /** The same, as another field manager. */
  applyAs(manager: string, object: KubeObject): Promise<KubeObject>;
  /** As `update`, or `create` for an object without a resourceVersion, as another field manager. */
  writeAs(manager: string, object: KubeObject): Promise<KubeObject>;
  /** With background propagation. Undefined means gone; an object may or may not be terminating still. */
  delete(
    ref: ObjectRef,
    preconditions: { uid: string; resourceVersion?: string },
  ): Promise<KubeObject | undefined>;
  /** For any other path. The body of a PATCH is a merge patch. */
  request<T = unknown>(method: string, path: string, body?: object): Promise<T>;
  /** One watch request, until the server ends it. Use `watch`, which also lists and reconnects. */
  events(collection: Collection, query: Query, options: StreamOptions): AsyncGenerator<WatchEvent>;
}

interface RequestOptions {
  /** The content type of the body. */
  type?: string;
  query?: Query;
  accept?: string;
}

const TIMEOUTS: Timeouts = { connectMs: 5000, silenceMs: 10_000 };
const PAGE_SIZE = 500;
const WRITE = { fieldManager: FIELD_MANAGER, fieldValidation: 'Strict' };
const JSON_TYPE = 'application/json';
const APPLY_PATCH = 'application/apply-patch+yaml';
const MERGE_PATCH = 'application/merge-patch+json';
const JSON_PATCH = 'application/json-patch+json';
/** The least that a server will say of an object: the row that `kubectl get` prints, and the resourceVersion. */
const ROW_ONLY = { includeObject: 'None' };

/**
 * Reads the kubeconfig, and sends nothing yet. Aborting the signal ends every request and socket.
 * `otherServer` is the URL of another API server of the same cluster.
 */
export async function connect(
  kubeconfigPath: string,
  signal: AbortSignal,
  timeouts: Timeouts = TIMEOUTS,
  otherServer?: string,
): Promise<KubeClient> {
  const transport = await openTransport(kubeconfigPath, signal, timeouts, otherServer);
  const { server, caPem } = transport;
  const { forget, ...discovery } = createDiscovery((path) => request('GET', path));

  async function request<T>(
    method: string,
    path: string,
    body?: object,
    { type = method === 'PATCH' ? MERGE_PATCH : JSON_TYPE, query, accept = JSON_TYPE }: RequestOptions = {},
  ): Promise<T> {
    return (await transport.send({
      method,
      path: body && method !== 'DELETE' ? withQuery(path, { ...WRITE, ...query }) : path,
      headers: { accept, 'accept-encoding': 'gzip', ...(body && { 'content-type': type }) },
      body: body && Buffer.from(JSON.stringify(body)),
    })) as T;
  }

  async function served({ apiVersion, kind }: Kind): Promise<Resource> {
    const resource = await discovery.resource({ apiVersion, kind });
    if (resource) return resource;
    throw new ApiError(404, KIND_NOT_SERVED, `the server has no kind ${kind} in ${apiVersion}`);
  }

  async function onKind<T>(kind: Kind, call: (resource: Resource) => Promise<T>): Promise<T> {
    try {
      return await call(await served(kind));
    } catch (error) {
      if (isKindNotServed(error)) forget(kind.apiVersion);
      throw error;
    }
  }

  function onObject(
    ref: ObjectRef & Wanted,
    method: string,
    body?: object,
    subresource?: string,
    query?: Query,
  ): Promise<KubeObject> {
    const accept = accepted(ref, 'PartialObjectMetadata');
    return onKind(ref, (resource) =>
      request(method, objectPath(resource, ref, subresource), body, { query, accept }),
    );
  }

  function create(object: KubeObject, query?: Query): Promise<KubeObject> {
    return onKind(object, (resource) =>
      request('POST', collectionPath(resource, object.metadata.namespace), object, { query }),
    );
  }

  function apply(object: KubeObject, query?: Query): Promise<KubeObject> {
    return onKind(object, (resource) =>
      request('PATCH', objectPath(resource, refOf(object)), object, {
        type: APPLY_PATCH,
        query: { force: 'true', ...query },
      }),
    );
  }

  async function listPages<T>(
    resource: Resource,
    collection: Collection,
    extract: (object: KubeObject) => T,
    limit?: number,
  ): Promise<List<T>> {
    const items: T[] = [];
    for (let next: string | undefined; ;) {
      const page = (await transport.send({
        method: 'GET',
        path: selectionPath(resource, collection, { limit, continue: next }),
        headers: { accept: accepted(collection, 'PartialObjectMetadataList'), 'accept-encoding': 'gzip' },
      })) as { items?: KubeObject[] | null; metadata?: { resourceVersion: string; continue?: string } };
      if (!page.metadata) throw garbled(server);
      for (const item of page.items ?? []) items.push(extract(typed(item, collection)));
      next = page.metadata.continue;
      if (!next) return { items, resourceVersion: page.metadata.resourceVersion };
    }
  }

  return {
    ...discovery,
    server,
    caPem,
    request,
    get: (ref) => onObject(ref, 'GET').catch(unlessAbsent),
    update: (object, subresource) => onObject(refOf(object), 'PUT', object, subresource),
    mergePatch: (ref, patch, subresource) => onObject(ref, 'PATCH', patch, subresource),
    patch: (ref, patch, subresource) =>
      onKind(ref, async (resource) => {
        const path = objectPath(resource, ref, subresource);
        const type = Array.isArray(patch) ? JSON_PATCH : MERGE_PATCH;
        const row = await request<Partial<KubeObject>>('PATCH', path, patch, {
          type,
          query: ROW_ONLY,
          accept: acceptAs('Table'),
        });
        if (!row.metadata?.resourceVersion) throw garbled(server);
        return row.metadata.resourceVersion;
      }),
    create: (object) => create(object),
    apply: (object) => apply(object),
    applyAs: (fieldManager, object) => apply(object, { fieldManager }),
    writeAs: (fieldManager, object) =>
      object.metadata.resourceVersion
        ? onObject(refOf(object), 'PUT', object, undefined, { fieldManager })
        : create(object, { fieldManager }),
    async delete(ref, preconditions) {
      const options = { preconditions, propagationPolicy: 'Background' };
      const answer = await onObject(ref, 'DELETE', options).catch(unlessAbsent);
      return answer?.kind === 'Status' ? undefined : answer;
    },
    list: <T>(collection: Collection, extract = (object: KubeObject) => object as T) =>
      onKind(collection, (resource) =>
        listPages(resource, collection, extract, PAGE_SIZE).catch((error: unknown) => {
          // The snapshot was compacted away between two pages. A list in one piece cannot expire.
          if (isStatus(error, 410)) return listPages(resource, collection, extract);
          throw error;
        }),
      ),
    async *events(collection, query, options) {
      const { versionsOnly } = collection;
      const path = selectionPath(await served(collection), collection, {
        ...query,
        ...(versionsOnly && ROW_ONLY),
        watch: 'true',
      });
      const headers = {
        accept: versionsOnly ? acceptAs('Table') : accepted(collection, 'PartialObjectMetadata'),
      };
      for await (const line of transport.stream({ method: 'GET', path, headers }, options)) {
        const event = line as WatchEvent | { type: 'ERROR'; object: { code: number } };
        if (event.type === 'ERROR') throw apiErrorOf(event.object.code, event.object);
        yield {
          type: event.type,
          object: typed(versionsOnly ? fromRow(event.object) : event.object, collection),
        };
      }
    },
  };
}

function unlessAbsent(error: unknown): undefined {
  if (isStatus(error, 404) && !isKindNotServed(error)) return undefined;
  throw error;
}

function selectionPath(resource: Resource, collection: Collection, query: Query): string {
  const { namespace, labelSelector, fieldSelector } = collection;
  return withQuery(collectionPath(resource, namespace), { labelSelector, fieldSelector, ...query });
}

function accepted({ metadataOnly }: Wanted, as: string): string {
  return metadataOnly ? acceptAs(as) : JSON_TYPE;
}

const acceptAs = (kind: string): string => `application/json;as=${kind};g=meta.k8s.io;v=v1,application/json`;

/** A table of one row has its object's resourceVersion, and the name is the first cell. */
function fromRow({ apiVersion, kind, metadata, rows }: KubeObject): KubeObject {
  const name = (rows as { cells: string[] }[] | undefined)?.[0]?.cells[0] ?? metadata.name;
  return { apiVersion, kind, metadata: { name, resourceVersion: metadata.resourceVersion } };
}

/** The items of a built-in list come without a kind, and metadata comes as a kind of its own. */
function typed(object: KubeObject, { apiVersion, kind }: Kind): KubeObject {
  return Object.assign(object, { apiVersion, kind });
}

/** The time at the API server, in milliseconds since 1970. */
export type ServerClock = () => number;

/** Reads the server's time once, and advances it by the monotonic clock. Fails if the server refuses us. */
export async function readServerClock(client: KubeClient, clock: Clock): Promise<ServerClock> {
  const apiVersion = 'authentication.k8s.io/v1';
  const { metadata } = await client.request<KubeObject>('POST', `/apis/${apiVersion}/selfsubjectreviews`, {
    apiVersion,
    kind: 'SelfSubjectReview',
  });
  const offsetMs = Date.parse(metadata.creationTimestamp ?? '') - clock.monotonic();
  if (Number.isNaN(offsetMs))
    throw new Error(`${client.server} does not report its time in a SelfSubjectReview`);
  return () => clock.monotonic() + offsetMs;
}
