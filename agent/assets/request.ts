import { STATUS_CODES } from 'node:http';
import type { Dispatcher } from 'undici';
import { codeOf, messageOf } from '../lib/errors.ts';
import type { Environment } from '../lib/proxy.ts';
import { basicAuthorization, proxyFor } from './url.ts';

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

/** The least that must arrive within `stallMs`. In a minute, that is about 9 kbit/s. */
export const LEAST_BYTES = 64 * 1024;

export class TooSlow extends Error {}
/** The server does not have the file, or will not give it. */
export class NotOffered extends Error {}
const NOT_OFFERED = [400, 401, 403, 404, 410];

export interface RequestOptions {
  fromByte: number;
  stallMs: number;
  env: Environment;
  signal: AbortSignal;
}

export interface Answer {
  status: number;
  header(name: string): string | undefined;
  body: AsyncIterable<Buffer>;
}

/** A GET that follows redirects. Its connections last as long as `use`. No error holds a URL. */
export async function get<T>(
  url: URL,
  options: RequestOptions,
  use: (answer: Answer) => Promise<T>,
): Promise<T> {
  const dispatcher = await createDispatcher(options);
  // A request that is still connecting ignores a signal.
  const hangUp = (): void => void dispatcher.destroy();
  options.signal.addEventListener('abort', hangUp);
  try {
    options.signal.throwIfAborted();
    const answer = await send(dispatcher, url, options);
    if (REDIRECTS.includes(answer.status) && answer.header('location'))
      throw new Error(`the server redirects more than ${MAX_REDIRECTS} times`);
    return await use(answer);
  } catch (error) {
    throw inPlainWords(error, options.stallMs);
  } finally {
    options.signal.removeEventListener('abort', hangUp);
    await dispatcher.destroy();
  }
}

export function refusal(status: number): Error {
  const message = `the server answered ${status} ${STATUS_CODES[status] ?? ''}`.trim();
  return NOT_OFFERED.includes(status) ? new NotOffered(message) : new Error(message);
}

/** undici follows the redirects, and drops the Authorization header at one that leaves the origin. */
async function createDispatcher({ env, stallMs }: RequestOptions): Promise<Dispatcher> {
  // In the bundle, a CommonJS package that is loaded on demand has only its default export.
  const { Agent, Pool, ProxyAgent } = (await import('undici')).default;
  const connect = { timeout: stallMs, autoSelectFamily: true };
  function routeTo(origin: string | URL): Dispatcher {
    const proxy = proxyFor(new URL(origin), env);
    if (!proxy) return new Pool(origin, { connect });
    return new ProxyAgent({
      uri: proxy.origin,
      token: basicAuthorization(proxy),
      // Proxies commonly allow CONNECT to port 443 only.
      proxyTunnel: false,
      proxyTls: connect,
      requestTls: connect,
      clientFactory: (address, settings) => new Pool(address, { ...settings, headersTimeout: stallMs }),
    });
  }
  return new Agent({ maxRedirections: MAX_REDIRECTS, factory: routeTo });
}

async function send(
  dispatcher: Dispatcher,
  url: URL,
  { fromByte, stallMs }: RequestOptions,
): Promise<Answer> {
  const authorization = basicAuthorization(url);
  // undici reads the body of a redirect to its end, however slowly that comes.
  const overdue = new AbortController();
  const limitMs = (MAX_REDIRECTS + 1) * stallMs;
  const giveUp = (): void =>
    overdue.abort(new TooSlow(`too slow: the download did not start in ${limitMs / 1000} s`));
  const timer = setTimeout(giveUp, limitMs);
  const answered = dispatcher.request({
    origin: url.origin,
    path: url.pathname + url.search,
    method: 'GET',
    headers: {
      'user-agent': 'pxelet',
      'accept-encoding': 'identity',
      ...(fromByte > 0 && { range: `bytes=${fromByte}-` }),
      ...(authorization && { authorization }),
    },
    headersTimeout: stallMs,
    bodyTimeout: stallMs,
    signal: overdue.signal,
  });
  const { statusCode, headers, body } = await answered.finally(() => clearTimeout(timer));
  body.on('error', () => undefined); // A body that nobody reads fails when its connection is closed.
  return {
    status: statusCode,
    header: (name) => [headers[name]].flat()[0],
    body: unlessTrickling(body, stallMs),
  };
}

/** Counts only the wait for the server: a rate limit or a slow disk is not its fault. */
async function* unlessTrickling(body: AsyncIterable<Buffer>, stallMs: number): AsyncGenerator<Buffer> {
  let [bytes, waitedMs, sinceMs] = [0, 0, performance.now()];
  for await (const chunk of body) {
    if (waitedMs > stallMs)
      throw new TooSlow(`too slow: less than ${LEAST_BYTES / 1024} KiB arrived in ${stallMs / 1000} s`);
    waitedMs += performance.now() - sinceMs;
    bytes += chunk.length;
    if (bytes >= LEAST_BYTES) [bytes, waitedMs] = [0, 0];
    yield chunk;
    sinceMs = performance.now();
  }
}

function inPlainWords(error: unknown, stallMs: number): unknown {
  const code = codeOf(error) ?? '';
  const reword = (message: string): Error => new Error(message, { cause: error });
  const proxyStatus = /^Proxy .*\((\d+)\)/.exec(messageOf(error))?.[1];
  if (proxyStatus) return reword(`the proxy answered ${proxyStatus} ${STATUS_CODES[proxyStatus] ?? ''}`);
  if (messageOf(error).startsWith('Invalid URL'))
    return new Error('the server redirects to something that is not an http or https URL');
  if (/^UND_ERR_\w+_TIMEOUT$/.test(code)) return reword(`stalled: nothing arrived for ${stallMs / 1000} s`);
  if (/^(UND_ERR_SOCKET|UND_ERR_RES_CONTENT_LENGTH_MISMATCH|ECONNRESET|EPIPE)$/.test(code)) {
    return reword('the connection was cut');
  }
  if (/^CERT_(NOT_YET_VALID|HAS_EXPIRED)$/.test(code))
    return reword(`${messageOf(error)}: is this node's clock right?`);
  return error;
}
