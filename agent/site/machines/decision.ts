/** The one answer to "what does this machine boot now?", for DHCP, TFTP and HTTP alike. */
import type { Phase } from '../../api/machine.ts';
import type { Clock } from '../../lib/clock.ts';
import type { Grant, Install } from '../store/installs.ts';
import type { Store } from '../store/store.ts';
import { isOpen, nextOpening } from '../window.ts';
import type { ActiveMachine, MachineIndex } from './machine-index.ts';
import { isPending, recordOf } from './records.ts';

export type Decision =
  /** The policy Always. */
  | { boot: 'live' }
  | { boot: 'install' }
  /** A further attempt at the install that has begun. */
  | { boot: 'retry'; grant: Grant }
  | { boot: 'disk'; reason: string };

export interface Situation {
  store: Store;
  clock: Clock;
  index(): MachineIndex;
  /** False while the store takes no writes, or the install records have yet to follow the index. */
  reviewed(): boolean;
  /** Whether an install is still within its timeout. */
  inTime(install: Install, timeoutMs: number): boolean;
}

const toDisk = (reason: string): Decision => ({ boot: 'disk', reason });

export function decide(situation: Situation, active: ActiveMachine): Decision {
  const record = recordOf(situation.store.installs, active.machine);
  if (active.plan.spec.policy === 'Always') {
    // The image may be an installer. While the policy itself is in doubt, an installed disk is spared.
    return record && active.policyInDoubt
      ? toDisk('it is installed, and its policy is in conflict or about to change')
      : { boot: 'live' };
  }
  if (isPending(active, record)) {
    if (!situation.reviewed())
      return toDisk('the store cannot be written, so an install could not be recorded');
    const blockedReason =
      active.blockedReason ?? (record && reinstallBlockedReason(situation, active, record));
    return blockedReason ? toDisk(blockedReason) : { boot: 'install' };
  }
  if (!record || record.phase === 'Installed' || record.phase === 'Ready') return toDisk('it is installed');

  const { grant } = record;
  if (!grant || record.attempts >= grant.attempts || !situation.inTime(record, grant.timeoutMs)) {
    return toDisk('it has had its installer: "pxelet reinstall" allows another');
  }
  if (active.reinstall < record.reinstall) return toDisk('its reinstall was cancelled');
  if (active.installed && !grant.installed) return toDisk('it is now said to be installed');
  if (!active.machine.macs.some((mac) => grant.macs.includes(mac)))
    return toDisk('its MACs are not those of the box whose install began');
  return active.blockedReason ? toDisk(active.blockedReason) : { boot: 'retry', grant };
}

export function phaseOf(store: Store, active: ActiveMachine): Phase {
  if (active.plan.spec.policy === 'Always')
    return store.deliveries.hasBooted(active.machine.name) ? 'Booted' : 'Pending';
  const record = recordOf(store.installs, active.machine);
  return isPending(active, record) ? 'Pending' : (record?.phase ?? 'Installed');
}

/** True if none of the machine's NICs is in the box that holds the install. */
export function isReplacement({ machine }: ActiveMachine, record: Install): boolean {
  return !machine.macs.some((mac) => record.hardware.includes(mac));
}

function reinstallBlockedReason(
  situation: Situation,
  active: ActiveMachine,
  record: Install,
): string | undefined {
  if (isReplacement(active, record)) return undefined;
  if (active.outdated) return "its PXE's newest revision is not in effect yet";

  const { window, maxUnavailable } = active.plan.spec.install;
  const now = situation.clock.now();
  if (!isOpen(window, now)) {
    const opening = nextOpening(window, now);
    return `the install window is closed${opening ? ` until ${new Date(opening).toISOString()}` : ''}`;
  }

  const { failed, unavailable } = rolloutOf(situation, active);
  // A machine that is down already makes nothing worse, and its reinstall is the way out of a halt.
  if (record.phase === 'Failed' || unavailable.includes(active.machine.name)) return undefined;
  if (failed.length) return `reinstalls are halted, because ${failed[0]} has failed`;
  if (unavailable.length >= maxUnavailable)
    return `maxUnavailable is ${maxUnavailable}, and ${unavailable[0]} is not back yet`;
  return undefined;
}

interface Rollout {
  failed: string[];
  unavailable: string[];
}

const rollouts = new WeakMap<readonly ActiveMachine[], Rollout & { version: number }>();

/** Remembered until a record changes: a thousand waiting machines would each count all the others. */
function rolloutOf(situation: Situation, { plan }: ActiveMachine): Rollout {
  const { installs, facts } = situation.store;
  const siblings = situation.index().byPxe.get(plan.name) ?? [];
  const known = rollouts.get(siblings);
  if (known?.version === installs.version()) return known;

  const rollout = { version: installs.version(), failed: [] as string[], unavailable: [] as string[] };
  for (const { machine } of siblings) {
    const record = recordOf(installs, machine);
    // An agent that is never shown the Nodes would wait for ever.
    const joining = record?.phase === 'Installed' && plan.spec.k3s && facts.get('nodesListed');
    if (record?.phase === 'Failed') rollout.failed.push(machine.name);
    else if (record?.replaced && (record.phase === 'Installing' || joining))
      rollout.unavailable.push(machine.name);
  }
  rollouts.set(siblings, rollout);
  return rollout;
}
