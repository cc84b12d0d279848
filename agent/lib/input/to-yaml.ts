import { Document, visit } from 'yaml';
import { resolvePlain } from './scalars.ts';

/** What kubectl refuses, or takes for a line end, unless it is escaped. */
const UNSAFE = /[\x7f-\x9f\u2028\u2029\uFEFF\uFFFE\uFFFF]/g;

/** One document, which kubectl and `parseDocuments` both read back as the same value. */
export function toYaml(value: unknown): string {
  // The `compat` schema also quotes what other YAML 1.1 readers take for a date or a base-60 number.
  const document = new Document(value, { aliasDuplicateObjects: false, compat: 'yaml-1.1' });
  visit(document, {
    Scalar(role, node) {
      if (typeof node.value === 'string' && needsQuotes(node.value, role === 'key'))
        node.type = 'QUOTE_DOUBLE';
    },
  });
  return document
    .toString({ lineWidth: 0, blockQuote: 'literal', doubleQuotedAsJSON: true })
    .replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

function needsQuotes(text: string, isKey: boolean): boolean {
  if (resolvePlain(text) !== text || text === '<<' || text.search(UNSAFE) !== -1) return true;
  // Parsers disagree on the indentation of a block that starts with white space.
  return text.includes('\n') && (isKey || /^\s/.test(text));
}
