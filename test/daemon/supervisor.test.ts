import { expect, test } from 'vitest';
import { createSupervisor } from '../../agent/daemon/supervisor.ts';
import { untilAborted } from '../../agent/lib/wait.ts';
import { eventually } from '../lab/eventually.ts';
import { recorder } from '../netboot/served.ts';

test('a failed part is restarted, without the others, and all drain at the stop', async () => {
  const stopping = new AbortController();
  const supervisor = createSupervisor(recorder({}).parts.log, stopping.signal, { firstMs: 1, maxMs: 5 });
  const signals: AbortSignal[] = [];
  let [healed, drained] = [false, 0];
  const healthy = async (signal: AbortSignal, ready: () => void) => {
    ready();
    await untilAborted(signal);
    await new Promise((resolve) => setTimeout(resolve, 10));
    drained++;
  };

  await supervisor.start('steady', healthy);
  await supervisor.start('flaky', async (signal, ready) => {
    signals.push(signal);
    if (!healed) throw new Error('the port is taken');
    await healthy(signal, ready);
  });
  await eventually(() => signals.length >= 3);
  expect(supervisor.parts()).toMatchObject([
    { name: 'steady', ready: true, restarts: 0 },
    { name: 'flaky', ready: false, error: 'the port is taken' },
  ]);
  expect(signals[0].aborted).toBe(true);

  healed = true;
  await eventually(() => expect(supervisor.parts()[1]).toMatchObject({ ready: true, error: undefined }));
  stopping.abort();
  await supervisor.stopped();
  expect(drained).toBe(2);
});
