/** Takes the Secrets that PXEs name from the site's namespace at the hub. No Secret is ever sent to the hub. */
import { SERVER_TOKEN_SECRET, SYNC_LABEL } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { secretNames } from '../../api/spec.ts';
import { SECRETS } from '../../kube/kinds.ts';
import type { Session } from '../../kube/session.ts';
import { onEach } from '../../kube/watch.ts';
import type { Site } from '../../site/site.ts';
import type { StoredPxe } from '../../site/store/pxes.ts';
import { decodeSecretData } from '../../site/store/secrets.ts';

/** Resolves once the Secrets that are named already have been read, so that no install starts with an old one. */
export async function followHubSecrets(
  { store, changes }: Pick<Site, 'store' | 'changes'>,
  session: Session,
  namespace: string,
): Promise<void> {
  const kind = { ...SECRETS, namespace };
  const namedBy = (pxe: StoredPxe | undefined): string[] =>
    !pxe || pxe.deleted ? [] : secretNames(pxe.spec).filter((name) => name !== SERVER_TOKEN_SECRET);
  const named = (): string[] => store.pxes.list().flatMap(namedBy);
  /** The Secrets that have changed at the hub since they were read. */
  const unread = new Set<string>();

  async function read(name: string): Promise<void> {
    const secret = await session.client.get({ ...kind, name });
    // A Secret that is absent keeps its last value: the hub may have come back empty.
    if (secret?.metadata.labels?.[SYNC_LABEL] !== 'true') return;
    const data = decodeSecretData(secret.data as Record<string, string> | undefined);
    store.secrets.saveFromHub(name, { version: secret.metadata.resourceVersion ?? '', data });
  }

  const queue = session.queue(read);
  function readUnread(names: string[]): void {
    for (const name of names) if (unread.delete(name)) queue.add(name);
  }
  function changed({ metadata }: KubeObject): void {
    unread.add(metadata.name);
    readUnread(named());
  }

  // A watch needs its own connection over the uplink, so it starts only when a PXE names a Secret.
  let watching: Promise<void> | undefined;
  function watchIfNeeded(names: string[]): void {
    if (watching || names.length === 0) return readUnread(names);
    watching = session.watch(
      { ...kind, metadataOnly: true, labelSelector: `${SYNC_LABEL}=true` },
      onEach(changed),
      { optional: true },
    );
    session.spawn(watching);
  }
  // The watch reads again whatever fails here.
  for (const name of new Set(named())) await read(name).catch(() => undefined);
  changes.on((name) => watchIfNeeded(namedBy(store.pxes.get(name))), session.signal);
  watchIfNeeded(named());
}
