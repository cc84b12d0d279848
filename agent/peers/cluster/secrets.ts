/** Copies the Secrets that PXEs name into the store, so that they render with k3s down. The site's server token goes the other way. */
import { MANAGED_BY_LABEL, SERVER_TOKEN_SECRET } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { secretNames } from '../../api/spec.ts';
import { SECRETS } from '../../kube/kinds.ts';
import type { Session } from '../../kube/session.ts';
import type { Site } from '../../site/site.ts';
import { decodeSecretData, encodeSecretData } from '../../site/store/secrets.ts';

export async function followSecrets(
  site: Pick<Site, 'store' | 'changes' | 'resyncs'>,
  session: Session,
  namespace: string,
): Promise<void> {
  const { store } = site;
  const kind = { ...SECRETS, namespace };
  const named = new Set(store.secrets.get(SERVER_TOKEN_SECRET) ? [SERVER_TOKEN_SECRET] : []);

  /** Copies the server token to k3s, so that a lost store can get it back. Without our labels, it is never pruned. */
  async function deposit(name: string): Promise<KubeObject | undefined> {
    const data = name === SERVER_TOKEN_SECRET && store.secrets.get(name);
    if (!data) return undefined;
    return session.client.create({ ...SECRETS, metadata: { name, namespace }, data: encodeSecretData(data) });
  }

  async function read(name: string): Promise<void> {
    const secret = (await session.client.get({ ...kind, name })) ?? (await deposit(name));
    // A Secret that is absent keeps its last value: k3s may have come back empty.
    if (!secret) return;
    store.secrets.saveFromCluster(name, {
      version: `${secret.metadata.uid} ${secret.metadata.resourceVersion}`,
      data: decodeSecretData(secret.data as Record<string, string> | undefined),
    });
  }

  const queue = session.queue(read);
  function readNamedBy(pxe: string): void {
    for (const name of secretNames(store.pxes.get(pxe)?.spec ?? {})) {
      if (!named.has(name)) queue.add(name);
      named.add(name);
    }
  }

  // Before any PXE is synced, so that an install which one asks for meets a conflict. The queue retries a failure.
  for (const name of new Set(store.pxes.list().flatMap(({ spec }) => secretNames(spec))))
    await read(name).catch(() => undefined);

  const readAll = (): void => named.forEach((name) => queue.add(name));
  await session.watch(
    { ...kind, metadataOnly: true, labelSelector: `${MANAGED_BY_LABEL}!=pxelet` },
    {
      listed: readAll,
      changed: ({ metadata }) => named.has(metadata.name) && queue.add(metadata.name),
      deleted: ({ metadata }) => metadata.name === SERVER_TOKEN_SECRET && queue.add(metadata.name),
    },
    { optional: true },
  );
  site.changes.on(readNamedBy, session.signal);
  site.resyncs.on(readAll, session.signal);
  store.onCommit(
    ({ secrets }) => secrets.has(SERVER_TOKEN_SECRET) && queue.add(SERVER_TOKEN_SECRET),
    session.signal,
  );
  store.pxes.names().forEach(readNamedBy);
}
