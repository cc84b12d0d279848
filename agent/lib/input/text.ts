/** The text of a user's file: its encoding, the limits that YAML and JSON share, and positions within it. */
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';

export const MAX_FILE_BYTES = 8 * 2 ** 20;
export const MAX_NESTING = 100;
export const TOO_DEEP = `nested more than ${MAX_NESTING} levels deep, which is the limit`;
export const TOO_LARGE = `whole numbers are limited to ${Number.MAX_SAFE_INTEGER}: put it in quotes`;

export function checkSize(bytes: number, file: string): void {
  if (bytes <= MAX_FILE_BYTES) return;
  throw new Error(`${file}: larger than the limit of ${MAX_FILE_BYTES / 2 ** 20} MiB: split it`);
}

/** An error at an offset in a text. The caller adds the file and the line. */
export class TextError extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message);
  }
}

/** A byte-order mark overrides `encoding`. Every line end becomes `\n`. */
export function decodeText(bytes: Uint8Array, file: string, encoding = 'utf-8'): string {
  const text = legacyHookDecode(bytes, encoding).replace(/\r\n?/g, '\n');
  const damaged = text.search(/[\0\uFFFD]/);
  if (damaged === -1) return text;
  throw new Error(
    `${file}:${lineAt(text, damaged)}: not valid ${encoding.toUpperCase()} text: save the file as UTF-8`,
  );
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf('\n'); at !== -1 && at < offset; at = text.indexOf('\n', at + 1)) line++;
  return line;
}
