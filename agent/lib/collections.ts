export const union = <T>(...lists: (readonly T[])[]): T[] => [...new Set(lists.flatMap((list) => list))];

/** An item may have several keys, or none. */
export function groupBy<T>(
  items: Iterable<T>,
  keysOf: (item: T) => string | readonly string[] | undefined,
): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    for (const key of new Set([keysOf(item) ?? []].flat())) {
      if (!groups.get(key)?.push(item)) groups.set(key, [item]);
    }
  }
  return groups;
}
