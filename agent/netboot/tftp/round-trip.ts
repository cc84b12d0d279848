/** How long to wait for an ACK, from the round trips seen so far (RFC 6298). */
export interface RoundTrip {
  waitMs(): number;
  /** Only for what was sent once: an ACK does not say which copy it answers. */
  measured(elapsedMs: number): void;
  /** Doubles the wait. False if it is at its longest already. */
  backOff(): boolean;
}

const FIRST_WAIT_MS = 200;
/** Firmware polls its NIC, and may do so only on a timer's tick. */
const MIN_WAIT_MS = 20;
const MAX_WAIT_MS = 1000;

export function roundTrip(): RoundTrip {
  const estimate = { meanMs: -1, deviationMs: 0, waitMs: FIRST_WAIT_MS };
  return {
    waitMs: () => Math.min(MAX_WAIT_MS, estimate.waitMs),
    measured(elapsedMs) {
      if (estimate.meanMs < 0) {
        estimate.meanMs = elapsedMs;
        estimate.deviationMs = elapsedMs / 2;
      }
      estimate.deviationMs += (Math.abs(estimate.meanMs - elapsedMs) - estimate.deviationMs) / 4;
      estimate.meanMs += (elapsedMs - estimate.meanMs) / 8;
      estimate.waitMs = estimate.meanMs + Math.max(MIN_WAIT_MS, 4 * estimate.deviationMs);
    },
    backOff() {
      if (estimate.waitMs >= MAX_WAIT_MS) return false;
      estimate.waitMs *= 2;
      return true;
    },
  };
}
