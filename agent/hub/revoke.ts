/** Ends a site's enrolment, and releases the finalizers of a site that can no longer do so itself. */
import { setTimeout as sleep } from 'node:timers/promises';
import { type SiteIdentity, userOf } from '../api/enrolment.ts';
import { leaseRef } from '../api/lease.ts';
import { FINALIZER, GROUP } from '../api/names.ts';
import { type KubeObject, type ObjectRef, refOf } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import { isStatus } from '../kube/errors.ts';
import { releaseFinalizer } from '../kube/finalizer.ts';
import { NAMESPACES, PXES } from '../kube/kinds.ts';
import type { Session } from '../kube/session.ts';
import { onEach } from '../kube/watch.ts';
import { bootstrapAccountRef, enrolledIdentity, siteBindingRef, siteClusterBindingRef } from './rbac.ts';
import { stickRefs } from './stick.ts';

export interface Revocation {
  /** False if there was no enrolment to end. */
  revoked: boolean;
  releasedPxes: number;
}

const AUTHORIZER_TRIES = 50;

/** The site's PXEs and PXEMachines stay. If it is interrupted, it can be run again. */
export async function revokeSite(client: KubeClient, site: string): Promise<Revocation> {
  if (!(await client.get({ ...NAMESPACES, name: site })))
    throw new Error(`the hub has no site ${site}: "kubectl get namespaces" lists them`);

  async function remove(ref: ObjectRef): Promise<void> {
    const uid = (await client.get(ref))?.metadata.uid;
    if (uid) await client.delete(ref, { uid });
  }

  const identity = await enrolledIdentity(client, site);
  for (const ref of identity ? [bootstrapAccountRef(identity), ...stickRefs(identity)] : [])
    await remove(ref);
  await remove(siteClusterBindingRef(site));
  await remove(siteBindingRef(site));
  if (identity) await untilRefused(client, identity);
  // Without the Lease, the next agent that is enrolled under this name needs no --take-over.
  await remove(leaseRef(site));
  return { revoked: identity !== undefined, releasedPxes: await releaseFinalizers(client, site) };
}

/** The authorizer learns of a deleted binding a moment later. Until then the site would put its finalizers back. */
async function untilRefused(client: KubeClient, identity: SiteIdentity): Promise<void> {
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

/** Gives the number of PXEs that had our finalizer. */
async function releaseFinalizers(client: KubeClient, namespace: string): Promise<number> {
  async function release(pxe: KubeObject): Promise<void> {
    try {
      await releaseFinalizer(client, pxe);
    } catch (error) {
      if (!isStatus(error, 404, 409)) throw error;
      const fresh = await client.get(refOf(pxe));
      if (fresh) await release(fresh);
    }
  }
  const { items } = await client.list({ ...PXES, namespace, metadataOnly: true });
  const held = items.filter(({ metadata }) => metadata.finalizers?.includes(FINALIZER));
  for (const pxe of held) await release(pxe);
  return held.length;
}

/** A site loses its rights when its namespace is deleted, so it cannot release its own finalizers there. */
export function releaseTerminating(session: Session): Promise<void> {
  const { client, log } = session;
  const queue = session.queue(async (name) => {
    if (!(await client.get({ ...NAMESPACES, name }))?.metadata.deletionTimestamp) return;
    const pxes = await releaseFinalizers(client, name);
    if (pxes > 0) log.info({ site: name, pxes }, 'released the PXEs of a namespace that is being deleted');
  });
  // The namespace's status changes while finalizers remain, so one that a site adds late is seen too.
  const changed = ({ metadata }: KubeObject): void => queue.add(metadata.name);
  return session.watch(
    { ...NAMESPACES, fieldSelector: 'status.phase=Terminating', metadataOnly: true },
    onEach(changed),
  );
}
