/** Credentials with the agent's own rights and no more. */
import { agentGroup, agentRole, crdRole, drainRole, joinRole } from '../../agent/api/rbac.ts';
import type { ApiServer } from './apiserver.ts';

const ROLES = { agent: agentRole, join: joinRole, drain: drainRole, crds: crdRole };

type Server = Pick<ApiServer, 'kubectl' | 'kubeconfigFor'>;

export type RoleName = keyof typeof ROLES;
export const ALL_ROLES = Object.keys(ROLES) as RoleName[];

/** The name under which the audit log has that agent's requests. */
export const agentUser = (namespace = 'pxelet') => `agent-${namespace}`;

/** Makes the namespace and the roles. Call it again for a server that has come back empty. */
export async function grantRoles(
  server: Server,
  namespace = 'pxelet',
  roles: RoleName[] = ['agent', 'join', 'crds'],
): Promise<void> {
  const items = roles.flatMap((role) => ROLES[role](namespace));
  await server.kubectl(
    ['apply', '--server-side', '--validate=false', '-f', '-'],
    JSON.stringify({ apiVersion: 'v1', kind: 'List', items }),
  );
}

/** Grants the roles, and gives the path of a kubeconfig that has them. */
export async function agentKubeconfig(server: Server, namespace = 'pxelet', roles?: RoleName[]) {
  await grantRoles(server, namespace, roles);
  return server.kubeconfigFor(agentUser(namespace), [agentGroup(namespace)]);
}
