/** Makes a step of each commit and each API write, so that a test can stop the agent before or after any. */
import type { KubeClient } from '../../../agent/kube/client.ts';
import { ConnectionError } from '../../../agent/kube/errors.ts';
import type { KubeObject, ObjectRef } from '../../../agent/api/object.ts';
import type { Database } from '../../../agent/site/store/database.ts';

export interface Observer {
  /** Aborts when the power is cut, or the link. Nothing gets through after that. */
  signal: AbortSignal;
  step(name: string): void;
}

/** A commit that changes nothing is no step. One that is stopped before its end is rolled back. */
export function observeCommits(db: Database, { signal, step }: Observer): void {
  const [prepare, transaction] = [db.prepare.bind(db), db.transaction.bind(db)];
  const changes = prepare<[], number>('SELECT total_changes()').pluck();

  function commit<T>(work: () => T): T {
    if (db.inTransaction) return transaction(work)();
    signal.throwIfAborted();
    const before = changes.get();
    const result = transaction(() => {
      const result = work();
      if (changes.get() !== before) step('before commit');
      signal.throwIfAborted();
      return result;
    })();
    if (changes.get() !== before) step('after commit');
    signal.throwIfAborted();
    return result;
  }

  Object.assign(db, {
    transaction:
      (work: (...args: unknown[]) => unknown) =>
      (...args: unknown[]) =>
        commit(() => work(...args)),
    prepare(sql: string) {
      const statement = prepare(sql);
      const run = statement.run.bind(statement);
      return Object.assign(statement, { run: (...args: unknown[]) => commit(() => run(...args)) });
    },
  });
}

const READS = ['get', 'list', 'request'] as const;
const WRITES = ['create', 'update', 'patch', 'mergePatch', 'apply', 'applyAs', 'delete'] as const;

/** `track` is given every request but the watches. A request that has left may arrive, though its answer is lost. */
export function observeWrites(
  client: KubeClient,
  { signal, step }: Observer,
  track: <T>(request: Promise<T>) => Promise<T>,
): KubeClient {
  function checkLink(): void {
    if (signal.aborted) throw new ConnectionError('the link is cut');
  }

  const calls = [...READS, ...WRITES].map((verb) => [
    verb,
    async (...args: [KubeObject | ObjectRef, ...unknown[]]) => {
      const status = args.at(-1) === 'status' ? ' status' : '';
      const name =
        WRITES.some((write) => write === verb) &&
        `${verb} ${(args[Number(verb === 'applyAs')] as ObjectRef).kind}${status}`;
      checkLink();
      if (name) step(`before ${name}`);
      checkLink();
      const answer = await track(Reflect.apply(client[verb], client, args));
      checkLink();
      if (name) step(`after ${name}`);
      checkLink();
      return answer;
    },
  ]);
  return {
    ...client,
    ...Object.fromEntries(calls),
    async *events(collection, query, options) {
      checkLink();
      try {
        const either = AbortSignal.any([signal, options.signal]);
        yield* client.events(collection, query, { ...options, signal: either });
      } finally {
        checkLink();
      }
    },
  };
}
