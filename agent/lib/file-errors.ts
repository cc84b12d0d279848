import { getSystemErrorMap } from 'node:util';
import { codeOf, messageOf } from './errors.ts';

/** A system error in words alone, such as "permission denied", for a message that names the file itself. */
export function reasonOf(error: unknown): string {
  const errno = (error as { errno?: unknown } | null | undefined)?.errno;
  return (typeof errno === 'number' && getSystemErrorMap().get(errno)?.[1]) || messageOf(error);
}

/** Whether a write failed because the disk is full, read-only or broken. */
export function isDiskFault(error: unknown): boolean {
  return /^(EROFS|ENOSPC|EDQUOT|EIO|SQLITE_(FULL|READONLY|CANTOPEN|IOERR))/.test(codeOf(error) ?? '');
}
