/** The steps of an upgrade in place that follow its drain: the trial, and the return to service. */
import { formatDuration } from '../../lib/units.ts';
import { isInService, isServiceListening, liveNodeOf } from '../boxes/health.ts';
import type { View } from '../boxes/view.ts';
import { parseLabel } from '../plan/settings.ts';
import { restartOf } from '../requests/requests.ts';
import type { Box, Operation } from '../store/ledger.ts';
import { BOOTING_MS } from './due.ts';
import { type Context, giveUp, hasJoinedSince, openRequest, release } from './operation.ts';
import { goTo, type Transition, waitedMs } from './transition.ts';
import { isStaged, snapshotOf } from './upgrades.ts';

/** The pods of a site's only Node have nowhere to go, so it is not drained for its trial. */
export const hasOneNode = ({ ledger }: View): boolean => ledger.nodes.all().length === 1;

/** The node is told to go when it next reports. If it reports from the same boot again, it has not gone. */
function order(context: Context): Transition {
  const { view, seat, operation, event } = context;
  if (!openRequest(context) || !isStaged(seat) || hasJoinedSince(context)) return release(context);
  if (operation.wasAlone && !operation.taken && !hasOneNode(view)) return goTo(view, operation, 'drain');
  if (event.is === 'service ready') {
    const service = { boot: event.boot, restarts: true };
    return operation.taken ? {} : goTo(view, operation, 'trial', { sent: 1, taken: true, service });
  }
  const isLate = waitedMs(view, operation) >= seat.active.plan.spec.install.joinTimeout;
  return isLate ? giveUp(context, 'its node service stopped reporting before its trial') : {};
}

export function trial(context: Context): Transition {
  const { view, seat, operation, event } = context;
  const { box, active } = seat;
  const ordered = operation.taken ? operation.service?.boot : undefined;
  if (ordered === undefined || (event.is === 'service ready' && event.boot === ordered))
    return order(context);
  if (event.is === 'switched' && event.unanswered === undefined) {
    // The power cycle is also the restart that someone may have asked for.
    const restart = restartOf(view.ledger, box);
    return { ends: restart && [restart] };
  }
  const boot = view.signsOf(box).service?.boot ?? ordered;
  if (boot !== ordered && !box.system?.slots?.trial) return goTo(view, operation, 'join');

  // The node falls back by itself after `joinTimeout`, unless its kernel is frozen.
  const { joinTimeout } = active.plan.spec.install;
  const waited = waitedMs(view, operation);
  const isFrozen =
    waited >= joinTimeout + 3 * BOOTING_MS && !isServiceListening(view, box) && !view.lacksLease;
  const { power } = active.machine;
  // A machine that has been removed may linger in the last good plan.
  if (isFrozen && box.entry && operation.sent === 1 && power && !power.address.startsWith('wol')) {
    // Not every tick has its effect carried out, so the cycle goes on record only with the answer to this.
    if (event.is !== 'prepared') return { effect: { do: 'prepare', netboot: false, gently: false } };
    return {
      ...goTo(view, operation, 'trial', { sent: 2 }),
      note: ['restarting', 'is power-cycled, since it has not come back from its trial'],
      effect: { do: 'switch', call: event.isOn === false ? 'on' : 'cycle', gently: false },
    };
  }
  return waited < 2 * joinTimeout + 3 * BOOTING_MS
    ? {}
    : giveUp(context, 'it has not come back from its trial: a power cycle starts its old system', true);
}

/** A machine that is not listed has no `joinTimeout` to go by. */
const UNLISTED_TRIAL_MS = 30 * 60_000;

/** Whether the box was told to try a system, and has not reported since. If it is listed again, the others must wait for it. */
export function isAwayOnTrial(view: View, box: Box, operation: Operation): boolean {
  const { step, taken, service } = operation;
  if (step !== 'trial' || !taken || waitedMs(view, operation) >= UNLISTED_TRIAL_MS) return false;
  return (view.signsOf(box).service ?? service)?.boot === service?.boot;
}

/** After a commit or a fallback. A Node still counts as Ready for a while after its box has restarted. */
export function rejoin(context: Context): Transition {
  const { view, seat, operation } = context;
  const node = operation.node && liveNodeOf(view, seat);
  const boot = view.signsOf(seat.box).service?.boot;
  const isBack = operation.node ? node?.ready && node.bootId === boot : isInService(view, seat);
  const { joinTimeout } = seat.active.plan.spec.install;
  if (isBack) return release(context);
  if (waitedMs(view, operation) < joinTimeout) return {};
  const { failed, role, slots } = seat.box.system ?? {};
  if (failed) return release(context);
  const why = `its Node is not Ready ${formatDuration(joinTimeout)} after its upgrade`;
  const way = `, and its old k3s must not open the datastore again: to go back, restore its snapshot ${snapshotOf(parseLabel(slots?.spare ?? '')?.minor)}`;
  return giveUp(context, role === 'server' ? why + way : why, true);
}
