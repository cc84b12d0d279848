import { groupKindOf, groupOf, type ObjectRef } from '../../api/object.ts';
import { isPathSegment, type Kind } from '../discovery.ts';
import { Refusal } from './changes.ts';
import type { Context } from './context.ts';
import { type Desired, identityOf, MANIFESTS } from './desired.ts';

/** A desired object whose namespace is resolved, and that the allow lists permit. */
export interface Target {
  desired: Desired;
  ref: ObjectRef;
  identity: string;
  group: string | undefined;
}

export interface Rejection {
  ref: ObjectRef;
  group?: string;
  error: unknown;
}

export const CRD = 'CustomResourceDefinition.apiextensions.k8s.io';

interface Definition {
  group?: string;
  scope?: string;
  names?: { kind?: string };
}

/** Gives each object the namespace that its kind calls for, and holds it to the allow lists. */
export async function resolveTargets(
  context: Context,
  plan: readonly Desired[],
): Promise<{ targets: Target[]; rejections: Rejection[] }> {
  const scopes = new Map<string, boolean | { error: unknown }>();
  const targets = new Map<string, Target>();
  const rejections: Rejection[] = [];
  // Where a manifest names an object that the plan renders anyway, it is the manifest that fails.
  const ordered = plan.toSorted((a, b) => Number(a.group === MANIFESTS) - Number(b.group === MANIFESTS));
  for (const desired of ordered) {
    const { group } = desired;
    let { ref } = desired;
    try {
      if (group === MANIFESTS) checkKind(context, ref);
      const key = `${ref.apiVersion} ${ref.kind}`;
      const scope =
        scopes.get(key) ?? (await isNamespaced(context, ref, plan).catch((error: unknown) => ({ error })));
      scopes.set(key, scope);
      if (typeof scope === 'object') throw scope.error;
      ref = placed(ref, scope ? ref.namespace || context.namespace : undefined);
      checkNames(ref);
      if (group === MANIFESTS) checkNamespace(context, ref);
      const identity = identityOf(ref);
      const twin = targets.get(identity);
      if (!twin) targets.set(identity, { desired, ref, identity, group });
      else if (twin.desired.digest !== desired.digest) refuse('it is named twice, with different content');
    } catch (error) {
      rejections.push({ ref, group, error });
    }
  }
  return { targets: [...targets.values()], rejections };
}

/** The CRD among these objects that defines the kind. */
export function definitionOf(kind: Kind, plan: readonly Desired[]): Desired | undefined {
  return plan.find((desired) => {
    if (groupKindOf(desired.ref) !== CRD) return false;
    const spec = desired.body().spec as Definition | undefined;
    return spec?.group === groupOf(kind.apiVersion) && spec.names?.kind === kind.kind;
  });
}

async function isNamespaced({ client }: Context, kind: Kind, plan: readonly Desired[]): Promise<boolean> {
  const resource = await client.resource(kind);
  if (resource) return resource.namespaced;
  const definition = definitionOf(kind, plan);
  if (definition) return (definition.body().spec as Definition).scope !== 'Cluster';
  const message = `the server has no kind ${kind.kind} in ${kind.apiVersion}: check the spelling, or install its CRD`;
  throw new Refusal(message, { retry: true });
}

function placed(ref: ObjectRef, namespace: string | undefined): ObjectRef {
  if (ref.namespace === namespace) return ref;
  const { apiVersion, kind, name } = ref;
  return namespace === undefined ? { apiVersion, kind, name } : { apiVersion, kind, namespace, name };
}

function checkKind({ allow }: Context, ref: ObjectRef): void {
  const kind = groupKindOf(ref);
  if (!allows(allow.kinds, kind)) refuse(`its kind is not allowed: add ${kind} to cluster.allowKinds`);
}

function checkNamespace({ allow, namespace: own }: Context, ref: ObjectRef): void {
  const namespace = groupKindOf(ref) === 'Namespace' ? ref.name : ref.namespace;
  if (namespace === undefined || namespace === own || allows(allow.namespaces, namespace)) return;
  refuse(`its namespace is not allowed: add ${namespace} to cluster.allowNamespaces`);
}

/** A row for such a name could never be dropped, because nobody can ask whether its object is gone. */
function checkNames({ name, namespace }: ObjectRef): void {
  if (isPathSegment(name) && (namespace === undefined || isPathSegment(namespace))) return;
  refuse('a name or namespace may not be empty, "." or "..", nor hold "/" or "%"');
}

function allows(list: readonly string[], entry: string): boolean {
  return list.includes('*') || list.includes(entry);
}

function refuse(message: string): never {
  throw new Refusal(message, { retry: false });
}
