import { randomBytes } from 'node:crypto';
import { actionCrd, actionPolicy } from '../api/action.ts';
import { bootstrapAccountOf, type SiteIdentity } from '../api/enrolment.ts';
import { fleetCrd } from '../api/fleet.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import { operationLogCrd } from '../api/operation-log.ts';
import { questionCrd } from '../api/question.ts';
import { rolloutCrd } from '../api/rollout.ts';
import { siteCrds } from '../api/site-crds.ts';
import type { KubeClient } from '../kube/client.ts';
import { ensureCrd, ensureNamespace } from '../kube/ensure.ts';
import { ignoring } from '../kube/errors.ts';
import { NAMESPACES } from '../kube/kinds.ts';
import {
  enrolledIdentity,
  enrolmentObjects,
  peopleRoles,
  SECRET_ROLES,
  secretWriterBinding,
  siteBindingRef,
  siteRoles,
} from './rbac.ts';
import { annotationsOf, checkSiteVars, type SiteVars, siteVarsOf } from './site-vars.ts';

export const hubCrds = (): KubeObject[] => [
  ...siteCrds(),
  fleetCrd(),
  rolloutCrd(),
  operationLogCrd(),
  questionCrd(),
  actionCrd(),
];

/** Installs what all sites share: the CRDs, the roles and the admission policy. */
export async function installHub(client: KubeClient): Promise<void> {
  for (const crd of hubCrds()) await ensureCrd(client, crd);
  for (const role of [...siteRoles(), ...peopleRoles()]) await client.apply(role);
  // Kubernetes has these kinds since 1.30.
  for (const object of actionPolicy()) if (await client.resource(object)) await client.apply(object);
  await completeEnrolments(client);
}

/** Adds the binding that lets rollouts copy Secrets to a site, which enrolments by an earlier release lack. */
async function completeEnrolments(client: KubeClient): Promise<void> {
  const { apiVersion, kind, name: enrolment } = siteBindingRef('');
  async function namespacesWith(name: string): Promise<string[]> {
    const fieldSelector = `metadata.name=${name}`;
    const { items } = await client.list({ apiVersion, kind, fieldSelector, metadataOnly: true });
    return items.flatMap(({ metadata }) => metadata.namespace ?? []);
  }
  const complete = new Set(await namespacesWith(SECRET_ROLES.write));
  for (const site of await namespacesWith(enrolment)) {
    if (complete.has(site)) continue;
    // The hub refuses it if the namespace is being deleted.
    await client.apply(secretWriterBinding(site)).catch(ignoring(403, 404));
  }
}

/** A site that is enrolled already keeps its identity, so its certificate goes on working. */
export async function enrollSite(
  client: KubeClient,
  site: string,
  labels?: Record<string, string>,
  vars?: SiteVars,
): Promise<SiteIdentity> {
  await ensureNamespace(client, site);
  const namespace = await client.get({ ...NAMESPACES, name: site });
  if (!namespace) throw new Error(`not permitted to create the namespace ${site}: enrol as an administrator`);
  if (namespace.metadata.deletionTimestamp)
    throw new Error(
      `the namespace ${site} is being deleted: wait until that has finished, and enrol the site again`,
    );
  if (vars) checkSiteVars({ ...siteVarsOf(namespace.metadata), ...vars });
  // In one write, so that no rollout selects the site before it has its vars.
  const metadata = { labels, annotations: vars && annotationsOf(vars) };
  if (labels ?? vars) await client.mergePatch(refOf(namespace), { metadata });
  const identity = (await enrolledIdentity(client, site)) ?? { site, id: randomBytes(8).toString('hex') };
  for (const object of enrolmentObjects(identity, namespace.metadata.uid)) await client.apply(object);
  return identity;
}

/** The hub does not store the token. It is valid until it expires, or its service account is deleted. */
export async function issueBootstrap(
  client: KubeClient,
  identity: SiteIdentity,
  {
    server,
    ttlMs,
    account = bootstrapAccountOf(identity),
  }: { server: string; ttlMs: number; account?: string },
): Promise<{ kubeconfig: object; expiresAt: string }> {
  const { site } = identity;
  const { status } = await client.request<{ status: { token: string; expirationTimestamp: string } }>(
    'POST',
    `/api/v1/namespaces/${site}/serviceaccounts/${account}/token`,
    { spec: { expirationSeconds: Math.ceil(ttlMs / 1000) } },
  );
  const trust = client.caPem && {
    'certificate-authority-data': Buffer.from(client.caPem).toString('base64'),
  };
  return {
    expiresAt: status.expirationTimestamp,
    kubeconfig: {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'hub', cluster: { server, ...trust } }],
      users: [{ name: 'bootstrap', user: { token: status.token } }],
      contexts: [{ name: site, context: { cluster: 'hub', user: 'bootstrap', namespace: site } }],
      'current-context': site,
    },
  };
}
