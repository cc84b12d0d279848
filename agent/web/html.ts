import { formatDuration } from '../lib/units.ts';
import { figure } from '../lib/words.ts';

/** Markup that is safe to send. Only `markup` makes it, and that escapes every string that it is given. */
class Markup {
  constructor(readonly source: string) {}
}
export type { Markup };
export type Content = Markup | string | number | false | undefined | Content[];

export function markup(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(parts.reduce((source, part, index) => source + sourceOf(values[index - 1]) + part));
}

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join('');
  if (content === undefined || content === false) return '';
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A colour. It is always shown with a word, for readers who cannot tell colours apart. */
export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'wipe' | 'idle';

const MAX_ITEMS = 8;
const MAX_TEXT = 400;

export const badge = (tone: Tone, word: string): Markup => markup`<span class="badge ${tone}">${word}</span>`;

/** A value in conflict may be pages long. */
export const clipped = (text: string): string =>
  text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text;

/** The agent's messages put a command in double quotes. */
export const withCommands = (text: string): Content =>
  text
    .split(/"((?:pxelet|systemctl|journalctl|ip) [^"]*)"/)
    .map((part, index) => (index % 2 ? markup`<code>${part}</code>` : part));

export const sentence = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export function ago(at: number, now: number): Markup {
  const instant = new Date(at).toISOString();
  return markup`<time datetime="${instant}" title="${instant}">${formatDuration(Math.max(0, now - at))} ago</time>`;
}

export const newBoxesWait = (count: number): string =>
  `${figure(count)} new ${count === 1 ? 'box waits' : 'boxes wait'}`;

export const when = (content: Content): Markup => markup`<span class="when">${content}</span>`;

/** Relative, so that a proxy can serve the page under a path. */
export function linkTo(parameters: Record<string, string | null | undefined>): string {
  const given = Object.entries(parameters).flatMap(([key, value]): [string, string][] =>
    value ? [[key, value]] : [],
  );
  return `?${new URLSearchParams(given).toString()}`;
}

export interface Item {
  name: string;
  /** Tells it from the others of its card, if its name does not. */
  key?: string;
  href?: string;
  aside?: Content;
  notes?: Content[];
  controls?: Content;
}

interface Card {
  id: string;
  title: string;
  items: Item[];
  /** Lists the items that do not fit. Without it, all are shown. */
  command?: string;
  hint?: Content;
  /** The keys of items that the reader is using. They stay listed. */
  held?: string[];
}

/** Nothing if it has no items. */
export function card({ id, title, items, command, hint, held = [] }: Card): Content {
  const shown = items.filter(
    ({ name, key = name }, index) => !command || index < MAX_ITEMS || held.includes(key),
  );
  const more = items.length - shown.length;
  // By its id the script keeps an item's element, and with it a selection, when the list changes.
  const entry = ({ name, key = name, href, aside, notes = [], controls }: Item): Markup =>
    markup`<li id="${id}-${key}" data-key="${key}"><div class="line"><b>${href ? markup`<a href="${href}">${name}</a>` : name}</b>${aside}</div>${notes.map(
      (note) => (note ? markup`<p>${typeof note === 'string' ? withCommands(clipped(note)) : note}</p>` : ''),
    )}${controls}</li>`;
  return (
    items.length > 0 &&
    markup`<section class="card" id="${id}" aria-labelledby="${id}-heading">
      <h2 id="${id}-heading">${title}</h2>
      <ul class="items">${shown.map(entry)}</ul>
      ${more > 0 && markup`<p class="hint">And ${figure(more)} more: <code>${command}</code></p>`}
      ${hint && markup`<p class="hint">${hint}</p>`}
    </section>`
  );
}

/** A stacked bar. Each part has a minimum width, so that one among thousands is still visible. */
export function shares(parts: { tone: Tone; count: number }[]): Content {
  const total = parts.reduce((sum, { count }) => sum + count, 0);
  let end = 0;
  const rectangles = parts.map(({ tone, count }) => {
    const width = count && Math.max(count, total / 100);
    end += width;
    return count > 0 && markup`<rect class="${tone}" x="${end - width}" width="${width}" height="1"/>`;
  });
  return (
    end > 0 &&
    markup`<svg class="shares" viewBox="0 0 ${end} 1" preserveAspectRatio="none" aria-hidden="true">${rectangles}</svg>`
  );
}

export const banner = (tone: Tone, title: string, ...content: Content[]): Markup =>
  markup`<section id="headline" class="${tone}" aria-live="polite"><h1>${title}</h1>${content}</section>`;

export const callout = (tone: Tone, content: Content): Markup =>
  markup`<p class="callout ${tone}">${content}</p>`;

/** Each button leads to a preview, and does nothing by itself. */
export const button = (words: string, parameters: Record<string, string>, isPrimary = false): Markup =>
  markup`<a class="button ${isPrimary && 'primary'}" href="${linkTo(parameters)}">${words}…</a>`;

export const hiddenFields = (fields: Record<string, string>): Content =>
  Object.entries(fields).map(
    ([name, value]) => markup`<input type="hidden" name="${name}" value="${value}">`,
  );
