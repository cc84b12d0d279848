import type { Collection, KubeObject } from '../api/object.ts';
import { backoffMs, sleep } from '../lib/wait.ts';
import type { KubeClient } from './client.ts';
import { isStatus } from './errors.ts';
import { KEEP_ALIVE_MS } from './kubeconfig.ts';

export interface WatchHandlers<T = KubeObject> {
  /** What `listed` gets of each object. Default: all of it. */
  extract?: (object: KubeObject) => T;
  /** The whole collection: first, and again whenever events were missed. */
  listed(items: T[]): void;
  changed(object: KubeObject): void;
  /** The object was deleted, or no longer matches the selectors. */
  deleted(object: KubeObject): void;
}

/** Handlers that visit each object when it is listed and when it changes, and ignore deletions. */
export const onEach = (visit: (object: KubeObject) => void): WatchHandlers => ({
  listed: (items) => items.forEach(visit),
  changed: visit,
  deleted: () => undefined,
});

export interface WatchOptions {
  /** The quiet time before TCP probes the link. A dead link is noticed 10 s after that. */
  keepAliveMs?: number;
  /** The server is asked to end each watch after one to two times this. */
  renewMs?: number;
}

const RENEW_MS = 30 * 60_000;
const GRACE_MS = 30_000;
const RESTART = { firstMs: 200, maxMs: 10_000 };

/**
 * Lists, then follows. Resolves when the signal aborts. Rejects when the peer is unreachable, forbids
 * it or no longer serves the kind, and when a handler throws.
 */
export async function watch<T = KubeObject>(
  client: KubeClient,
  collection: Collection,
  handlers: WatchHandlers<T>,
  signal: AbortSignal,
  { keepAliveMs = KEEP_ALIVE_MS, renewMs = RENEW_MS }: WatchOptions = {},
): Promise<void> {
  async function list(): Promise<string> {
    const { items, resourceVersion } = await client.list(collection, handlers.extract);
    if (!signal.aborted) handlers.listed(items);
    return resourceVersion;
  }

  /** Returns the version to go on from, or undefined if the server no longer has it. */
  async function follow(from: string): Promise<string | undefined> {
    const timeoutSeconds = Math.ceil((renewMs * (1 + Math.random())) / 1000);
    const query = { resourceVersion: from, allowWatchBookmarks: 'true', timeoutSeconds };
    const options = { signal, keepAliveMs, silenceMs: timeoutSeconds * 1000 + GRACE_MS };
    let reached = from;
    try {
      for await (const { type, object } of client.events(collection, query, options)) {
        if (signal.aborted) break;
        if (type === 'DELETED') handlers.deleted(object);
        else if (type !== 'BOOKMARK') handlers.changed(object);
        reached = object.metadata.resourceVersion ?? reached;
      }
    } catch (error) {
      if (isStatus(error, 410)) return undefined;
      if (!isStatus(error, 429)) throw error;
    }
    return reached;
  }

  let resourceVersion: string | undefined;
  let earlyEnds = 0;
  try {
    while (!signal.aborted) {
      const startedMs = performance.now();
      resourceVersion = await follow(resourceVersion ?? (await list()));
      earlyEnds = performance.now() - startedMs < Math.min(renewMs, RESTART.maxMs) ? earlyEnds + 1 : 0;
      if (earlyEnds > 0) await sleep(backoffMs(earlyEnds, RESTART), signal);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}
