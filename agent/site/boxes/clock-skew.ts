/** How far two clocks are apart. */
import { formatDuration } from '../../lib/units.ts';

export const CLOCK_TOLERANCE_MS = 120_000;
export const SET_THE_CLOCK = 'set the clock, and keep it set: "timedatectl set-ntp true"';

const MINUTE_MS = 60_000;

/** Undefined within the tolerance. A change of under a minute is ignored, so that jitter does not rewrite the status. */
export function skewOf(aheadMs: number, before: number | undefined): number | undefined {
  if (before !== undefined && Math.abs(aheadMs - before) < MINUTE_MS) return before;
  return Math.abs(aheadMs) > CLOCK_TOLERANCE_MS ? Math.round(aheadMs / MINUTE_MS) * MINUTE_MS : undefined;
}

export const describeSkew = (skewMs: number): string =>
  `${formatDuration(Math.abs(skewMs))} ${skewMs > 0 ? 'ahead of' : 'behind'}`;
