import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import pLimit from 'p-limit';
import { backoffMs, sleep } from '../lib/wait.ts';
import { apiErrorOf } from './errors.ts';
import { bodyOf, chunksOf, exchange, garbled, type Call, type Timeouts } from './exchange.ts';
import { readKubeconfig } from './kubeconfig.ts';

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
): Promise<Transport> {
  let endpoint = await readKubeconfig(kubeconfigPath, timeouts.silenceMs);
  let rereading: Promise<void> | undefined;
  const { server, caPem } = endpoint;
  const agents = [endpoint.agent];
  const slots = pLimit(MAX_IN_FLIGHT);
  const closed = AbortSignal.any([closing]);
  setMaxListeners(0, closed);
  closing.addEventListener('abort', () => agents.forEach((agent) => agent.destroy()), { once: true });

  /** Takes new credentials, but not a new server: what the caller has learnt is true of this one only. */
  async function reread(): Promise<void> {
    const fresh = await readKubeconfig(kubeconfigPath, timeouts.silenceMs);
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
