import { Composer, CST, isMap, isScalar, isSeq, Lexer, Parser } from 'yaml';
import type { Document, ErrorCode, ParsedNode, YAMLError } from 'yaml';
import type { Paced } from '../wait.ts';
import type { Path } from './problems.ts';
import { MAX_NESTING, TextError, TOO_DEEP } from './text.ts';
import { keyText, resolvePlain } from './yaml-values.ts';

/** Words, punctuation and spaces. Each costs the YAML parser some 250 bytes; a machine takes about 50. */
const MAX_YAML_TOKENS = 1_000_000;
const TOKENS_PER_PAUSE = 256;

/** Our own words, since the library's may quote the source, and that may be a Secret. */
const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'unknown escape in double quotes: write \\\\ for a backslash, or use single quotes',
  BAD_INDENT: 'wrong indentation, or a bracket that is not closed',
  BAD_SCALAR_START: 'a value that starts with this character needs quotes',
  BLOCK_AS_IMPLICIT_KEY: 'wrong indentation, or a value with ": " in it that needs quotes',
  MISSING_CHAR: 'a closing quote, a comma, a colon, a dash or a space is missing',
  MULTILINE_IMPLICIT_KEY: 'a key lacks its ": ", or the indentation is wrong',
  TAB_AS_INDENT: 'indent with spaces, not tabs',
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

/** The syntax tree of each document, with every scalar still text. */
export function* parseYaml(text: string): Paced<ParsedNode[]> {
  const strict = yield* compose(text, new Lexer().lex(text));
  if (Array.isArray(strict)) return strict;
  const loose = yield* compose(text, looseLexemes(text));
  if (Array.isArray(loose)) return loose;
  // The strict reading places a quote or bracket that is never closed; the loose one runs past it.
  throw new TextError(strict.pos[0], `not valid YAML: ${causeOf(strict, text)}`);
}

function* compose(text: string, lexemes: Iterable<string>): Paced<ParsedNode[] | YAMLError> {
  const roots: ParsedNode[] = [];
  for (const document of documentsOf(text, lexemes)) {
    yield;
    if (!document) continue;
    const { errors, contents, directives, range } = document;
    // kubectl needs no space between a closing quote or bracket and a comment.
    const error = errors.find(({ message }) => !message.startsWith('Comments must be separated'));
    if (error) return error;
    if (roots.length > 0 && !directives.docStart) {
      throw new TextError(range[0], 'kubectl ignores what follows "...": start the document with "---"');
    }
    if (contents) roots.push(contents);
  }
  return roots;
}

/** Stops at a limit while reading, before anything recurses. Between documents it yields nothing, as a pause. */
function* documentsOf(text: string, lexemes: Iterable<string>): Generator<Document.Parsed | undefined> {
  const composer = new Composer({ schema: 'failsafe', uniqueKeys: false, resolveKnownTags: false });
  const parser = new Parser();
  let count = 0;
  let previous = '';
  for (const lexeme of lexemes) {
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

/**
 * kubectl lets the lines within brackets or quotes have any indentation, and people's files rely on it.
 * The library allows that only at the top of a document, so a new lexer takes over where such a value starts.
 */
function* looseLexemes(text: string): Generator<string> {
  let lexemes = new Lexer().lex(text);
  let offset = 0;
  let depth = 0;
  let restartedOnLine = false;
  let previous = '';
  for (let next = lexemes.next(); !next.done; next = lexemes.next()) {
    const lexeme = next.value;
    const type = previous === CST.SCALAR ? 'text' : (CST.tokenType(lexeme) ?? '');
    const opens = type === 'flow-map-start' || type === 'flow-seq-start';
    const quoteEndsLine = type.endsWith('quoted-scalar') && text[offset + lexeme.length] === '\n';
    if (depth === 0 && !restartedOnLine && (opens || quoteEndsLine)) {
      lexemes = new Lexer().lex(text.slice(offset));
      lexemes.next(); // Its mark for the start of a document.
      restartedOnLine = true;
      continue;
    }
    if (opens) depth++;
    if (type === 'flow-map-end' || type === 'flow-seq-end') depth--;
    if (type === 'newline') restartedOnLine = false;
    if (!['doc-mode', 'flow-error-end', 'scalar'].includes(type)) offset += lexeme.length;
    yield (previous = lexeme);
  }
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
  if (isMap(node)) {
    return node.items.findLast(
      ({ key }) => isScalar(key) && (key.source === step || keyText(resolvePlain(key.source) ?? '') === step),
    );
  }
  const item = isSeq(node) ? node.items[Number(step)] : undefined;
  return item && { key: item, value: item };
}
