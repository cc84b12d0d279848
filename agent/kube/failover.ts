/** Chooses among the API servers of one cluster, and notices when the chosen one fails while another works. */
import { isIP, isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { LIMITS } from '../api/limits.ts';
import { messageOf } from '../lib/errors.ts';
import { sleep } from '../lib/wait.ts';
import { connect, type KubeClient } from './client.ts';
import { ApiError, ConnectionError, isKindNotServed, isStatus } from './errors.ts';
import { isLoopback } from './kubeconfig.ts';

export interface Failover {
  /** Gives `named`, the kubeconfig's own client, or a client of another server if that answers first. */
  choose(named: KubeClient, signal: AbortSignal): Promise<KubeClient>;
  /** Runs until the signal aborts. Rejects when `server` has stopped answering and another answers. */
  guard(server: string, signal: AbortSignal): Promise<void>;
}

/** How long the kubeconfig's server is the only one asked. */
const HEAD_START_MS = 1000;
/** A watch stays open and silent when its server loses power or its etcd, so the server is polled. */
const CHECK_EVERY_MS = 3000;
const PATIENCE_MS = 3000;

/**
 * `addresses` gives the servers' IP addresses as they are known now. `probePath` names an object that the credential
 * may get, whether it exists or not. Only a server whose etcd has a quorum can answer that.
 */
export function createFailover(kubeconfig: string, addresses: () => string[], probePath: string): Failover {
  let namedServer: string | undefined;

  function serversBeside(server: string): string[] {
    const named = namedServer ?? server;
    const urls = addresses()
      .filter((address) => isIP(address) && !isSameHost(named, address))
      .slice(0, LIMITS.apiServers)
      .map((address) => withHost(named, address));
    return [...new Set([named, ...urls])].filter((url) => new URL(url).host !== new URL(server).host);
  }

  async function probe(client: KubeClient): Promise<string> {
    await client.request('GET', probePath).catch((error: unknown) => {
      if (!isStatus(error, 404) || isKindNotServed(error)) throw error;
    });
    return client.server;
  }

  /** The others are asked when `first` has failed or had its time. Rejects with each server's error, in order. */
  async function firstToAnswer(
    first: KubeClient,
    others: string[],
    headStartMs: number,
    signal: AbortSignal,
  ): Promise<string> {
    const race = new AbortController();
    const end = (): void => race.abort();
    signal.addEventListener('abort', end);
    const preferred = probe(first);
    const turn = Promise.race([preferred, sleep(headStartMs, race.signal)]).catch(() => undefined);
    const fallbacks = others.map(async (server) => {
      if (await turn) return preferred;
      return probe(await connect(kubeconfig, race.signal, undefined, server));
    });
    try {
      return await Promise.any([preferred, ...fallbacks]);
    } finally {
      signal.removeEventListener('abort', end);
      end();
    }
  }

  return {
    async choose(named, signal) {
      namedServer = named.server;
      const others = serversBeside(named.server);
      if (others.length === 0) return named;
      const server = await firstToAnswer(named, others, HEAD_START_MS, signal).catch(
        ({ errors }: AggregateError) => {
          // A refusal is for the session to deal with, as it would with a single server.
          const refusing = errors.findIndex((error) => error instanceof ApiError && error.status < 500);
          if (refusing < 0) throw new ConnectionError([...new Set(errors.map(messageOf))].join('; '));
          return [named.server, ...others][refusing];
        },
      );
      return server === named.server ? named : connect(kubeconfig, signal, undefined, server);
    },

    async guard(server, signal) {
      // It has its own connection, so that a check never waits behind the session's requests.
      let checker: KubeClient | undefined;
      while (!signal.aborted) {
        await sleep(CHECK_EVERY_MS, signal);
        const others = serversBeside(server);
        if (others.length === 0 || signal.aborted) continue;
        checker ??= await connect(kubeconfig, signal, undefined, server);
        const answering = await firstToAnswer(checker, others, PATIENCE_MS, signal).catch(() => server);
        if (answering !== server)
          throw new ConnectionError(`${server} has stopped answering, and ${answering} answers`);
      }
    },
  };
}

function withHost(server: string, address: string): string {
  const url = new URL(server);
  url.hostname = isIPv6(address) ? `[${address}]` : address;
  return url.href.replace(/\/$/, '');
}

/** On a server's own box, the kubeconfig names loopback and the Node another address of the same API server. */
function isSameHost(server: string, address: string): boolean {
  if (!isLoopback(new URL(server))) return false;
  return Object.values(networkInterfaces()).some((entries) =>
    entries?.some((own) => own.address === address),
  );
}
