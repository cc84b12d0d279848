/**
 * Requests to a Redfish service, as DMTF's DSP0266 1.7.0 gives them. Clauses are quoted by their titles.
 * Whatever a link or a redirect says, it connects only to the address, so the password goes nowhere else.
 */
import { once } from 'node:events';
import { type IncomingHttpHeaders, type IncomingMessage, request } from 'node:http';
import { connect as connectTcp, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { PowerSpec } from '../../api/power.ts';
import { codeOf, messageOf } from '../../lib/errors.ts';
import { isRecord, parseJson } from '../../lib/json.ts';
import { sleep } from '../../lib/wait.ts';
import { PowerError } from './driver.ts';

export interface Request {
  method: 'GET' | 'POST' | 'PATCH' | 'DELETE';
  link: string;
  json?: object;
  /** The headers that say who asks. */
  login?: Record<string, string>;
  ifMatch?: string;
}

export interface Answer {
  link: string;
  status: number;
  headers: IncomingHttpHeaders;
  body: Record<string, unknown>;
}

/** Gives the final answer, whatever its status. */
export type Send = (request: Request, signal: AbortSignal) => Promise<Answer>;

export const POLL_MS = 500;
const MAX_BODY_BYTES = 1024 * 1024;
const MAX_REDIRECTS = 3;
const REDIRECTS = [301, 302, 307, 308];
/** A task that has not failed by then counts as taken. That of a reset may last until the system has started. */
const TASK_MS = 10_000;

/** `quoted` makes the service's own text fit for a message. */
export function redfishHttp(url: URL, trust: PowerSpec, quoted: (text: string) => string): Send {
  async function exchange(
    { method, link, json, login, ifMatch }: Request,
    signal: AbortSignal,
  ): Promise<Answer> {
    const headers = {
      Host: url.host,
      Accept: 'application/json',
      'OData-Version': '4.0',
      ...login,
      ...(json && { 'Content-Type': 'application/json' }),
      ...(ifMatch && { 'If-Match': ifMatch }),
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
      const status = response.statusCode ?? 0;
      // iDRAC 8 breaks off the body of a 401. If that counted as no answer, the wrong password would be sent again.
      const body = await readJson(response).catch((error: unknown) => {
        if (status < 400) throw error;
        return {};
      });
      return { link, status, headers: response.headers, body };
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
  return async (asked, signal) => {
    const first = await follow(asked, signal);
    const monitor = first.status === 202 && first.headers.location;
    const untilMs = performance.now() + TASK_MS;
    while (monitor && !signal.aborted && performance.now() < untilMs) {
      await sleep(POLL_MS, signal);
      const answer = await follow({ method: 'GET', link: monitor, login: asked.login }, signal).catch(
        () => first,
      );
      // The task has ended and is deleted already, or this account may not look at it.
      if ([401, 403, 404, 410].includes(answer.status)) break;
      if (answer.status !== 202 && answer.status !== 503) return { ...answer, link: first.link };
    }
    return first;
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
  const json = parseJson(text);
  return isRecord(json) ? json : {};
}
