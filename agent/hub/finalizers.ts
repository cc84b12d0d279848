/** Lets go of the PXEs of a site that can no longer do so itself. */
import { API_VERSION, FINALIZER } from '../api/names.ts';
import type { KubeClient } from '../kube/client.ts';
import { isStatus } from '../kube/errors.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import type { Session } from '../kube/session.ts';
import { releaseFinalizer } from '../kube/finalizer.ts';

const PXES = { apiVersion: API_VERSION, kind: 'PXE', metadataOnly: true };
const NAMESPACES = { apiVersion: 'v1', kind: 'Namespace' };

/** Gives the number of PXEs that had our finalizer. */
export async function releaseFinalizers(client: KubeClient, namespace: string): Promise<number> {
  async function release(pxe: KubeObject): Promise<void> {
    try {
      await releaseFinalizer(client, pxe);
    } catch (error) {
      if (!isStatus(error, 404, 409)) throw error;
      const fresh = await client.get(refOf(pxe));
      if (fresh) await release(fresh);
    }
  }
  const { items } = await client.list({ ...PXES, namespace });
  const held = items.filter(({ metadata }) => metadata.finalizers?.includes(FINALIZER));
  for (const pxe of held) await release(pxe);
  return held.length;
}

/** Deleting a namespace takes the site's rights with it, and would then wait for the site for ever. */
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
    { listed: (items) => items.forEach(changed), changed, deleted: () => undefined },
  );
}
