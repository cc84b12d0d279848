import { closeSync } from 'node:fs';
import { setImmediate as turn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { createPoller } from '../../../agent/lib/linux/poller.ts';
import { openBound } from '../../../agent/lib/linux/sockets.ts';
import { eventually } from '../../lab/eventually.ts';

/** Watches sockets that are always writable. */
function watchSockets(count: number, callback: (index: number) => void) {
  const poller = createPoller(count);
  const fds = Array.from({ length: count }, () => openBound('UDP', { interface: 'lo', port: 0 }));
  fds.forEach((fd, index) => poller.watch(fd, 'writable', () => callback(index)));
  onTestFinished(() => {
    poller.close();
    fds.forEach((fd) => closeSync(fd));
  });
  return poller;
}

test('a task runs once, after the rest of its batch', async () => {
  const calls: string[] = [];
  const poller = watchSockets(2, (index) => {
    calls.push(`read ${index}`);
    poller.afterBatch(() => calls.push(`task ${index}`));
  });
  await eventually(() => calls.length >= 5);
  expect(calls.slice(0, 5)).toEqual(['read 0', 'read 1', 'task 0', 'task 1', 'read 0']);
});

test('a poller that is always asked to give way skips turns, and still gets some', async () => {
  const served = new Set<number>();
  let turns = 0;
  const poller = watchSockets(1, () => served.add(turns));
  for (; served.size < 4; turns++) {
    poller.giveWay();
    await turn();
  }
  expect(turns).toBeGreaterThan(8);
});
