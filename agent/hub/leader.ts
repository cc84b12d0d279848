/** Leader election for "hub run". The Lease also tells the commands whether their data is fresh. */
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { CONTROLLER_LEASE, lastWritten, leaseHolder, microTime } from '../api/lease.ts';
import { FIELD_MANAGER, type KubeObject } from '../api/object.ts';
import type { KubeClient, ServerClock } from '../kube/client.ts';
import { isStatus } from '../kube/errors.ts';
import type { Session } from '../kube/session.ts';
import { formatDuration } from '../lib/units.ts';
import { sleep } from '../lib/wait.ts';

const RENEW_MS = 5000;
/** Longer than a renewal and the timeouts of its request, so a holder has stopped before another may start, unless the hub throttles it. */
const DURATION_SECONDS = 30;

export const newControllerIdentity = (): string => `${hostname()}_${randomUUID().slice(0, 8)}`;

function isHeld(lease: KubeObject, nowMs: number): boolean {
  const { leaseDurationSeconds = 0 } = (lease.spec ?? {}) as { leaseDurationSeconds?: number };
  return leaseHolder(lease) !== undefined && nowMs - lastWritten(lease) < leaseDurationSeconds * 1000;
}

/** The API server stops noting the time of writes once an object has no managed fields, as after an empty spec. */
function tracked(lease: KubeObject): KubeObject {
  const { apiVersion, metadata } = lease;
  if (metadata.managedFields?.length) return lease;
  const fields = { fieldsType: 'FieldsV1', fieldsV1: { 'f:spec': { 'f:renewTime': {} } } };
  const entry = { manager: FIELD_MANAGER, operation: 'Update' as const, apiVersion, ...fields };
  return { ...lease, metadata: { ...metadata, managedFields: [entry] } };
}

/** Resolves once the Lease is ours, and renews it from then on. A renewal that fails ends the session. */
export async function lead(
  session: Session,
  identity: string,
  now: ServerClock,
  standBy: (holder: string | undefined) => void,
): Promise<void> {
  const { client, signal } = session;
  const { apiVersion, kind, ...metadata } = CONTROLLER_LEASE;
  // Each write carries the version that was read, so of two that try at once, one fails.
  function write(lease: KubeObject | undefined): Promise<KubeObject> {
    const spec = {
      holderIdentity: identity,
      leaseDurationSeconds: DURATION_SECONDS,
      renewTime: microTime(now()),
    };
    return lease
      ? client.update({ ...tracked(lease), spec })
      : client.create({ apiVersion, kind, metadata, spec });
  }
  async function renew(held: KubeObject): Promise<void> {
    for (let lease = held; ; lease = await write(lease)) await sleep(RENEW_MS, signal);
  }

  let lease = await client.get(CONTROLLER_LEASE);
  while (lease && leaseHolder(lease) !== identity && isHeld(lease, now())) {
    standBy(leaseHolder(lease));
    await sleep(RENEW_MS, signal);
    lease = await client.get(CONTROLLER_LEASE);
  }
  session.spawn(renew(await write(lease)));
}

/** Releases the Lease, so that the next "hub run" need not wait for it to expire. */
export async function resign(client: KubeClient, identity: string): Promise<void> {
  const lease = await client.get(CONTROLLER_LEASE);
  if (!lease || leaseHolder(lease) !== identity) return;
  // The last renewal may arrive only now.
  await client
    .update({ ...lease, spec: { ...(lease.spec as object), holderIdentity: undefined } })
    .catch((error: unknown) =>
      isStatus(error, 409) ? resign(client, identity) : Promise.reject(error as Error),
    );
}

/** Throws if no "hub run" keeps the PXEFleets and the rollouts up to date. */
export async function refuseStale(client: KubeClient, now: ServerClock): Promise<void> {
  const lease = await client.get(CONTROLLER_LEASE);
  if (lease && isHeld(lease, now())) return;
  const how = lease
    ? `was last seen ${formatDuration(now() - lastWritten(lease))} ago`
    : 'has never run here';
  throw new Error(`this data is stale: "pxelet hub run" ${how}, so check that it is running`);
}
