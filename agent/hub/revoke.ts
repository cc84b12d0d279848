import { setTimeout as sleep } from 'node:timers/promises';
import { leaseRef } from '../api/lease.ts';
import { GROUP } from '../api/names.ts';
import type { ObjectRef } from '../api/object.ts';
import { type Identity, userOf } from '../api/site-identity.ts';
import type { KubeClient } from '../kube/client.ts';
import { releaseFinalizers } from './finalizers.ts';
import { bootstrapAccountRef, enrolledIdentity, siteBindingRef, siteClusterBindingRef } from './rbac.ts';

export interface Revocation {
  /** False if there was no enrolment to end. */
  revoked: boolean;
  releasedPxes: number;
}

const AUTHORIZER_TRIES = 50;

/** The site's PXEs and PXEMachines stay. If it is interrupted, it can be run again. */
export async function revokeSite(client: KubeClient, site: string): Promise<Revocation> {
  if (!(await client.get({ apiVersion: 'v1', kind: 'Namespace', name: site })))
    throw new Error(`the hub has no site ${site}: "kubectl get namespaces" lists them`);

  async function remove(ref: ObjectRef): Promise<void> {
    const uid = (await client.get(ref))?.metadata.uid;
    if (uid) await client.delete(ref, { uid });
  }

  const identity = await enrolledIdentity(client, site);
  if (identity) await remove(bootstrapAccountRef(identity));
  await remove(siteClusterBindingRef(site));
  await remove(siteBindingRef(site));
  if (identity) await untilRefused(client, identity);
  // Whichever agent is enrolled next need not take the name over.
  await remove(leaseRef(site));
  return { revoked: identity !== undefined, releasedPxes: await releaseFinalizers(client, site) };
}

/** The authorizer learns of a deleted binding a moment later. Until then the site would put its finalizers back. */
async function untilRefused(client: KubeClient, identity: Identity): Promise<void> {
  const user = userOf(identity);
  const resourceAttributes = { namespace: identity.site, verb: 'update', group: GROUP, resource: 'pxes' };
  for (let tries = 0; tries < AUTHORIZER_TRIES; tries++) {
    const { status } = await client.request<{ status: { allowed: boolean } }>(
      'POST',
      '/apis/authorization.k8s.io/v1/subjectaccessreviews',
      { spec: { user, groups: ['system:authenticated'], resourceAttributes } },
    );
    if (!status.allowed) return;
    await sleep(200);
  }
  throw new Error(`another binding still grants ${user} access: delete it, and revoke the site again`);
}
