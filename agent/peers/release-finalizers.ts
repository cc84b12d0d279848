import type { KubeClient } from '../kube/client.ts';
import { isKindNotServed } from '../kube/errors.ts';
import { isContainerGoing, releaseFinalizer } from '../kube/finalizer.ts';
import { PXES } from '../kube/kinds.ts';
import type { Site } from '../site/site.ts';
import type { PeerAdapter } from './adapter.ts';
import { findBase, readCopy } from './sync/copy.ts';
import { hasUnreadEdit, pull } from './sync/pull.ts';

/**
 * A namespace that is being deleted accepts no new Lease, so sync never starts and would never release our
 * finalizers. This pulls the copies' last edits, releases them, and returns the error to show. It returns
 * undefined unless the namespace or the CRD is missing or being deleted.
 */
export async function releaseFinalizersOfDeleted(
  site: Pick<Site, 'store' | 'leadership' | 'machines'>,
  adapter: PeerAdapter,
  client: KubeClient,
): Promise<Error | undefined> {
  const { store } = site;
  const { name: peer, namespace } = adapter;
  if (site.leadership.displacedBy(peer) || !(await isContainerGoing(client, namespace))) return undefined;
  const kind = { ...PXES, namespace };
  const { items } = await client.list(kind).catch((error: unknown) => {
    if (isKindNotServed(error)) return { items: [] };
    throw error;
  });
  for (const copy of items.map(readCopy)) {
    const { name } = copy.object.metadata;
    const local = store.pxes.get(name);
    // A PXE that the store lacks cannot be taken without its install records, and this may be its last copy.
    if (!copy.deleting || !local) continue;
    const round = {
      store,
      peer,
      asker: () => site.machines.askerOf(peer),
      name,
      copy,
      base: findBase(store.sync[peer], name, copy),
    };
    if (!local.deleted || hasUnreadEdit(round, local)) pull(round);
    await releaseFinalizer(client, copy.object);
  }
  const remedy = peer === 'cluster' ? '"pxelet setup"' : 'enrolling the site again';
  return new Error(
    `the namespace ${namespace} or the PXE CRD is missing or being deleted; the site keeps its PXEs, and ${remedy} puts them back`,
  );
}
