/** How long to wait for an ACK, from the round trips seen so far (RFC 6298). */
export interface RoundTrip {
  waitMs(): number;
  /** Only for what was sent once: an ACK does not say which copy it answers. */
  measured(elapsedMs: number): void;
  timedOut(): void;
}

const FIRST_WAIT_MS = 200;
/** Firmware polls its NIC, at worst on a 10 ms tick. */
const MIN_WAIT_MS = 20;

export function roundTrip(maxWaitMs = 2000): RoundTrip {
  const estimate = { meanMs: -1, deviationMs: 0, waitMs: FIRST_WAIT_MS };
  return {
    waitMs: () => Math.min(maxWaitMs, estimate.waitMs),
    measured(elapsedMs) {
      if (estimate.meanMs < 0) {
        estimate.meanMs = elapsedMs;
        estimate.deviationMs = elapsedMs / 2;
      }
      estimate.deviationMs += (Math.abs(estimate.meanMs - elapsedMs) - estimate.deviationMs) / 4;
      estimate.meanMs += (elapsedMs - estimate.meanMs) / 8;
      estimate.waitMs = estimate.meanMs + Math.max(MIN_WAIT_MS, 4 * estimate.deviationMs);
    },
    timedOut() {
      estimate.waitMs = Math.min(maxWaitMs, estimate.waitMs * 2);
    },
  };
}
