/** Keeps an agent at work, and fails on any error or conflict, and unless its memory, descriptors and store stay flat. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../../agent/lib/errors.ts';
import { cleanUp } from '../../lab/cleanup.ts';
import { type Rounds, startSoakedSite } from './soaked-agent.ts';
import { GAUGE_NAMES, medianOf, trendsOf, type Usage, usageOf } from './usage.ts';

const MINUTES = Number(process.argv[2] ?? 20);
/** The bounded histories, the WAL and the heap fill up first. */
const WARM_UP_MINUTES = Math.floor(MINUTES / 2);
const SAMPLE_MS = 1000;

const failures: string[] = [];
const printRow = (cells: unknown[]) => console.log(cells.map((cell) => String(cell).padStart(14)).join(''));

/** Gives the count of each kind's good rounds so far, and how to end them. */
function keepBusy(rounds: Rounds) {
  const counts = Object.keys(rounds).map(() => 0);
  let stopped = false;
  const loops = Object.entries(rounds).map(async ([name, { pauseMs, run }], kind) => {
    for (let round = 0; !stopped; round++) {
      await run(round).then(
        () => counts[kind]++,
        (error) => console.error(failures[failures.push(`${name}: ${messageOf(error).trim()}`) - 1]),
      );
      await sleep(pauseMs);
    }
  });
  return { counts, stop: () => ((stopped = true), Promise.all(loops)) };
}

async function soak(): Promise<void> {
  if (!Number.isInteger(MINUTES) || MINUTES < 2) throw new Error('expected 2 or more whole minutes');
  const { agent, rounds, converged, expectNoConflict } = await startSoakedSite();
  const work = keepBusy(rounds);
  const minutes: Usage[][] = [];
  const startMs = performance.now();
  printRow(['minute', ...GAUGE_NAMES, ...Object.keys(rounds)]);
  for (let minute = 1; minute <= MINUTES; minute++) {
    const samples: Usage[] = [];
    while (performance.now() - startMs < minute * 60_000) {
      await sleep(SAMPLE_MS);
      if (!agent.process().running())
        throw new Error(`the agent ended:\n${agent.process().output().slice(-4000)}`);
      await expectNoConflict();
      samples.push(usageOf(agent));
    }
    minutes.push(samples);
    printRow([minute, ...medianOf(samples), ...work.counts]);
  }

  for (const { name, early, late, flat } of trendsOf(minutes.slice(WARM_UP_MINUTES).flat())) {
    console.log(`${name}: from ${early} to ${late}, ${flat ? 'flat' : 'GROWING'}`);
    if (!flat) failures.push(`${name} grew`);
  }
  await work.stop();
  await converged().finally(expectNoConflict);
  const errors = agent.logs().filter(({ level }) => level === 'error');
  failures.push(...errors.map((entry) => `the agent logged ${JSON.stringify(entry)}`));
}

for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => void cleanUp().finally(() => process.exit(1)));
await soak().catch((error) => failures.push(messageOf(error)));
await cleanUp();
console.log(failures.length > 0 ? `FAILED\n${[...new Set(failures)].join('\n')}` : 'PASSED');
process.exit(failures.length > 0 ? 1 : 0);
