import type { ParsedNode } from 'yaml';
import { type Paced, runAtOnce } from '../wait.ts';
import { formatProblem, type Path, type Problem } from './problems.ts';
import { checkSize, lineAt, MAX_NESTING, TextError, TOO_DEEP, TOO_LARGE } from './text.ts';
import { locate, parseYaml } from './yaml-syntax.ts';
import { valueReader } from './yaml-values.ts';

export { decodeText } from './text.ts';
export { toYaml } from './yaml-values.ts';

export interface Document {
  value: unknown;
  file: string;
  /** `FILE:LINE: FIELD: CAUSE`. */
  explain(problem: Problem): string;
}

/** A file that cannot be read as YAML or JSON. The message is `FILE:LINE: REASON`. */
export class DocumentError extends Error {
  constructor(
    file: string,
    readonly line: number,
    readonly reason: string,
  ) {
    super(`${file}:${line}: ${reason}`);
  }
}

interface Parsed {
  value: unknown;
  /** Where the text that `tree` describes starts in the file. */
  start: number;
  tree: () => ParsedNode | undefined;
}

/** Reads YAML or JSON. Empty documents are dropped, and a `List` gives its items. */
export function parseDocuments(source: string, file: string): Document[] {
  return runAtOnce(parseDocumentsPaced(source, file));
}

export function* parseDocumentsPaced(source: string, file: string): Paced<Document[]> {
  checkSize(source.length, file);
  // As in kubectl, a block of text at the end of a file ends with a line break.
  const text = source.replace(/^\uFEFF/, '').replace(/\r\n?|(?<!\n)$/g, '\n');
  let yamlStart = 0;
  try {
    const json = leadingJson(text);
    yamlStart = json.at(-1)?.end ?? 0;
    const parsed = [
      ...json.map(({ value, start, end }) => ({ value, start, tree: jsonTree(text.slice(start, end)) })),
      ...(yield* readYaml(text.slice(yamlStart), yamlStart)),
    ];
    return parsed.flatMap((one) =>
      itemsOf(one.value, []).map(({ value, path }) => ({
        value,
        file,
        explain: (problem: Problem) =>
          `${file}:${lineOf(text, one, path, problem)}: ${formatProblem(problem)}`,
      })),
    );
  } catch (error) {
    if (!(error instanceof TextError)) throw error;
    const offset = Math.min(yamlStart + error.offset, text.length - 1);
    throw new DocumentError(file, lineAt(text, offset), error.message);
  }
}

function* readYaml(text: string, start: number): Paced<Parsed[]> {
  const unreadable = text.search(/[^\P{Cc}\t\n]|[\u2028\u2029\uFFFE\uFFFF]/u);
  if (unreadable !== -1) {
    const code = text.charCodeAt(unreadable).toString(16).padStart(4, '0');
    throw new TextError(unreadable, `a control character: remove it, or write \\u${code} in double quotes`);
  }
  const read = valueReader();
  const parsed: Parsed[] = [];
  for (const root of yield* parseYaml(text)) {
    parsed.push({ value: read(root), start, tree: () => root });
    yield;
  }
  return parsed;
}

/** JSON is also YAML, so the slower YAML parser can find a field's line. It runs only for an error message. */
function jsonTree(json: string): Parsed['tree'] {
  let tree: ParsedNode | undefined;
  return () => {
    try {
      return (tree ??= runAtOnce(parseYaml(json))[0]);
    } catch {
      return undefined;
    }
  };
}

function itemsOf(value: unknown, path: Path): { value: unknown; path: Path }[] {
  if (value === null) return [];
  const { apiVersion, kind, items } = value as Record<string, unknown>;
  if (typeof kind !== 'string' || !kind.endsWith('List') || !(Array.isArray(items) || items === null)) {
    return [{ value, path }];
  }
  return (items ?? []).flatMap((item: unknown, index) => {
    // The API server leaves the type out of the items of a typed list, such as a SecretList.
    const untyped =
      kind !== 'List' && typeof item === 'object' && item && !('kind' in item || 'apiVersion' in item);
    const typed = untyped ? { apiVersion, kind: kind.slice(0, -'List'.length), ...item } : item;
    return itemsOf(typed, [...path, 'items', index]);
  });
}

function lineOf(text: string, { start, tree }: Parsed, prefix: Path, { path, line }: Problem): number {
  const root = tree();
  if (!root) return lineAt(text, start);
  const { offset, blockOffset } = locate(root, [...prefix, ...path]);
  if (line === undefined || blockOffset === undefined) return lineAt(text, start + offset);
  return lineAt(text, start + blockOffset) + line;
}

interface JsonValue {
  value: unknown;
  start: number;
  end: number;
}

/** The JSON objects that a text starts with, one after the other, as `jq` prints them. */
function leadingJson(text: string): JsonValue[] {
  const values: JsonValue[] = [];
  const opening = /\s*\{/y;
  while (opening.test(text)) {
    const start = opening.lastIndex - 1;
    const { end, longIntegers } = scanObject(text, start);
    try {
      values.push({ value: JSON.parse(text.slice(start, end)), start, end });
    } catch {
      break; // It may be a YAML map in braces. If not, the YAML reader says where the fault is.
    }
    const rounded = longIntegers.find(([digits]) => !Number.isSafeInteger(Number(digits)));
    if (rounded) throw new TextError(rounded.index, TOO_LARGE);
    opening.lastIndex = end;
  }
  return values;
}

function scanObject(text: string, start: number): { end: number; longIntegers: RegExpExecArray[] } {
  const longIntegers: RegExpExecArray[] = [];
  const tokens = /\\.|["{}[\]]|(?<![\d.eE+-])-?\d{16,}(?![\d.eE])/g;
  tokens.lastIndex = start;
  let depth = 0;
  let inString = false;
  for (let token = tokens.exec(text); token; token = tokens.exec(text)) {
    if (token[0] === '"') inString = !inString;
    else if (inString) continue;
    else if ('{['.includes(token[0])) depth++;
    else if ('}]'.includes(token[0])) depth--;
    else longIntegers.push(token);
    if (depth > MAX_NESTING) throw new TextError(token.index, TOO_DEEP);
    if (depth === 0) return { end: tokens.lastIndex, longIntegers };
  }
  return { end: text.length, longIntegers };
}
