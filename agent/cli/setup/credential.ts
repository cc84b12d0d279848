/**
 * The agent's own credential. A bootstrap token is the one kind that a manifest can bring back
 * unchanged into an empty datastore, and that needs no renewal at a site where nobody is.
 */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type KubeObject, refOf } from '../../api/object.ts';
import { agentAccount, agentGroup, SYSTEM_NAMESPACE } from '../../api/rbac.ts';
import type { KubeClient } from '../../kube/client.ts';
import { digest } from '../../lib/json.ts';
import { decodeSecretData, encodeSecretData } from '../../site/store/secrets.ts';

export interface Credential {
  token: string;
  /** What makes the token valid. A ServiceAccount's token has none. */
  secret?: KubeObject;
}

const TEN_YEARS_S = 10 * 365 * 86_400;
/** The server learns of a new token through a watch. */
const TRIES = 25;
const PAUSE_MS = 200;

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
