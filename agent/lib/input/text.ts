/** The text of a user's file: its encoding, the limits that YAML and JSON share, and faults within it. */
import { isUtf8 } from 'node:buffer';
// Some releases of Node's own decoder read Windows-1252 as Latin-1.
import { TextDecoder } from '@exodus/bytes/encoding-lite.js';

export const MAX_FILE_BYTES = 8 * 2 ** 20;
export const MAX_NESTING = 100;
export const TOO_DEEP = `nested more than ${MAX_NESTING} levels deep, which is the limit`;

export function checkSize(bytes: number, file: string): void {
  if (bytes <= MAX_FILE_BYTES) return;
  throw new Error(`${file}: larger than the limit of ${MAX_FILE_BYTES / 2 ** 20} MiB: split it`);
}

/** A fault at an offset in a text. Whoever knows the file turns that into a line. */
export class TextError extends Error {
  constructor(
    readonly offset: number,
    message: string,
  ) {
    super(message);
  }
}

/** kubectl keeps a 64-bit integer whole, and a JavaScript number would round it unseen. */
export function exactNumber(value: bigint, offset: number): number {
  const number = Number(value);
  if (Number.isSafeInteger(number) || value !== BigInt.asIntN(64, value)) return number;
  throw new TextError(offset, `whole numbers are limited to ${Number.MAX_SAFE_INTEGER}: put it in quotes`);
}

/** Drops a byte-order mark and makes every line end `\n`. `legacy` is the encoding of what is not Unicode. */
export function decodeText(bytes: Uint8Array, file: string, legacy = 'utf-8'): string {
  checkSize(bytes.length, file);
  const encoding = utf16Of(bytes) ?? (isUtf8(bytes) ? 'utf-8' : legacy);
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return text.replace(/^\uFEFF+/, '').replace(/\r\n?/g, '\n');
  } catch {
    const damaged = new TextDecoder(encoding).decode(bytes);
    const line = lineAt(damaged, damaged.indexOf('\uFFFD'));
    throw new Error(`${file}:${line}: not valid ${encoding.toUpperCase()}: save the file as UTF-8`);
  }
}

/** By its mark or, lacking one, by the zero byte of a first character that is ASCII (YAML 1.2, 5.2). */
function utf16Of([first, second]: Uint8Array): string | undefined {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return 'utf-16be';
  return undefined;
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf('\n'); at !== -1 && at < offset; at = text.indexOf('\n', at + 1)) line++;
  return line;
}
