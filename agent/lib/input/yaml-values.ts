/**
 * Turns YAML into JSON values and back. A file must mean the same to pxelet and to kubectl, so whatever the
 * library and kubectl would read differently is refused, with the way to write it.
 */
import { Document, isAlias, isScalar, isSeq, visit } from 'yaml';
import type { Alias, ParsedNode, Scalar, SchemaOptions, YAMLMap } from 'yaml';
import { isRecord } from '../json.ts';
import { MAX_FILE_BYTES, MAX_NESTING, TextError, TOO_DEEP, TOO_LARGE } from './text.ts';

/**
 * YAML 1.1, for `yes` and `0644`, but without base 60 and dates, so that a MAC stays text. Floats and `0o644` come
 * from YAML 1.2, because the floats of 1.1 also match words such as `e5`.
 */
export const SCHEMA: SchemaOptions = {
  schema: 'yaml-1.1',
  resolveKnownTags: false,
  customTags: (tags) => [
    ...tags.filter(
      (tag) =>
        typeof tag === 'object' &&
        /:(map|seq|str|null|bool|int|binary|merge)$/.test(tag.tag) &&
        tag.format !== 'TIME',
    ),
    'intOct',
    'float',
    'floatExp',
    'floatNaN',
  ],
};

const NUMBER = /^[-+]?(0b[-+]?[01]+|0o[0-7]+|0x[\da-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/i;
const INTEGER = /^[-+]?(0[box]|[\d_]+$)/;

/** kubectl takes more spellings for numbers than the library does, such as `1_0.5` and `0X1F`. */
const mayBeNumber = (text: string): boolean => !text.startsWith('_') && NUMBER.test(text.replaceAll('_', ''));

/** What the aliases of one file may expand to. The library's `toJS` can limit only how often they are used. */
const MAX_ALIASED_VALUES = 200_000;
const MAX_ALIASED_CHARACTERS = MAX_FILE_BYTES;

/** Reads the documents of one file, which share the limit on aliases. */
export function valueReader(): (root: ParsedNode) => unknown {
  const anchors = new Map<string, ParsedNode>();
  const targets = new Map<Alias, ParsedNode>();
  let aliasedValues = 0;
  let aliasedCharacters = 0;

  /** An anchor may be set again, so an alias is bound where it is first met. */
  function targetOf(alias: Alias.Parsed): ParsedNode {
    const [offset] = alias.range;
    const target = targets.get(alias) ?? anchors.get(alias.source);
    if (!target) throw new TextError(offset, 'an alias has no anchor: quote a value that starts with *');
    if (target.range[1] > offset) throw new TextError(offset, 'an alias is inside its own anchor');
    targets.set(alias, target);
    return target;
  }

  function charge(node: ParsedNode, via: Alias.Parsed): void {
    aliasedCharacters += isScalar(node) ? node.source.length : 0;
    if (++aliasedValues <= MAX_ALIASED_VALUES && aliasedCharacters <= MAX_ALIASED_CHARACTERS) return;
    const limit = `${MAX_ALIASED_VALUES} values or ${MAX_ALIASED_CHARACTERS} characters`;
    throw new TextError(via.range[0], `aliases expand beyond the limit of ${limit}`);
  }

  /** `via` is the outermost alias that has led to this node. */
  function read(node: ParsedNode | null, depth: number, via?: Alias.Parsed): unknown {
    if (!node) return null;
    if (isAlias(node)) return read(targetOf(node), depth, via ?? node);
    if (via) charge(node, via);
    else if (node.anchor) anchors.set(node.anchor, node);
    if (isScalar(node)) return scalarOf(node);
    if (depth >= MAX_NESTING) throw new TextError((via ?? node).range[0], TOO_DEEP);
    return isSeq(node) ? node.items.map((item) => read(item, depth + 1, via)) : readMap(node, depth + 1, via);
  }

  function readMap({ items }: YAMLMap.Parsed, depth: number, via?: Alias.Parsed): object {
    const fields = new Map<string, unknown>();
    for (const { key, value } of items) {
      if (isScalar(key) && key.type === 'PLAIN' && key.source === '<<')
        merge(fields, read(value, depth, via), key);
      else fields.set(keyOf(read(key, depth, via), key), read(value, depth, via));
    }
    // `fromEntries` defines keys, so `__proto__` is an ordinary one.
    return Object.fromEntries(fields);
  }

  return (root) => {
    anchors.clear();
    return read(root, 0);
  };
}

/** A key above the `<<` wins by the YAML spec, and loses in kubectl. In a list of maps, the first wins. */
function merge(fields: Map<string, unknown>, maps: unknown, { range: [offset] }: ParsedNode): void {
  const entries = [maps].flat().flatMap((map) => {
    if (isRecord(map)) return Object.entries(map);
    throw new TextError(offset, '"<<" takes a map or a list of maps');
  });
  if (entries.some(([key]) => fields.has(key)))
    throw new TextError(offset, '"<<" repeats a key that is set above it: put "<<" first in its map');
  for (const [key, value] of entries) if (!fields.has(key)) fields.set(key, value);
}

function keyOf(value: unknown, node: ParsedNode): string {
  if (typeof value === 'string') return value;
  const [offset] = node.range;
  if (!isScalar(node)) throw new TextError(offset, 'a key must be text: quote a value that starts with {{');
  if (value !== null && JSON.stringify(value) === node.source) return node.source;
  throw new TextError(offset, 'YAML reads this key as a boolean, a number or null: put it in quotes');
}

function scalarOf({ value, source, type, tag, range: [offset] }: Scalar.Parsed): unknown {
  if (Buffer.isBuffer(value)) return value.toString();
  if (typeof value === 'string' && type === 'PLAIN' && !tag && mayBeNumber(value))
    throw new TextError(
      offset,
      'this may be a number or text: write it in plain digits, or put it in quotes',
    );
  if (typeof value !== 'number') return value;
  if (!Number.isFinite(value)) throw new TextError(offset, 'JSON has no infinity or NaN: put it in quotes');
  if (INTEGER.test(source) && !Number.isSafeInteger(value)) throw new TextError(offset, TOO_LARGE);
  return value;
}

/** Characters that kubectl or `decodeText` refuses, or that count as a line end, unless they are escaped. */
const UNSAFE = /[\x7f-\x9f\u2028\u2029\uFEFF\uFFFD-\uFFFF]/g;

/** One document, which kubectl and `parseDocuments` both read back as the same value. */
export function toYaml(value: unknown): string {
  // The `compat` schema also quotes what YAML 1.1 takes for a boolean, a date or a base-60 number.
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
  if (mayBeNumber(text) || text === '<<' || text.search(UNSAFE) !== -1) return true;
  // Parsers disagree on the indentation of a block that starts with white space.
  return text.includes('\n') && (isKey || /^\s/.test(text));
}
