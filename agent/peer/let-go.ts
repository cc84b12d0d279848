import { API_VERSION } from '../api/names.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Site } from '../site/site.ts';
import { findBase, readCopy } from '../sync/copy.ts';
import { isContainerGoing, releaseFinalizer } from '../sync/finalizer.ts';
import { pull } from '../sync/pull.ts';
import type { Role } from './role.ts';

/**
 * A namespace that is being deleted takes no new Lease, so no connection to it gets as far as sync. It
 * would wait for our finalizers for ever. This keeps the copies' last edits, and releases them.
 */
export async function letGo(site: Site, { name: peer, namespace }: Role, client: KubeClient): Promise<void> {
  const { store } = site;
  if (store.facts.get(`displacedBy.${peer}`) || !(await isContainerGoing(client, namespace))) return;
  const { items } = await client.list({ apiVersion: API_VERSION, kind: 'PXE', namespace });
  for (const copy of items.map(readCopy)) {
    const { name } = copy.object.metadata;
    const local = store.pxes.get(name);
    // A PXE that the store lacks cannot be taken without its install records, and this may be its last copy.
    if (!copy.deleting || !local) continue;
    const base = findBase(store.sync[peer], name, copy);
    if (!local.deleted && pull({ store, peer, name, copy, base }).changed) site.changed(name);
    await releaseFinalizer(client, copy.object);
  }
}
