/** Creates or updates one object by server-side apply, unless someone else owns it. */
import type { InventoryRow } from '../../api/inventory.ts';
import { ownerLabels } from '../../api/names.ts';
import { groupKindOf, type KubeObject } from '../../api/object.ts';
import { messageOf } from '../../lib/errors.ts';
import { isRecord } from '../../lib/json.ts';
import { isStatus } from '../errors.ts';
import { type Change, NameHeld, Refusal } from './changes.ts';
import { type Context, hasGivenUp, MAX_TRIES } from './context.ts';
import type { Saw } from './drift.ts';
import { isReleasedBy, liveDigestOf, ownerOf } from './ownership.ts';
import type { Target } from './targets.ts';

export interface Put {
  row: InventoryRow;
  change: Change | undefined;
}

/** The live object that a write expects to find. */
interface Expected {
  resourceVersion?: string;
  uid?: string;
  liveOwner?: string;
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
  return seen.resourceVersion === row.resourceVersion || seen.liveDigest === row.liveDigest;
}

/** Creates or updates one object. `row` is from before this reconcile. Undefined if nothing was written. */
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

/** Saves the read in the two common cases. A wrong guess only causes a conflict and a retry. */
function guess(
  { drift, owner }: Context,
  target: Target,
  row: InventoryRow | undefined,
): Expected | undefined {
  const seen = drift.peek(target.ref, target.identity);
  if (typeof seen === 'string') return !row || (seen === 'absent' && row.uid) ? NOTHING : undefined;
  const untouched = row && seen.owner === owner && seen.resourceVersion === row.resourceVersion;
  return untouched ? { resourceVersion: row.resourceVersion, uid: row.uid, liveOwner: owner } : undefined;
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
  const liveOwner =
    ownerOf(live, namespace, row ?? { owner }) ?? (isReleasedBy(live, namespace, owner) ? owner : undefined);
  checkAvailable(context, target, live, liveOwner);
  const { resourceVersion, uid } = live.metadata;
  const intact =
    liveOwner === owner &&
    row?.digest === target.desired.digest &&
    ((resourceVersion === row.resourceVersion && uid === row.uid) ||
      liveDigestOf(live, bodyOf(context, target)) === row.liveDigest);
  if (!intact) return { resourceVersion, uid, liveOwner };
  saw(live, row.liveDigest);
  return undefined;
}

function checkAvailable(
  context: Context,
  target: Target,
  live: KubeObject,
  liveOwner: string | undefined,
): void {
  if (liveOwner === undefined) {
    throw new NameHeld("it exists and is someone else's: delete it, or choose another name");
  }
  if (liveOwner !== context.owner && !hasGivenUp(context, liveOwner, target)) {
    throw new NameHeld(`it belongs to ${liveOwner}: remove it there first, or choose another name`);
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
  const applied = { resourceVersion, digest: target.desired.digest, liveDigest: liveDigestOf(live, body) };
  const row = { ...pendingRow(context.owner, target, uid), ...applied };
  if (uid !== expected.uid) return { row, change: 'created' };
  if (expected.liveOwner !== context.owner) return { row, change: 'handedOver' };
  return { row, change: resourceVersion === expected.resourceVersion ? undefined : 'updated' };
}

/** The object as it is sent: as written, but in its settled namespace and certain to have our labels. */
function bodyOf({ owner, namespace }: Context, { desired, ref }: Target): KubeObject {
  let object: KubeObject;
  try {
    object = desired.body();
  } catch (error) {
    throw new Refusal(messageOf(error), { retry: true });
  }
  const labels = { ...object.metadata.labels, ...ownerLabels(owner, namespace) };
  const body = { ...object, metadata: { ...object.metadata, namespace: ref.namespace, labels } };
  return groupKindOf(ref) === 'Secret' ? withoutStringData(body) : body;
}

/** The server never removes a key that was applied as `stringData` and later left out. */
function withoutStringData({ stringData, ...secret }: KubeObject): KubeObject {
  if (stringData === undefined || stringData === null) return secret;
  const data = secret.data ?? {};
  if (!isRecord(stringData) || !isRecord(data)) {
    throw new Refusal('data and stringData must be maps of strings', { retry: false });
  }
  const encoded = Object.entries(stringData).map(([key, value]): [string, string] => {
    if (typeof value === 'string') return [key, Buffer.from(value).toString('base64')];
    throw new Refusal(`stringData.${key} must be a string: put it in quotes`, { retry: false });
  });
  return { ...secret, data: { ...data, ...Object.fromEntries(encoded) } };
}
