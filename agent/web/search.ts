/** Finds sites, machines and waiting boxes by whatever is on a label, a screen or a router's list. */
import { parseMac } from '../lib/mac.ts';
import { clipped, type Content, markup } from './html.ts';

const MAX_SEARCH_LENGTH = 200;

/** Something that an item can be found by. */
export type Term = [field: string, text: string | undefined];

export interface Match {
  field: string;
  text: string;
  isExact: boolean;
}

export interface Found<T> {
  item: T;
  /** Absent without a search. */
  match?: Match;
}

export const searchOf = (query: URLSearchParams): string =>
  (query.get('q') ?? '').trim().slice(0, MAX_SEARCH_LENGTH);

export const termsOfBox = (
  macs: readonly string[],
  addresses: (string | undefined)[],
  serial: string | undefined,
): Term[] => [
  ...macs.map((mac): Term => ['MAC', mac]),
  ...addresses.map((address): Term => ['address', address]),
  ['serial', serial],
];

function matcher(search: string): (terms: Term[]) => Match | undefined {
  const [wanted, mac] = [search.toLowerCase(), parseMac(search)];
  // A part of a MAC is found in any spelling. The start of an IP address is not treated as one.
  const digits = /^[\d.]*\.\d{0,3}$/.test(wanted) ? '' : wanted.replace(/[:.\s-]/g, '');
  return (terms) => {
    let part: Match | undefined;
    for (const [field, text] of terms) {
      if (!text) continue;
      const lower = text.toLowerCase();
      if (lower === (field === 'MAC' ? mac : wanted)) return { field, text, isExact: true };
      const isPart =
        field === 'MAC'
          ? digits.length >= 4 && lower.replaceAll(':', '').includes(digits)
          : lower.includes(wanted);
      if (isPart) part ??= { field, text, isExact: false };
    }
    return part;
  };
}

/** Exact matches come first, so that node-1 is not lost among node-10 to node-190. */
export function find<T>(search: string, items: T[], termsOf: (item: T) => Term[]): Found<T>[] {
  if (!search) return items.map((item) => ({ item }));
  const matchIn = matcher(search);
  return items
    .flatMap((item) => {
      const match = matchIn(termsOf(item));
      return match ? { item, match } : [];
    })
    .sort((a, b) => Number(b.match.isExact) - Number(a.match.isExact));
}

/** Says which field matched, unless it is the name, which the row shows anyway. */
export const describeMatch = (match: Match | undefined): Content =>
  match &&
  match.field !== 'name' &&
  markup`<span class="match">${match.isExact ? 'Matches' : 'Matches only a part of'} the ${match.field} <mark>${clipped(match.text)}</mark></span>`;
