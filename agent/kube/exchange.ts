import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import { codeOf, messageOf } from '../lib/errors.ts';
import { ConnectionError } from './errors.ts';
import { FIELD_MANAGER } from '../api/object.ts';
import type { Endpoint } from './kubeconfig.ts';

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
export function exchange(endpoint: Endpoint, call: Call, timeouts: Timeouts): Promise<IncomingMessage> {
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
export async function* chunksOf(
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
export async function bodyOf(response: IncomingMessage, server: string, silenceMs: number): Promise<unknown> {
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
  return new ConnectionError(`${server} sent an answer that is not the Kubernetes API's`);
}

function unreachable(server: string, cause: unknown): ConnectionError {
  return new ConnectionError(`cannot reach ${server}: ${messageOf(cause)}`, { cause });
}
