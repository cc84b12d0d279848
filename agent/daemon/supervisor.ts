import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Service } from '../lib/service.ts';
import { type Backoff, backoffMs, sleep } from '../lib/wait.ts';

export interface PartHealth {
  name: string;
  ready: boolean;
  restarts: number;
  /** Why it last failed, until it is ready again. */
  error?: string;
}

export interface Supervisor {
  /** Runs the part until the signal aborts. Resolves when it is first ready, or has first failed. */
  start(name: string, service: Service): Promise<void>;
  parts(): PartHealth[];
  /** Resolves when every part has drained. */
  stopped(): Promise<void>;
}

const RESTART: Backoff = { firstMs: 250, maxMs: 10_000 };

export function createSupervisor(log: Log, signal: AbortSignal, backoff = RESTART): Supervisor {
  const parts: PartHealth[] = [];
  const loops: Promise<void>[] = [];

  async function supervise(part: PartHealth, service: Service, started: () => void): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      // A signal of its own, so that whatever a failed run left behind ends with it.
      const run = new AbortController();
      const stop = (): void => run.abort();
      signal.addEventListener('abort', stop);
      const startMs = performance.now();
      try {
        await service(run.signal, () => {
          Object.assign(part, { ready: true, error: undefined });
          started();
        });
        if (!signal.aborted) throw new Error('it ended unexpectedly');
      } catch (error) {
        if (part.error !== messageOf(error))
          log.error({ part: part.name, error: messageOf(error) }, 'a part failed, and is restarted');
        part.error = messageOf(error);
        part.restarts++;
      }
      part.ready = false;
      stop();
      signal.removeEventListener('abort', stop);
      started();
      if (performance.now() - startMs > backoff.maxMs) failures = 1;
      await sleep(backoffMs(failures, backoff), signal);
    }
    started();
  }

  return {
    start: (name, service) =>
      new Promise((started) => {
        const part = { name, ready: false, restarts: 0 };
        parts.push(part);
        loops.push(supervise(part, service, started));
      }),
    parts: () => parts.map((part) => ({ ...part })),
    stopped: async () => void (await Promise.all(loops)),
  };
}
