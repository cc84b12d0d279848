/** One reconcile run: records an owner's objects in the inventory, applies them in stages, and prunes the rest. */
import { setTimeout as delay } from 'node:timers/promises';
import type { InventoryRow } from '../../api/inventory.ts';
import { groupKindOf, type ObjectRef } from '../../api/object.ts';
import { forEachOverlapped } from '../../lib/wait.ts';
import { ApiError, isKindNotServed, isStatus } from '../errors.ts';
import { MAX_IN_FLIGHT } from '../transport.ts';
import { type ChangeSet, emptyChangeSet, failureOf, logChanges, NameHeld } from './changes.ts';
import { type Context, planNames } from './context.ts';
import { type Desired, MANIFESTS } from './desired.ts';
import type { Saw } from './drift.ts';
import { prune } from './prune.ts';
import { isSettled, pendingRow, put } from './put.ts';
import { CRD, definitionOf, type Rejection, resolveTargets, type Target } from './targets.ts';

/** Runs a task under the object's lock, within the limit on concurrent requests. */
export type OnObject = (ref: ObjectRef, task: (saw: Saw) => Promise<void>) => Promise<void>;

/** One reconcile of one owner, and what it has found so far. */
interface ReconcileRun {
  context: Context;
  onObject: OnObject;
  /** The inventory as it was at the start, by identity. */
  rows: Map<string, InventoryRow>;
  changes: ChangeSet;
  confirmed: InventoryRow[];
  dropped: InventoryRow[];
  /** The groups in which an apply failed. */
  failedGroups: Set<string | undefined>;
}

export async function reconcile(
  context: Context,
  onObject: OnObject,
  plan: readonly Desired[],
  pruning: boolean,
): Promise<ChangeSet> {
  const { inventory, owner, namespace, log } = context;
  const { targets, rejections } = await resolveTargets(context, plan);
  const rows = new Map(inventory.list(owner).map((row) => [row.identity, row]));
  const changes = emptyChangeSet();
  const run: ReconcileRun = {
    context,
    onObject,
    rows,
    changes,
    confirmed: [],
    dropped: [],
    failedGroups: new Set(),
  };
  const unwanted = [...rows.values()].filter(({ identity }) => !planNames(plan, namespace, identity));
  changes.remaining = unwanted.length;
  for (const rejection of rejections) await fail(run, rejection);
  if (context.stale()) return changes;

  inventory.commit(targets.flatMap((target) => intentOf(owner, target, rows.get(target.identity)) ?? []));
  try {
    await applyAll(run, targets);
    if (pruning) await pruneAll(run, unwanted);
  } finally {
    logChanges(log, owner, changes);
    inventory.commit(run.confirmed, run.dropped);
  }
  return changes;
}

/**
 * The row to commit before any write. It has no digest: after a crash the object may hold either
 * version, and the plan may have gone back to the old one.
 */
function intentOf(owner: string, target: Target, row: InventoryRow | undefined): InventoryRow | undefined {
  if (!row) return pendingRow(owner, target);
  if (row.digest !== undefined && row.digest !== target.desired.digest)
    return pendingRow(owner, target, row.uid);
  return row.group === target.group ? undefined : { ...row, group: target.group };
}

async function applyAll(run: ReconcileRun, targets: Target[]): Promise<void> {
  const { context, rows } = run;
  const [early, late] = stagesOf(
    targets.filter((target) => !isSettled(context, target, rows.get(target.identity))),
  );
  await concurrently(early, (target) => applyOne(run, target));
  const written = early.filter((target) => run.confirmed.some((row) => row.identity === target.identity));
  await untilServed(context, written, late);
  await concurrently(late, (target) => applyOne(run, target));
}

function applyOne(run: ReconcileRun, target: Target): Promise<void> {
  const { context } = run;
  const row = run.rows.get(target.identity);
  return run.onObject(target.ref, async (saw) => {
    if (context.stale()) return;
    try {
      const done = await put(context, target, row, saw);
      if (done) run.confirmed.push(done.row);
      if (done?.change) run.changes[done.change].push(target.ref);
    } catch (error) {
      const pending = pendingRow(context.owner, target);
      // Nothing was created, and prune could never drop the row of an object that it may not read.
      if (!row && (isStatus(error, 403, 405) || isKindNotServed(error))) run.dropped.push(pending);
      // The object that the row knew is no longer this owner's.
      if (row?.uid && error instanceof NameHeld) run.confirmed.push(pending);
      await fail(run, { ...target, error });
    }
  });
}

async function fail(
  { context, changes, failedGroups }: ReconcileRun,
  { error, ...entry }: Rejection,
): Promise<void> {
  changes.failures.push(await failureOf(context.client, entry, error));
  if (!(error instanceof NameHeld)) failedGroups.add(entry.group);
}

/** A group in which an apply failed is not pruned: the failed object may be meant to replace a pruned one. */
async function pruneAll(run: ReconcileRun, unwanted: InventoryRow[]): Promise<void> {
  const { failedGroups } = run;
  if ([...failedGroups].some((group) => group !== MANIFESTS)) return;
  const [early, late] = stagesOf(unwanted.filter(({ group }) => !failedGroups.has(group)).reverse());
  for (const stage of [late, early]) await concurrently(stage, (row) => pruneOne(run, row));
}

function pruneOne({ context, onObject, changes, dropped }: ReconcileRun, row: InventoryRow): Promise<void> {
  return onObject(row.ref, async (saw) => {
    if (context.stale()) return;
    try {
      const { done, change } = await prune(context, row, saw);
      if (change) changes[change].push(row.ref);
      if (!done) return;
      dropped.push(row);
      changes.remaining--;
    } catch (error) {
      // Editing the plan cannot fix a failed delete, so it is always retried.
      changes.failures.push({ ...(await failureOf(context.client, row, error)), retry: true });
    }
  });
}

/** Leaves the client room for the small calls of others, such as a heartbeat. */
export const CONCURRENCY = MAX_IN_FLIGHT - 2;

const USABLE_WITHIN_MS = 15_000;
const POLL_MS = 100;

/** CRDs and Namespaces, and then the rest, which may need them. */
function stagesOf<T extends { ref: ObjectRef }>(items: readonly T[]): [T[], T[]] {
  const isEarly = ({ ref }: T): boolean => [CRD, 'Namespace'].includes(groupKindOf(ref));
  return [items.filter(isEarly), items.filter((item) => !isEarly(item))];
}

/** Waits until the server serves the kinds that these CRDs define. One that it does not fails later. */
async function untilServed(
  { client, stale }: Context,
  written: readonly Target[],
  next: readonly Target[],
): Promise<void> {
  const definitions = written.map(({ desired }) => desired);
  const kinds = new Map(next.map(({ ref }) => [`${ref.apiVersion} ${ref.kind}`, ref]));
  const deadlineMs = performance.now() + USABLE_WITHIN_MS;
  try {
    for (const kind of kinds.values()) {
      if (!definitionOf(kind, definitions)) continue;
      while (!(await client.resource(kind)) && performance.now() < deadlineMs && !stale())
        await delay(POLL_MS);
    }
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
  }
}

const concurrently = <T>(items: readonly T[], task: (item: T) => Promise<void>): Promise<void> =>
  forEachOverlapped(items, task, CONCURRENCY);
