import type { MachineStatus } from '../../api/machine.ts';
import type { PxeStatus } from '../../api/status.ts';
import { troubleOf } from '../../api/verdict.ts';
import { isoSeconds } from '../../lib/clock.ts';
import { toYaml } from '../../lib/input/documents.ts';
import { formatDuration } from '../../lib/units.ts';
import { type Effect, effectOfUpgrade, effectOfWipe, effectsOf } from '../../site/edits/effects.ts';
import type { EditResult } from '../../site/edits/proposal.ts';
import type { Wipe } from '../../site/edits/wipes.ts';
import type { Step } from '../../site/store/steps.ts';
import type { Format } from './options.ts';

export type Cell = string | number | undefined;

/** Some of this text comes from machines and peers, so it must not send control codes to the terminal. */
const harmless = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, '\uFFFD');

export function print(text: string): void {
  process.stdout.write(`${harmless(text)}\n`);
}

export function warn(text: string): void {
  process.stderr.write(`${harmless(text)}\n`);
}

export function printAs(format: Format, value: unknown): void {
  const json = JSON.stringify(value, undefined, 2);
  process.stdout.write(format === 'json' ? `${json}\n` : toYaml(JSON.parse(json)));
}

export const printList = (format: Format, items: unknown[]): void =>
  printAs(format, { apiVersion: 'v1', kind: 'List', items });

/** `2 ready, 1 failed`, without the zeros. */
export const describeCounts = (counts: Record<string, number | undefined>): string =>
  Object.entries(counts)
    .flatMap(([key, count]) => (count ? `${count} ${key}` : []))
    .join(', ');

/** A machine that goes down keeps the phase Ready. So its trouble is shown in place of the phase, as on the pages. */
export const stateOf = (status: MachineStatus): string => troubleOf(status)?.state ?? status.phase;

/** For the same reason, the phase Ready counts as installed while any machine is unhealthy. */
export function describeMachineCounts({ total, ...counts }: PxeStatus['machines']): string {
  const { installed, ready, unhealthy } = counts;
  return describeCounts(unhealthy ? { ...counts, installed: installed + ready, ready: 0 } : counts);
}

export function table(rows: Cell[][], indent = ''): string {
  const texts = rows.map((row) => row.map((cell) => String(cell ?? '-').replace(/\s+/g, ' ')));
  const widths = texts.reduce<number[]>(
    (most, row) => row.map((text, column) => Math.max(text.length, most[column] ?? 0)),
    [],
  );
  return texts
    .map(
      (row) =>
        indent +
        row
          .map((text, column) => text.padEnd(widths[column] ?? 0))
          .join('   ')
          .trimEnd(),
    )
    .join('\n');
}

export const age = (atMs: number): string => formatDuration(Date.now() - atMs);
export const time = isoSeconds;

export { formatSize as size } from '../../lib/units.ts';

export const stepLine = ({ at, machine, kind, message }: Step): string =>
  `${time(at)}  ${machine}  ${kind.padEnd(10)}  ${message.replaceAll('\n', '\n    ')}`;

function printEffects(effects: Effect[]): void {
  for (const { text, loss } of effects) print(`  ${text}${loss ? `\n    ${loss}` : ''}`);
}

export const printWipes = (wipes: Wipe[]): void => printEffects(wipes.map(effectOfWipe));

export const printUpgrades = (upgrades: EditResult['upgrades'] = []): void =>
  printEffects(upgrades.map(effectOfUpgrade));

export function printNotes(notes: string[] = []): void {
  for (const note of notes) print(`  ${note}`);
}

export function printEdits(results: EditResult[], suffix = ''): void {
  for (const result of results) {
    const { name, change, notReady } = result;
    print(`pxe/${name} ${change}${suffix}`);
    printEffects(effectsOf(result));
    if (notReady) warn(`warning: pxe/${name} is stored, but not ready: ${notReady}`);
  }
}
