import { expect, test } from 'vitest';
import { ApiError, ConnectionError } from '../../../agent/kube/errors.ts';
import { createOverloadBackoff } from '../../../agent/peers/hub/overload-backoff.ts';

const TIMEOUT = new ConnectionError('no answer');

function site() {
  let nowMs = 0;
  const overload = createOverloadBackoff({ monotonic: () => nowMs });
  return (reason: unknown, answeredForMs?: number) => {
    if (answeredForMs !== undefined) overload.answered();
    nowMs += answeredForMs ?? 0;
    return overload.pauseMs(reason);
  };
}

test('a link that is cut, even just after connecting, adds no pause', () => {
  const fail = site();
  expect([fail(TIMEOUT, 1000), fail(TIMEOUT), fail(TIMEOUT), fail(TIMEOUT, 1000), fail(TIMEOUT)]).toEqual([
    0, 0, 0, 0, 0,
  ]);
});

test.each([
  ['answers and then times out', TIMEOUT, 10_000],
  ['throttles', new ApiError(429, 'TooManyRequests', ''), undefined],
])('a hub that %s is given ever more room, until a connection lasts', (_, reason, answeredForMs) => {
  const fail = site();
  for (const ceilingMs of [0, 30_000, 60_000, 120_000, 240_000, 300_000, 300_000]) {
    const pauseMs = fail(reason, answeredForMs);
    expect(pauseMs).toBeGreaterThanOrEqual(ceilingMs / 2);
    expect(pauseMs).toBeLessThanOrEqual(ceilingMs);
  }
  expect(fail(TIMEOUT, 3_600_000)).toBe(0);
});
