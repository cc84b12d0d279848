import { digest } from '../../lib/digest.ts';
import { groupKindOf, refOf, type KubeObject, type ObjectRef } from '../../api/object.ts';

/** An object that an owner's plan names. */
export interface Desired {
  ref: ObjectRef;
  /** Changes whenever the body does. */
  digest: string;
  /** Called only when the object must be compared or sent, so a large plan need not stay in memory. */
  body(): KubeObject;
  group?: string;
}

export type Named = readonly Pick<Desired, 'ref'>[];

/** The group of objects that users write. They are held to the allow lists, and fail on their own. */
export const MANIFESTS = 'manifests';

export const MANAGED_BY_LABEL = 'app.kubernetes.io/managed-by';
export const OWNER_LABEL = 'pxelet.dev/pxe';
export const NAMESPACE_LABEL = 'pxelet.dev/namespace';

export function desire(object: KubeObject, group?: string): Desired {
  return { ref: refOf(object), digest: digest(object), body: () => object, group };
}

/** Leaves out the version: an object is the same one under every version of its kind. */
export function identityOf(ref: ObjectRef): string {
  return `${groupKindOf(ref)}/${ref.namespace ?? ''}/${ref.name}`;
}

export function ownerLabels(owner: string, namespace: string): Record<string, string> {
  return { [MANAGED_BY_LABEL]: 'pxelet', [OWNER_LABEL]: owner, [NAMESPACE_LABEL]: namespace };
}
