import { formatDuration } from '../../../lib/units.ts';
import { figure } from '../../../lib/words.ts';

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

/** A colour. It is never the only sign: each comes with its word. */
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
  return markup`<time datetime="${instant}" title="${instant}">${formatDuration(now - at)} ago</time>`;
}

export function item(name: Content, aside: Content, ...notes: Content[]): Markup {
  const lines = notes.map((note) =>
    note ? markup`<p>${typeof note === 'string' ? clipped(note) : note}</p>` : '',
  );
  return markup`<li><div class="line"><b>${name}</b>${aside}</div>${lines}</li>`;
}

/** Nothing if it has no items. `command` lists those that do not fit. */
export function card(id: string, title: string, items: Markup[], command: string, hint?: Content): Content {
  const more = items.length - MAX_ITEMS;
  return (
    items.length > 0 &&
    markup`<section class="card" id="${id}" aria-labelledby="${id}-title">
      <h2 id="${id}-title">${title}</h2>
      <ul class="items">${items.slice(0, MAX_ITEMS)}</ul>
      ${more > 0 && markup`<p class="hint">And ${figure(more)} more: <code>${command}</code></p>`}
      ${hint && markup`<p class="hint">${hint}</p>`}
    </section>`
  );
}
