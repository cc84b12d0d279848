import type { Config } from '../../api/config.ts';
import { messageOf } from '../../lib/errors.ts';
import { backoffMs, type Backoff } from '../../lib/wait.ts';
import { isOpen, nextOpening } from '../window.ts';
import type { AssetState } from '../../api/asset.ts';
import { Wasted } from './transfer.ts';

export type DownloadSettings = Config['downloads'];

export interface Timing {
  stallMs: number;
  retry: Backoff;
  /** After a download whose bytes were thrown away. A thin link must not carry it all day. */
  retryWasted: Backoff;
}

export const TIMING: Timing = {
  stallMs: 60_000,
  retry: { firstMs: 2000, maxMs: 300_000 },
  retryWasted: { firstMs: 600_000, maxMs: 86_400_000 },
};

/** So little, such as a login portal's page, that fetching it again costs nothing much. */
const CHEAP_BYTES = 2 ** 20;
const STEP_WITHOUT_TOTAL_BYTES = 128 * 2 ** 20;

/** A file that is wanted and not here yet. */
export interface Download {
  sha256: string;
  /** All that name this digest. The first is tried next. */
  urls: [URL, ...URL[]];
  receivedBytes: number;
  totalBytes?: number;
  /** The furthest that any attempt came. */
  furthestBytes: number;
  failures: number;
  wasted: number;
  /** On the monotonic clock. */
  dueMs: number;
  /** Stays until bytes arrive again, so that retries do not make the status flap. */
  failure?: string;
}

export function noteProgress(
  download: Download,
  receivedBytes: number,
  totalBytes: number | undefined,
): void {
  download.receivedBytes = receivedBytes;
  download.totalBytes = totalBytes;
  download.failure = undefined;
  if (receivedBytes <= download.furthestBytes) return;
  download.furthestBytes = receivedBytes;
  download.failures = 0;
}

/** Returns how long to wait before the next attempt. */
export function noteFailure(download: Download, error: unknown, { retry, retryWasted }: Timing): number {
  download.failure = messageOf(error);
  if (!(error instanceof Wasted)) return backoffMs(++download.failures, retry);
  download.receivedBytes = download.furthestBytes = 0;
  return backoffMs(error.bytes < CHEAP_BYTES ? 1 : ++download.wasted, retryWasted);
}

export function stateOf(
  { failure, receivedBytes, totalBytes }: Download,
  queued: boolean,
  { window }: DownloadSettings,
  nowMs: number,
): AssetState {
  if (failure) return { state: 'failed', reason: failure };
  if (!isOpen(window, nowMs)) {
    const opensMs = nextOpening(window, nowMs);
    const when =
      opensMs === undefined ? 'never opens' : `opens at ${new Date(opensMs).toISOString().slice(0, 19)}Z`;
    return { state: 'waiting', reason: `the download window ${when}` };
  }
  if (queued) return { state: 'waiting', reason: 'queued behind another download' };
  return { state: 'downloading', receivedBytes, ...(totalBytes !== undefined && { totalBytes }) };
}

/** Equal for two states unless the difference is worth a write of the status. */
export function coarsely(state: AssetState): string {
  if (state.state !== 'downloading') return JSON.stringify(state);
  return String(
    Math.floor(state.receivedBytes / (state.totalBytes ? state.totalBytes / 10 : STEP_WITHOUT_TOTAL_BYTES)),
  );
}
