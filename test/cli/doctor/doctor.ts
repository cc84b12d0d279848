import { expect } from 'vitest';

/** Runs some checks, and gives each finding that is not `ok` as one line. */
export async function complaints(agent, ...checks: string[]): Promise<string[]> {
  const { code, stdout, stderr } = await agent.tryCli(['doctor', ...checks, '-o', 'json']);
  expect(stderr).toBe('');
  const { healthy, findings } = JSON.parse(stdout);
  const faulty = findings.some(({ result }) => result === 'fault');
  expect([code, healthy]).toEqual([Number(faulty), !faulty]);
  expect(findings).not.toEqual([]);
  return findings
    .filter(({ result }) => result !== 'ok')
    .map(({ result, message, fix }) => `${result}: ${message} -> ${fix}`);
}

export const matching = (...patterns: RegExp[]) => patterns.map((pattern) => expect.stringMatching(pattern));

/** For a process whose clock is wrong. The machine's own must stay as it is. */
export const skewedClock = (ms: number) => ({
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(`const now=Date.now;Date.now=()=>now()+${ms}`)}`,
});
