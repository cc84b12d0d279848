import type { Clock } from '../../lib/clock.ts';
import { sleep } from '../../lib/wait.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import { microTime } from '../lease.ts';
import type { Session } from '../../kube/session.ts';

/** Under the 90 s after which an API server closes an idle connection: a new handshake costs several beats. */
export const HEARTBEAT_MS = 60_000;
/** A site that has missed three beats is silent. */
export const LEASE_DURATION_SECONDS = (3 * HEARTBEAT_MS) / 1000;

/** Renews the Lease. If another agent has changed it, the write conflicts, and that ends the session. */
export async function heartbeat(
  { client, signal }: Session,
  claimed: KubeObject,
  clock: Clock,
): Promise<void> {
  for (let lease = claimed; !signal.aborted; await sleep(HEARTBEAT_MS, signal)) {
    lease = await client.mergePatch(refOf(lease), {
      metadata: { resourceVersion: lease.metadata.resourceVersion },
      spec: { renewTime: microTime(clock.now()), leaseDurationSeconds: LEASE_DURATION_SECONDS },
    });
  }
}
