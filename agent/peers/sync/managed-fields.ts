/**
 * An API server makes each writer an owner of the fields that it changes, and a server-side apply removes
 * only fields that nobody else owns. The agent only relays edits, so it gives up the values that it wrote.
 */
import { isDeepStrictEqual as same } from 'node:util';
import { FIELD_MANAGER, type KubeObject, type ManagedFields } from '../../api/object.ts';
import { childShape, SPEC } from '../../api/spec.ts';
import { isRecord, type Shape } from '../../lib/json.ts';
import { split } from '../../site/merge/fields.ts';

/** A tree of `f:FIELD` and `k:LIST-KEY` steps. A leaf, or the step `.`, is the owned field itself. */
type FieldSet = Record<string, unknown>;

export const isOurUpdate = ({ manager, operation, subresource }: ManagedFields): boolean =>
  manager === FIELD_MANAGER && operation === 'Update' && !subresource;

export const specFieldsOf = ({ fieldsV1 }: ManagedFields): FieldSet | undefined =>
  under([fieldsV1], 'f:spec')[0];

const withSpecFields = (entry: ManagedFields, fields: FieldSet | undefined): ManagedFields => ({
  ...entry,
  fieldsV1: { ...entry.fieldsV1, 'f:spec': fields },
});

/** The managed fields once the agent has given up the values of the spec. */
export function disowned({ metadata: { managedFields = [] }, spec }: KubeObject): ManagedFields[] {
  const others = managedFields
    .filter((entry) => !isOurUpdate(entry))
    .map(specFieldsOf)
    .filter(isRecord);
  return managedFields.map((entry) =>
    isOurUpdate(entry) ? withSpecFields(entry, containersToOwn(SPEC, spec, others)) : entry,
  );
}

/**
 * Who owns which field of the spec once the agent has written `spec`. The server could tell, but for 1,000 machines
 * that is a long answer. It sorts the updates by time, so ours comes last. An object without owners gets none.
 */
export function ownersAfter(copy: KubeObject, spec: unknown): ManagedFields[] | undefined {
  const { managedFields } = copy.metadata;
  if (!managedFields) return undefined;
  const ours = managedFields.find(isOurUpdate) ?? { manager: FIELD_MANAGER, operation: 'Update' };
  return [...managedFields.filter((entry) => entry !== ours), ours].map((entry) =>
    withSpecFields(entry, ownedAfter(SPEC, specFieldsOf(entry), copy.spec, spec, entry === ours)),
  );
}

/** The writer gains each field that it adds or changes, and every other manager loses it. */
function ownedAfter(
  shape: Shape | undefined,
  owned: FieldSet | undefined,
  before: unknown,
  after: unknown,
  isWriter: boolean,
): FieldSet | undefined {
  if (same(before, after)) return owned;
  if (after === undefined || (!owned && !isWriter)) return undefined;
  if (!shape) return isWriter ? {} : undefined;
  const [was, is] = [split(shape, before), split(shape, after)];
  const inner: FieldSet = {};
  for (const [key, child] of is) {
    const step = stepTo(shape, key);
    const fields = ownedAfter(childShape(shape, key), under([owned], step)[0], was.get(key), child, isWriter);
    if (fields) inner[step] = fields;
  }
  const wasOwned = owned !== undefined && ('.' in owned || Object.keys(owned).length === 0);
  return fieldSet(inner, before == null ? isWriter : wasOwned);
}

/**
 * The maps and lists that hold an entry which nobody owns, without their entries. The agent must own
 * these: an apply that drops the key `machines` would otherwise take the site's machines with its own.
 */
function containersToOwn(shape: Shape, value: unknown, others: FieldSet[]): FieldSet | undefined {
  const inner: FieldSet = {};
  let hasUnowned = false;
  for (const [key, child] of split(shape, value)) {
    const step = stepTo(shape, key);
    const [owners, innerShape] = [under(others, step), childShape(shape, key)];
    const owned = innerShape && containersToOwn(innerShape, child, owners);
    if (owned) inner[step] = owned;
    hasUnowned ||= owners.length === 0;
  }
  return fieldSet(inner, hasUnowned && shape.kind !== 'entity');
}

const stepTo = ({ kind }: Shape, key: string): string =>
  kind === 'list' ? `k:${JSON.stringify({ name: key })}` : `f:${key}`;

const under = (sets: (FieldSet | undefined)[], step: string): FieldSet[] =>
  sets.map((set) => set?.[step]).filter(isRecord);

function fieldSet(inner: FieldSet, isOwned: boolean): FieldSet | undefined {
  if (Object.keys(inner).length === 0) return isOwned ? {} : undefined;
  return isOwned ? { '.': {}, ...inner } : inner;
}
