export type Locks = <T>(key: string, task: () => Promise<T>) => Promise<T>;

/** Runs the tasks of one key one after another. */
export function createLocks(): Locks {
  const last = new Map<string, Promise<unknown>>();
  return async (key, task) => {
    const turn = last.get(key)?.then(task, task) ?? task();
    last.set(key, turn);
    try {
      return await turn;
    } finally {
      if (last.get(key) === turn) last.delete(key);
    }
  };
}
