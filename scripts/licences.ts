import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

interface Manifest {
  name: string;
  version: string;
  license?: string;
  author?: string | { name: string };
}

/** The notices of the npm packages that these files belong to, as one text. */
export function licencesOf(files: string[]): string {
  const folders = new Set(files.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []));
  return [...folders].sort().map(noticeOf).join('\n');
}

function noticeOf(folder: string): string {
  const read = (file: string): string => readFileSync(join(folder, file), 'utf8');
  const { name, version, license, author } = JSON.parse(read('package.json')) as Manifest;
  const texts = readdirSync(folder)
    .filter((file) => /^(licen[cs]e|copying|(copyright)?notice)/i.test(file))
    .map(read);
  if (texts.length === 0) {
    if (!license) throw new Error(`${name} names no licence, so it cannot be shipped`);
    const holder = typeof author === 'object' ? author.name : author;
    texts.push(
      `Under the licence ${license}${holder ? `, by ${holder}` : ''}. Its package holds no licence text.`,
    );
  }
  return `===== ${name} ${version} =====\n\n${texts.join('\n').trim()}\n`;
}
