import type { Agent, OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { messageOf } from '../base/errors.ts';
import { ConnectionError } from './errors.ts';

/** Where a kubeconfig points, and as whom. */
export interface Endpoint {
  server: string;
  caPem: string | undefined;
  /** Holds the TLS identity, the proxy and the sockets. */
  agent: Agent;
  headers: OutgoingHttpHeaders;
  auth: string | undefined;
}

/** Node probes an idle socket every second unless told otherwise, which a metered link pays for. */
export const KEEP_ALIVE_MS = 60_000;

export async function readKubeconfig(path: string): Promise<Endpoint> {
  // The package's own entry point would also load its informers, WebSockets and tar.
  const { KubeConfig, bufferFromFileOrString } = await import('@kubernetes/client-node/dist/config.js');
  try {
    const config = new KubeConfig();
    config.loadFromFile(path);
    const cluster = config.getCurrentCluster();
    if (!cluster) throw new Error('its current-context names no cluster');
    if (!config.getCurrentUser()) throw new Error('its current-context names no user');
    if (!/^https?:\/\//.test(cluster.server) || !URL.canParse(cluster.server)) {
      throw new Error('its server is not a URL such as https://192.0.2.1:6443');
    }
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    return {
      server: cluster.server,
      caPem: bufferFromFileOrString(cluster.caFile, cluster.caData)?.toString(),
      agent: Object.assign(options.agent as Agent, { keepAlive: true, keepAliveMsecs: KEEP_ALIVE_MS }),
      headers: options.headers as OutgoingHttpHeaders,
      auth: options.auth ?? undefined,
    };
  } catch (error) {
    // A YAML error goes on to quote the file, credentials and all.
    throw new ConnectionError(`cannot use the kubeconfig ${path}: ${messageOf(error).split('\n')[0]}`);
  }
}
