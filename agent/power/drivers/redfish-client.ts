/**
 * The Redfish protocol, as DMTF's DSP0266 1.7.0 gives it. Clauses are quoted by their titles.
 *
 * It uses Basic authentication, which every service must support, and which leaves no session open if the agent dies.
 * Whatever a link or a redirect says, it connects only to the address, so the password goes nowhere else.
 */
import { once } from 'node:events';
import { type IncomingHttpHeaders, type IncomingMessage, request } from 'node:http';
import { connect as connectTcp, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { PowerSpec } from '../../api/power.ts';
import { codeOf, messageOf } from '../../lib/errors.ts';
import { sleep } from '../../lib/wait.ts';
import { type Credentials, PowerError } from './driver.ts';

export interface Resource<Body> {
  link: string;
  etag?: string;
  body: Body;
}

export interface RedfishClient {
  get<Body>(link: string, signal: AbortSignal): Promise<Resource<Body>>;
  post(link: string, json: object, signal: AbortSignal): Promise<void>;
  patch(resource: Resource<unknown>, json: object, signal: AbortSignal): Promise<void>;
}

interface Request {
  method: 'GET' | 'POST' | 'PATCH';
  link: string;
  json?: object;
  etag?: string;
}

interface Answer {
  link: string;
  status: number;
  headers: IncomingHttpHeaders;
  body: { error?: { message?: string; '@Message.ExtendedInfo'?: { Message?: string }[] } };
}

export const POLL_MS = 500;
const MAX_BODY_BYTES = 1024 * 1024;
const MAX_REDIRECTS = 3;
const REDIRECTS = [301, 302, 307, 308];
/** A task that has not failed by then counts as taken. That of a reset may last until the system has started. */
const TASK_MS = 10_000;

/** "Status codes". A service must not carry out a request that it answers with 500, but a restart is not staked on that. */
function kindOf(status: number): PowerError['kind'] {
  if ([409, 412, 428, 503].includes(status)) return 'unavailable';
  return status >= 500 && status !== 501 ? 'unanswered' : 'refused';
}

export function redfishClient(
  url: URL,
  trust: PowerSpec,
  { username, password }: Credentials,
): RedfishClient {
  const login = Buffer.from(`${username}:${password}`).toString('base64');
  const quoted = (text: unknown): string =>
    String(text).replaceAll(password, '[secret]').replaceAll(login, '[secret]').slice(0, 200);

  async function exchange({ method, link, json, etag }: Request, signal: AbortSignal): Promise<Answer> {
    const headers = {
      host: url.host,
      accept: 'application/json',
      'OData-Version': '4.0',
      authorization: `Basic ${login}`,
      ...(json && { 'content-type': 'application/json' }),
      ...(etag && { 'if-match': etag }),
    };
    let socket: Socket | undefined;
    try {
      const { pathname, search } = new URL(link, url);
      socket = await connect(url, trust, signal);
      const sent = request({
        method,
        path: pathname + search,
        headers,
        signal,
        createConnection: () => socket,
      });
      sent.end(json && JSON.stringify(json));
      const [response] = (await once(sent, 'response')) as [IncomingMessage];
      return {
        link,
        status: response.statusCode ?? 0,
        headers: response.headers,
        body: await readJson(response),
      };
    } catch (error) {
      if (error instanceof PowerError || signal.aborted) throw error;
      throw new PowerError(
        socket && method !== 'GET' ? 'unanswered' : 'unavailable',
        `cannot reach ${url.host}: ${codeOf(error) ?? messageOf(error)}`,
      );
    } finally {
      socket?.destroy();
    }
  }

  /** "HTTP redirect": every client must follow one. */
  async function follow(asked: Request, signal: AbortSignal, redirects = 0): Promise<Answer> {
    const answer = await exchange(asked, signal);
    const { location } = answer.headers;
    if (!REDIRECTS.includes(answer.status) || !location || redirects === MAX_REDIRECTS) return answer;
    const target = URL.parse(location, new URL(asked.link, url).href);
    if (target?.origin === url.origin) return follow({ ...asked, link: target.href }, signal, redirects + 1);
    throw new PowerError(
      'refused',
      `${url.host} redirects to ${quoted(target?.origin ?? location)}: if that is the BMC, name it in the address`,
    );
  }

  /** "Asynchronous operations": any request may get a 202, and its real answer later from a task monitor. */
  async function send(asked: Request, signal: AbortSignal): Promise<Answer> {
    const first = await follow(asked, signal);
    const monitor = first.status === 202 && first.headers.location;
    const untilMs = performance.now() + TASK_MS;
    while (monitor && !signal.aborted && performance.now() < untilMs) {
      await sleep(POLL_MS, signal);
      const answer = await follow({ method: 'GET', link: monitor }, signal).catch(() => first);
      // The task has ended, and is deleted already.
      if (answer.status === 404 || answer.status === 410) break;
      if (answer.status !== 202 && answer.status !== 503) return { ...answer, link: first.link };
    }
    return first;
  }

  function check({ status, body: { error } }: Answer): void {
    if (status < 300) return;
    if (status === 401) throw new PowerError('credentials', `${url.host} refuses the login`);
    const cause = quoted(error?.['@Message.ExtendedInfo']?.[0]?.Message ?? error?.message ?? '');
    throw new PowerError(kindOf(status), `${url.host} answers with HTTP ${status}${cause && `: ${cause}`}`);
  }

  return {
    async get<Body>(link: string, signal: AbortSignal) {
      const answer = await send({ method: 'GET', link }, signal);
      check(answer);
      return { link: answer.link, etag: answer.headers.etag, body: answer.body as Body };
    },
    post: async (link, json, signal) => check(await send({ method: 'POST', link, json }, signal)),
    async patch({ link, etag }, json, signal) {
      const answer = await send({ method: 'PATCH', link, json, etag }, signal);
      // "ETags" asks for If-Match, but some services give a weak ETag, which they then never find to match.
      check(answer.status === 412 && etag ? await send({ method: 'PATCH', link, json }, signal) : answer);
    },
  };
}

/** The certificate is judged here, before a byte of the request is written. */
async function connect(url: URL, { fingerprint, insecure }: PowerSpec, signal: AbortSignal): Promise<Socket> {
  signal.throwIfAborted();
  const host = url.hostname.replace(/[[\]]/g, '');
  const tls =
    url.protocol === 'https:' &&
    connectTls({ host, port: Number(url.port || 443), rejectUnauthorized: false });
  const socket = tls || connectTcp({ host, port: Number(url.port || 80) });
  try {
    await once(socket, tls ? 'secureConnect' : 'connect', { signal });
    if (!tls || insecure) return socket;
    const normal = (digits: string): string => `sha256:${digits.replace(/sha256|:/g, '').toLowerCase()}`;
    const shown = normal(tls.getPeerCertificate().fingerprint256);
    if (fingerprint ? shown === normal(fingerprint) : tls.authorized) return socket;
    const fault = fingerprint ? 'has changed' : `is not trusted (${String(tls.authorizationError)})`;
    throw new PowerError(
      'refused',
      `the certificate of ${url.host} ${fault}: if it is the BMC's own, set power.fingerprint to ${shown}`,
    );
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** An answer may have no body, or a web server's page in place of one. */
async function readJson(response: IncomingMessage): Promise<Answer['body']> {
  let text = '';
  for await (const chunk of response.setEncoding('utf8')) {
    text += chunk as string;
    if (text.length > MAX_BODY_BYTES)
      throw new PowerError('refused', "the BMC's answer is larger than 1 MiB");
  }
  try {
    return (JSON.parse(text) as Answer['body'] | null) ?? {};
  } catch {
    return {};
  }
}
