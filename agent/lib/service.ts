/**
 * A part of the agent that the supervisor runs. It calls `ready` once it listens, resolves when it has
 * drained after `signal` aborted, and rejects if it fails, to be started again after a backoff.
 */
export type Service = (signal: AbortSignal, ready: () => void) => Promise<void>;
