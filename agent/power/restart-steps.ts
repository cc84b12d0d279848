/**
 * The state machine of one restart: drain, restart, install, join, uncordon. A step looks at the world, does what
 * can safely be done twice, and says what comes next. So the agent may die at any point, and go on from the store.
 */
import type { Drainer, LiveNode } from '../api/drain.ts';
import { messageOf } from '../lib/errors.ts';
import { formatDuration } from '../lib/units.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import { recordOf } from '../site/machines/records.ts';
import { requestOf } from '../site/machines/restart-requests.ts';
import { headline } from '../site/machines/timeline.ts';
import type { Site } from '../site/site.ts';
import type { PowerRecord, Restart } from '../site/store/power.ts';
import { isPowerError } from './drivers/driver.ts';
import { BOOT_STEPS, causeOf } from './due.ts';
import type { Switch } from './switches.ts';

export interface StepContext {
  site: Site;
  active: ActiveMachine;
  restart: Restart;
  /** None while k3s is away. */
  drainer: Drainer | undefined;
  power: () => Switch;
  /** How long it has been at this step. For a node, only the time with k3s up counts. */
  waitedMs: number;
  /** Commits a change of the restart, and of the machine's record with it. */
  commit: (change: Partial<Restart>, more?: Partial<PowerRecord>) => void;
}

/** Stay at the step, go to another, or give the request up. */
export type Outcome = undefined | Restart['step'] | { halt: string };

/** A Node whose kubelet has been silent for this long is not Ready any more. So one that is has not gone down. */
const STILL_UP_MS = 2 * 60_000;
const MAX_SENT = 2;

const liveNode = async ({ restart: { node }, drainer }: StepContext): Promise<LiveNode | undefined> =>
  node === undefined ? undefined : drainer?.inspect(node);

/** A box may begin its install at any step, as when someone presses its button. */
const hasBegunInstall = ({ site, active, restart }: StepContext): boolean =>
  (recordOf(site.store.installs, active.machine)?.serial ?? 0) > (restart.serial ?? 0);

function isStillAsked({ site, active, restart }: StepContext): boolean {
  // The entry may have changed while this step waited for an answer.
  const now = site.machines.index().byName.get(active.machine.name);
  if (!now || now.blockedReason || now.machine.macs.join() !== active.machine.macs.join()) return false;
  if (requestOf(site.store, now) !== restart.request) return false;
  // Its own counter is dealt with once it has been sent.
  if (restart.sent > 0) return restart.cause !== 'Install' || site.machines.decide(now).boot === 'install';
  return causeOf(site, now) === restart.cause;
}

async function drain(context: StepContext): Promise<Outcome> {
  const { active, restart, drainer, waitedMs } = context;
  if (hasBegunInstall(context)) return 'install';
  if (!isStillAsked(context)) return 'uncordon';
  if (restart.node === undefined) return send(context, undefined);
  if (!drainer) return undefined;

  const staying = await drainer.drain(restart.node).catch((error: unknown) => [messageOf(error)]);
  const { timeout } = active.plan.spec.install.drain;
  if (staying.length && waitedMs >= timeout) {
    const more = staying.length > 3 ? `, and ${staying.length - 3} more` : '';
    return {
      halt: `it was not drained within ${formatDuration(timeout)}: ${staying.slice(0, 3).join(', ')}${more}`,
    };
  }
  if (staying.length) return undefined;
  const node = await drainer.inspect(restart.node);
  return node?.indispensable ? 'uncordon' : send(context, node);
}

/** The one act that cannot be done twice. It is on record before it is done, and `awaitBoot` finds out if it was. */
async function send(context: StepContext, node: LiveNode | undefined): Promise<Outcome> {
  const { site, active, restart, commit } = context;
  const { name, restart: counter } = active.machine;
  const power = context.power();
  if (restart.cause === 'Install') {
    // Most machines have the network first in their boot order, so it is worth going on.
    await power.netboot().catch((error: unknown) => {
      if (!isPowerError(error, 'refused')) throw error;
      site.machines.timeline.add(name, 'restarting', `no one-time network boot: ${messageOf(error)}`);
    });
  }
  const state = await power.status();
  const isOn = state === 'unknown' ? node?.ready : state === 'on';
  if (hasBegunInstall(context) || !isStillAsked(context)) return undefined;

  const { repairs = 0, restarted } = site.store.power.get(name);
  commit(
    { step: 'restart', sent: restart.sent + 1, taken: false, bootId: node?.bootId },
    restart.cause === 'Repair' ? { repairs: repairs + 1 } : { restarted: Math.max(restarted, counter) },
  );
  try {
    await (isOn ? power.cycle() : power.turn('on'));
    commit({ taken: true });
  } catch (error) {
    if (!isPowerError(error, 'unanswered')) throw error;
    site.machines.timeline.add(
      name,
      'restarting',
      `is watched, as its restart may not have arrived: ${error.message}`,
    );
  }
  return undefined;
}

/** A cycle that is made of "off" and "on" may have been cut short. */
async function switchOnIfOff({ power }: StepContext): Promise<void> {
  if ((await power().status()) === 'off') await power().turn('on');
}

function whyNotInstalled({ site, active }: StepContext): string {
  const steps = site.machines.timeline.recent(active.machine.name);
  const since = steps.slice(steps.findLastIndex(({ kind }) => kind === 'restarting') + 1);
  const last = since.findLast(({ kind }) => BOOT_STEPS.has(kind));
  return last
    ? `its network boot broke off after it ${headline(last.message)}`
    : 'it asked for no network boot, so check its boot order and its link';
}

async function awaitBoot(context: StepContext): Promise<Outcome> {
  const { site, active, restart, waitedMs } = context;
  const isInstall = restart.cause === 'Install';
  const node = await liveNode(context).catch(() => undefined);
  if (hasBegunInstall(context)) return 'install';
  if (node && node.bootId !== restart.bootId) {
    return isInstall && isStillAsked(context)
      ? { halt: `it came back from its disk: ${whyNotInstalled(context)}` }
      : 'join';
  }

  await switchOnIfOff(context).catch(() => undefined);
  if (restart.cause === 'Repair') return 'join';
  if (restart.node === undefined && restart.taken && !(isInstall && isStillAsked(context))) return 'uncordon';

  const { joinTimeout } = active.plan.spec.install;
  const lastStep = site.machines.timeline.last(active.machine.name);
  const hasNotGoneDown = node
    ? node.ready && waitedMs >= STILL_UP_MS
    : isInstall && waitedMs >= joinTimeout && lastStep?.kind === 'restarting';
  if (!restart.taken && hasNotGoneDown && restart.sent < MAX_SENT) return 'drain';
  if (waitedMs < joinTimeout) return undefined;
  if (!restart.taken) return { halt: 'its power control did not confirm the restart' };
  const what = isInstall ? 'its install has not begun' : 'its Node has not come back';
  return { halt: `${what} ${formatDuration(joinTimeout)} after its restart` };
}

/** The install has a timeout of its own. One that fails, or does not join, halts the others in `decide`. */
function awaitInstall({ site, active }: StepContext): Outcome {
  return recordOf(site.store.installs, active.machine)?.phase === 'Installing' ? undefined : 'join';
}

async function awaitJoin(context: StepContext): Promise<Outcome> {
  const { site, active, restart, waitedMs } = context;
  const { install, repair } = active.plan.spec;
  const { status } = site.machines.health.of(active);
  if (hasBegunInstall(context)) return status === 'Unknown' ? undefined : 'uncordon';
  // A BMC may show "on" for a while after it has taken an "off".
  if (!restart.taken) await switchOnIfOff(context).catch(() => undefined);
  const isBack = restart.node === undefined ? status === 'True' : (await liveNode(context))?.ready;
  const patienceMs = restart.cause === 'Repair' ? (repair?.after ?? 0) : install.joinTimeout;
  return isBack || waitedMs >= patienceMs ? 'uncordon' : undefined;
}

/** `uncordon` is missing: it must also be done for a machine that is no longer listed. */
export const STEPS = { drain, restart: awaitBoot, install: awaitInstall, join: awaitJoin };
