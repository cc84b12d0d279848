import { getSystemErrorMap } from 'node:util';

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system or SQLite error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null | undefined)?.code;
  return typeof code === 'string' ? code : undefined;
}

/** A system error in words alone, such as "permission denied", for a message that names the file itself. */
export function reasonOf(error: unknown): string {
  const errno = (error as { errno?: unknown } | null | undefined)?.errno;
  return (typeof errno === 'number' && getSystemErrorMap().get(errno)?.[1]) || messageOf(error);
}

/** Whether a write failed because the disk is full, read-only or broken. */
export function isDiskFault(error: unknown): boolean {
  return /^(EROFS|ENOSPC|EDQUOT|EIO|SQLITE_(FULL|READONLY|CANTOPEN|IOERR))/.test(codeOf(error) ?? '');
}
