/**
 * A commit names the machines whose own rows it changes. This finds those whose status has changed for another reason:
 * another box or PXE, the cluster or the clock.
 */
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import { seatOfBox, seatsOf } from '../boxes/identity.ts';
import type { MachineIndex } from '../boxes/machine-index.ts';
import type { Seat } from '../boxes/view.ts';
import { wipeOf } from '../requests/requests.ts';
import type { Core } from './core.ts';
import { dataOf } from './losses.ts';
import { waitsOf } from './waits.ts';

export function watchIndirectChanges(core: Core): { look(): void; on: Emitter<string>['on'] } {
  const { view } = core;
  const { ledger } = view;
  const changes = createEmitter<string>();
  /** By machine, for those that have anything to show. */
  const shown = new Map<string, string>();
  let seen: { index?: MachineIndex; state?: string } = {};

  function partsOf(seat: Seat): unknown[] {
    const { active, box } = seat;
    // A machine that lingers in a last good plan may share its box with one of another PXE.
    const records = active.outdated ? [box, wipeOf(ledger, box)] : [];
    const { staging, freePercent } = view.signsOf(box).service ?? {};
    const signs = [staging, freePercent].filter((sign) => sign !== undefined);
    return [...waitsOf(view, seat), ...dataOf(view, seat), ...records, ...signs];
  }

  /** Thousands of first installs may be pending, and few of them wait for anything that changes by itself. */
  const isTimed = ({ box }: Seat): boolean => (box.system ?? view.signsOf(box).obstacle) !== undefined;
  const isTied = ({ active: { machine, outdated } }: Seat): boolean =>
    outdated || shown.has(machine.name) || ledger.nodes.get(machine.name) !== undefined;

  function candidates(state: string): Seat[] {
    if (view.index !== seen.index) return seatsOf(view);
    if (state !== seen.state) return seatsOf(view).filter((seat) => isTimed(seat) || isTied(seat));
    return core.busy().flatMap((id) => {
      const box = ledger.boxes.get(id);
      const seat = box && seatOfBox(view, box);
      return seat && isTimed(seat) ? seat : [];
    });
  }

  return {
    on: changes.on,
    look() {
      const state = `${ledger.version()} ${view.cluster} ${view.canRecord}`;
      for (const seat of candidates(state)) {
        const [{ name }, parts] = [seat.active.machine, partsOf(seat)];
        const text = parts.length ? JSON.stringify(parts) : undefined;
        if (text === shown.get(name)) continue;
        if (text) shown.set(name, text);
        else shown.delete(name);
        changes.emit(name);
      }
      for (const name of shown.keys()) if (!view.index.byName.has(name)) shown.delete(name);
      seen = { index: view.index, state };
    },
  };
}
