import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { createBackgroundImports } from '../../agent/assets/background-imports.ts';
import { eventually } from '../lab/eventually.ts';

test('the results of two slow imports are kept until one pass has seen both, and are then dropped', async () => {
  const ends = new Map<string, (state: object) => void>();
  const finished: string[] = [];
  const assets = { resolve: ({ path }) => new Promise((end) => ends.set(path, end)) };
  const { begin } = createBackgroundImports(assets, (pxe) => finished.push(pxe), 1);
  async function plan() {
    const pass = begin('workers');
    const states = await Promise.all(['a', 'b'].map((path) => pass.resolve({ path })));
    return [...states.map(({ state }) => state), pass.end()];
  }

  expect(await plan()).toEqual(['waiting', 'waiting', false]);
  ends.get('a')!({ state: 'ready' });
  await eventually(() => finished.length === 1);
  expect(await plan()).toEqual(['ready', 'waiting', false]);
  ends.get('b')!({ state: 'failed' });
  await sleep(0);
  expect(await plan()).toEqual(['ready', 'failed', true]);
  expect(await plan()).toEqual(['waiting', 'waiting', false]);
});
