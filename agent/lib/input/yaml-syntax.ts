import { Composer, Lexer, isMap, isScalar, isSeq } from 'yaml';
import type { ErrorCode, ParsedNode, YAMLError } from 'yaml';
import { TextError } from './limits.ts';
import type { Path } from './problems.ts';
import { keyText, resolvePlain } from './scalars.ts';
import { looseLexer, tokensOf } from './yaml-tokens.ts';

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
export function parseYaml(text: string): ParsedNode[] {
  const strict = compose(text, new Lexer());
  if (Array.isArray(strict)) return strict;
  const loose = compose(text, looseLexer());
  if (Array.isArray(loose)) return loose;
  // The strict reading places a quote or bracket that is never closed; the loose one runs past it.
  throw new TextError(strict.pos[0], `not valid YAML: ${causeOf(strict, text)}`);
}

function compose(text: string, lexer: Lexer): ParsedNode[] | YAMLError {
  const composer = new Composer({ schema: 'failsafe', uniqueKeys: false, resolveKnownTags: false });
  const roots: ParsedNode[] = [];
  for (const { errors, contents, directives, range } of composer.compose(tokensOf(text, lexer))) {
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

export interface Place {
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
