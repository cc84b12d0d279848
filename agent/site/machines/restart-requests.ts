/** The counter `machines[].restart`: which of its values ask for a restart. agent/power/ carries them out. */
import { PEER_NAMES } from '../../api/names.ts';
import type { PowerRecord } from '../store/power.ts';
import type { Store } from '../store/store.ts';
import { pendingOrder } from './decision.ts';
import type { Fences } from './fences.ts';
import type { ActiveMachine, MachineIndex } from './machine-index.ts';
import type { Timeline } from './timeline.ts';

export const isRestartAsked = ({ power }: Store, { machine }: ActiveMachine): boolean =>
  machine.restart > power.get(machine.name).restarted;

/** Names what is asked of a machine now. A halt ends when this changes: by a new order, a raise, or a cancel. */
export const requestOf = (store: Store, active: ActiveMachine): string =>
  `${pendingOrder(store, active)?.id ?? ''}/${active.machine.restart}`;

/** Why the machine's restart was given up, if what was asked of it is still the same. */
export function haltOf(store: Store, active: ActiveMachine): PowerRecord['halt'] {
  const { halt } = store.power.get(active.machine.name);
  return halt && halt.request === requestOf(store, active) ? halt : undefined;
}

/** Only a raise asks. A value that comes with a new machine, or to a restored store, may be years old. */
export function takeInRestarts(
  { power }: Store,
  before: MachineIndex,
  index: MachineIndex,
  fences: Fences,
  timeline: Timeline,
): void {
  const isRestored = PEER_NAMES.some((peer) => fences.causeAt(peer) === 'restored');
  const known = new Set(power.all().map(({ name }) => name));
  const changes = [...index.byName].flatMap(([name, { machine }]) => {
    const { restarted, commanded = 0 } = power.get(name);
    const isRaised = machine.restart > Math.max(restarted, commanded);
    if (!isRaised) return [];
    const isNew = !known.has(name) && !before.byName.has(name);
    if (isRestored && !isNew)
      timeline.add(
        name,
        'halted',
        `restart ${machine.restart} may have been carried out since the backup: raise it again`,
      );
    return { name, restarted: isNew || isRestored ? machine.restart : restarted };
  });
  power.update(changes);
}
