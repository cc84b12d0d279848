/**
 * A longer backoff for an overloaded hub. A dead link is retried every few seconds, which costs the hub nothing.
 * But if the hub answers and then times out or throttles, each retry adds to its load.
 */
import { ConnectionError, isStatus } from '../../kube/errors.ts';
import type { Clock } from '../../lib/clock.ts';
import { type Backoff, backoffMs } from '../../lib/wait.ts';

export interface OverloadBackoff {
  /** The hub has answered on the present connection. */
  answered(): void;
  /** Takes what ended a connection, and gives how much longer than usual to wait before the next. */
  pauseMs(reason: unknown): number;
}

const OVERLOADED: Backoff = { firstMs: 30_000, maxMs: 5 * 60_000 };
/** A connection that lasted this long did not end because of overload. */
const SETTLED_MS = 60_000;

export function createOverloadBackoff(clock: Pick<Clock, 'monotonic'>): OverloadBackoff {
  let answeredAt: number | undefined;
  let overloads = 0;
  return {
    answered: () => void (answeredAt = clock.monotonic()),
    pauseMs(reason) {
      const young = answeredAt !== undefined && clock.monotonic() - answeredAt < SETTLED_MS;
      const overloaded =
        isStatus(reason, 429) || (young && (reason instanceof ConnectionError || isStatus(reason, 504)));
      answeredAt = undefined;
      overloads = overloaded ? overloads + 1 : 0;
      // A single failure may only be a cut link, so the pause starts with the second.
      return overloads > 1 ? backoffMs(overloads - 1, OVERLOADED) : 0;
    },
  };
}
