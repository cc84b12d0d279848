import { expect, onTestFinished, test } from 'vitest';
import { API_VERSION, BASE_ANNOTATION } from '../../../agent/api/names.ts';
import { specDigest } from '../../../agent/api/spec.ts';
import { findBase, readCopy } from '../../../agent/peers/sync/copy.ts';
import { merge } from '../../../agent/site/merge/merge.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { type MergeBase, syncStore } from '../../../agent/site/store/sync.ts';
import { createTransactions } from '../../../agent/site/store/transactions.ts';
import { tempDir } from '../../lab/cleanup.ts';

const specOf = (a: number) => ({ vars: { a } });

function copyOf(baseId: string, generation: number, a: number, metadata = {}) {
  const annotations = baseId ? { [BASE_ANNOTATION]: baseId } : undefined;
  return readCopy({
    apiVersion: API_VERSION,
    kind: 'PXE',
    metadata: { name: 'p', uid: 'u', generation, annotations, ...metadata },
    spec: specOf(a),
  });
}

function history() {
  const db = openDatabase(tempDir('store'));
  db.pragma('synchronous = OFF');
  onTestFinished(() => void db.close());
  const sync = syncStore(db, createTransactions(db), 'hub');
  const agree =
    (written: boolean) =>
    (baseId: string, generation: number, a: number, live = baseId) => {
      const agreement = {
        baseId,
        uid: 'u',
        generation,
        seen: specDigest(specOf(a)),
        written,
        revision: generation,
      };
      return sync.agree('p', agreement, specOf(a), live);
    };
  return {
    sync,
    wrote: agree(true),
    read: agree(false),
    /** What becomes of the site's value when it meets this copy. */
    outcome(ours: number, copy: ReturnType<typeof copyOf>, previous?: MergeBase) {
      const merged = merge(findBase(sync, 'p', copy, previous)?.spec, specOf(ours), copy.spec);
      return merged.conflicts.length ? 'conflict' : (merged.ours.vars as { a: number }).a;
    },
  };
}

test('a peer that lost the last write undoes nothing, and may still be edited', () => {
  const { wrote, outcome } = history();
  wrote('s1', 1, 10);
  wrote('s2', 2, 20);
  expect(outcome(20, copyOf('s1', 1, 10))).toBe(20);
  expect(outcome(20, copyOf('s1', 2, 30))).toBe('conflict');
  expect(outcome(20, copyOf('s2', 3, 10))).toBe(10);
});

test('an edit that was read once is not taken again', () => {
  const { wrote, read, outcome } = history();
  wrote('s1', 1, 10);
  read('s1', 2, 20);
  expect(outcome(10, copyOf('s1', 2, 20))).toBe(10);
});

test('a revert before the new base id is taken on the same connection, and is a conflict after a reconnect', () => {
  const { wrote, read, outcome } = history();
  wrote('s1', 1, 10);
  const reading = read('s1', 2, 20);
  expect(outcome(20, copyOf('s1', 3, 10), reading)).toBe(10);
  expect(outcome(20, copyOf('s1', 3, 10))).toBe('conflict');
});

test('a write whose answer was lost is the base all the same', () => {
  const { wrote, outcome } = history();
  const previous = wrote('s1', 1, 10);
  wrote('s2', 2, 20);
  expect(outcome(20, copyOf('s2', 3, 10), previous)).toBe(10);
});

test('an old export that is applied again, base id and all, is an edit', () => {
  const { wrote, outcome } = history();
  wrote('s1', 1, 10);
  expect(outcome(20, copyOf('s1', 3, 10), wrote('s2', 2, 20))).toBe(10);
});

test('a replace that drops the base id is not mistaken for the copy that had none yet', () => {
  const { wrote, read, outcome } = history();
  read('', 1, 10);
  wrote('s1', 1, 10);
  const previous = wrote('s2', 2, 20);
  expect(outcome(20, copyOf('', 3, 10), previous)).toBe(10);
  expect(outcome(20, copyOf('', 3, 10))).toBe('conflict');
  expect(outcome(20, copyOf('', 1, 10))).toBe(20);
});

test('an unknown base id or a new UID has no base', () => {
  const { sync, wrote } = history();
  const previous = wrote('s1', 1, 10);
  expect(findBase(sync, 'p', copyOf('other', 1, 10))).toBeUndefined();
  expect(findBase(sync, 'p', copyOf('s1', 1, 10, { uid: 'new' }), previous)).toBeUndefined();
});

test('marking a copy for deletion is no edit', () => {
  const { sync, wrote } = history();
  wrote('s1', 1, 10);
  const copy = copyOf('s1', 2, 10, { deletionTimestamp: '2026-01-01T00:00:00Z' });
  expect(findBase(sync, 'p', copy)?.exact).toBe(true);
});

test('old bases are deleted, but never the one that the peer names', () => {
  const { sync, wrote } = history();
  for (let generation = 1; generation <= 150; generation++) wrote(`s${generation}`, generation, 0, 's1');
  const baseIds = sync.bases('p').map(({ baseId }) => baseId);
  expect(baseIds).toHaveLength(101);
  expect(baseIds.slice(0, 2)).toEqual(['s1', 's51']);
});
