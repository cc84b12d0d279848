/** The Lease by which one agent holds a namespace: acquiring it, renewing it, and noticing its loss. */
import {
  AGENT_ANNOTATION,
  type AgentReport,
  HEARTBEAT_MS,
  LEASE_DURATION_SECONDS,
  leaseHolder,
  leaseRef,
  microTime,
} from '../api/lease.ts';
import type { PeerName } from '../api/names.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Session } from '../kube/session.ts';
import type { Clock } from '../lib/clock.ts';
import { sleep } from '../lib/wait.ts';
import { holderIdentity, type Host, serversOf } from '../site/leadership.ts';
import type { Site } from '../site/site.ts';

export class DisplacedError extends Error {}

/** Gives the Lease, or throws a `DisplacedError` that says who has it. */
export async function acquireLease(
  { leadership, clock, store, tenure }: Pick<Site, 'leadership' | 'clock' | 'store' | 'tenure'>,
  client: KubeClient,
  peer: PeerName,
  namespace: string,
  own: Host,
): Promise<KubeObject> {
  const { apiVersion, kind, name } = leaseRef(namespace);
  let lease = await client.get(leaseRef(namespace));
  if (tenure && peer === 'cluster') {
    // Under failover it is acquired and renewed apart from any session.
    if (!lease || !tenure.holdsLease()) throw new Error('this agent does not hold the Lease yet');
    leadership.acquired(peer, own);
    return lease;
  }
  const host = (tenure && serversOf(store)) ?? own;
  const holder = leaseHolder(lease);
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

/** A changed report, such as for a pulled cable, is sent within this time, without waiting for the next heartbeat. */
const LOOK_MS = 10_000;

/** Renews the Lease. If another agent has changed it, the write conflicts, and that ends the session. */
export async function heartbeat(
  { client, signal }: Session,
  acquired: KubeObject,
  clock: Clock,
  report: () => Promise<AgentReport>,
): Promise<void> {
  const ref = { ...refOf(acquired), metadataOnly: true };
  let told: string | undefined;
  for (let lease = acquired, quietMs = Infinity; !signal.aborted; await sleep(LOOK_MS, signal)) {
    const { resourceVersion, annotations } = lease.metadata;
    const now = await report();
    // Free space changes all the time on a busy node, so it waits for the next beat.
    const [text, urgent] = [JSON.stringify(now), JSON.stringify({ ...now, freeBytes: undefined })];
    const news = text === annotations?.[AGENT_ANNOTATION] ? undefined : { [AGENT_ANNOTATION]: text };
    quietMs += LOOK_MS;
    if (urgent === told && quietMs < HEARTBEAT_MS) continue;
    [quietMs, told] = [0, urgent];
    lease = await client.mergePatch(ref, {
      metadata: { resourceVersion, annotations: news },
      spec: { renewTime: microTime(clock.now()), leaseDurationSeconds: LEASE_DURATION_SECONDS },
    });
  }
}

/** Ends the session when the Lease is taken or deleted, so that the next one acquires it or finds itself displaced. */
export function guardLease(session: Session, namespace: string, holder: string | undefined): Promise<void> {
  const { name, ...kind } = leaseRef(namespace);
  const check = (found: string | undefined): void => {
    if (found !== holder)
      throw new Error(`the Lease ${namespace}/${name} was deleted, or another agent has taken it`);
  };
  return session.watch(
    { ...kind, fieldSelector: `metadata.name=${name}` },
    {
      listed: ([lease]) => check(leaseHolder(lease)),
      changed: (lease) => check(leaseHolder(lease)),
      deleted: () => check(undefined),
    },
  );
}
