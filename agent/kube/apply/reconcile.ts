import type { InventoryRow } from '../../api/inventory.ts';
import type { ObjectRef } from '../../api/object.ts';
import { isKindNotServed, isStatus } from '../errors.ts';
import { type ChangeSet, emptyChangeSet, logChanges } from './changes.ts';
import { names } from './claims.ts';
import type { Context } from './context.ts';
import { type Desired, MANIFESTS } from './desired.ts';
import type { Saw } from './drift.ts';
import { prune } from './prune.ts';
import { isSettled, pendingRow, put } from './put.ts';
import { failureOf, NameHeld } from './refusal.ts';
import { concurrently, stagesOf, untilServed } from './stages.ts';
import { type Rejection, resolveTargets, type Target } from './targets.ts';

/** Gives a task one object to itself, and a share of the connection. */
export type OnObject = (ref: ObjectRef, task: (saw: Saw) => Promise<void>) => Promise<void>;

/** One reconcile of one owner, and what it has found so far. */
interface Pass {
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
  const pass: Pass = {
    context,
    onObject,
    rows,
    changes,
    confirmed: [],
    dropped: [],
    failedGroups: new Set(),
  };
  const unwanted = [...rows.values()].filter(({ identity }) => !names(plan, namespace, identity));
  changes.remaining = unwanted.length;
  for (const rejection of rejections) await fail(pass, rejection);
  if (context.stale()) return changes;

  inventory.commit(targets.flatMap((target) => intentOf(owner, target, rows.get(target.identity)) ?? []));
  try {
    await applyAll(pass, targets);
    if (pruning) await pruneAll(pass, unwanted);
  } finally {
    logChanges(log, owner, changes);
    inventory.commit(pass.confirmed, pass.dropped);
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

async function applyAll(pass: Pass, targets: Target[]): Promise<void> {
  const { context, rows } = pass;
  const [early, late] = stagesOf(
    targets.filter((target) => !isSettled(context, target, rows.get(target.identity))),
  );
  await concurrently(early, (target) => applyOne(pass, target));
  const written = early.filter((target) => pass.confirmed.some((row) => row.identity === target.identity));
  await untilServed(context, written, late);
  await concurrently(late, (target) => applyOne(pass, target));
}

function applyOne(pass: Pass, target: Target): Promise<void> {
  const { context } = pass;
  const row = pass.rows.get(target.identity);
  return pass.onObject(target.ref, async (saw) => {
    if (context.stale()) return;
    try {
      const done = await put(context, target, row, saw);
      if (done) pass.confirmed.push(done.row);
      if (done?.change) pass.changes[done.change].push(target.ref);
    } catch (error) {
      const pending = pendingRow(context.owner, target);
      // Nothing was made, and a row for an object that we may not even read could never be dropped.
      if (!row && (isStatus(error, 403, 405) || isKindNotServed(error))) pass.dropped.push(pending);
      // The object that the row knew is no longer this owner's.
      if (row?.uid && error instanceof NameHeld) pass.confirmed.push(pending);
      await fail(pass, { ...target, error });
    }
  });
}

async function fail({ context, changes, failedGroups }: Pass, { error, ...entry }: Rejection): Promise<void> {
  changes.failures.push(await failureOf(context.client, entry, error));
  if (!(error instanceof NameHeld)) failedGroups.add(entry.group);
}

/** What failed to apply may be the replacement of what would be pruned. */
async function pruneAll(pass: Pass, unwanted: InventoryRow[]): Promise<void> {
  const { failedGroups } = pass;
  if ([...failedGroups].some((group) => group !== MANIFESTS)) return;
  const [early, late] = stagesOf(unwanted.filter(({ group }) => !failedGroups.has(group)).reverse());
  for (const stage of [late, early]) await concurrently(stage, (row) => pruneOne(pass, row));
}

function pruneOne({ context, onObject, changes, dropped }: Pass, row: InventoryRow): Promise<void> {
  return onObject(row.ref, async (saw) => {
    if (context.stale()) return;
    try {
      const { done, change } = await prune(context, row, saw);
      if (change) changes[change].push(row.ref);
      if (!done) return;
      dropped.push(row);
      changes.remaining--;
    } catch (error) {
      // No change of plan can withdraw a delete, so each one is worth another try.
      changes.failures.push({ ...(await failureOf(context.client, row, error)), retry: true });
    }
  });
}
