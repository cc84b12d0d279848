/**
 * A dead link is tried every few seconds, which costs the hub nothing. A hub that answers and then cannot
 * keep up is another matter: each try adds to its load, so the fleet must spread out until it copes.
 */
import type { Clock } from '../../lib/clock.ts';
import { type Backoff, backoffMs } from '../../lib/wait.ts';
import { ConnectionError, isStatus } from '../../kube/errors.ts';

export interface Courtesy {
  /** The hub has answered on the present connection. */
  answered(): void;
  /** Takes what ended a connection, and gives how much longer than usual to wait before the next. */
  pauseMs(reason: unknown): number;
}

const CROWDED: Backoff = { firstMs: 30_000, maxMs: 5 * 60_000 };
/** A connection that lasted this long had found room. */
const SETTLED_MS = 60_000;

export function createCourtesy(clock: Pick<Clock, 'monotonic'>): Courtesy {
  let answeredAt: number | undefined;
  let crowded = 0;
  return {
    answered: () => void (answeredAt = clock.monotonic()),
    pauseMs(reason) {
      const young = answeredAt !== undefined && clock.monotonic() - answeredAt < SETTLED_MS;
      const overloaded =
        isStatus(reason, 429) || (young && (reason instanceof ConnectionError || isStatus(reason, 504)));
      answeredAt = undefined;
      crowded = overloaded ? crowded + 1 : 0;
      // Once may be a link that was cut.
      return crowded > 1 ? backoffMs(crowded - 1, CROWDED) : 0;
    },
  };
}
