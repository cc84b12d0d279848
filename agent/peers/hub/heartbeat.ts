import { HEARTBEAT_MS, LEASE_DURATION_SECONDS, microTime } from '../../api/lease.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import type { Session } from '../../kube/session.ts';
import type { Clock } from '../../lib/clock.ts';
import { sleep } from '../../lib/wait.ts';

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
