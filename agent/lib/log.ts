import type { Clock } from './clock.ts';

type Write = (fields: Record<string, unknown>, message: string) => void;

/** Structured logs. The message is a constant; whatever varies goes in the fields. */
export interface Log {
  debug: Write;
  info: Write;
  warn: Write;
  error: Write;
  child(fields: Record<string, unknown>): Log;
}

const WINDOW_MS = 60_000;
export const LINES_PER_WINDOW = 5;

/** Writes each message a few times a minute at most, and then says how many it left out. */
export function quietLog(log: Log, clock: Clock): Log {
  const windows = new Map<string, { startedAt: number; lines: number }>();
  const limited =
    (level: 'debug' | 'info' | 'warn' | 'error'): Log['info'] =>
    (fields, message) => {
      const window = windows.get(message);
      if (window && clock.monotonic() - window.startedAt < WINDOW_MS) {
        if (++window.lines <= LINES_PER_WINDOW) log[level](fields, message);
        return;
      }
      windows.set(message, { startedAt: clock.monotonic(), lines: 1 });
      const omitted = (window?.lines ?? 0) - LINES_PER_WINDOW;
      log[level](omitted > 0 ? { ...fields, omitted } : fields, message);
    };
  return {
    debug: limited('debug'),
    info: limited('info'),
    warn: limited('warn'),
    error: limited('error'),
    child: (fields) => quietLog(log.child(fields), clock),
  };
}
