import { groupKindOf, type KubeObject, type ObjectRef, refOf } from '../../api/object.ts';
import { digest } from '../../lib/json.ts';

/** An object that an owner's plan names. */
export interface Desired {
  ref: ObjectRef;
  /** Changes whenever the body does. */
  digest: string;
  /** Called only when the object must be compared or sent, so a large plan need not stay in memory. */
  body(): KubeObject;
  group?: string;
}

/** The group of objects that users write. They are held to the allow lists, and fail on their own. */
export const MANIFESTS = 'manifests';

export function desire(object: KubeObject, group?: string): Desired {
  return { ref: refOf(object), digest: digest(object), body: () => object, group };
}

/** Leaves out the version: an object is the same one under every version of its kind. */
export function identityOf(ref: ObjectRef): string {
  return `${groupKindOf(ref)}/${ref.namespace ?? ''}/${ref.name}`;
}
