import { MAX_NESTING, TOO_DEEP, TextError, exactNumber } from './limits.ts';

export interface JsonValue {
  value: unknown;
  start: number;
  end: number;
}

/** The JSON objects that a text starts with, one after the other, as `jq` prints them. */
export function leadingJson(text: string): JsonValue[] {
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
    for (const { 0: digits, index } of longIntegers) exactNumber(BigInt(digits), index);
    opening.lastIndex = end;
  }
  return values;
}

function scanObject(text: string, start: number): { end: number; longIntegers: RegExpExecArray[] } {
  const longIntegers: RegExpExecArray[] = [];
  const tokens = /\\.|["{}[\]]|(?<![\d.eE+-])-?\d{16,19}(?![\d.eE])/g;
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
