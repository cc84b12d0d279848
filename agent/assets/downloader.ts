import type { AssetState } from '../api/asset.ts';
import type { Config } from '../api/config.ts';
import type { Clock } from '../lib/clock.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Environment } from '../lib/proxy.ts';
import type { Service } from '../lib/service.ts';
import { type Backoff, backoffMs, sleep, untilAborted } from '../lib/wait.ts';
import { isOpen, nextOpening } from '../api/window.ts';
import { sizeOf } from './blobs.ts';
import { transferByDelta } from './deltas/fetch.ts';
import type { Shelf } from './import.ts';
import { LEAST_BYTES, TooSlow } from './request.ts';
import { CHEAP_BYTES, transfer, Wasted } from './transfer.ts';
import { fileNameOf, publicUrl } from './url.ts';

/** While a download waits, the clock is read this often: the wall clock may jump into the window. */
const TICK_MS = 1000;

export interface DownloaderOptions extends Shelf {
  settings: () => DownloadSettings;
  timing: Timing;
  env: Environment;
  clock: Clock;
  log: Log;
  changed: () => void;
}

export interface Downloader {
  /** Starts a download, or joins the one of that digest. */
  want(url: URL, sha256: string): Promise<AssetState>;
  /** Resolves once nothing writes the partial file of a download that has no URL left. */
  cancel(unwanted: (sha256: string, url: URL) => boolean): Promise<void>;
  /** Ends the wait of a download that has failed. */
  retry(sha256: string): void;
  has(sha256: string): boolean;
  list(): { download: Download; state: AssetState }[];
  run: Service;
}

/** One download at a time: on a slow link, the first image is then usable sooner. */
export function createDownloader(options: DownloaderOptions): Downloader {
  const { blobs, store, settings, timing, env, clock, log, changed } = options;
  const downloads = new Map<string, Download>();
  const announced = new WeakMap<Download, string>();
  let active: { download: Download; url: URL; stop: AbortController; ended: Promise<void> } | undefined;
  let wake = new AbortController();

  const state = (download: Download): AssetState =>
    stateOf(download, active !== undefined && active.download !== download, settings(), clock.now());

  function announce(): void {
    const moved = [...downloads.values()].filter((one) => announced.get(one) !== coarsely(state(one)));
    for (const download of moved) announced.set(download, coarsely(state(download)));
    if (moved.length > 0) changed();
  }

  function pacer(stop: AbortController): (bytes: number) => Promise<void> {
    let dueMs = clock.monotonic();
    return async (bytes) => {
      const { window, bytesPerSecond } = settings();
      if (!isOpen(window, clock.now())) stop.abort();
      if (bytesPerSecond) {
        // A pause earns a burst of one tick at most.
        dueMs = Math.max(dueMs, clock.monotonic() - TICK_MS) + (bytes / bytesPerSecond) * 1000;
        if (dueMs > clock.monotonic()) await sleep(dueMs - clock.monotonic(), stop.signal);
      }
      stop.signal.throwIfAborted();
    };
  }

  async function attempt(download: Download, url: URL, stop: AbortController): Promise<void> {
    const { sha256 } = download;
    const fields = { url: publicUrl(url), sha256 };
    const progress = (receivedBytes: number, totalBytes: number | undefined): void => {
      noteProgress(download, receivedBytes, totalBytes);
      announce();
    };
    try {
      const job = {
        ...{ url, sha256, blobs, store, env, log, progress },
        partial: blobs.partialOf(sha256),
        stallMs: timing.stallMs,
        signal: stop.signal,
        pace: pacer(stop),
      };
      const size = (await transferByDelta(job)) ?? (await transfer(job));
      // The record comes first: if the store cannot take it, the next attempt still has the bytes.
      store.add({ sha256, size, name: fileNameOf(url), folder: false });
      await blobs.adopt(job.partial, sha256);
      await blobs.sync();
      await blobs.removePartials((other) => other === sha256);
      downloads.delete(sha256);
      log.info({ ...fields, size }, 'downloaded an asset');
      changed();
    } catch (error) {
      if (stop.signal.aborted) return;
      const delayMs = noteFailure(download, error, timing);
      const [next, ...others] = download.urls.filter((other) => other !== url);
      if (next) download.urls = [next, ...others, url];
      download.dueMs = clock.monotonic() + delayMs;
      log.warn({ ...fields, reason: download.failure, retryInMs: Math.round(delayMs) }, 'a download failed');
    }
  }

  async function step(signal: AbortSignal): Promise<void> {
    const [download] = [...downloads.values()].sort((a, b) => a.dueMs - b.dueMs);
    const waitMs =
      download && isOpen(settings().window, clock.now()) ? download.dueMs - clock.monotonic() : TICK_MS;
    if (!download || waitMs > 0) {
      wake = new AbortController();
      announce();
      if (signal.aborted) return;
      return download ? sleep(Math.min(waitMs, TICK_MS), wake.signal) : untilAborted(wake.signal);
    }
    const [url] = download.urls;
    const stop = new AbortController();
    const { ended } = (active = { download, url, stop, ended: attempt(download, url, stop) });
    announce();
    await ended;
    active = undefined;
  }

  function retry(sha256: string): void {
    const download = downloads.get(sha256);
    if (!download) return;
    download.dueMs = Math.min(download.dueMs, clock.monotonic());
    download.failure = undefined;
    wake.abort();
  }

  return {
    retry,
    async want(url, sha256) {
      const receivedBytes = downloads.has(sha256) ? 0 : ((await sizeOf(blobs.partialOf(sha256))) ?? 0);
      const fresh = { sha256, receivedBytes, furthestBytes: receivedBytes, failures: 0, wasted: 0 };
      const download: Download = downloads.get(sha256) ?? { ...fresh, urls: [url], dueMs: clock.monotonic() };
      if (!download.urls.some(({ href }) => href === url.href)) {
        // A URL that is new may be the mended one, so it does not wait out the old one's backoff.
        download.urls.unshift(url);
        retry(sha256);
      }
      if (!downloads.has(sha256)) announced.set(download, coarsely(state(download)));
      downloads.set(sha256, download);
      wake.abort();
      return state(download);
    },
    async cancel(unwanted) {
      for (const download of downloads.values()) {
        const [first, ...rest] = download.urls.filter((url) => !unwanted(download.sha256, url));
        if (first) download.urls = [first, ...rest];
        else downloads.delete(download.sha256);
      }
      if (!active || !unwanted(active.download.sha256, active.url)) return;
      active.stop.abort();
      await active.ended;
    },
    has: (sha256) => downloads.has(sha256),
    list: () => [...downloads.values()].map((download) => ({ download, state: state(download) })),
    async run(signal, ready) {
      signal.addEventListener('abort', () => [wake, active?.stop].forEach((one) => one?.abort()), {
        once: true,
      });
      ready();
      while (!signal.aborted) await step(signal);
    },
  };
}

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
  /** Set if the last attempt was too slow: how much this one has brought. A trickle does not end the failure. */
  trickledBytes?: number;
}

export function noteProgress(
  download: Download,
  receivedBytes: number,
  totalBytes: number | undefined,
): void {
  if (download.trickledBytes !== undefined)
    download.trickledBytes += Math.max(0, receivedBytes - download.receivedBytes);
  download.receivedBytes = receivedBytes;
  download.totalBytes = totalBytes;
  if ((download.trickledBytes ?? Infinity) < LEAST_BYTES) return;
  download.failure = undefined;
  if (receivedBytes <= download.furthestBytes) return;
  download.furthestBytes = receivedBytes;
  download.failures = 0;
}

/** Returns how long to wait before the next attempt. */
export function noteFailure(download: Download, error: unknown, { retry, retryWasted }: Timing): number {
  download.failure = messageOf(error);
  download.trickledBytes = error instanceof TooSlow ? 0 : undefined;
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
