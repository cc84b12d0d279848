import { type Backoff, backoffMs, ownTurn } from './wait.ts';

export interface Queue {
  /** Asks for the key to be worked on. Asking again while it waits adds nothing. */
  add(key: string, delayMs?: number): void;
  /** Resolves when the work that is running has ended. */
  drained(): Promise<void>;
}

interface Options {
  work(key: string): Promise<void>;
  /** The key is tried again after a backoff. */
  failed(key: string, error: unknown): void;
  backoff: Backoff;
  signal: AbortSignal;
}

/** A level-triggered work queue: keys run side by side, each one never twice at once. */
export function createQueue(options: Options): Queue {
  const { signal } = options;
  const waiting = new Map<string, { timer: NodeJS.Timeout; dueMs: number }>();
  const running = new Map<string, Promise<void>>();
  const again = new Set<string>();
  const failures = new Map<string, number>();

  function add(key: string, delayMs = 0): void {
    const dueMs = performance.now() + delayMs;
    if (signal.aborted || (waiting.get(key)?.dueMs ?? Infinity) <= dueMs) return;
    clearTimeout(waiting.get(key)?.timer);
    waiting.set(key, { dueMs, timer: setTimeout(() => start(key), delayMs) });
  }

  function start(key: string): void {
    waiting.delete(key);
    if (running.has(key)) return void again.add(key);
    const work = run(key).finally(() => finish(key));
    running.set(key, work);
  }

  function finish(key: string): void {
    running.delete(key);
    if (again.delete(key)) add(key);
  }

  async function run(key: string): Promise<void> {
    try {
      await ownTurn();
      signal.throwIfAborted();
      await options.work(key);
      failures.delete(key);
    } catch (error) {
      if (signal.aborted) return;
      const count = (failures.get(key) ?? 0) + 1;
      failures.set(key, count);
      add(key, backoffMs(count, options.backoff));
      options.failed(key, error);
    }
  }

  signal.addEventListener('abort', () => {
    for (const { timer } of waiting.values()) clearTimeout(timer);
    waiting.clear();
  });

  return {
    add,
    drained: async () => void (await Promise.all(running.values())),
  };
}
