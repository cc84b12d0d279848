/** What the two ports that serve a page have in common. */
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { isIP } from 'node:net';
import { messageOf } from '../lib/errors.ts';

export interface Reply {
  status?: number;
  type: string;
  body: string;
  headers?: OutgoingHttpHeaders;
}

const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  'cross-origin-resource-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  // With no-referrer, a browser would not name the origin of our own forms.
  'referrer-policy': 'same-origin',
  'cache-control': 'no-store',
};

export const text = (status: number, line: string): Reply => ({
  status,
  type: 'text/plain',
  body: `${line}\n`,
});

export async function send(response: ServerResponse, reply: Promise<Reply>): Promise<void> {
  const { status = 200, type, body, headers } = await reply.catch((error) => text(500, messageOf(error)));
  response.writeHead(status, { ...HEADERS, ...headers, 'content-type': `${type}; charset=utf-8` }).end(body);
}

export function targetOf({ url = '' }: IncomingMessage): { path: string; query: URLSearchParams } {
  const [path = '', query] = url.split(/\?(.*)/);
  return { path, query: new URLSearchParams(query) };
}

export const isLoopback = (host: string): boolean => /^((::ffff:)?127\.[\d.]+|::1|localhost)$/.test(host);

/** The name by which the browser knows this port. */
export const hostOf = ({ headers: { host = '' } }: IncomingMessage): string =>
  host
    .replace(/:\d*$/, '')
    .replace(/^\[(.*)\]$/, '$1')
    .toLowerCase();

/** Detects DNS rebinding, where a website points its own name at 127.0.0.1 to read this port. */
export function isRebound(request: IncomingMessage, listenHost: string): boolean {
  if (!isLoopback(request.socket.localAddress ?? '') || !request.headers.host) return false;
  const name = hostOf(request);
  return !isIP(name) && name !== 'localhost' && name !== listenHost.toLowerCase();
}
