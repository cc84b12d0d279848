/** What setup does with the admin's kubeconfig, which the agent never gets. */
import { existsSync } from 'node:fs';
import type { Config } from '../../api/config.ts';
import type { KubeObject } from '../../api/object.ts';
import { agentGroup, agentRole, crdRole, drainRole, GRANTED_KINDS, joinRole } from '../../api/rbac.ts';
import { siteCrds } from '../../api/site-crds.ts';
import { connect } from '../../kube/client.ts';
import { ensureCrd } from '../../kube/ensure.ts';
import { messageOf } from '../../lib/errors.ts';
import { toYaml } from '../../lib/input/documents.ts';
import { agentKubeconfig, ensureCredential, isOurs, serverOf, tokenIn } from './credential.ts';
import { type Access, putFile, readIfPresent, type Say } from './files.ts';

const K3S_KUBECONFIG = '/etc/rancher/k3s/k3s.yaml';
const K3S_SERVER = '/var/lib/rancher/k3s/server';

export interface ClusterSetup {
  adminFile: string;
  /** Where setup keeps the agent's kubeconfig. The config may name another, which is the operator's. */
  agentFile: string;
  cluster: Config['cluster'];
  access: Access;
}

/** The kubeconfig of this host's k3s, unless the agent already uses another cluster. */
export async function findAdmin({
  kubeconfig,
}: Config['cluster']): Promise<{ file?: string; whyNot?: string }> {
  if (!existsSync(K3S_KUBECONFIG)) return { whyNot: `there is no ${K3S_KUBECONFIG}` };
  const [present, local] = [kubeconfig && (await serverOf(kubeconfig)), await serverOf(K3S_KUBECONFIG)];
  return present && local && present !== local
    ? { whyNot: `the agent uses ${present} and not this host's k3s` }
    : { file: K3S_KUBECONFIG };
}

export async function setUpCluster(setup: ClusterSetup, say: Say): Promise<void> {
  const ending = new AbortController();
  try {
    await install(setup, ending.signal, say);
  } catch (error) {
    throw new Error(
      `cannot set up the cluster through ${setup.adminFile}: ${messageOf(error)}\n` +
        `Name an admin's --kubeconfig, or add --no-cluster and run setup again once k3s is up.`,
      { cause: error },
    );
  } finally {
    ending.abort();
  }
}

async function install(setup: ClusterSetup, signal: AbortSignal, say: Say): Promise<void> {
  const { adminFile, agentFile, cluster, access } = setup;
  const { namespace, kubeconfig, allowKinds, allowNamespaces } = cluster;
  const admin = await connect(adminFile, signal);
  const roles = [
    ...agentRole(namespace),
    ...joinRole(namespace),
    ...drainRole(namespace),
    ...crdRole(namespace),
  ];
  for (const object of roles) await admin.apply(object);
  for (const crd of siteCrds()) await ensureCrd(admin, crd);
  say(`${admin.server} has the CRDs, the namespace ${namespace} and the agent's roles`);

  const ungranted = [...allowKinds.filter((kind) => !GRANTED_KINDS.includes(kind)), ...allowNamespaces];
  if (ungranted.length) {
    say(
      `The allow lists go beyond those roles (${ungranted.join(', ')}): grant the rest to the group ${agentGroup(namespace)}`,
    );
  }
  if (kubeconfig !== agentFile || !isOurs(agentFile)) {
    return say(`Kept your own ${kubeconfig}: the roles are bound to the group ${agentGroup(namespace)}`);
  }

  const { token, secret } = await ensureCredential(admin, namespace, tokenIn(agentFile));
  if (putFile(agentFile, await agentKubeconfig(adminFile, admin.caPem, namespace, token), access)) {
    say(`Wrote the agent's own credential to ${agentFile}`);
  }
  // The token comes last, so that it never works before all of the roles exist.
  const file = secret && leaveForK3s(admin.caPem, namespace, [...roles, secret]);
  say(
    file
      ? `If k3s comes back empty, it restores the credential and the roles from ${file}`
      : 'If the cluster comes back empty, run setup again',
  );
}

/** k3s applies this folder at every start. The CRDs stay out of it, or a restart would undo an upgrade. */
function leaveForK3s(
  caPem: string | undefined,
  namespace: string,
  objects: KubeObject[],
): string | undefined {
  const folder = `${K3S_SERVER}/manifests`;
  // The admin's kubeconfig may be for another cluster than this host's.
  if (!existsSync(folder) || readIfPresent(`${K3S_SERVER}/tls/server-ca.crt`)?.toString() !== caPem) return;
  const file = `${folder}/pxelet-${namespace}.yaml`;
  putFile(file, `# Made by "pxelet setup".\n${objects.map(toYaml).join('---\n')}`, { mode: 0o600 });
  return file;
}
