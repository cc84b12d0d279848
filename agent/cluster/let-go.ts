import { API_VERSION } from '../api/names.ts';
import { isKindNotServed, isStatus } from '../kube/errors.ts';
import type { Session } from '../peer/session.ts';
import type { Site } from '../site/site.ts';
import { createSyncer, isContainerGoing, releaseFinalizer } from '../sync/sync.ts';

/**
 * A namespace that is being deleted has lost its Lease and takes no new one, so no connection gets as
 * far as syncing, and our finalizers would hold it for ever. This releases them, keeps the data, and throws.
 */
export async function letGoIfGoing(site: Site, { client }: Session, namespace: string): Promise<void> {
  const going = await isContainerGoing(client, namespace).catch((error: unknown) => {
    // A hand-made role may lack these reads. Sync says so when it needs them.
    if (!isStatus(error, 403)) throw error;
  });
  if (!going) return;
  const { store } = site;
  const sync = createSyncer({
    client,
    store,
    peer: 'cluster',
    namespace,
    changed: (name) => site.changed(name),
    // The install records have not been read, so machines that wait for them wait on.
    heard: () => undefined,
  });
  const { items } = await client
    .list({ apiVersion: API_VERSION, kind: 'PXE', namespace })
    .catch((error: unknown) => {
      if (isKindNotServed(error)) return { items: [] };
      throw error;
    });
  for (const copy of store.facts.get('displacedBy.cluster') ? [] : items) {
    const left = copy.metadata.deletionTimestamp && (await sync(copy.metadata.name, copy));
    if (left) await releaseFinalizer(client, left);
  }
  throw new Error(
    `the namespace ${namespace} or the PXE CRD is missing or being deleted; the site keeps its PXEs, and "pxelet setup" puts them back`,
  );
}
