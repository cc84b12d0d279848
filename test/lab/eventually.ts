import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { ownTurn } from '../../agent/lib/wait.ts';

/** Long enough for a machine that is busy with other work. Only a failing test waits this long. */
export const PATIENCE_MS = Number(process.env.PXELET_PATIENCE_MS ?? 120_000);

/** Calls `check` until it neither throws nor returns false, and gives its result or its last error. */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = PATIENCE_MS): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 25; ; pauseMs = Math.min(500, pauseMs * 1.5)) {
    const began = performance.now();
    try {
      const result = await check();
      if (result === false) throw new Error(`still false after ${timeoutMs} ms: ${check}`);
      return result;
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    // A slow check pauses longer, so that it leaves CPU time to the work that it waits for.
    await sleep(Math.max(pauseMs, Math.min(1000, performance.now() - began)));
  }
}

/**
 * Waits until `call` fails with this message. Polling `expect().rejects` is not safe: vitest lends its promise to the test
 * that started last, and an attempt that is pending when that test ends fails it.
 */
export async function eventuallyFails(call: () => Promise<unknown>, message: RegExp): Promise<void> {
  await eventually(async () => assert.match(await call().then(() => 'it succeeded', String), message));
}

/** Sleeps, and then lets the background jobs of an agent in this process run. On a busy machine the sleep alone may not. */
export async function letJobsRun(sleepMs: number): Promise<void> {
  await sleep(sleepMs);
  for (let turn = 0; turn < 20; turn++) await ownTurn();
}
