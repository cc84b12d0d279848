import { isDeepStrictEqual as same } from 'node:util';
import type { Collection, KubeObject } from '../api/object.ts';
import { createEmitter, type Emitter } from '../lib/emitter.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import { createQueue, type Queue } from '../lib/queue.ts';
import { type Backoff, sleep, untilAborted } from '../lib/wait.ts';
import type { KubeClient } from './client.ts';
import { isKindNotServed, isStatus, isUnreachable } from './errors.ts';
import { watch, type WatchHandlers, type WatchOptions } from './watch.ts';

/** One connection to a peer. Its watches, queues and caches end with it, and the next session lists everything again. */
export interface Session {
  client: KubeClient;
  signal: AbortSignal;
  log: Log;
  /** Runs a task in the background. If it fails, the session ends. */
  spawn(task: Promise<unknown>): void;
  /** Resolves after the first list. An `optional` collection that is forbidden is asked for again later. */
  watch<T = KubeObject>(
    collection: Collection,
    handlers: WatchHandlers<T>,
    options?: WatchOptions & Absence,
  ): Promise<void>;
  /** An unreachable peer ends the session. Any other failure is logged, passed to `failed`, and retried. */
  queue(work: (key: string) => Promise<void>, failed?: (key: string, error: unknown) => void): Queue;
  /** Asks for an owner's objects to be applied again. */
  touches: Emitter<{ owner: string; delayMs?: number }>;
  /** Resolves once the signal has aborted and all work has stopped. */
  ended(): Promise<void>;
}

interface Absence {
  optional?: boolean;
  forbidden?: () => void;
  /** With this, a kind that the server lacks is asked for again later too. */
  notServed?: () => void;
}

/** For a watch that may be forbidden, or whose kind may be missing. */
export const IF_AVAILABLE: Absence = { optional: true, notServed: () => undefined };

const FORBIDDEN_RETRY_MS = 60_000;

export function createSession(
  client: KubeClient,
  ending: AbortController,
  backoff: Backoff,
  log: Log,
): Session {
  const { signal } = ending;
  const tasks = new Set<Promise<unknown>>();
  const queues: Queue[] = [];

  function spawn(task: Promise<unknown>): void {
    const tracked = task.catch((error: unknown) => ending.abort(error)).finally(() => tasks.delete(tracked));
    tasks.add(tracked);
  }

  return {
    client,
    signal,
    log,
    spawn,
    touches: createEmitter(),

    async watch(collection, handlers, { optional, forbidden, notServed, ...options } = {}) {
      let begun = (): void => undefined;
      const first = new Promise<void>((resolve) => (begun = resolve));
      const listed: typeof handlers.listed = (items) => {
        handlers.listed(items);
        begun();
      };
      async function keepWatching(): Promise<void> {
        for (let tries = 0; !signal.aborted; tries++) {
          try {
            await watch(client, collection, { ...handlers, listed }, signal, options);
          } catch (error) {
            const isAbsent = notServed !== undefined && isKindNotServed(error);
            if (!isAbsent && (!optional || !isStatus(error, 403))) throw error;
            (isAbsent ? notServed : forbidden)?.();
            if (tries === 0 && !isAbsent)
              log.info(
                { kind: collection.kind },
                'not permitted to watch this kind, so continuing without it',
              );
            begun();
            await sleep(FORBIDDEN_RETRY_MS, signal);
          }
        }
      }
      spawn(keepWatching());
      await Promise.race([first, untilAborted(signal)]);
      signal.throwIfAborted();
    },

    queue(work, failed) {
      const logged = new Map<string, string>();
      const queue = createQueue({
        backoff: { ...backoff, firstMs: 100 },
        signal,
        work: (key) => work(key).then(() => void logged.delete(key)),
        failed(key, error) {
          if (isUnreachable(error)) return ending.abort(error);
          // Someone else wrote first. The retry reads what they wrote.
          if (isStatus(error, 409)) return;
          if (logged.get(key) !== messageOf(error))
            log.warn({ name: key, error: messageOf(error) }, 'a reconcile failed, and will be retried');
          logged.set(key, messageOf(error));
          failed?.(key, error);
        },
      });
      queues.push(queue);
      return queue;
    },

    async ended() {
      await untilAborted(signal);
      await Promise.all([...tasks, ...queues.map((queue) => queue.drained())]);
    },
  };
}

/**
 * Keeps what `extract` takes from each object of a collection, by `NAMESPACE/NAME` or else by name, and
 * calls `changed` only when that differs. Resolves after the first list.
 */
export async function startInformer<T>(
  session: Session,
  collection: Collection,
  extract: (object: KubeObject) => T,
  changed: () => void,
  absence?: Absence,
): Promise<Map<string, T>> {
  const kept = new Map<string, T>();
  const keyOf = ({ metadata: { namespace, name } }: KubeObject): string =>
    namespace ? `${namespace}/${name}` : name;
  await session.watch(
    collection,
    {
      extract: (object) => [keyOf(object), extract(object)] as const,
      listed(items) {
        kept.clear();
        for (const [key, value] of items) kept.set(key, value);
        changed();
      },
      changed(object) {
        const [before, after] = [kept.get(keyOf(object)), extract(object)];
        kept.set(keyOf(object), after);
        if (!same(before, after)) changed();
      },
      deleted(object) {
        kept.delete(keyOf(object));
        changed();
      },
    },
    absence,
  );
  return kept;
}
