/** The credential on a stick from `pxelet media`: a bootstrap token that is traded for one certificate only. */
import { type Csr, CSR_KIND, SIGNER, type SiteIdentity, stickAccountOf } from '../api/enrolment.ts';
import { leaseRef } from '../api/lease.ts';
import type { ObjectRef } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import { bootstrapAccountRef, siteClusterBindingRef } from './rbac.ts';

export const stickRefs = (identity: SiteIdentity): [account: ObjectRef, binding: ObjectRef] => {
  const binding = siteClusterBindingRef(identity.site);
  return [
    { ...bootstrapAccountRef(identity), name: stickAccountOf(identity) },
    { ...binding, name: `${binding.name}:stick` },
  ];
};

/** Gives the stick's service account the rights of the site's ordinary one. */
export async function admitStick(client: KubeClient, identity: SiteIdentity): Promise<void> {
  const usual = await client.get(siteClusterBindingRef(identity.site));
  if (!usual) throw new Error(`the enrolment is incomplete: run "pxelet hub enroll ${identity.site}" again`);
  const [{ apiVersion, kind, ...account }, { name, ...binding }] = stickRefs(identity);
  await client.apply({ apiVersion, kind, metadata: account });
  // Like the site's own binding, it is deleted with the namespace.
  const { ownerReferences } = usual.metadata as { ownerReferences?: object[] };
  const metadata = { name, ownerReferences };
  await client.apply({
    ...binding,
    metadata,
    roleRef: usual.roleRef,
    subjects: [{ kind, ...account }],
  });
}

/**
 * Whether a stick asks for a second certificate. The evidence is the first request, which Kubernetes keeps for an hour,
 * or the site's Lease. So a box that lost power before it stored its key can try again an hour later.
 */
export async function isSpentStick(client: KubeClient, csr: Csr, identity: SiteIdentity): Promise<boolean> {
  const { username } = csr.spec;
  if (!username?.endsWith(`:${stickAccountOf(identity)}`)) return false;
  if (await client.get(leaseRef(identity.site))) return true;
  const { items } = await client.list({ ...CSR_KIND, fieldSelector: `spec.signerName=${SIGNER}` });
  return (items as Csr[]).some(({ spec, status, metadata }) => {
    const verdict = status?.conditions?.[0]?.type;
    // Of those that are judged at the same time, the first by name wins.
    return (
      spec.username === username && (verdict ? verdict === 'Approved' : metadata.name < csr.metadata.name)
    );
  });
}
