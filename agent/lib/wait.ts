import { once } from 'node:events';
import { setImmediate, setTimeout } from 'node:timers/promises';

/** Resolves after the delay, or as soon as the signal aborts. */
export function sleep(delayMs: number, signal: AbortSignal): Promise<void> {
  return setTimeout(delayMs, undefined, { signal }).catch(() => undefined);
}

export async function untilAborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}

export interface Backoff {
  firstMs: number;
  maxMs: number;
}

/** Doubles with each failure. The jitter keeps a fleet that failed together from retrying together. */
export function backoffMs(failures: number, backoff: Backoff, random: () => number = Math.random): number {
  const ceiling = Math.min(backoff.maxMs, backoff.firstMs * 2 ** Math.max(0, failures - 1));
  return ceiling * (0.5 + random() / 2);
}

let lastTurn = Promise.resolve();

/** Resolves for one caller in each turn of the event loop, so that DHCP is answered between their jobs. */
export function ownTurn(): Promise<void> {
  return (lastTurn = lastTurn.then(() => setImmediate()));
}

const SLICE_MS = 10;
/** Shared, or many short pieces of work in a row would never yield. */
let sliceEndMs = 0;

/** Long work that yields wherever it may be interrupted. */
export type Paced<T> = Generator<void, T, void>;

/** Works without holding the event loop for long, so that DHCP is answered during a large plan. */
export async function runPaced<T>(work: Paced<T>): Promise<T> {
  for (;;) {
    const { done, value } = work.next();
    if (performance.now() >= sliceEndMs) {
      await ownTurn();
      sliceEndMs = performance.now() + SLICE_MS;
    }
    if (done) return value;
  }
}

export function runAtOnce<T>(work: Paced<T>): T {
  for (;;) {
    const { done, value } = work.next();
    if (done) return value;
  }
}

export function forEachPaced<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  function* visits(): Paced<void> {
    for (const item of items) yield visit(item);
  }
  return runPaced(visits());
}

/** Keeps Node's four threads for files busy, and no other call waits long behind so many. */
const OVERLAP = 32;

/** Visits several items at a time. After a failure it starts no more, and rejects once none is running. */
export async function forEachOverlapped<T>(
  items: readonly T[],
  visit: (item: T) => Promise<unknown>,
  overlap = OVERLAP,
): Promise<void> {
  const failures: unknown[] = [];
  let next = 0;
  async function work(): Promise<void> {
    try {
      while (next < items.length && failures.length === 0) await visit(items[next++] as T);
    } catch (error) {
      failures.push(error);
    }
  }
  await Promise.all(Array.from({ length: Math.min(overlap, items.length) }, work));
  if (failures.length > 0) throw failures[0];
}
