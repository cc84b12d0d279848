import { isDeepStrictEqual as same } from 'node:util';
import type { Collection, KubeObject } from '../api/object.ts';
import type { Session } from './session.ts';

/**
 * Keeps what `extract` takes from each object of a collection, by `NAMESPACE/NAME` or else by name, and
 * calls `changed` only when that differs. Resolves after the first list.
 */
export async function mirror<T>(
  session: Session,
  collection: Collection,
  extract: (object: KubeObject) => T,
  changed: () => void,
): Promise<Map<string, T>> {
  const kept = new Map<string, T>();
  const keyOf = ({ metadata: { namespace, name } }: KubeObject): string =>
    namespace ? `${namespace}/${name}` : name;
  await session.watch(collection, {
    listed(items) {
      kept.clear();
      for (const item of items) kept.set(keyOf(item), extract(item));
      changed();
    },
    changed(object) {
      const [before, after] = [kept.get(keyOf(object)), extract(object)];
      kept.set(keyOf(object), after);
      if (!same(before, after)) changed();
    },
    deleted(object) {
      kept.delete(keyOf(object));
      changed();
    },
  });
  return kept;
}
