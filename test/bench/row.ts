/** A row of the benchmark, and how its contenders are measured and printed. */
import type { Packages } from '../lab/tools.ts';

/** One round. `value` is what the row compares; the other figures are printed beside it. */
export type Sample = { value: number } & Record<string, number>;

/** By contender. The first is the one that is judged. */
export type Samples = Record<string, Sample[]>;

export interface Row {
  /** Selects it on the command line. */
  name: string;
  title: string;
  unit: string;
  /** The limit for the first contender's median. With other contenders, it is a multiple of their best median. */
  target: number;
  packages?: Packages;
  /** Fetches what apt does not have, while there is still a network. */
  install?(): Promise<void>;
  /** Whatever it makes in the lab is cleaned up after it. */
  measure(rounds: number): Promise<Samples>;
}

/** Lets the contenders take turns, in an order that rotates, so that a drift in the machine hits them alike. */
export async function takeTurns(
  rounds: number,
  contenders: Record<string, (round: number) => Promise<Sample>>,
): Promise<Samples> {
  const names = Object.keys(contenders);
  const samples: Samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < names.length; turn++) {
      const name = names[(round + turn) % names.length];
      samples[name].push(await contenders[name](round));
    }
  }
  return samples;
}

/** Lets several rows share one measurement. */
export function once<T>(measure: (rounds: number) => Promise<T>): (rounds: number) => Promise<T> {
  let run: Promise<T> | undefined;
  return (rounds) => (run ??= measure(rounds));
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

const short = (value: number) => String(Number(value.toPrecision(3)));

export function report(row: Row, samples: Samples): { text: string; met: boolean } {
  const middle = (name: string, figure = 'value') => median(samples[name].map((sample) => sample[figure]));
  const lines = Object.entries(samples).map(([name, rounds]) => {
    const values = rounds.map(({ value }) => value);
    const spread = `(${short(Math.min(...values))} to ${short(Math.max(...values))}, n=${values.length})`;
    const others = Object.keys(rounds[0])
      .filter((figure) => figure !== 'value')
      .map((figure) => `${figure} ${short(middle(name, figure))}`);
    return `${name.padEnd(10)}${`${short(middle(name))} ${row.unit} ${spread}`.padEnd(36)}${others.join(', ')}`;
  });
  const [judged, ...peers] = Object.keys(samples);
  const [best] = peers.sort((a, b) => middle(a) - middle(b));
  const result = best ? middle(judged) / middle(best) : middle(judged);
  const met = result <= row.target;
  const verdict = `${short(result)} ${best ? `× ${best}` : row.unit}, target ${row.target}: ${met ? 'met' : 'MISSED'}`;
  return { text: [...lines, verdict].map((line) => `  ${line}`).join('\n'), met };
}
