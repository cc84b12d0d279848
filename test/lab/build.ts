import { execFileSync } from 'node:child_process';

/** Vitest's global setup: tests run the command that users get. */
export function setup(): void {
  execFileSync('npm', ['run', '--silent', 'build'], { stdio: 'inherit' });
}
