import { Composer, CST, isMap, isScalar, isSeq, Lexer, Parser } from 'yaml';
import type { Document, ErrorCode, ParsedNode, YAMLError } from 'yaml';
import type { Paced } from '../wait.ts';
import type { Path } from './problems.ts';
import { MAX_NESTING, TextError, TOO_DEEP } from './text.ts';
import { SCHEMA } from './yaml-values.ts';

/** Words, punctuation and spaces. Each costs the YAML parser some 250 bytes; a machine takes about 50. */
const MAX_YAML_TOKENS = 1_000_000;
const TOKENS_PER_PAUSE = 256;

/** The library's own messages may quote the source, which may hold a Secret. */
const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'unknown escape in double quotes: write \\\\ for a backslash, or use single quotes',
  BAD_INDENT: 'a bracket is not closed, or the indentation is wrong: indent the lines within brackets too',
  BAD_SCALAR_START: 'a value that starts with this character needs quotes',
  BLOCK_AS_IMPLICIT_KEY: 'wrong indentation, or a value with ": " in it that needs quotes',
  MISSING_CHAR:
    'a closing quote, a comma, a colon, a dash or a space is missing, or a line in quotes is not indented',
  MULTILINE_IMPLICIT_KEY: 'a key lacks its ": ", or the indentation is wrong',
  TAB_AS_INDENT: 'indent with spaces, not tabs',
  TAG_RESOLVE_FAILED: 'a tag is unknown or does not fit its value: quote a value that starts with !',
  UNEXPECTED_TOKEN: 'unexpected text: check the indentation, and quote a value that starts with { or [',
};

/** What pasting from a web page or a chat leaves in a line, and is hard to see. */
const PASTED: [RegExp, string][] = [
  [/^\s*```/, 'remove the Markdown fence (```)'],
  [/^\s*\/[/*]/, 'a comment starts with "#", and JSON has none'],
  [/[\u00A0\u202F\u3000]/, 'the line has a no-break or wide space: type a plain one'],
];

function causeOf({ code, pos: [offset] }: YAMLError, text: string): string {
  const line = text.slice(text.lastIndexOf('\n', offset) + 1, text.indexOf('\n', offset));
  return PASTED.find(([pattern]) => pattern.test(line))?.[1] ?? CAUSES[code] ?? 'bad syntax';
}

/** The syntax tree of each document. */
export function* parseYaml(text: string): Paced<ParsedNode[]> {
  const roots: ParsedNode[] = [];
  for (const document of documentsOf(text)) {
    yield;
    if (!document) continue;
    const { errors, warnings, contents, directives, range } = document;
    // For an unknown tag the library only warns, and reads `password: !abc` as empty.
    const error = errors[0] ?? warnings.find(({ code }) => code === 'TAG_RESOLVE_FAILED');
    if (error) throw new TextError(error.pos[0], `not valid YAML: ${causeOf(error, text)}`);
    if (roots.length > 0 && !directives.docStart) {
      throw new TextError(range[0], 'kubectl ignores what follows "...": start the document with "---"');
    }
    if (contents) roots.push(contents);
  }
  return roots;
}

/**
 * Works token by token, unlike `parseAllDocuments`, so that it can stop at a limit before memory or the stack runs out.
 * It yields `undefined` where the caller may pause.
 */
function* documentsOf(text: string): Generator<Document.Parsed | undefined> {
  // Like kubectl, it takes a repeated key, and a comment with no space before it.
  const composer = new Composer({ ...SCHEMA, uniqueKeys: false, strict: false });
  const parser = new Parser();
  let count = 0;
  let previous = '';
  for (const lexeme of new Lexer().lex(text)) {
    if (++count > MAX_YAML_TOKENS) {
      throw new TextError(
        parser.offset,
        `more than the limit of ${MAX_YAML_TOKENS} YAML tokens: split the file`,
      );
    }
    if (count % TOKENS_PER_PAUSE === 0) yield;
    if (previous === CST.SCALAR) refuseAmbiguous(text, lexeme, parser);
    previous = lexeme;
    for (const token of parser.next(lexeme)) {
      yield* composer.next(token);
      if (token.type === 'error') return yield* composer.end();
    }
    // The stack also holds the document and the scalar being read.
    if (parser.stack.length > MAX_NESTING + 2) throw new TextError(parser.offset, TOO_DEEP);
  }
  for (const token of parser.end()) yield* composer.next(token);
  yield* composer.end();
}

/** kubectl and the YAML spec read `[?a]` and `{a:}` differently, and neither as it was likely meant. */
function refuseAmbiguous(text: string, scalar: string, { offset, stack }: Parser): void {
  const end = offset + scalar.length;
  if (!scalar.startsWith('?') && !/^:[,[\]{}]/.test(text.slice(end, end + 2))) return;
  if (!stack.some(({ type }) => type === 'flow-collection')) return;
  throw new TextError(offset, 'within brackets, a value that starts with "?" or ends with ":" needs quotes');
}

interface Place {
  offset: number;
  /** Where the `|` is, if the field is a block of text whose lines are the file's lines. */
  blockOffset?: number;
}

/** Where a field is written or, if it is not, the nearest field around it. */
export function locate(root: ParsedNode, path: Path): Place {
  let node: ParsedNode | null = root;
  let offset = root.range[0];
  for (const step of path) {
    const child = childOf(node, step);
    if (!child) return { offset };
    offset = child.key.range[0];
    node = child.value;
  }
  return isScalar(node) && node.type === 'BLOCK_LITERAL'
    ? { offset, blockOffset: node.range[0] }
    : { offset };
}

function childOf(
  node: ParsedNode | null,
  step: string | number,
): { key: ParsedNode; value: ParsedNode | null } | undefined {
  if (isMap(node)) return node.items.findLast(({ key }) => isScalar(key) && key.source === String(step));
  const item = isSeq(node) ? node.items[Number(step)] : undefined;
  return item && { key: item, value: item };
}
