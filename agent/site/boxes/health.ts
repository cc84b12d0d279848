/** A machine's conditions. They follow from its box: the system on it, its Node and its node service. */
import type { KnownNode } from '../../api/cluster.ts';
import type { MachineCondition } from '../../api/machine.ts';
import { contentId, imageId, type Plan } from '../../api/plan.ts';
import { formatDuration } from '../../lib/units.ts';
import { isSameSystem, parseLabel, type SystemId, wantedSystem } from '../plan/settings.ts';
import type { Box, System } from '../store/ledger.ts';
import { hostOf, nodeNamed, nodeOf } from './nodes.ts';
import type { Seat, View } from './view.ts';

export type Finding = Omit<MachineCondition, 'type'>;

export const yes = (reason: string, message: string): Finding => ({ status: 'True', reason, message });
export const no = (reason: string, message: string): Finding => ({ status: 'False', reason, message });
const unknown = (reason: string, message: string): Finding => ({ status: 'Unknown', reason, message });

/** The node service asks every 10 s. */
export const SILENCE_MS = 25_000;

export function isServiceListening(view: View, box: Box): boolean {
  const { service } = view.signsOf(box);
  return service !== undefined && view.runningMs - service.atMs < SILENCE_MS;
}

/** An agent that has just started has heard from no node service yet. */
export const mayYetReport = (view: View): boolean => view.runningMs - view.startedMs < SILENCE_MS;

/** For how long the box has been down or awaited, since the agent started and while k3s was not away. */
export const downMs = (view: View, box: Box): number =>
  view.watchedMs - (view.signsOf(box).downSinceMs ?? view.watchedMs);

export const isFinished = (system: System | undefined): boolean =>
  system?.phase === 'Installed' || system?.phase === 'Ready';

/** An install may have finished though its report was lost, or came after the record that the store has. */
export const mayRun = (system: System | undefined): boolean =>
  isFinished(system) || (system !== undefined && !system.isBroken);

/** How the reason of a retired system begins. The peers keep that too. */
export const RETIRED = 'it was retired';

export const isRetired = (system: System | undefined): boolean =>
  system?.phase === 'Failed' && system.reason?.startsWith(RETIRED) === true;

const awaitsNode = ({ cluster }: View, { active, box }: Seat): boolean =>
  cluster !== 'unseen' && (active.plan.spec.k3s ?? box.system?.rejoins) !== undefined;

/** Whether the box has been installed, and has yet to show that its system works. */
export function isAwaited(view: View, seat: Seat): boolean {
  const { system } = seat.box;
  if (system?.phase !== 'Installed') return false;
  return awaitsNode(view, seat) || (system.replaced === true && system.service === 'awaited');
}

/** A sentence about a Node, followed by what the Node says of itself. */
export function withFaults(sentence: string, node: KnownNode | undefined): string {
  const faults = (node?.faults ?? []).flatMap(({ type, message }) =>
    type === 'Ready' ? message || [] : [type, message].filter(Boolean).join(': '),
  );
  return faults.length > 0 ? `${sentence}: ${faults.join('; ')}` : sentence;
}

function whyNeverJoined(view: View, { active, box }: Seat): string {
  const since = `${formatDuration(active.plan.spec.install.joinTimeout)} after its install`;
  if (!awaitsNode(view, { active, box })) return `its node service has not reported ${since}`;
  const node = view.ledger.nodes.get(box.system?.hostname ?? '');
  const host = node && hostOf(view.ledger, node);
  if (!host || host.id === box.id) return withFaults(`it has no Ready Node ${since}`, node);
  return host.entry
    ? `the Node ${node.name} runs on the box of ${host.machine}: reinstall that machine`
    : `its old box (${host.macs[0]}) has come back and taken the Node ${node.name}: unplug that box, and delete the Node`;
}

/** `False` is a problem. A machine that is on its way is `Unknown`. */
export function healthOf(view: View, seat: Seat): Finding {
  const { active, box } = seat;
  const { k3s, policy } = active.plan.spec;
  const system = policy === 'Always' ? undefined : box.system;
  if (policy === 'Always' ? !view.hasBooted(active.machine.name) : !system)
    return unknown('Pending', 'it has not booted its image yet');
  const { step, request, takesDown } = view.ledger.operations.get(box.id) ?? {};
  if (step === 'erase' || step === 'unlist') return unknown('Retiring', 'it is being retired');
  if (system?.phase === 'Installing') return unknown('Installing', 'its installer is running');
  if (system?.phase === 'Failed') return no('InstallFailed', system.reason ?? 'its install has failed');
  if (system && isAwaited(view, seat)) {
    if (system.neverJoined) return no('NeverJoined', whyNeverJoined(view, seat));
    const awaited = awaitsNode(view, seat) ? 'Node is not Ready' : 'node service has not reported';
    return unknown('Joining', `its ${awaited} yet`);
  }
  if (!k3s) return yes('NoNodeExpected', 'its PXE has no spec.k3s, so no Node is expected');
  if (view.cluster === 'unseen') return unknown('NodeNotVisible', "the agent cannot see the cluster's Nodes");

  const node = liveNodeOf(view, seat);
  if (node?.ready) return yes('NodeReady', 'its Node is Ready');
  const isReturning = step === 'join' && (request?.kind === 'Restart' || request?.kind === 'Upgrade');
  const isRestarting = step === 'restart' || step === 'leave' || step === 'trial' || isReturning;
  if (takesDown && isRestarting) return unknown('Restarting', 'it is being restarted');
  if (node) return no('NodeNotReady', withFaults('its Node is not Ready', node));
  return system ? no('NodeGone', 'its Node is gone') : unknown('Joining', 'it has no Node yet');
}

/** The Node that the machine runs now. A diskless one has no install to go by, and joins under its present name. */
export const liveNodeOf = (view: View, { active, box }: Seat): KnownNode | undefined =>
  active.plan.spec.policy === 'Always' ? nodeNamed(view, active.machine.name) : nodeOf(view, box);

/** Whether the machine is at work, as far as the agent can tell. */
export function isInService(view: View, seat: Seat): boolean {
  const { status, reason } = healthOf(view, seat);
  return status === 'True' || reason === 'NodeNotVisible';
}

/** Whether the agent has taken the machine out of service, and it is not back yet. */
export function isTakenOut(view: View, seat: Seat): boolean {
  const { system, id } = seat.box;
  const { takesDown, step } = view.ledger.operations.get(id) ?? {};
  const isReturning = system?.replaced && (system.phase === 'Installing' || isAwaited(view, seat));
  return Boolean(isReturning || system?.slots?.trial || (takesDown && step !== 'halted'));
}

/** Whether `upgrade` works in place. An install that is known to have failed has nothing to keep. */
export const hasSlots = (system: System | undefined): boolean =>
  system?.layout === 'AB' && (isRetired(system) || !(system.phase === 'Failed' && system.isBroken));

/** Only its own node service can tell which Secrets a system has. */
export const hasSystem = (system: System | undefined, wanted: SystemId): boolean =>
  isSameSystem(parseLabel(system?.slots?.current ?? '') ?? (system?.mayBeUpgraded ? {} : system), wanted);

/** An image that was only compressed anew has another id and the same content. */
export const hasImage = (system: System | undefined, assets: Plan['assets']): boolean =>
  system?.image === imageId(assets) || system?.content === contentId(assets);

export function upToDate({ active: { plan, machine, outdated }, box: { system } }: Seat): Finding {
  if (plan.spec.policy === 'Always') return unknown('Diskless', 'it gets the newest image at each boot');
  if (!system || system.phase === 'Installing' || system.phase === 'Failed')
    return unknown('NotInstalled', 'it is not installed');
  if (!system.image)
    return unknown('FoundInstalled', 'pxelet did not install it, and does not know its system');
  if (outdated) return unknown('RevisionPending', "its PXE's newest revision is not in effect yet");
  const inPlace = hasSlots(system) && plan.spec.image;
  const effect = inPlace ? 'replaces it in place' : 'reinstalls it';
  if (!hasImage(system, plan.assets))
    return no('OtherImage', `it has another image: "pxelet upgrade" ${effect}`);
  const remedy = inPlace ? 'pxelet upgrade' : `pxelet reinstall ${machine.name}`;
  return system.settings && !hasSystem(system, wantedSystem(plan, machine))
    ? no('OtherSettings', `its files, keys or k3s config have changed: "${remedy}" delivers them`)
    : yes('UpToDate', 'it runs the system that its PXE names');
}
