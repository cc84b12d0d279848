import { existsSync, readFileSync } from 'node:fs';
import type { Agent, OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { delimiter, dirname, resolve } from 'node:path';
import type * as Library from '@kubernetes/client-node/dist/config.js';
import type { Cluster, User } from '@kubernetes/client-node/dist/config_types.js';
import { parse } from 'yaml';
import { messageOf } from '../lib/errors.ts';
import { proxySetting } from '../lib/proxy.ts';
import { ConnectionError } from './errors.ts';
import { POD_CREDENTIAL, podEntries } from './pod.ts';

/** Where a kubeconfig points, and as whom. */
export interface Endpoint {
  server: string;
  caPem: string | undefined;
  /** Holds the TLS identity, the proxy and the sockets. */
  agent: Agent;
  headers: OutgoingHttpHeaders;
  auth: string | undefined;
}

/**
 * Node probes an idle socket every second unless told otherwise, which a metered link pays for. Heartbeats and
 * bookmarks come once a minute, so a link that works is never probed.
 */
export const KEEP_ALIVE_MS = 75_000;

// The package's own entry point would also load its informers, WebSockets and tar.
const library = (): Promise<typeof Library> => import('@kubernetes/client-node/dist/config.js');

export interface Kubeconfig {
  config: Library.KubeConfig;
  /** Those of the current context. */
  cluster: Cluster;
  user: User;
  /** That user's fields as they are written. client-node knows only some of them. */
  userFields: UserFields;
}

type Fields = Record<string, unknown>;

interface UserFields extends Fields {
  tokenFile?: string;
  'as-uid'?: string;
  'as-groups'?: string[];
  'as-user-extra'?: Record<string, string[]>;
}

const PATH_FIELDS = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];

/** kubectl finds a relative path, or a plugin's, beside the file that names it. */
function withAbsolutePaths(fields: Fields, file: string): Fields {
  const absolute = (path: string): string => resolve(dirname(file), path);
  for (const key of PATH_FIELDS) if (fields[key]) fields[key] = absolute(fields[key] as string);
  const plugin = fields.exec as Plugin | null | undefined;
  if (plugin?.command?.includes('/')) plugin.command = absolute(plugin.command);
  return fields;
}

/**
 * The current context alone, as kubectl picks it: of a list of files, those that are missing are skipped, and the first
 * that defines a name wins. client-node refuses a name that repeats, and a faulty entry that is not even in use.
 */
function currentEntries(path: string): Record<'context' | 'cluster' | 'user', Fields | undefined> {
  const present = existsSync(path) ? [] : path.split(delimiter).filter((file) => existsSync(file));
  const files = (present.length > 0 ? present : [path]).map((file) => ({
    file,
    content: (parse(readFileSync(file, 'utf8'), { merge: true, logLevel: 'error' }) ?? {}) as Fields,
  }));
  function find(kind: string, wanted: unknown): Fields | undefined {
    for (const { file, content } of files) {
      const entry = ((content[`${kind}s`] ?? []) as Fields[]).find(({ name }) => name === wanted);
      if (entry) return withAbsolutePaths((entry[kind] ?? {}) as Fields, file);
    }
    return undefined;
  }
  const context = find('context', files.map(({ content }) => content['current-context']).find(Boolean));
  return {
    context,
    cluster: context && find('cluster', context.cluster),
    user: context && find('user', context.user),
  };
}

/** Parses the file, or a list of files as in `$KUBECONFIG`, and runs no credential plugin. */
export async function loadKubeconfig(path: string): Promise<Kubeconfig> {
  const { KubeConfig } = await library();
  try {
    const config = new KubeConfig();
    const [entries, name] = [path === POD_CREDENTIAL ? podEntries() : currentEntries(path), 'current'];
    config.loadFromString(
      JSON.stringify({
        'current-context': name,
        contexts: [{ name, context: { ...entries.context, cluster: name, user: name } }],
        clusters: entries.cluster && [{ name, cluster: entries.cluster }],
        users: entries.user && [{ name, user: entries.user }],
      }),
    );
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
    return { config, cluster, user, userFields: entries.user ?? {} };
  } catch (error) {
    throw unusable(path, error);
  }
}

/** `server` takes the place of the kubeconfig's own, and is reached by the same proxy, if any. */
export async function readKubeconfig(path: string, timeoutMs: number, server?: string): Promise<Endpoint> {
  const { config, cluster, user, userFields } = await loadKubeconfig(path);
  const { bufferFromFileOrString } = await library();
  try {
    useProxyVariables(cluster);
    const caPem = bufferFromFileOrString(cluster.caFile, cluster.caData)?.toString();
    const isVerified = caPem !== undefined && !cluster.skipTLSVerify;
    if (server !== undefined && server !== cluster.server) {
      if (!isVerified)
        throw new Error(`it does not check certificates against a CA, so ${server} is not tried`);
      Object.assign(cluster, { server });
    }
    preparePlugin(cluster, user);
    const options: RequestOptions = { headers: headersOf(userFields) };
    await withinPluginTime(config.applyToHTTPSOptions(options), timeoutMs);
    return {
      server: cluster.server,
      caPem,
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

export const isLoopback = ({ hostname }: URL): boolean => /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);

/** client-node reads only `proxy-url`. kubectl falls back on the environment, but never for loopback. */
function useProxyVariables(cluster: Cluster): void {
  const url = new URL(cluster.server);
  if (cluster.proxyUrl || isLoopback(url)) return;
  Object.assign(cluster, { proxyUrl: proxySetting(url, process.env) });
}

interface Plugin {
  command?: string;
  apiVersion?: string;
  env?: { name: string; value: string }[] | null;
  provideClusterInfo?: boolean;
}

/** kubectl tells the plugin which answer it wants. */
function preparePlugin({ server, caData }: Cluster, user: User): void {
  const plugin = user.exec as Plugin | null | undefined;
  if (!plugin) return;
  const cluster = plugin.provideClusterInfo ? { server, 'certificate-authority-data': caData } : undefined;
  const info = {
    apiVersion: plugin.apiVersion,
    kind: 'ExecCredential',
    spec: { interactive: false, cluster },
  };
  plugin.env = [...(plugin.env ?? []), { name: 'KUBERNETES_EXEC_INFO', value: JSON.stringify(info) }];
}

/** Keeps only the first line: the rest of a YAML error quotes the file, with its credentials. */
function unusable(path: string, error: unknown): ConnectionError {
  return new ConnectionError(`cannot use the kubeconfig ${path}: ${messageOf(error).split('\n')[0]}`);
}

/** Without these, client-node would connect as nobody, or as a different user than the kubeconfig names. */
function headersOf(user: UserFields): OutgoingHttpHeaders {
  const extras = Object.entries(user['as-user-extra'] ?? {});
  const headers: [string, string | string[] | undefined][] = [
    ['Authorization', user.tokenFile && `Bearer ${readFileSync(user.tokenFile, 'utf8').trim()}`],
    ['Impersonate-Uid', user['as-uid']],
    ['Impersonate-Group', user['as-groups']],
    ...extras.map(([key, values]): [string, string[]] => [
      `Impersonate-Extra-${encodeURIComponent(key)}`,
      values,
    ]),
  ];
  return Object.fromEntries(headers.filter(([, value]) => value?.length));
}

function withinPluginTime(authenticating: Promise<void>, timeoutMs: number): Promise<void> {
  return new Promise((done, fail) => {
    const giveUp = (): void =>
      fail(new Error(`its credential plugin gave no answer within ${timeoutMs / 1000} s`));
    const timer = setTimeout(giveUp, timeoutMs);
    void authenticating.then(done, fail).finally(() => clearTimeout(timer));
  });
}
