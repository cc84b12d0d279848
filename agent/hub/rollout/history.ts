/** What a rollout's status remembers of its revisions: which is under way, and which an undo goes back to. */
import { type Revision, ROLLOUT_LIMITS, type RolloutStatus } from '../../api/rollout.ts';
import { union } from '../../lib/collections.ts';
import { digest } from '../../lib/json.ts';
import { revisionId } from './revisions.ts';

/** A revision with the id under which the sites got it. */
export type Remembered = Revision & { revision: string };

type Kept = 'completed' | 'passed' | 'previous';
export type Progress = Omit<RolloutStatus, 'observedGeneration' | 'conditions' | Kept> &
  Partial<Record<Kept, Remembered>>;
export type Begun = Omit<
  Progress,
  'phase' | 'message' | 'sites' | 'waves' | 'machines' | 'systems' | 'notices'
>;

/** The id that release 0.1.0 gave a revision. It stays that revision's id, so that no site gets it a second time. */
const firstId = ({ template, overrides }: Revision): string => digest([template, overrides]).slice(0, 12);

const revisionIn = (spec: object): Revision => ({ template: {}, overrides: [], upgrade: false, ...spec });

/** Fills in what release 0.1.0 did not store. */
export function takeOver(status: object, spec: object): Partial<Progress> {
  const stored = status as Partial<Progress>;
  if (!stored.revision || stored.upgrades !== undefined) return stored;
  const { upgrade } = revisionIn(spec);
  const [completed, previous] = [stored.completed, stored.previous].map(
    (old) => old && { ...old, upgrade, revision: firstId(old) },
  );
  return { ...stored, upgrades: upgrade, completed, previous };
}

const isNamed = (spec: Revision, id: string | undefined, upgrades: boolean | undefined): boolean =>
  id === revisionId(spec) || (id === firstId(spec) && upgrades === spec.upgrade);

/** A rollout's counter is the minutes since 1970. A value further than this beyond them is not from a rollout. */
const COUNTER_MARGIN = 24 * 60;

export const highestOwnCounter = (last: number, nowMs: number): number =>
  Math.max(last, Math.floor(nowMs / 60_000)) + COUNTER_MARGIN;

/**
 * The stored progress if it belongs to the spec's revision, and otherwise the start of that revision. The counter
 * is the time, so a later revision has a higher one even if a restored hub has forgotten the last.
 */
export function progressOf(
  spec: Revision,
  stored: Partial<Progress>,
  counters: number[],
  nowMs: number,
): Begun {
  if (isNamed(spec, stored.revision, stored.upgrades)) return stored as Progress;
  const { upgrade: last = 0, undone } = stored;
  const previous = stored.completed ?? stored.passed ?? stored.previous;
  const returns = previous && isNamed(spec, previous.revision, previous.upgrade);
  const revision = returns ? previous.revision : revisionId(spec);
  const isUndo = undone?.includes(stored.revision ?? '') && (returns || undone.includes(revision));
  const bound = highestOwnCounter(last, nowMs);
  const used = counters.reduce(
    (highest, counter) => (counter > bound ? highest : Math.max(highest, counter)),
    last,
  );
  const abandoned = union(stored.abandoned ?? [], stored.revision ? [stored.revision] : [])
    .filter((id) => id !== previous?.revision && id !== revision)
    .slice(-ROLLOUT_LIMITS.abandoned);
  return {
    revision,
    upgrades: spec.upgrade,
    upgrade: Math.max(used + 1, Math.floor(nowMs / 60_000)),
    wave: 1,
    previous,
    abandoned: abandoned.length ? abandoned : undefined,
    undone: isUndo ? undone : undefined,
  };
}

export interface Undo {
  /** The status that starts it. */
  status: Partial<Progress>;
  /** The revision to put back into the spec, if the rollout knows of one. */
  target?: Remembered;
}

export function planUndo(name: string, spec: object, status: object): Undo {
  const [stored, present] = [takeOver(status, spec), revisionIn(spec)];
  const { completed, passed, halted, healthySince, stalls, ...rest } = stored;
  // The newest edit may be one that "hub run" has refused, or has not seen yet.
  const isBegun = isNamed(present, stored.revision, stored.upgrades);
  const target = isBegun ? stored.previous : (completed ?? passed ?? stored.previous);
  const isBack = target ? isNamed(present, target.revision, target.upgrade) : isBegun && stored.undone;
  if (isBack || !stored.revision)
    throw new Error(
      `PXERollout ${name} has no earlier revision to go back to: apply the template that you want`,
    );
  if (target?.revision === stored.revision) return { status: stored, target };
  const undone = union(stored.abandoned ?? [], [stored.revision], isBegun ? [] : [revisionId(present)]);
  return {
    status: { ...rest, phase: 'Progressing', message: 'the revision is being undone', wave: 1, undone },
    target,
  };
}

/** A resume is previewed like an undo, with the spec's own revision as the target. */
export function planResume(spec: object, status: object): Undo {
  const [stored, present] = [takeOver(status, spec), revisionIn(spec)];
  const { template, overrides, upgrade } = present;
  const revision =
    (isNamed(present, stored.revision, stored.upgrades) && stored.revision) || revisionId(present);
  return {
    status: stored,
    target: stored.undone?.includes(revision) ? undefined : { template, overrides, upgrade, revision },
  };
}
