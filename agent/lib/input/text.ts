import { isUtf8 } from 'node:buffer';
import { checkSize } from './limits.ts';

/**
 * Reads UTF-8 or UTF-16, drops a byte-order mark and makes every line end `\n`. Other bytes are
 * refused, unless `legacy` reads them.
 */
export function decodeText(bytes: Uint8Array, file: string, legacy?: (bytes: Uint8Array) => string): string {
  checkSize(bytes.length, file);
  return decode(bytes, file, legacy)
    .replace(/^\uFEFF+/, '')
    .replace(/\r\n?/g, '\n');
}

function decode(bytes: Uint8Array, file: string, legacy?: (bytes: Uint8Array) => string): string {
  const utf16 = utf16Of(bytes);
  if (!utf16 && legacy && !isUtf8(bytes)) return legacy(bytes);
  const encoding = utf16 ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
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
