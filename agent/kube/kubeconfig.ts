import { readFileSync } from 'node:fs';
import type { Agent, OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { dirname, resolve } from 'node:path';
import type * as Library from '@kubernetes/client-node/dist/config.js';
import type { Cluster, User } from '@kubernetes/client-node/dist/config_types.js';
import { parse } from 'yaml';
import { messageOf } from '../lib/errors.ts';
import { proxySetting } from '../lib/proxy.ts';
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

// The package's own entry point would also load its informers, WebSockets and tar.
const library = (): Promise<typeof Library> => import('@kubernetes/client-node/dist/config.js');

export interface Kubeconfig {
  config: Library.KubeConfig;
  /** Those of the current context. */
  cluster: Cluster;
  user: User;
}

/** Parses the file, and runs no credential plugin. */
export async function loadKubeconfig(path: string): Promise<Kubeconfig> {
  const { KubeConfig } = await library();
  try {
    const config = new KubeConfig();
    config.loadFromFile(path);
    const cluster = config.getCurrentCluster();
    if (!cluster) throw new Error('its current-context names no cluster');
    // Plain HTTP is how "kubectl proxy" is reached. It needs no user, and has no certificate to verify.
    const isPlain = cluster.server.startsWith('http:');
    if (isPlain) Object.assign(cluster, { skipTLSVerify: true });
    const user = config.getCurrentUser() ?? (isPlain ? { name: '' } : undefined);
    if (!user) throw new Error('its current-context names no user');
    if (!/^https?:\/\//.test(cluster.server) || !URL.canParse(cluster.server)) {
      throw new Error('its server is not a URL such as https://192.0.2.1:6443');
    }
    return { config, cluster, user };
  } catch (error) {
    throw unusable(path, error);
  }
}

export async function readKubeconfig(path: string, timeoutMs: number): Promise<Endpoint> {
  const { config, cluster, user } = await loadKubeconfig(path);
  const { bufferFromFileOrString } = await library();
  try {
    useProxyVariables(cluster);
    preparePlugin(path, cluster, user);
    const token = tokenFromFile(path, user.name);
    const options: RequestOptions = { headers: token ? { Authorization: `Bearer ${token}` } : {} };
    await withinPluginTime(config.applyToHTTPSOptions(options), timeoutMs);
    return {
      server: cluster.server,
      caPem: bufferFromFileOrString(cluster.caFile, cluster.caData)?.toString(),
      agent: Object.assign(options.agent as Agent, {
        keepAlive: true,
        keepAliveMsecs: KEEP_ALIVE_MS,
        // It has one server and one identity. Node would spell out the certificates for every request.
        getName: () => cluster.server,
      }),
      headers: options.headers as OutgoingHttpHeaders,
      auth: options.auth ?? undefined,
    };
  } catch (error) {
    throw unusable(path, error);
  }
}

/** client-node reads only `proxy-url`. kubectl falls back on the environment, but never for loopback. */
function useProxyVariables(cluster: Cluster): void {
  const url = new URL(cluster.server);
  if (cluster.proxyUrl || /^(localhost|127\.[\d.]+|\[::1\])$/.test(url.hostname)) return;
  Object.assign(cluster, { proxyUrl: proxySetting(url, process.env) });
}

interface Plugin {
  command?: string;
  apiVersion?: string;
  env?: { name: string; value: string }[] | null;
  provideClusterInfo?: boolean;
}

/** kubectl finds a relative command beside the kubeconfig, and tells the plugin which answer it wants. */
function preparePlugin(path: string, { server, caData }: Cluster, user: User): void {
  const plugin = user.exec as Plugin | null | undefined;
  if (!plugin) return;
  if (plugin.command?.includes('/')) plugin.command = resolve(dirname(path), plugin.command);
  const cluster = plugin.provideClusterInfo ? { server, 'certificate-authority-data': caData } : undefined;
  const info = {
    apiVersion: plugin.apiVersion,
    kind: 'ExecCredential',
    spec: { interactive: false, cluster },
  };
  plugin.env = [...(plugin.env ?? []), { name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }];
}

/** A YAML error goes on to quote the file, credentials and all. */
function unusable(path: string, error: unknown): ConnectionError {
  return new ConnectionError(`cannot use the kubeconfig ${path}: ${messageOf(error).split('\n')[0]}`);
}

/** client-node does not know kubectl's `tokenFile`, and would connect as nobody. */
function tokenFromFile(path: string, userName: string): string | undefined {
  const text = readFileSync(path, 'utf8');
  if (!text.includes('tokenFile')) return undefined;
  const { users } = parse(text) as { users: { name: string; user?: { tokenFile?: string } }[] };
  const file = users.find(({ name }) => name === userName)?.user?.tokenFile;
  return file && readFileSync(resolve(dirname(path), file), 'utf8').trim();
}

function withinPluginTime(authenticating: Promise<void>, timeoutMs: number): Promise<void> {
  return new Promise((done, fail) => {
    const giveUp = (): void =>
      fail(new Error(`its credential plugin gave no answer within ${timeoutMs / 1000} s`));
    const timer = setTimeout(giveUp, timeoutMs);
    void authenticating.then(done, fail).finally(() => clearTimeout(timer));
  });
}
