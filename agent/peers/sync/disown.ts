/**
 * An API server makes each writer an owner of the fields that it changes, and a server-side apply removes
 * only fields that nobody else owns. The agent only relays edits, so it gives up the values that it wrote.
 */
import { FIELD_MANAGER, type KubeObject, type ManagedFields, refOf } from '../../api/object.ts';
import { childShape, SPEC } from '../../api/spec.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isRecord, type Shape, stableJson } from '../../lib/json.ts';
import { split } from '../../site/merge/fields.ts';

/** A tree of `f:FIELD` and `k:LIST-KEY` steps. A leaf, or the step `.`, is the owned field itself. */
type FieldSet = Record<string, unknown>;

/** This is a write of its own, because the write that changes a field cannot disown it. */
export async function disownSpec(client: KubeClient, copy: KubeObject): Promise<KubeObject> {
  const { managedFields = [], resourceVersion } = copy.metadata;
  const ours = managedFields.find(isOurUpdate);
  if (!ours) return copy;
  const others = managedFields.filter((entry) => entry !== ours).map(({ fieldsV1 }) => fieldsV1);
  const fieldsV1 = { ...ours.fieldsV1, 'f:spec': containersToOwn(SPEC, copy.spec, under(others, 'f:spec')) };
  if (stableJson(fieldsV1) === stableJson(ours.fieldsV1)) return copy;
  const entries = managedFields.map((entry) => (entry === ours ? { ...entry, fieldsV1 } : entry));
  return client.mergePatch(refOf(copy), { metadata: { resourceVersion, managedFields: entries } });
}

const isOurUpdate = ({ manager, operation, subresource }: ManagedFields): boolean =>
  manager === FIELD_MANAGER && operation === 'Update' && !subresource;

const under = (sets: (FieldSet | undefined)[], step: string): FieldSet[] =>
  sets.map((set) => set?.[step]).filter(isRecord);

/**
 * The maps and lists that hold an entry which nobody owns, without their entries. The agent must own
 * these: an apply that drops the key `machines` would otherwise take the site's machines with its own.
 */
function containersToOwn(shape: Shape, value: unknown, others: FieldSet[]): FieldSet | undefined {
  const inner: FieldSet = {};
  let hasUnowned = false;
  for (const [key, child] of split(shape, value)) {
    const step = shape.kind === 'list' ? `k:${JSON.stringify({ name: key })}` : `f:${key}`;
    const [owners, innerShape] = [under(others, step), childShape(shape, key)];
    const owned = innerShape && containersToOwn(innerShape, child, owners);
    if (owned) inner[step] = owned;
    hasUnowned ||= owners.length === 0;
  }
  const isOwned = hasUnowned && shape.kind !== 'entity';
  if (Object.keys(inner).length === 0) return isOwned ? {} : undefined;
  return isOwned ? { '.': {}, ...inner } : inner;
}
