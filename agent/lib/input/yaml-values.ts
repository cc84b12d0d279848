/**
 * What YAML means to kubectl: YAML 1.1 with no base 60 and no dates, but with every integer spelling of
 * the Go language. The library's own 1.1 schema differs in numbers, in keys and in the order of merges.
 */
import { Document, isAlias, isMap, isScalar, isSeq, visit } from 'yaml';
import type { Alias, ParsedNode, Scalar, YAMLMap } from 'yaml';
import { exactNumber, MAX_FILE_BYTES, MAX_NESTING, TextError, TOO_DEEP } from './text.ts';

/** What the aliases of one file may expand to, counted in values and in characters. */
const MAX_ALIASED_VALUES = 200_000;
const MAX_ALIASED_CHARACTERS = MAX_FILE_BYTES;

const TAG = 'tag:yaml.org,2002:';
const TAGGED_TYPES: Record<string, string[]> = {
  [`${TAG}int`]: ['bigint'],
  [`${TAG}float`]: ['bigint', 'number'],
  [`${TAG}bool`]: ['boolean'],
  [`${TAG}null`]: ['object'],
};

/** Turns the documents of one file into what kubectl would send. They share one allowance for aliases. */
export function valueReader(): (root: ParsedNode) => unknown {
  const anchors = new Map<string, ParsedNode>();
  const targets = new Map<Alias, ParsedNode>();
  let aliasedValues = 0;
  let aliasedCharacters = 0;

  /** An anchor may be set again, so an alias is bound where it is first met. */
  function follow(node: ParsedNode, via: Alias.Parsed | undefined): ParsedNode {
    if (!isAlias(node)) {
      if (node.anchor && !via) anchors.set(node.anchor, node);
      return node;
    }
    const target = targets.get(node) ?? anchors.get(node.source);
    if (!target)
      throw new TextError(node.range[0], 'an alias has no anchor: quote a value that starts with *');
    if (target.range[1] > node.range[0])
      throw new TextError(node.range[0], 'an alias is inside its own anchor');
    targets.set(node, target);
    return target;
  }

  function charge(node: ParsedNode, via: Alias.Parsed): void {
    aliasedCharacters += isScalar(node) ? node.source.length : 0;
    if (++aliasedValues <= MAX_ALIASED_VALUES && aliasedCharacters <= MAX_ALIASED_CHARACTERS) return;
    const limit = `${MAX_ALIASED_VALUES} values or ${MAX_ALIASED_CHARACTERS} characters`;
    throw new TextError(via.range[0], `aliases expand beyond the limit of ${limit}`);
  }

  function enter(written: ParsedNode, outer?: Alias.Parsed): [ParsedNode, Alias.Parsed | undefined] {
    const node = follow(written, outer);
    const via = outer ?? (isAlias(written) ? written : undefined);
    if (via) charge(node, via);
    return [node, via];
  }

  function read(written: ParsedNode | null, depth: number, outer?: Alias.Parsed): unknown {
    if (!written) return null;
    const [node, via] = enter(written, outer);
    if (isScalar(node)) return jsonScalar(scalarOf(node), node.range[0]);
    if (depth >= MAX_NESTING) throw new TextError((via ?? node).range[0], TOO_DEEP);
    if (isSeq(node)) return node.items.map((item) => read(item, depth + 1, via));
    // `fromEntries` defines keys, so `__proto__` is one like any other; the last of a name wins.
    return isMap(node) ? Object.fromEntries(entriesOf(node, depth + 1, via)) : null;
  }

  function entriesOf(map: YAMLMap.Parsed, depth: number, via?: Alias.Parsed): [string, unknown][] {
    return map.items.flatMap(({ key, value }): [string, unknown][] => {
      if (isMergeKey(key)) return mergedEntries(read(value, depth, via), key.range[0]);
      const [node] = enter(key, via);
      if (!isScalar(node)) {
        throw new TextError(key.range[0], 'a key must be text: quote a value that starts with {{');
      }
      const name = scalarOf(node);
      if (name === null) throw new TextError(key.range[0], 'a key is empty or null: put it in quotes');
      return [[keyText(name), read(value, depth, via)]];
    });
  }

  return (root) => {
    anchors.clear();
    return read(root, 0);
  };
}

function isMergeKey(key: ParsedNode): boolean {
  return isScalar(key) && key.source === '<<' && (key.tag ? key.tag === `${TAG}merge` : key.type === 'PLAIN');
}

/** The first map of a list wins. Unlike in the YAML spec, a merge overrides the keys above it. */
function mergedEntries(merged: unknown, offset: number): [string, unknown][] {
  return [merged]
    .flat()
    .reverse()
    .flatMap((map) => {
      if (typeof map === 'object' && map && !Array.isArray(map)) return Object.entries(map);
      throw new TextError(offset, '"<<" takes a map or a list of maps');
    });
}

function scalarOf({ tag, type, source, range }: Scalar.Parsed): PlainValue {
  if (!tag) return type === 'PLAIN' ? resolvePlain(source) : source;
  if (tag === `${TAG}binary`) {
    if (/^[A-Za-z\d+/\n]*[=\n]*$/.test(source)) return Buffer.from(source, 'base64').toString();
    throw new TextError(range[0], 'a !!binary value is not base64');
  }
  const types = TAGGED_TYPES[tag];
  if (!types) return source;
  const value = resolvePlain(source);
  if (types.includes(typeof value)) return tag === `${TAG}float` ? Number(value) : value;
  throw new TextError(range[0], `the value is no !!${tag.slice(TAG.length)}`);
}

function jsonScalar(value: PlainValue, offset: number): unknown {
  if (typeof value === 'bigint') return exactNumber(value, offset);
  if (typeof value !== 'number') return value;
  if (Number.isFinite(value)) return value === 0 ? 0 : value;
  throw new TextError(offset, 'JSON has no infinity and no NaN: put it in quotes');
}

type PlainValue = string | number | bigint | boolean | null;

const WORDS = new Map<string, PlainValue>(
  (
    [
      ['y Y yes Yes YES true True TRUE on On ON', true],
      ['n N no No NO false False FALSE off Off OFF', false],
      [' ~ null Null NULL', null],
      ['.nan .NaN .NAN', NaN],
      ['.inf .Inf .INF +.inf +.Inf +.INF', Infinity],
      ['-.inf -.Inf -.INF', -Infinity],
    ] as const
  ).flatMap(([words, value]) => words.split(' ').map((word) => [word, value] as const)),
);

const INTEGER = /^([-+]?)(0x[\da-f]+|0o?[0-7]+|0b[01]+|0|[1-9]\d*)$/i;
const FLOAT = /^[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i;
const FRACTION = /^\.\d+(_\d+)*(e[-+]?\d+(_\d+)*)?$/i;

/** Integers come back as `bigint`, and floats as `number`. */
export function resolvePlain(text: string): PlainValue {
  const word = WORDS.get(text);
  if (word !== undefined) return word;
  if (!/^[-+\d]/.test(text) && !FRACTION.test(text)) return text;
  const digits = text.replaceAll('_', '');
  const integer = parseInteger(digits.replace(/^0b([-+])/, '$10b'));
  if (integer !== undefined) return integer;
  return FLOAT.test(digits) && Number.isFinite(Number(digits)) ? Number(digits) : text;
}

function parseInteger(text: string): bigint | undefined {
  const [, sign, digits] = INTEGER.exec(text) ?? [];
  if (digits === undefined || !Number.isFinite(Number(digits))) return undefined;
  const value = BigInt(digits.replace(/^0(?=\d)/, '0o')) * (sign === '-' ? -1n : 1n);
  return value === (sign ? BigInt.asIntN(64, value) : BigInt.asUintN(64, value)) ? value : undefined;
}

/** JSON has only text keys. kubectl prints a float key as Go's `%g` prints a 32-bit float. */
export function keyText(key: Exclude<PlainValue, null>): string {
  if (typeof key !== 'number') return String(key);
  const single = Math.fround(key);
  if (Number.isNaN(single)) return '.nan';
  if (!Number.isFinite(single)) return single > 0 ? '.inf' : '-.inf';
  if (Object.is(single, -0)) return '-0';
  let precision = 1;
  while (Math.fround(Number(single.toPrecision(precision))) !== single) precision++;
  const scientific = single.toExponential(precision - 1);
  const exponent = Number(scientific.split('e')[1]);
  if (exponent >= -4 && exponent < 6) return String(Number(scientific));
  return scientific.replace(/(?<=e[-+])\d$/, '0$&');
}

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
