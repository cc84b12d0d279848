import { setMaxListeners } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import pLimit from 'p-limit';
import { FIELD_MANAGER } from '../api/object.ts';
import { codeOf, messageOf } from '../lib/errors.ts';
import { backoffMs, sleep } from '../lib/wait.ts';
import { apiErrorOf, ConnectionError } from './errors.ts';
import { type Endpoint, readKubeconfig } from './kubeconfig.ts';

export interface StreamOptions {
  signal: AbortSignal;
  keepAliveMs: number;
  /** How long the stream may stay silent. */
  silenceMs: number;
}

/** HTTP to one API server. A refusal is an ApiError, and no answer a ConnectionError. */
export interface Transport {
  server: string;
  caPem: string | undefined;
  send(call: Call): Promise<unknown>;
  /** Yields a JSON value for each line of the answer. It does not count as a request in flight. */
  stream(call: Call, options: StreamOptions): AsyncGenerator<unknown>;
}

export const MAX_IN_FLIGHT = 16;
const MAX_THROTTLED_TRIES = 6;
const MAX_RETRY_AFTER_MS = 60_000;

export async function openTransport(
  kubeconfigPath: string,
  closing: AbortSignal,
  timeouts: Timeouts,
  otherServer?: string,
): Promise<Transport> {
  let endpoint = await readKubeconfig(kubeconfigPath, timeouts.silenceMs, otherServer);
  let rereading: Promise<void> | undefined;
  const { server, caPem } = endpoint;
  const agents = [endpoint.agent];
  const slots = pLimit(MAX_IN_FLIGHT);
  const closed = AbortSignal.any([closing]);
  setMaxListeners(0, closed);
  closing.addEventListener('abort', () => agents.forEach((agent) => agent.destroy()), { once: true });

  /** Takes new credentials, but not a new server: the caller's caches are valid only for this one. */
  async function reread(): Promise<void> {
    const fresh = await readKubeconfig(kubeconfigPath, timeouts.silenceMs, otherServer);
    if (fresh.server !== server || fresh.caPem !== caPem) return;
    endpoint = fresh;
    agents.push(fresh.agent);
  }

  async function open(call: Call, signal: AbortSignal): Promise<IncomingMessage> {
    let reauthenticated = false;
    for (let tries = 1; ; tries++) {
      const used = endpoint;
      const response = await exchange(used, { ...call, signal }, timeouts);
      const status = response.statusCode ?? 0;
      if (status >= 200 && status < 300) return response;
      const refusal = apiErrorOf(status, await bodyOf(response, server, timeouts.silenceMs));
      if (status === 401 && !reauthenticated) {
        reauthenticated = true;
        if (used === endpoint) await (rereading ??= reread().finally(() => (rereading = undefined)));
      } else if (status === 429 && tries < MAX_THROTTLED_TRIES) {
        await sleep(throttleMs(response, tries), signal);
      } else {
        throw refusal;
      }
    }
  }

  return {
    server,
    caPem,
    send: (call) => slots(async () => bodyOf(await open(call, closed), server, timeouts.silenceMs)),
    async *stream(call, { signal, keepAliveMs, silenceMs }) {
      const response = await open(call, AbortSignal.any([closed, signal]));
      response.socket?.setKeepAlive(true, keepAliveMs);
      yield* jsonLines(chunksOf(response, server, silenceMs), server);
    },
  };
}

function throttleMs(response: IncomingMessage, tries: number): number {
  const askedMs = Number(response.headers['retry-after']) * 1000 || 0;
  return Math.min(askedMs, MAX_RETRY_AFTER_MS) + backoffMs(tries, { firstMs: 100, maxMs: 2000 });
}

async function* jsonLines(chunks: AsyncIterable<Buffer>, server: string): AsyncGenerator<unknown> {
  const decoder = new TextDecoder();
  let partial = '';
  for await (const chunk of chunks) {
    const lines = decoder.decode(chunk, { stream: true }).split('\n');
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? '';
    for (const line of lines) yield parseLine(line, server);
  }
}

function parseLine(line: string, server: string): unknown {
  try {
    return JSON.parse(line);
  } catch {
    throw garbled(server);
  }
}

export interface Call {
  method: string;
  path: string;
  headers?: Record<string, string>;
  body?: Buffer;
  signal?: AbortSignal;
}

export interface Timeouts {
  connectMs: number;
  /** How long the server may send nothing. A large answer may take as long as it needs. */
  silenceMs: number;
}

/** Node cannot see a body drain from the kernel's buffer, so it is given the time that 64 kbit/s takes. */
const SLOWEST_BYTES_PER_MS = 8;
const CANCELLED = 'the call was cancelled';

/** Sends one request, and resolves when the answer's headers are in. */
function exchange(endpoint: Endpoint, call: Call, timeouts: Timeouts): Promise<IncomingMessage> {
  const url = new URL(endpoint.server);
  return new Promise<IncomingMessage>((resolve, reject) => {
    // Merely making a request opens a socket, which would outlive a closed client.
    if (call.signal?.aborted) throw new Error(CANCELLED);
    const request = (url.protocol === 'http:' ? http : https).request({
      ...urlToHttpOptions(url),
      path: url.pathname.replace(/\/$/, '') + call.path,
      method: call.method,
      agent: endpoint.agent,
      auth: endpoint.auth,
      headers: {
        ...endpoint.headers,
        'user-agent': FIELD_MANAGER,
        accept: 'application/json',
        ...call.headers,
        ...(call.body && { 'content-length': call.body.length }),
      },
    });
    let timer: NodeJS.Timeout | undefined;
    const fail = (error: Error): void => {
      reject(error);
      request.destroy();
    };
    const allow = (delayMs: number, what: string): void => {
      clearTimeout(timer);
      timer = setTimeout(() => fail(new Error(`no ${what} within ${Math.round(delayMs / 1000)} s`)), delayMs);
    };
    const awaitAnswer = (): void =>
      allow(timeouts.silenceMs + (call.body?.length ?? 0) / SLOWEST_BYTES_PER_MS, 'answer');
    const abort = (): void => fail(new Error(CANCELLED));

    allow(timeouts.connectMs, 'connection');
    call.signal?.addEventListener('abort', abort);
    request.on('socket', (socket) => {
      // A proxy's agent hands over a socket that is already connected.
      if (socket.connecting) socket.once('connect', awaitAnswer);
      else awaitAnswer();
    });
    request.on('response', (response) => {
      clearTimeout(timer);
      resolve(response);
    });
    request.on('error', (error) => {
      clearTimeout(timer);
      // The server may close an idle socket just as we write to it.
      const idleSocketClosed = request.reusedSocket && ['ECONNRESET', 'EPIPE'].includes(codeOf(error) ?? '');
      reject(idleSocketClosed ? new IdleSocketClosed() : error);
    });
    request.on('close', () => call.signal?.removeEventListener('abort', abort));
    request.end(call.body);
  }).catch((error: unknown) => {
    if (error instanceof IdleSocketClosed) return exchange(endpoint, call, timeouts);
    throw unreachable(endpoint.server, error);
  });
}

class IdleSocketClosed extends Error {}

/** Yields an answer's bytes, and fails if none come for `silenceMs`. */
async function* chunksOf(
  response: IncomingMessage,
  server: string,
  silenceMs: number,
): AsyncGenerator<Buffer> {
  const giveUp = (): void => void response.destroy(new Error(`silent for ${Math.round(silenceMs / 1000)} s`));
  const timer = setTimeout(giveUp, silenceMs);
  try {
    for await (const chunk of response) {
      timer.refresh();
      yield chunk as Buffer;
    }
  } catch (error) {
    throw unreachable(server, error);
  } finally {
    clearTimeout(timer);
  }
}

/** An answer's JSON, or its text if it is of another type. */
async function bodyOf(response: IncomingMessage, server: string, silenceMs: number): Promise<unknown> {
  const chunks: Buffer[] = [];
  for await (const chunk of chunksOf(response, server, silenceMs)) chunks.push(chunk);
  try {
    const bytes = Buffer.concat(chunks);
    const zipped = response.headers['content-encoding'] === 'gzip';
    const text = (zipped ? await promisify(gunzip)(bytes) : bytes).toString();
    return response.headers['content-type']?.startsWith('application/json') ? JSON.parse(text) : text;
  } catch {
    throw garbled(server);
  }
}

/** The parser's own error is left out: it quotes the text, which may be a Secret's. */
export function garbled(server: string): ConnectionError {
  return new ConnectionError(
    `${server} sent a response that is not from a Kubernetes API server: check the kubeconfig's server and any proxy`,
  );
}

function unreachable(server: string, cause: unknown): ConnectionError {
  return new ConnectionError(`cannot reach ${server}: ${messageOf(cause)}`, { cause });
}
