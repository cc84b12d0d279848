import type { InventoryRow } from '../../api/inventory.ts';
import type { KubeObject } from '../../api/object.ts';
import { isStatus } from '../errors.ts';
import { bodyOf } from './body.ts';
import type { Change } from './changes.ts';
import { hasGivenUp } from './claims.ts';
import { type Context, MAX_TRIES } from './context.ts';
import type { Saw } from './drift.ts';
import { holderOf, stampOf } from './ownership.ts';
import { NameHeld } from './refusal.ts';
import type { Target } from './targets.ts';

export interface Put {
  row: InventoryRow;
  change: Change | undefined;
}

/** The live object that a write expects to find. */
interface Expected {
  resourceVersion?: string;
  uid?: string;
  holder?: string;
}

/**
 * An apply ignores its resourceVersion when it creates, and conflicts on it otherwise. No object has
 * version 1, so this is a create that cannot touch an object that someone else has just made.
 */
const NOTHING: Expected = { resourceVersion: '1' };

export function pendingRow(owner: string, { identity, ref, group }: Target, uid?: string): InventoryRow {
  return { owner, identity, ref, group, uid };
}

/** Whether the watches alone show that the object is as it should be. */
export function isSettled({ drift, owner }: Context, target: Target, row: InventoryRow | undefined): boolean {
  if (row?.digest !== target.desired.digest) return false;
  const seen = drift.peek(target.ref, target.identity);
  if (typeof seen === 'string' || seen.owner !== owner) return false;
  return seen.resourceVersion === row.resourceVersion || seen.stamp === row.stamp;
}

/** Brings one object in line. `row` is from before this reconcile. Undefined if nothing was written. */
export async function put(
  context: Context,
  target: Target,
  row: InventoryRow | undefined,
  saw: Saw,
): Promise<Put | undefined> {
  let expected = guess(context, target, row);
  for (let tries = 1; ; tries++) {
    expected ??= await inspect(context, target, row, saw);
    if (!expected || context.stale()) return undefined;
    try {
      return await write(context, target, expected, saw);
    } catch (error) {
      if (!isStatus(error, 409) || tries === MAX_TRIES) throw error;
      expected = undefined;
    }
  }
}

/** Spares the read in the two common cases. A wrong guess only conflicts. */
function guess(
  { drift, owner }: Context,
  target: Target,
  row: InventoryRow | undefined,
): Expected | undefined {
  const seen = drift.peek(target.ref, target.identity);
  if (typeof seen === 'string') return !row || (seen === 'absent' && row.uid) ? NOTHING : undefined;
  const untouched = row && seen.owner === owner && seen.resourceVersion === row.resourceVersion;
  return untouched ? { resourceVersion: row.resourceVersion, uid: row.uid, holder: owner } : undefined;
}

/** Reads the live object. Undefined if it needs no write. */
async function inspect(
  context: Context,
  target: Target,
  row: InventoryRow | undefined,
  saw: Saw,
): Promise<Expected | undefined> {
  const { client, owner, namespace } = context;
  const live = await client.get(target.ref);
  saw(live);
  if (!live) return NOTHING;
  const holder = holderOf(live, namespace, row ?? { owner });
  checkAvailable(context, target, live, holder);
  const { resourceVersion, uid } = live.metadata;
  const intact =
    holder === owner &&
    row?.digest === target.desired.digest &&
    ((resourceVersion === row.resourceVersion && uid === row.uid) ||
      stampOf(live, bodyOf(context, target)) === row.stamp);
  if (!intact) return { resourceVersion, uid, holder };
  saw(live, row.stamp);
  return undefined;
}

function checkAvailable(
  context: Context,
  target: Target,
  live: KubeObject,
  holder: string | undefined,
): void {
  if (holder === undefined) {
    throw new NameHeld("it exists and is someone else's: delete it, or choose another name");
  }
  if (holder !== context.owner && !hasGivenUp(context, holder, target.identity)) {
    throw new NameHeld(`it belongs to ${holder}: remove it there first, or choose another name`);
  }
  if (live.metadata.deletionTimestamp) {
    throw new NameHeld('it is being deleted, and will be created again once it is gone');
  }
}

async function write(context: Context, target: Target, expected: Expected, saw: Saw): Promise<Put> {
  const body = bodyOf(context, target);
  const metadata = { ...body.metadata, resourceVersion: expected.resourceVersion };
  const live = await context.client.apply({ ...body, metadata });
  const { uid, resourceVersion } = live.metadata;
  saw(live);
  const applied = { resourceVersion, digest: target.desired.digest, stamp: stampOf(live, body) };
  const row = { ...pendingRow(context.owner, target, uid), ...applied };
  if (uid !== expected.uid) return { row, change: 'created' };
  if (expected.holder !== context.owner) return { row, change: 'handedOver' };
  return { row, change: resourceVersion === expected.resourceVersion ? undefined : 'updated' };
}
