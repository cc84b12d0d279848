import { expect, test } from 'vitest';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { createTransactions } from '../../../agent/site/store/transactions.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';

function open() {
  const db = openDatabase(tempDir('store'));
  defer(() => db.close());
  const transactions = createTransactions(db);
  const [memory, effects] = [new Set<string>(), [] as string[]];
  const write = (key: string, value = '') =>
    transactions.run(() => {
      db.prepare('INSERT INTO facts VALUES (?, ?)').run(key, value);
      memory.add(key);
      transactions.onRollback(() => memory.delete(key));
      transactions.announce('facts', key);
      transactions.afterCommit(() => effects.push(db.inTransaction ? 'too early' : key));
    });
  async function expectShared(works: (() => void)[], outcomes: string[], kept: string[]) {
    const settled = await Promise.allSettled(works.map(transactions.share));
    expect(settled.map(({ status }) => status)).toEqual(outcomes);
    const stored = db.prepare('SELECT key FROM facts ORDER BY key').pluck().all();
    expect([stored, [...memory], effects]).toEqual([kept, kept, kept]);
  }
  return { db, transactions, write, expectShared };
}

test('shared work makes one commit, and a failure rolls back only its own writes', async () => {
  const { transactions, write, expectShared } = open();
  const commits: string[][] = [];
  transactions.onCommit(({ facts }) => commits.push([...facts]));
  const works = ['a', 'a', 'b'].map((key) => () => write(key));
  await expectShared(works, ['fulfilled', 'rejected', 'fulfilled'], ['a', 'b']);
  expect(commits).toEqual([['a', 'b']]);
});

test('when a full disk ends the shared commit, each work is done once, or not at all', async () => {
  const { db, write, expectShared } = open();
  db.pragma(`max_page_count = ${db.pragma('page_count', { simple: true })}`);
  const works = [() => write('a'), () => write('big', 'x'.repeat(1 << 20)), () => write('c')];
  await expectShared(works, ['fulfilled', 'rejected', 'fulfilled'], ['a', 'c']);
});

test('a commit that fails at its very end has no effect, and fails no work that only reads', async () => {
  const { db, transactions, write, expectShared } = open();
  db.exec('CREATE TABLE late (key TEXT REFERENCES facts DEFERRABLE INITIALLY DEFERRED)');
  const doomed = () =>
    transactions.run(() => {
      write('a');
      db.exec("INSERT INTO late VALUES ('absent')");
    });
  await expectShared([doomed, () => {}], ['rejected', 'fulfilled'], []);
});

test('many writes are split over several commits, in order', async () => {
  const { transactions, write } = open();
  const commits: string[][] = [];
  transactions.onCommit(({ facts }) => commits.push([...facts]));
  const keys = Array.from({ length: 120 }, (_, n) => `${n}`);
  await Promise.all(keys.map((key) => transactions.share(() => write(key))));
  expect(commits.map(({ length }) => length)).toEqual([50, 50, 20]);
  expect(commits.flat()).toEqual(keys);
});
