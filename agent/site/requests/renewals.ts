/**
 * k3s's certificates last a year. k3s renews them only when it starts, and only within their last 90 days
 * (`CertificateRenewDays`; later releases have 120). So pxelet asks for one ordinary restart.
 */
import { isFinished, liveNodeOf } from '../boxes/health.ts';
import { newId } from '../boxes/identity.ts';
import type { Seat, View } from '../boxes/view.ts';
import { requestsOf } from '../store/ledger.ts';
import { endRequest, restartOf } from './requests.ts';

const DAY_MS = 86_400_000;
const RESTART_MS = 60 * DAY_MS;
/** By then the restart has had a month to find its window. */
export const CERTIFICATES_WARN_MS = 30 * DAY_MS;

/** Opens or cancels the restart, after a report of the node service. Call it within a commit. */
export function askRenewal(view: View, seat: Seat): void {
  const { ledger, nowMs } = view;
  const { box } = seat;
  const { service, host } = view.signsOf(box);
  const { certificatesEndMs: endMs, skewMs = 0 } = host ?? {};
  if (endMs === undefined) return;
  // Either clock may be years ahead, and that must not restart a whole site.
  const isNear = endMs - Math.min(nowMs, nowMs + skewMs) < RESTART_MS;
  const open = restartOf(ledger, box);
  if (open?.renews !== undefined && !isNear) endRequest(ledger, open);

  const node = view.cluster === 'watched' ? liveNodeOf(view, seat) : undefined;
  // k3s is about to renew them, if its box has only just started.
  const isStarting = node?.bootId !== undefined && node.bootId !== service?.boot;
  // Any other request restarts the box too. This one must never lead into a wipe that waits for a boot.
  const isBusy = requestsOf(ledger, box).length > 0 || ledger.operations.get(box.id) !== undefined;
  if (!isNear || box.renewed === endMs || isStarting || isBusy || !box.entry || !isFinished(box.system))
    return;
  ledger.requests.put({
    ...{ id: newId(), kind: 'Restart', box: box.id, machine: box.machine },
    ...{ restart: box.restarted ?? 0, renews: endMs, by: 'agent', at: new Date(nowMs).toISOString() },
  });
}
