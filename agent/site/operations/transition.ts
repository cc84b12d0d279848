/** What can happen to a box, and what a step makes of it. */
import type { NodeMarks, NodeRef } from '../../api/cluster.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Seat, View } from '../boxes/view.ts';
import type { ReportedDisk } from '../installer/report.ts';
import type { Layout } from '../plan/layout.ts';
import { wipeOf } from '../requests/requests.ts';
import {
  type Box,
  type Grant,
  type Operation,
  type Request,
  requestsOf,
  type Slots,
  type System,
  type WipeRequest,
} from '../store/ledger.ts';
import type { StepKind } from '../store/steps.ts';

/** What the agent is to do in the world. Each is answered by an event, and only `switch` must not be done twice. */
export type Effect =
  /** Finds out whether the box could be drained and restarted. With `onlyIfOff`, one that is on could not. */
  | { do: 'probe'; request: string; drains: boolean; gently: boolean; isUp: boolean; onlyIfOff: boolean }
  | { do: 'drain'; node: string; force: boolean }
  | { do: 'remove'; node: NodeRef }
  /** Asks for a one-time network boot, if `netboot`, and for the power state. */
  | { do: 'prepare'; netboot: boolean; gently: boolean }
  | { do: 'switch'; call: 'cycle' | 'on'; gently: boolean }
  /** A cycle that is made of "off" and "on" may have been cut short. */
  | { do: 'keep on' }
  /** Takes a retired machine's entry out of its PXE. */
  | { do: 'unlist'; machine: string }
  | { do: 'uncordon'; node: string }
  | { do: 'mark'; node: string; marks: NodeMarks };

export type Event =
  | { is: 'tick' }
  /** The answers to effects. */
  | { is: 'probed'; request: string }
  | { is: 'drained'; staying: string[] }
  | { is: 'prepared'; isOn: boolean | undefined; byService: boolean; noNetboot?: string }
  | { is: 'switched'; unanswered?: string }
  | { is: 'uncordoned' }
  | { is: 'marked' }
  /** The power control has refused, or a person has stepped in. */
  | { is: 'given up'; reason: string }
  | { is: 'switched by hand'; off: boolean }
  /** The box is in pxelet's installer, which has found nothing against its install, or this. */
  | { is: 'in installer'; found?: WipeRequest['found'] }
  /** An installer is about to get what lets it wipe the disk. */
  | ({ is: 'install'; seed: string; nics?: Mac[] } & Pick<
      Grant,
      'token' | 'target' | 'stampedSerial' | 'handover'
    >)
  | ({ is: 'retry' } & Pick<Grant, 'target' | 'handover'>)
  /** The end of a `spec.boot` installer has left, or is known not to have. */
  | { is: 'handed over'; givesBack: boolean }
  | { is: 'laid out'; layout: Layout; kept: string[] }
  /** The image has systemd, and so gets the node service. */
  | { is: 'service written' }
  | { is: 'service reported'; boot: string }
  | { is: 'slots reported'; slots: Slots; failed: System['failed']; log: string[] }
  /** The node service waits for its answer, in which it can be told to go down. */
  | { is: 'service ready'; boot: string }
  /** It is about to be given a system whose tokens follow from `seed`, or to start one that keeps these folders. */
  | { is: 'system given'; seed?: string; kept?: string[] }
  /** A disk of the box has the finished stamp of its last install, or still that of an earlier one. */
  | { is: 'found whole' | 'found unwritten' }
  /** Another store has installed the box since this one's install began. */
  | { is: 'overtaken'; by: System }
  | { is: 'erasing' }
  | { is: 'erased'; disks: ReportedDisk[] }
  | { is: 'noted'; notes: string[] }
  | { is: 'installed' }
  | { is: 'failed'; failure: string };

type Step = Operation['step'];

export type EventOf<Kind extends Event['is']> = Extract<Event, { is: Kind }>;

/** Whatever is absent stays as it is. */
export interface Transition {
  box?: Box;
  /** Another box, which had been taken for this one. */
  former?: Box;
  /** `null` ends it. */
  operation?: Operation | null;
  request?: Request;
  /** The requests that are done. */
  ends?: Request[];
  /** The Nodes to delete. */
  removes?: NodeRef[];
  /** The box's Node, which is not to be deleted after all. */
  spares?: NodeRef;
  note?: [kind: StepKind, message: string];
  /** To be carried out once the rest is committed. */
  effect?: Effect;
}

export const requestIds = (view: View, box: Box): string =>
  requestsOf(view.ledger, box)
    .map(({ id }) => id)
    .sort()
    .join();

/** A box that is on trial or is being erased goes by its own time, whether or not k3s is away. */
const clockOf = (view: View, { node, request, step }: Operation): number =>
  (node && step !== 'trial' && step !== 'erase') || request.kind === 'Repair'
    ? view.watchedMs
    : view.runningMs;

export const waitedMs = (view: View, operation: Operation): number =>
  clockOf(view, operation) - operation.sinceMs;

export function goTo(view: View, operation: Operation, step: Step, more?: Partial<Operation>): Transition {
  const next = { ...operation, ...more, step };
  return { operation: { ...next, sinceMs: clockOf(view, next) } };
}

/** A new operation, which takes the place of any that the box has. */
export function beginAt(
  view: View,
  { active, box, request }: Seat & { request: Operation['request'] },
  step: Step,
  more: Pick<Operation, 'managed' | 'takesDown' | 'node' | 'macs'>,
): Transition {
  const { id, kind, by, at, upgrade } = request;
  const about = { box: box.id, machine: active.machine.name, request: { id, kind, by, at, upgrade } };
  return goTo(view, { ...about, ...more, step, sinceMs: 0, sent: 0 }, step);
}

export function halt(
  view: View,
  box: Box,
  operation: Operation | undefined,
  reason: string,
  isDown?: boolean,
): Transition {
  if (!operation || operation.halt || operation.step === 'uncordon') return {};
  const halted = { reason, requests: requestIds(view, box), isDown };
  const wipe = wipeOf(view.ledger, box);
  const request = wipe && { ...wipe, restarts: undefined };
  return { ...goTo(view, operation, 'uncordon', { halt: halted }), request, note: ['halted', reason] };
}
