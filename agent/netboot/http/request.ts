/** Reads a request's target and its Range header. */
import { unescape } from 'node:querystring';
import { bootPath } from '../contract.ts';

/** The path of a request's target, which may be a whole URL (RFC 9112, 3.2.2). A stray `%` stays as it is. */
export function pathOf(target: string): string {
  const [path = ''] = target.replace(/^https?:\/\/[^/?#]*/i, '').split(/[?#]/, 1);
  return bootPath(unescape(path));
}

/** From `start` up to, but without, `end`. */
export interface ByteRange {
  start: number;
  end: number;
}

/**
 * The one range that a Range header asks for (RFC 9110, 14.1). Nothing for a header that is invalid or
 * asks for several: a server may ignore those, and send the whole file.
 */
export function parseRange(header: string, size: number): ByteRange | 'unsatisfiable' | undefined {
  const [, first, last] = /^bytes=[ \t]*(\d*)-(\d*)$/i.exec(header) ?? [];
  if (first) {
    if (last && BigInt(last) < BigInt(first)) return undefined;
    if (Number(first) >= size) return 'unsatisfiable';
    return { start: Number(first), end: last ? Math.min(size, Number(last) + 1) : size };
  }
  if (!last) return undefined;
  if (Number(last) === 0) return 'unsatisfiable';
  // Content-Range cannot describe an empty file.
  return size === 0 ? undefined : { start: Math.max(0, size - Number(last)), end: size };
}
