/** What the agent holds, and whether that grows. */
import { readdirSync, statSync } from 'node:fs';
import { storePath } from '../../../agent/site/store/files.ts';
import type { Agent } from '../../lab/agent.ts';
import { memoryMiB } from '../load.ts';

/** Each gauge, with the rise that counts as noise. */
const GAUGES = {
  'RSS MiB': { noise: 8, read: (agent: Agent) => memoryMiB(agent.process().pid, 'VmRSS') },
  descriptors: { noise: 4, read: (agent: Agent) => readdirSync(`/proc/${agent.process().pid}/fd`).length },
  'store KiB': { noise: 32, read: (agent: Agent) => statSync(storePath(agent.stateDir)).size / 1024 },
  'WAL KiB': { noise: 128, read: (agent: Agent) => statSync(`${storePath(agent.stateDir)}-wal`).size / 1024 },
};

export const GAUGE_NAMES = Object.keys(GAUGES);

/** A value for each gauge. */
export type Usage = number[];

export const usageOf = (agent: Agent): Usage => Object.values(GAUGES).map(({ read }) => read(agent));

export function medianOf(samples: Usage[]): Usage {
  return GAUGE_NAMES.map((_, gauge) => {
    const sorted = samples.map((sample) => sample[gauge]).sort((a, b) => a - b);
    return Math.round(sorted[sorted.length >> 1]);
  });
}

/** Compares the first third of the samples with the last. */
export function trendsOf(samples: Usage[]) {
  const third = Math.ceil(samples.length / 3);
  const [early, late] = [medianOf(samples.slice(0, third)), medianOf(samples.slice(-third))];
  return Object.entries(GAUGES).map(([name, { noise }], gauge) => ({
    name,
    early: early[gauge],
    late: late[gauge],
    flat: late[gauge] - early[gauge] <= noise,
  }));
}
