type Write = (fields: Record<string, unknown>, message: string) => void;

/** Structured logs. The message is a constant; whatever varies goes in the fields. */
export interface Log {
  debug: Write;
  info: Write;
  warn: Write;
  error: Write;
  child(fields: Record<string, unknown>): Log;
}
