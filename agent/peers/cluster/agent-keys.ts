/** Keeps a copy of the agent's keys in the cluster, so that its nodes still trust it after its store was refilled. */
import { SECRETS } from '../../kube/kinds.ts';
import type { Session } from '../../kube/session.ts';
import type { Site } from '../../site/site.ts';
import { decodeSecretData, encodeSecretData } from '../../site/store/secrets.ts';

/** It is not in the inventory, since it must outlast every PXE. */
export const KEYS_SECRET = 'pxelet-agent-keys';

export function shareAgentKeys(
  { store, machines, resyncs }: Pick<Site, 'store' | 'machines' | 'resyncs'>,
  session: Session,
  namespace: string,
): void {
  const { client, signal } = session;
  const ref = { ...SECRETS, namespace, name: KEYS_SECRET };

  async function share(): Promise<void> {
    const live = await client.get(ref);
    const theirs = decodeSecretData(live?.data as Record<string, string> | undefined);
    machines.agentKeys.learn(Object.values(theirs));
    const missing = machines.agentKeys.all().filter(({ pin }) => !Object.hasOwn(theirs, pin));
    if (missing.length === 0) return;
    const data = encodeSecretData(Object.fromEntries(missing.map(({ pin, seed }) => [pin, seed])));
    await (live
      ? client.mergePatch(ref, { data })
      : client.create({ ...SECRETS, metadata: { name: KEYS_SECRET, namespace }, data }));
  }

  const queue = session.queue(share);
  store.onCommit(({ facts }) => facts.has('agentKeys') && queue.add(KEYS_SECRET), signal);
  resyncs.on(() => queue.add(KEYS_SECRET), signal);
  queue.add(KEYS_SECRET);
}
