/** Whether a site needs a person. The status page, `status`, `doctor` and the hub all ask here. */
import { groupBy } from '../lib/collections.ts';
import { counted, figure, listed } from '../lib/words.ts';
import {
  healthOf,
  illnessOf,
  type MachineStatus,
  type MachineWarning,
  WARNINGS,
  WIPE_IS_ASKED,
} from './machine.ts';
import type { Condition } from './status.ts';

/** The most severe first. An outage may keep every machine from booting, and a notice needs no action. */
export const LEVELS = ['outage', 'fault', 'warning', 'notice'] as const;
export type Level = (typeof LEVELS)[number];

export interface Concern {
  level: Level;
  /** A few words. Of the agent's own concerns, the hub gets these and the fix, but not the detail. */
  summary: string;
  detail?: string;
  fix?: string;
  /** The check of `doctor` that reports it. */
  check?: string;
  /** The interface that it is about, or the group of machines. */
  subject?: string;
}

export interface Verdict {
  /** The level of its most severe concern. */
  level: Level | 'well';
  title: string;
  concerns: Concern[];
}

const TITLES: Record<Verdict['level'], string> = {
  outage: 'Machines may not boot',
  fault: 'Serving, but needs attention',
  warning: 'Serving, but needs attention',
  notice: 'Changes are under way',
  well: 'All is well',
};

/** For a view that cannot ask the agent. */
export const NO_ANSWER = 'The agent does not answer';

export function verdictOf(found: Concern[]): Verdict {
  const concerns = LEVELS.flatMap((wanted) => found.filter(({ level }) => level === wanted));
  const level = concerns[0]?.level ?? 'well';
  return { level, title: TITLES[level], concerns };
}

export const sentenceOf = ({ summary, detail }: Concern): string =>
  detail ? `${summary}: ${detail}` : summary;

/** What has gone wrong with a machine. It is shown in place of the phase. */
export interface Trouble {
  state: 'Failed' | 'Halted' | 'Stalled' | 'Unhealthy';
  cause: string;
}

export function troubleOf(status: Partial<MachineStatus>): Trouble | undefined {
  const { phase, install, halted, stall, waiting } = status;
  if (phase === 'Failed') return { state: 'Failed', cause: install?.reason ?? waiting ?? 'no reason given' };
  if (halted) return { state: 'Halted', cause: halted };
  if (stall) return { state: 'Stalled', cause: stall };
  // The reinstall that is pending is the remedy.
  if (phase === 'Pending' && healthOf(status)?.reason === 'InstallFailed') return undefined;
  const illness = illnessOf(status);
  return illness ? { state: 'Unhealthy', cause: illness } : undefined;
}

/** What the verdict needs to know of a machine. */
export interface Standing {
  name: string;
  phase?: string;
  trouble?: Trouble['state'];
  /** Of its trouble. */
  cause?: string;
  /** What its request waits for. */
  waitsFor?: string;
  warnings?: MachineWarning[];
  armed?: boolean;
  isWaiting: boolean;
  needsPerson?: boolean;
}

export function standingOf(status: Partial<MachineStatus>): Omit<Standing, 'name' | 'phase'> {
  const { armed, wipe, waiting, warnings } = status;
  const trouble = troubleOf(status);
  return {
    trouble: trouble?.state,
    cause: trouble?.cause,
    waitsFor: wipe && waiting ? `${WIPE_IS_ASKED}, and waits: ${waiting}` : waiting,
    warnings,
    armed,
    isWaiting: Boolean(waiting),
    needsPerson: needsPerson(status),
  };
}

/** Whether a request waits until someone acts. A suspension is deliberate; conflicts and halts are reported elsewhere. */
export const needsPerson = ({ holds = [] }: Partial<MachineStatus>): boolean =>
  holds.some(({ rule, passing }) => !passing && rule !== 'Plan' && rule !== 'Halt');

const TROUBLES: [state: Trouble['state'], noun: string, what: string][] = [
  ['Failed', 'install', 'failed'],
  ['Unhealthy', 'machine', 'unhealthy'],
  ['Halted', 'restart', 'halted'],
  ['Stalled', 'boot', 'stalled'],
];

const WARNED: Record<MachineWarning['about'], string> = {
  Disk: 'with a nearly full disk',
  Clock: 'with a wrong clock',
  Certificates: 'with k3s certificates near their end',
  Silent: 'silent',
};

const CAUSES_SHOWN = 3;

type CauseOf = (machine: Standing) => string | undefined;

/** Machines that have the same cause are named together. */
function causesOf(machines: Standing[], causeOf?: CauseOf): string {
  const groups = [...groupBy(machines, (one) => causeOf?.(one) ?? '')];
  const told = groups
    .slice(0, CAUSES_SHOWN)
    .map(([cause, some]) => listed(some.map(({ name }) => name)) + (cause && ` (${cause})`));
  const more = groups.slice(CAUSES_SHOWN).flatMap(([, some]) => some).length;
  return told.join(', ') + (more > 0 ? ` and ${figure(more)} more` : '');
}

export function machineConcerns(machines: Standing[]): Concern[] {
  const concerns: Concern[] = [];
  function add(
    subject: string,
    level: Level,
    noun: string,
    what: string,
    has: (one: Standing) => unknown,
    causeOf?: CauseOf,
  ): void {
    const some = machines
      .filter(has)
      .sort(({ name: a }, { name: b }) => a.length - b.length || (a < b ? -1 : 1));
    if (some.length === 0) return;
    const fix = level === 'notice' ? undefined : `see "pxelet describe machine ${some[0]?.name}"`;
    const summary = `${counted(some.length, noun)} ${what}`;
    concerns.push({ level, check: 'machines', subject, summary, detail: causesOf(some, causeOf), fix });
  }
  const isStuck = (one: Standing): unknown => one.isWaiting && one.needsPerson && !one.trouble;
  const isQueued = (one: Standing): unknown => one.isWaiting && !isStuck(one);
  const waitsFor: CauseOf = (one) => one.waitsFor;
  const cause: CauseOf = (one) => one.cause;

  for (const [state, noun, what] of TROUBLES)
    add(state, 'warning', noun, what, (one) => one.trouble === state, cause);
  add('Held back', 'warning', 'machine', 'waiting for a person', isStuck, waitsFor);
  for (const kind of WARNINGS) {
    const warning: CauseOf = (one) => one.warnings?.find(({ about }) => about === kind)?.message;
    add('Warnings', 'warning', 'machine', WARNED[kind], warning, warning);
  }
  add('Installing', 'notice', 'install', 'running', (one) => one.phase === 'Installing' && !one.trouble);
  add('To be wiped', 'notice', 'machine', 'to be wiped at the next network boot', (one) => one.armed);
  add('Held back', 'notice', 'machine', 'held back', isQueued, waitsFor);
  return concerns;
}

/** A PXE that is not ready for one of these reasons is making progress. */
const PASSING = ['Planning', 'AssetsPending', 'Deleting'];

/** The condition that keeps a PXE from working until someone acts. A conflict is no failure. */
export const failureOf = (conditions: Condition[]): Condition | undefined =>
  conditions.find(
    ({ type, status, reason }) =>
      status === 'False' &&
      (type === 'Ready' ? !PASSING.includes(reason) : reason === 'Failed' || reason === 'Refused'),
  );

export function pxeConcerns(pxes: { name: string; conditions: Condition[] }[]): Concern[] {
  if (pxes.length === 0) {
    const [summary, fix] = ['there is no PXE, so no machine boots', 'add one with "pxelet apply -f FILE"'];
    return [{ level: 'warning', check: 'pxes', summary, fix }];
  }
  return pxes.flatMap(({ name, conditions }) =>
    conditions.flatMap(({ type, status, reason, message }): Concern[] => {
      const say = (level: Level, what: string, fix?: string): Concern[] => [
        { level, check: 'pxes', summary: `PXE ${name} ${what}`, detail: message, fix },
      ];
      if (status === 'True') return [];
      if (reason === 'Conflict')
        return say('fault', 'is in conflict', `pick a side with "pxelet resolve ${name} --take SIDE"`);
      if (reason === 'MayChange')
        return say('warning', 'has servers whose addresses may change', 'set spec.network.subnet');
      // AssetsReady repeats Ready. An edit that has yet to reach a peer, or is refused there, is the agent's concern.
      if (type !== 'Ready') return [];
      return failureOf(conditions.filter((other) => other.type !== 'Synced'))
        ? say('fault', 'is not Ready', `see "pxelet describe pxe ${name}"`)
        : say('notice', reason === 'Deleting' ? 'is being deleted' : 'is being prepared');
    }),
  );
}
