import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';

/** Vitest's global setup: tests run the command that users get. */
export function setup(): void {
  if (existsSync('agent/main.ts')) execFileSync('npm', ['run', '--silent', 'build'], { stdio: 'inherit' });
}
