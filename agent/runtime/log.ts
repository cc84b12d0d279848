import { pino } from 'pino';
import type { Config } from '../api/config.ts';
import type { Log } from '../base/log.ts';

/** One JSON object a line, on standard output. */
export function createLog(level: Config['logLevel']): Log {
  return pino({
    level,
    base: undefined,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
  });
}
