const HEADER = '<!-- Made by "npm run generate". Change the source, not this file. -->';

export const code = (text: string): string => `\`${text}\``;

export function page(title: string, ...blocks: string[]): string {
  return [HEADER, `# ${title}`, ...blocks.filter(Boolean)].join('\n\n') + '\n';
}

export function table(head: string[], rows: string[][]): string {
  const line = (cells: string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return rows.length > 0 ? [head, head.map(() => '---'), ...rows].map(line).join('\n') : '';
}

/** Help texts are plain, and may hold what Markdown would take for a tag or for emphasis. */
export const prose = (text: string): string => text.replace(/[<*]/g, '\\$&');
