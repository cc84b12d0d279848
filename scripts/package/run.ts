import { execFileSync } from 'node:child_process';
import { codeOf } from '../../agent/lib/errors.ts';

/** Gives standard output. */
export function run(program: string, args: string[], cwd?: string): string {
  try {
    return execFileSync(program, args, { cwd, encoding: 'utf8', stdio: 'pipe' });
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error;
    throw new Error(`${program} is missing: on Debian, install dpkg-dev, cpio, kmod and zstd`, {
      cause: error,
    });
  }
}
