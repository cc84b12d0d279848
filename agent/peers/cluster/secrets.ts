/** Copies the Secrets that PXEs name into the store, so that they render with k3s down. */
import { MANAGED_BY_LABEL } from '../../api/names.ts';
import { dnsName } from '../../api/values.ts';
import type { Session } from '../../kube/session.ts';
import type { Site } from '../../site/site.ts';
import { decodeSecretData } from '../../site/store/secrets.ts';

export async function followSecrets(
  site: Pick<Site, 'store' | 'changes' | 'resyncs'>,
  session: Session,
  namespace: string,
): Promise<void> {
  const { store } = site;
  const kind = { apiVersion: 'v1', kind: 'Secret', namespace };
  const named = new Set<string>();

  // A Secret that is absent keeps its last value: k3s may have come back empty.
  const queue = session.queue(async (name) => {
    const secret = await session.client.get({ ...kind, name });
    const copy = secret && {
      version: `${secret.metadata.uid} ${secret.metadata.resourceVersion}`,
      data: decodeSecretData(secret.data as Record<string, string> | undefined),
    };
    store.secrets.saveFromCluster(name, copy);
  });

  function readNamedBy(pxe: string): void {
    const { secrets } = store.pxes.get(pxe)?.spec ?? {};
    for (const each of Array.isArray(secrets) ? secrets : []) {
      const { data: name } = dnsName.safeParse(each);
      if (!name || named.has(name)) continue;
      named.add(name);
      queue.add(name);
    }
  }

  const readAll = (): void => named.forEach((name) => queue.add(name));
  await session.watch(
    { ...kind, metadataOnly: true, labelSelector: `${MANAGED_BY_LABEL}!=pxelet` },
    {
      listed: readAll,
      changed: ({ metadata }) => named.has(metadata.name) && queue.add(metadata.name),
      deleted: () => undefined,
    },
    { optional: true },
  );
  site.changes.on(readNamedBy, session.signal);
  site.resyncs.on(readAll, session.signal);
  store.pxes.names().forEach(readNamedBy);
}
