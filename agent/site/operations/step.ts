/** The pure function that takes a box from one state to the next. Nothing else changes an operation or starts an install. */
import { union } from '../../lib/collections.ts';
import { isInService } from '../boxes/health.ts';
import { seatOfBox } from '../boxes/identity.ts';
import { nodeOf } from '../boxes/nodes.ts';
import type { Seat, View } from '../boxes/view.ts';
import { endRequest } from '../requests/requests.ts';
import type { Box, Ledger } from '../store/ledger.ts';
import { pendingWipe } from './decision.ts';
import { beginDue, beginLeaving } from './due.ts';
import {
  beginInstall,
  endHandover,
  followSystem,
  giveWay,
  reportInstall,
  retryInstall,
  skipped,
  withSystem,
} from './install-steps.ts';
import { advance, stopAt } from './restart-steps.ts';
import { beginErasing, erased } from './retire-steps.ts';
import { type Event, halt, type Transition } from './transition.ts';
import { endUpgrade, noteSlots } from './upgrades.ts';

export function step(view: View, box: Box, event: Event): Transition {
  const seat = seatOfBox(view, box);
  const operation = view.ledger.operations.get(box.id);
  const request = seat && pendingWipe(view, seat);
  const wiping = request && { ...seat, request };
  switch (event.is) {
    case 'install':
      if (!wiping) throw new Error('no install is asked for');
      return beginInstall(view, wiping, event);
    case 'in installer':
      if (!wiping) return {};
      if (!event.found) return beginLeaving(view, wiping, operation);
      return {
        ...stopAt(view, box, operation, event.found),
        request: { ...request, found: event.found, restarts: undefined },
      };
    case 'retry':
      return retryInstall(box, event);
    case 'handed over':
      return endHandover(box, event);
    case 'installed':
    case 'failed':
      return reportInstall(box, event);
    case 'laid out':
      return event.layout.layout === 'AB'
        ? withSystem(box, { layout: 'AB', kept: event.kept })
        : withSystem(box, { layout: 'Plain', layoutReason: event.layout.reason });
    case 'slots reported':
      return noteSlots(box, event);
    case 'system given':
      return withSystem(box, {
        seed: box.system?.seed ?? event.seed,
        kept: union(box.system?.kept ?? [], event.kept ?? []),
      });
    case 'erasing':
      return wiping ? beginErasing(view, wiping) : {};
    case 'erased':
      return wiping ? erased(view, wiping, event.disks) : {};
    case 'service written':
      return withSystem(box, { service: 'awaited', isBroken: undefined });
    case 'service reported':
      return withSystem(box, { service: 'reported', boot: event.boot });
    case 'found whole':
      return withSystem(box, { isBroken: undefined });
    case 'found unwritten':
      return skipped(box);
    case 'overtaken':
      return giveWay(box, event);
    case 'noted':
      return withSystem(box, { notes: event.notes });
    case 'given up':
      return halt(view, box, operation, event.reason);
    case 'switched by hand':
      return {
        ...(event.off && operation?.managed && halt(view, box, operation, 'it was switched off by hand')),
        box: { ...box, keptOff: event.off || undefined },
      };
    case 'marked':
      return { box: { ...box, marks: undefined } };
    case 'tick': {
      const news = followSystem(view, box, seat) ?? (seat && (mend(view, seat) ?? endUpgrade(view, seat)));
      const next = news ?? operate(view, box, seat, event);
      return Object.keys(next).length > 0 ? next : restoreMarks(view, box);
    }
    default:
      return operate(view, box, seat, event);
  }
}

function operate(view: View, box: Box, seat: Seat | undefined, event: Event): Transition {
  const operation = view.ledger.operations.get(box.id);
  if (operation) return advance(view, box, seat, operation, event);
  return seat && (event.is === 'tick' || event.is === 'probed') ? beginDue(view, seat, event) : {};
}

/** A box that works again has all of its repairs back. */
const mend = (view: View, seat: Seat): Transition | undefined =>
  seat.box.repairs !== undefined && isInService(view, seat)
    ? { box: { ...seat.box, repairs: undefined } }
    : undefined;

function restoreMarks(view: View, box: Box): Transition {
  const node = box.marks && view.cluster === 'watched' && nodeOf(view, box);
  const isLeaving = view.ledger.operations.get(box.id)?.step === 'leave';
  return node && box.marks && !isLeaving ? { effect: { do: 'mark', node: node.name, marks: box.marks } } : {};
}

/** Writes a transition. Call it within a commit. */
export function record(ledger: Ledger, { id }: Box, transition: Transition): void {
  const { box, former, operation, request, ends, removes, spares } = transition;
  if (box) ledger.boxes.put(box);
  if (former) ledger.boxes.put(former);
  if (operation) ledger.operations.put(operation);
  if (operation === null) ledger.operations.delete(id);
  if (request) ledger.requests.put(request);
  for (const done of ends ?? []) {
    if (done.kind === 'Restart')
      ledger.boxes.put({ ...(ledger.boxes.get(id) as Box), restarted: done.restart });
    endRequest(ledger, done);
  }
  for (const node of removes ?? []) ledger.removals.put(node);
  if (spares) ledger.removals.delete(spares.uid);
}
