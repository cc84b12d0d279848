/** One agent holds a namespace, by a Lease. */
import { holderOf, leaseRef, microTime } from '../api/lease.ts';
import type { PeerName } from '../api/names.ts';
import type { KubeObject } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import { holderIdentity, type Host } from '../site/leadership.ts';
import type { Site } from '../site/site.ts';

export class DisplacedError extends Error {}

/** Gives the Lease, or throws a `DisplacedError` that says who has it. */
export async function acquireLease(
  { leadership, clock }: Pick<Site, 'leadership' | 'clock'>,
  client: KubeClient,
  peer: PeerName,
  namespace: string,
  host: Host,
): Promise<KubeObject> {
  const { apiVersion, kind, name } = leaseRef(namespace);
  let lease = await client.get(leaseRef(namespace));
  const holder = holderOf(lease);
  const { acquireTime } = (lease?.spec ?? {}) as { acquireTime?: string };
  if (!leadership.mayAcquire(peer, host, { holder, acquireTime })) {
    throw new DisplacedError(
      `the agent on ${holder} holds the namespace ${namespace}: if it is gone for good, run "pxelet setup --take-over"`,
    );
  }

  const spec = { holderIdentity: holderIdentity(host), acquireTime: microTime(clock.now()) };
  if (!lease) lease = await client.create({ apiVersion, kind, metadata: { name, namespace }, spec });
  else if (holder !== spec.holderIdentity) lease = await client.update({ ...lease, spec });
  leadership.acquired(peer, host);
  return lease;
}
