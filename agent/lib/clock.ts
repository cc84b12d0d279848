export interface Clock {
  /** Milliseconds since 1970. An edge box can be years off, and this may jump either way. */
  now(): number;
  /** Milliseconds since an arbitrary start. It never jumps, and means nothing after a restart. */
  monotonic(): number;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
};

/** A time as Kubernetes writes it. */
export const isoSeconds = (atMs: number): string => new Date(atMs).toISOString().replace(/\.\d+Z$/, 'Z');
