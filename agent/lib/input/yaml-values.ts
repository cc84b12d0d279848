import { isAlias, isMap, isScalar, isSeq } from 'yaml';
import type { Alias, ParsedNode, Scalar, YAMLMap } from 'yaml';
import {
  MAX_ALIASED_CHARACTERS,
  MAX_ALIASED_VALUES,
  MAX_NESTING,
  TOO_DEEP,
  TextError,
  exactNumber,
} from './limits.ts';
import { keyText, resolvePlain, type PlainValue } from './scalars.ts';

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
