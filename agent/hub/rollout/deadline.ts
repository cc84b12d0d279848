/** Enforces `progressDeadline`. Each site's clock is kept in the rollout's status, so it survives a restart of "hub run". */
import { ROLLOUT_LIMITS, type Stall } from '../../api/rollout.ts';
import { formatDuration } from '../../lib/units.ts';
import { clip } from '../reports.ts';
import type { Standing } from './standing.ts';

function advance(
  site: string,
  old: Stall | undefined,
  standing: Standing,
  deadlineMs: number,
  nowMs: number,
): Stall | undefined {
  const { state, message, progress } = standing;
  if (!progress && !(state === 'silent' && old)) return undefined;
  const { reached = 0, isTimed = false } = progress ?? {};
  const { since, cause, ...kept } =
    old && old.reached >= reached ? old : ({ site, reached, spentMs: 0 } as Stall);
  const spentMs = kept.spentMs + (since ? Math.max(0, nowMs - Date.parse(since)) : 0);
  if (spentMs >= deadlineMs && (isTimed || cause)) {
    const why = clip(`no progress for ${formatDuration(deadlineMs)}: ${message}`);
    return { ...kept, spentMs: deadlineMs, cause: isTimed ? why : cause };
  }
  if (isTimed) return { ...kept, since: since ?? new Date(nowMs).toISOString() };
  // It can be past the deadline only if "hub run" was down, and did not see the clock stop.
  const stopped = spentMs < deadlineMs ? { ...kept, spentMs: Math.round(spentMs) } : kept;
  return stopped.spentMs > 0 ? stopped : undefined;
}

/** The clocks after this pass. One with a `cause` has expired. If too many sites stall, the rest are timed later. */
export function advanceStalls(
  stalls: Stall[],
  standings: Map<string, Standing>,
  deadlineMs: number,
  nowMs: number,
): Stall[] {
  const old = new Map(stalls.map((stall) => [stall.site, stall]));
  return [...new Set([...old.keys(), ...standings.keys()])]
    .flatMap((site) => {
      const standing = standings.get(site);
      return (standing && advance(site, old.get(site), standing, deadlineMs, nowMs)) ?? [];
    })
    .slice(0, ROLLOUT_LIMITS.stalls);
}
