import { InvalidArgumentError, Option } from 'commander';
import { doubtAboutMac, type Mac, parseMac } from '../../lib/mac.ts';

export type Format = 'json' | 'yaml';

export const outputOption = (): Option =>
  new Option('-o, --output <format>', 'the output format').choices(['json', 'yaml']);

export const fileOption = (): Option =>
  new Option('-f, --filename <file>', 'a file, a folder, or - for standard input; may be repeated')
    .argParser((file, earlier: string[] | undefined) => [...(earlier ?? []), file])
    .makeOptionMandatory();

export function macArgument(text: string): Mac {
  const mac = parseMac(text);
  if (!mac) throw new InvalidArgumentError('Expected a MAC address such as 52:54:00:12:34:56.');
  const doubt = doubtAboutMac(text);
  if (doubt) process.stderr.write(`warning: ${doubt}\n`);
  return mac;
}

export function revisionArgument(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Expected the number of a revision.');
  return Number(text);
}

/** Takes `NAME`, `pxe NAME` and `pxe/NAME` alike. */
export function pxeName(words: string[]): string {
  const parts = words.flatMap((word) => word.split('/'));
  const [name, extra] = parts.length > 1 && /^pxes?$/i.test(parts[0] ?? '') ? parts.slice(1) : parts;
  if (!name || extra !== undefined) throw new Error(`expected the name of one PXE, not "${words.join(' ')}"`);
  return name;
}

/** The text that `--help` ends with. */
export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

export type Vars = Record<string, string>;

export function varArgument(text: string, earlier: Vars = {}): Vars {
  const [, key, value = ''] = /^([^=\s]+)=(.*)$/s.exec(text) ?? [];
  if (!key) throw new InvalidArgumentError('Expected KEY=VALUE, such as aisle=7.');
  if (Object.hasOwn(earlier, key)) throw new InvalidArgumentError(`${key} is given twice.`);
  return { ...earlier, [key]: value };
}
