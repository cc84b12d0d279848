import { setTimeout as delay } from 'node:timers/promises';
import { ApiError } from '../errors.ts';
import { groupKindOf, type ObjectRef } from '../../api/object.ts';
import { MAX_IN_FLIGHT } from '../transport.ts';
import type { Context } from './context.ts';
import { CRD, definitionOf, type Target } from './targets.ts';

/** Leaves the client room for the small calls of others, such as a heartbeat. */
export const CONCURRENCY = MAX_IN_FLIGHT - 2;

const USABLE_WITHIN_MS = 15_000;
const POLL_MS = 100;

/** CRDs and Namespaces, and then the rest, which may need them. */
export function stagesOf<T extends { ref: ObjectRef }>(items: readonly T[]): [T[], T[]] {
  const isEarly = ({ ref }: T): boolean => [CRD, 'Namespace'].includes(groupKindOf(ref));
  return [items.filter(isEarly), items.filter((item) => !isEarly(item))];
}

/** Waits until the server serves the kinds that these CRDs define. One that it does not fails later. */
export async function untilServed(
  { client, stale }: Context,
  written: readonly Target[],
  next: readonly Target[],
): Promise<void> {
  const definitions = written.map(({ desired }) => desired);
  const kinds = new Map(next.map(({ ref }) => [`${ref.apiVersion} ${ref.kind}`, ref]));
  const deadlineMs = performance.now() + USABLE_WITHIN_MS;
  try {
    for (const kind of kinds.values()) {
      if (!definitionOf(kind, definitions)) continue;
      while (!(await client.resource(kind)) && performance.now() < deadlineMs && !stale())
        await delay(POLL_MS);
    }
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
  }
}

/** After the first error it starts no more, and throws only when all that it started have ended. */
export async function concurrently<T>(items: readonly T[], task: (item: T) => Promise<void>): Promise<void> {
  const queue = items.values();
  const errors: unknown[] = [];
  const work = async (): Promise<void> => {
    for (const item of queue) {
      if (errors.length > 0) return;
      await task(item).catch((error: unknown) => errors.push(error));
    }
  };
  await Promise.all(Array.from({ length: Math.min(CONCURRENCY, items.length) }, work));
  if (errors.length > 0) throw errors[0];
}
