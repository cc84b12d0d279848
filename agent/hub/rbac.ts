/** What a site may do at the hub, what people may, and what "hub run" may. */
import { bootstrapAccountOf, CSR_GROUP, parseSiteUser, SIGNER, userOf } from '../api/enrolment.ts';
import type { SiteIdentity } from '../api/enrolment.ts';
import { CONTROLLER_LEASE, LEASE_NAME } from '../api/lease.ts';
import { GROUP } from '../api/names.ts';
import type { KubeObject, ObjectRef } from '../api/object.ts';
import { MANAGE, RBAC, READ, type Rule, rule, SYSTEM_NAMESPACE } from '../api/rbac.ts';
import type { KubeClient } from '../kube/client.ts';

const RBAC_V1 = `${RBAC}/v1`;
const SITE_ROLE = 'pxelet-site';
const SITE_CLUSTER_ROLE = 'pxelet-site-cluster';
const CONTROLLER = 'pxelet-hub';
const CONTROLLER_ACCOUNT = { name: CONTROLLER, namespace: SYSTEM_NAMESPACE };
const CONTROLLER_SUBJECTS = [{ kind: 'ServiceAccount', ...CONTROLLER_ACCOUNT }];

/** "hub run" can access Secrets only in the namespaces where one of these roles is bound to it. */
export const SECRET_ROLES = { read: 'pxelet-hub-read-secrets', write: 'pxelet-hub-write-secrets' };

export const secretWriterBinding = (site: string): KubeObject =>
  binding({ ...siteBindingRef(site), name: SECRET_ROLES.write }, SECRET_ROLES.write, CONTROLLER_SUBJECTS);

export const commandToBind = (role: string, namespace: string): string =>
  `kubectl -n ${namespace} create rolebinding ${role} --clusterrole ${role} --serviceaccount ${SYSTEM_NAMESPACE}:${CONTROLLER}`;

const clusterRole = (name: string, rules: Rule[]): KubeObject => ({
  apiVersion: RBAC_V1,
  kind: 'ClusterRole',
  metadata: { name },
  rules,
});

const binding = (
  { apiVersion, kind, ...metadata }: ObjectRef,
  role: string,
  subjects: object[],
): KubeObject => ({
  apiVersion,
  kind,
  metadata,
  roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name: role },
  subjects,
});

/** Shared by all sites. The first is bound within a site's namespace, the second across the cluster. */
export function siteRoles(): KubeObject[] {
  return [
    clusterRole(SITE_ROLE, [
      rule(GROUP, ['pxes'], [...READ, 'create', 'update', 'patch', 'delete']),
      rule(GROUP, ['pxes/status'], ['patch']),
      rule(GROUP, ['pxemachines'], MANAGE),
      rule(GROUP, ['pxeoperationlogs'], ['list', 'create', 'patch']),
      rule(GROUP, ['pxequestions'], ['list', 'patch', 'delete']),
      rule('', ['secrets'], READ),
      rule('coordination.k8s.io', ['leases'], ['create']),
      rule('coordination.k8s.io', ['leases'], ['get', 'update', 'patch'], [LEASE_NAME]),
      // RBAC treats a Namespace as being in itself, so this grants access to the site's own only.
      rule('', ['namespaces'], ['get']),
    ]),
    clusterRole(SITE_CLUSTER_ROLE, [
      rule('apiextensions.k8s.io', ['customresourcedefinitions'], ['get'], [`pxes.${GROUP}`]),
      // Without "list", a site finds only its own requests: they are named after their keys.
      rule(CSR_GROUP, ['certificatesigningrequests'], ['create', 'get']),
    ]),
  ];
}

/**
 * RBAC cannot narrow a write to some fields. So an operator may write no PXE and no rollout, and instead creates a
 * PXEAction, which "hub run" carries out.
 */
export function peopleRoles(): KubeObject[] {
  const viewing = [
    rule(GROUP, ['pxes', 'pxemachines', 'pxerollouts', 'pxefleets', 'pxeoperationlogs', 'pxeactions'], READ),
    // A question, as "logs" asks it, changes nothing at the site.
    rule(GROUP, ['pxequestions'], ['create', 'get', 'delete']),
    rule('', ['namespaces'], READ),
    rule('coordination.k8s.io', ['leases'], READ, [LEASE_NAME, CONTROLLER_LEASE.name]),
    rule(RBAC, ['rolebindings'], READ, [SITE_ROLE]),
  ];
  return [
    clusterRole('pxelet-viewer', viewing),
    clusterRole('pxelet-operator', [...viewing, rule(GROUP, ['pxeactions'], ['create'])]),
  ];
}

/** This binding is the record of the enrolment. */
export const siteBindingRef = (site: string): ObjectRef => ({
  apiVersion: RBAC_V1,
  kind: 'RoleBinding',
  name: SITE_ROLE,
  namespace: site,
});

export const siteClusterBindingRef = (site: string): ObjectRef => ({
  apiVersion: RBAC_V1,
  kind: 'ClusterRoleBinding',
  name: `${SITE_ROLE}:${site}`,
});

export const bootstrapAccountRef = (identity: SiteIdentity): ObjectRef => ({
  apiVersion: 'v1',
  kind: 'ServiceAccount',
  name: bootstrapAccountOf(identity),
  namespace: identity.site,
});

/** The objects of one enrolment. Deleting the namespace deletes them. */
export function enrolmentObjects(identity: SiteIdentity, namespaceUid: string | undefined): KubeObject[] {
  const { site } = identity;
  const user = { apiGroup: RBAC, kind: 'User', name: userOf(identity) };
  const { apiVersion, kind, ...account } = bootstrapAccountRef(identity);
  const wide = binding(siteClusterBindingRef(site), SITE_CLUSTER_ROLE, [user, { kind, ...account }]);
  const ownerReferences = [{ apiVersion: 'v1', kind: 'Namespace', name: site, uid: namespaceUid }];
  Object.assign(wide.metadata, { ownerReferences });
  return [
    binding(siteBindingRef(site), SITE_ROLE, [user]),
    { apiVersion, kind, metadata: account },
    wide,
    secretWriterBinding(site),
  ];
}

/** Undefined if the site was never enrolled, or has been revoked. */
export async function enrolledIdentity(client: KubeClient, site: string): Promise<SiteIdentity | undefined> {
  const subjects = (await client.get(siteBindingRef(site)))?.subjects as { name: string }[] | undefined;
  return subjects?.map(({ name }) => parseSiteUser(name)).find((identity) => identity?.site === site);
}

/** For "hub run". */
export function controllerRbac(): KubeObject[] {
  return [
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: CONTROLLER_ACCOUNT },
    clusterRole(SECRET_ROLES.read, [rule('', ['secrets'], ['get'])]),
    clusterRole(SECRET_ROLES.write, [rule('', ['secrets'], ['get', 'create', 'patch'])]),
    clusterRole(CONTROLLER, [
      rule(GROUP, ['pxes'], [...READ, 'create', 'update', 'patch']),
      rule('apiextensions.k8s.io', ['customresourcedefinitions'], ['get'], [`pxes.${GROUP}`]),
      rule(GROUP, ['pxerollouts'], [...READ, 'patch']),
      rule(GROUP, ['pxerollouts/status'], ['update', 'patch']),
      rule(GROUP, ['pxeactions'], [...READ, 'delete']),
      rule(GROUP, ['pxeactions/status'], ['update']),
      rule('', ['events'], ['create']),
      rule(GROUP, ['pxemachines', 'pxeoperationlogs', 'pxequestions'], READ),
      rule(GROUP, ['pxefleets'], [...READ, 'create', 'update', 'delete']),
      rule('coordination.k8s.io', ['leases'], READ, [LEASE_NAME]),
      rule('coordination.k8s.io', ['leases'], ['create']),
      rule('coordination.k8s.io', ['leases'], ['get', 'update'], [CONTROLLER_LEASE.name]),
      rule('', ['namespaces'], READ),
      rule(RBAC, ['rolebindings'], READ, [SITE_ROLE]),
      rule('authentication.k8s.io', ['tokenreviews'], ['create']),
      rule('authorization.k8s.io', ['subjectaccessreviews'], ['create']),
      rule(CSR_GROUP, ['certificatesigningrequests'], READ),
      rule(CSR_GROUP, ['certificatesigningrequests/approval'], ['update']),
      rule(CSR_GROUP, ['signers'], ['approve'], [SIGNER]),
    ]),
    binding(
      { apiVersion: RBAC_V1, kind: 'ClusterRoleBinding', name: CONTROLLER },
      CONTROLLER,
      CONTROLLER_SUBJECTS,
    ),
  ];
}
