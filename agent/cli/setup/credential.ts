/** The agent's own credential, and the kubeconfigs that setup reads and writes. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type KubeObject, refOf } from '../../api/object.ts';
import { agentAccount, agentGroup, SYSTEM_NAMESPACE } from '../../api/rbac.ts';
import type { KubeClient } from '../../kube/client.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { toYaml } from '../../lib/input/documents.ts';
import { digest } from '../../lib/json.ts';
import { decodeSecretData, encodeSecretData } from '../../site/store/secrets.ts';
import { readIfPresent } from './files.ts';

export interface Credential {
  token: string;
  /** What makes the token valid. A ServiceAccount's token has none. */
  secret?: KubeObject;
}

const TEN_YEARS_S = 10 * 365 * 86_400;
/** The server learns of a new token through a watch. */
const TRIES = 25;
const PAUSE_MS = 200;

/** Only a bootstrap token can come back unchanged from a manifest into an empty datastore, and needs no renewal. */
function tokenSecret(namespace: string, id: string, secret: string): KubeObject {
  return {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: `bootstrap-token-${id}`, namespace: SYSTEM_NAMESPACE },
    type: 'bootstrap.kubernetes.io/token',
    data: encodeSecretData({
      description: `The credential of the pxelet agent of the namespace ${namespace}.`,
      'token-id': id,
      'token-secret': secret,
      'usage-bootstrap-authentication': 'true',
      'auth-extra-groups': agentGroup(namespace),
    }),
  };
}

async function userOf(admin: KubeClient, token: string): Promise<string | undefined> {
  const { status } = await admin.request<{ status: { user?: { username?: string } } }>(
    'POST',
    '/apis/authentication.k8s.io/v1/tokenreviews',
    { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec: { token } },
  );
  return status.user?.username;
}

/** Keeps the cluster's token, or else `held`: setup on a second host must not lock the first one out. */
export async function ensureCredential(
  admin: KubeClient,
  namespace: string,
  held: string | undefined,
): Promise<Credential> {
  const account = agentAccount(namespace).metadata.name;
  if (held && (await userOf(admin, held)) === `system:serviceaccount:${SYSTEM_NAMESPACE}:${account}`) {
    return { token: held };
  }

  const id = digest(['pxelet', namespace]).slice(0, 6);
  const ref = refOf(tokenSecret(namespace, id, ''));
  const live = await admin.get(ref);
  const data = decodeSecretData(live?.data as Record<string, string> | undefined);
  if (live && data['auth-extra-groups'] !== agentGroup(namespace)) {
    throw new Error(`the Secret ${ref.namespace}/${ref.name} is someone else's: choose another --namespace`);
  }
  const kept = held?.startsWith(`${id}.`) ? held.slice(id.length + 1) : undefined;
  const value = data['token-secret'] ?? kept ?? randomBytes(8).toString('hex');
  const [token, secret] = [`${id}.${value}`, tokenSecret(namespace, id, value)];
  const { uid = '' } = (await admin.apply(secret)).metadata;
  for (let tries = 0; tries < TRIES; tries++) {
    if (await userOf(admin, token)) return { token, secret };
    await sleep(PAUSE_MS);
  }

  // This server takes no bootstrap tokens.
  await admin.delete(ref, { uid });
  const { status } = await admin.request<{ status: { token: string } }>(
    'POST',
    `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${account}/token`,
    {
      apiVersion: 'authentication.k8s.io/v1',
      kind: 'TokenRequest',
      spec: { expirationSeconds: TEN_YEARS_S },
    },
  );
  return { token: status.token };
}

const HEADER = '# Made by "pxelet setup", which replaces it as long as this line is here.\n';

/** The site that a bootstrap file enrols. */
export async function siteOf(bootstrapFile: string): Promise<string> {
  const { config, cluster, user } = await loadKubeconfig(bootstrapFile);
  const site = config.getContextObject(config.currentContext)?.namespace;
  if (!site) {
    throw new Error(`${bootstrapFile} names no site as its namespace: make it with "pxelet hub enroll SITE"`);
  }
  if (user.certFile ?? user.keyFile ?? cluster.caFile) {
    throw new Error(`${bootstrapFile} refers to other files: use "kubectl config view --flatten --minify"`);
  }
  return site;
}

/** Nothing for a file that cannot be used. */
export const serverOf = (path: string): Promise<string | undefined> =>
  loadKubeconfig(path).then(
    ({ cluster }) => cluster.server,
    () => undefined,
  );

/** Whether setup may write this file: it is missing, or setup made it. */
export const isOurs = (path: string): boolean => readIfPresent(path)?.toString().startsWith(HEADER) ?? true;

export const tokenIn = (path: string): string | undefined =>
  /^ +token: "?([\w.-]+)/m.exec(readIfPresent(path)?.toString() ?? '')?.[1];

/** Reaches the server as the admin's kubeconfig does, and holds none of its credentials. */
export async function agentKubeconfig(
  adminFile: string,
  caPem: string | undefined,
  namespace: string,
  token: string,
): Promise<string> {
  const { server, tlsServerName, skipTLSVerify, proxyUrl } = (await loadKubeconfig(adminFile)).cluster;
  const cluster = {
    server,
    'certificate-authority-data': caPem && Buffer.from(caPem).toString('base64'),
    'tls-server-name': tlsServerName,
    'insecure-skip-tls-verify': skipTLSVerify || undefined,
    'proxy-url': proxyUrl,
  };
  const name = 'pxelet';
  return (
    HEADER +
    toYaml({
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name, cluster }],
      users: [{ name, user: { token } }],
      contexts: [{ name, context: { cluster: name, user: name, namespace } }],
      'current-context': name,
    })
  );
}
