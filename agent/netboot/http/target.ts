import { unescape } from 'node:querystring';
import { bootPath } from '../path.ts';

/** The path of a request's target, which may be a whole URL (RFC 9112, 3.2.2). A stray `%` stays as it is. */
export function pathOf(target: string): string {
  const [path = ''] = target.replace(/^https?:\/\/[^/?#]*/i, '').split(/[?#]/, 1);
  return bootPath(unescape(path));
}
