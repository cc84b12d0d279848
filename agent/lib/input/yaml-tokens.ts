import { CST, Lexer, Parser } from 'yaml';
import { MAX_NESTING, MAX_YAML_TOKENS, TOO_DEEP, TextError } from './limits.ts';

/** Stops at a limit while reading, before anything recurses. */
export function* tokensOf(text: string, lexer: Lexer): Generator<CST.Token> {
  const parser = new Parser();
  let count = 0;
  let previous = '';
  for (const lexeme of lexer.lex(text)) {
    if (++count > MAX_YAML_TOKENS) {
      throw new TextError(
        parser.offset,
        `more than the limit of ${MAX_YAML_TOKENS} YAML tokens: split the file`,
      );
    }
    if (previous === CST.SCALAR) refuseAmbiguous(text, lexeme, parser);
    previous = lexeme;
    for (const token of parser.next(lexeme)) {
      yield token;
      if (token.type === 'error') return;
    }
    // The stack also holds the document and the scalar being read.
    if (parser.stack.length > MAX_NESTING + 2) throw new TextError(parser.offset, TOO_DEEP);
  }
  yield* parser.end();
}

/** kubectl and the YAML spec read `[?a]` and `{a:}` differently, and neither as it was likely meant. */
function refuseAmbiguous(text: string, scalar: string, { offset, stack }: Parser): void {
  const end = offset + scalar.length;
  if (!scalar.startsWith('?') && !/^:[,[\]{}]/.test(text.slice(end, end + 2))) return;
  if (!stack.some(({ type }) => type === 'flow-collection')) return;
  throw new TextError(offset, 'within brackets, a value that starts with "?" or ends with ":" needs quotes');
}

type Step = () => Generator<string, unknown>;

interface LexerInternals {
  indentNext: number;
  parseFlowCollection: Step;
  parseQuotedScalar: Step;
}

/**
 * kubectl lets the lines within brackets or quotes have any indentation, and people's files rely on
 * it. The library has no option for that, so its demand is lifted while it reads those two.
 */
export function looseLexer(): Lexer {
  const lexer = new Lexer();
  const internals = lexer as unknown as LexerInternals;
  for (const name of ['parseFlowCollection', 'parseQuotedScalar'] as const) {
    const step = internals[name].bind(lexer);
    internals[name] = function* () {
      const demanded = internals.indentNext;
      internals.indentNext = 0;
      const next = yield* step();
      internals.indentNext = demanded;
      return next;
    };
  }
  return lexer;
}
