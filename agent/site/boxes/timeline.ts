import { LIMITS } from '../../api/limits.ts';
import type { Clock } from '../../lib/clock.ts';
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import type { Log } from '../../lib/log.ts';
import type { Step, StepKind, StepStore } from '../store/steps.ts';
import type { Store } from '../store/store.ts';

/** What happened to each machine, across all protocols. A boot never waits for it to be written. */
export interface Timeline {
  /** Within a commit, the step is added only if that succeeds. */
  add(machine: string, kind: StepKind, message: string): void;
  last(machine: string): Step | undefined;
  lastOf: StepStore['lastOf'];
  /** Oldest first: of one machine, or of all. */
  recent(machine?: string): Step[];
  onStep: Emitter<Step>['on'];
  flush(): void;
}

const WARNINGS: ReadonlySet<StepKind> = new Set([
  'waiting',
  'refused',
  'failed',
  'stalled',
  'unhealthy',
  'halted',
]);
export const isWarning = ({ kind }: Step): boolean => WARNINGS.has(kind);

/** All of a step that may leave the site, or go into a log. The lines after it may quote a Secret. */
export const headline = (message: string): string => (message.split('\n', 1)[0] ?? '').slice(0, 300);

/** A retransmit, or a size probe before the real request, is the same step. */
const REPEAT_MS = 20_000;
/** While the store cannot be written, the oldest steps are dropped. */
const MAX_UNWRITTEN = 20_000;

export function createTimeline({ steps: store, afterCommit }: Store, clock: Clock, log: Log): Timeline {
  const latest = new Map<string, Step | undefined>();
  const steps = createEmitter<Step>();
  let unwritten: Step[] = [];

  function last(machine: string): Step | undefined {
    if (!latest.has(machine)) latest.set(machine, store.last(machine));
    return latest.get(machine);
  }

  function add(machine: string, kind: StepKind, message: string): void {
    const at = Math.round(clock.now());
    const before = last(machine);
    if (before?.message === message && Math.abs(at - before.at) < REPEAT_MS) return;
    const step = { machine, at, kind, message };
    latest.set(machine, step);
    if (unwritten.push(step) > MAX_UNWRITTEN) unwritten = unwritten.slice(MAX_UNWRITTEN / 2);
    log[isWarning(step) ? 'warn' : 'info']({ machine, step: kind, detail: headline(message) }, 'boot step');
    steps.emit(step);
  }

  return {
    add: (...step) => afterCommit(() => add(...step)),
    last,
    lastOf: (machine, kind) =>
      unwritten.findLast((step) => step.machine === machine && step.kind === kind) ??
      store.lastOf(machine, kind),
    recent: (machine) =>
      [
        ...store.recent(machine),
        ...unwritten.filter((step) => machine === undefined || step.machine === machine),
      ].slice(-LIMITS.stepsPerMachine),
    onStep: steps.on,
    flush() {
      if (unwritten.length === 0) return;
      const { length } = unwritten;
      store.append(unwritten);
      afterCommit(() => unwritten.splice(0, length));
    },
  };
}
