import { cpSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { setAsideFolders, storePath } from '../../../agent/site/store/files.ts';
import { checkOpenStore, checkStoppedStore } from '../../../agent/site/store/integrity.ts';
import { migrate, STORE_VERSION, versionOf } from '../../../agent/site/store/migrations/index.ts';
import { openSnapshot, readSnapshot } from '../../../agent/site/store/snapshot.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';
import { openToOthers, storeFiles } from './files.ts';
import { smallDisk } from './small-disk.ts';

const facts = (db) => db.prepare('SELECT * FROM facts ORDER BY key').raw().all();

/** As a power cut leaves it: the schema in the main file, and what `work` did in the journal. */
function crashed(work = (db) => db.exec("INSERT INTO facts VALUES ('caHash', 'late')")) {
  const [live, copy] = [tempDir('store'), tempDir('store')];
  openDatabase(live).close();
  const db = openDatabase(live);
  work(db);
  cpSync(live, copy, { recursive: true });
  db.close();
  return copy;
}

function overwrite(path, at, length) {
  writeFileSync(path, readFileSync(path).fill('x', at, at + length));
}

test('a new store and its journal are private, whatever the umask', () => {
  const stateDir = join(tempDir('store'), 'state');
  const db = openDatabase(stateDir);
  expect(readdirSync(stateDir)).toEqual(['pxelet.db', 'pxelet.db-wal']);
  expect(openToOthers(stateDir)).toEqual([]);
  db.close();
});

test('a crash is no damage, and checking changes no file', () => {
  const stateDir = crashed();
  const before = storeFiles(stateDir);
  expect(checkStoppedStore(stateDir)).toEqual([]);
  expect(storeFiles(stateDir)).toEqual(before);
  expect(facts(openDatabase(stateDir))).toEqual([['caHash', 'late']]);
});

test('a snapshot holds what SQLite recovers, wherever the journal is cut or garbled', () => {
  const source = crashed((db) => {
    const put = db.prepare('INSERT OR REPLACE INTO facts VALUES (?, ?)');
    for (let round = 0; round < 30; round++) {
      put.run(`key ${round % 7}`, String(round).repeat(round * 100));
      // The journal starts over, and stale frames stay behind the new ones.
      if (round === 22) db.pragma('wal_checkpoint(RESTART)');
    }
  });
  const size = statSync(`${storePath(source)}-wal`).size;
  const outcomes = new Set();
  const agrees = (at, cut) => {
    const path = storePath(tempDir('store'));
    cpSync(source, join(path, '..'), { recursive: true });
    if (cut) truncateSync(`${path}-wal`, at);
    else overwrite(`${path}-wal`, at, 1);
    const ours = facts(openSnapshot(readSnapshot(path)));
    const db = new Sqlite(path);
    expect(ours).toEqual(facts(db));
    db.close();
    outcomes.add(JSON.stringify(ours));
  };
  fc.assert(fc.property(fc.nat(size - 1), fc.boolean(), agrees), { seed: 6, numRuns: 60 });
  expect(outcomes.size).toBeGreaterThan(3);
});

const DAMAGE = {
  'a garbled header': (path) => overwrite(path, 0, 100),
  'a garbled page': (path) => overwrite(path, 4096, 4096),
  'a lost end': (path) => truncateSync(path, 8192),
  'an emptied main file': (path) => truncateSync(path, 0),
  'a lost main file': (path) => rmSync(path),
};

test.each(Object.keys(DAMAGE))(
  'a store with %s is set aside with its journal, each time in a new folder',
  (kind) => {
    const stateDir = tempDir('store');
    for (let time = 1; time <= 2; time++) {
      cpSync(crashed(), stateDir, { recursive: true });
      DAMAGE[kind](storePath(stateDir));
      const before = storeFiles(stateDir);
      expect(checkStoppedStore(stateDir)).not.toEqual([]);

      const log = { error: vi.fn() };
      const db = openDatabase(stateDir, log);
      expect(facts(db)).toEqual([]);
      db.close();
      const [[{ movedTo }, message]] = log.error.mock.calls;
      expect(message).toContain('DAMAGED');
      expect(storeFiles(movedTo)).toEqual(before);
      expect(setAsideFolders(stateDir, 'damaged')).toHaveLength(time);
    }
  },
);

test.each([
  ["INSERT INTO boxes VALUES ('node-1', '{\"pha')", /boxes.body is garbled/],
  ["INSERT INTO hardware VALUES ('52:54:00:00:00:01', '{\"ven')", /hardware.body is garbled/],
  ["INSERT INTO sync_states VALUES ('hub', 'p', '{\"rev')", /sync_states.body is garbled/],
  ['DROP TABLE booted', /its tables are not/],
])('damage that SQLite does not see is found: %s', (sql, problem) => {
  expect(checkStoppedStore(crashed((db) => db.exec(sql))).join()).toMatch(problem);
});

test('the check of an open store reads the disk, not its cache', () => {
  const stateDir = crashed();
  const db = openDatabase(stateDir);
  expect(checkOpenStore(db)).toEqual([]);
  overwrite(storePath(stateDir), 4096, 4096);
  expect(checkOpenStore(db)).not.toEqual([]);
  db.close();
});

test('a newer store is refused and untouched, even if only its journal says so', () => {
  const stateDir = crashed((db) => db.pragma(`user_version = ${STORE_VERSION + 1}`));
  const before = storeFiles(stateDir);
  expect(() => openDatabase(stateDir)).toThrow(/upgrade pxelet/);
  expect(storeFiles(stateDir)).toEqual(before);
  expect(setAsideFolders(stateDir, 'damaged')).toEqual([]);
});

async function olderStoreOnSmallDisk() {
  const stateDir = await smallDisk('1m');
  const old = new Sqlite(storePath(stateDir));
  old.pragma('journal_mode = WAL');
  // In one commit, or the journal alone would fill the disk.
  old.transaction(() => migrate(old, STORE_VERSION - 1))();
  old.exec("INSERT INTO facts VALUES ('caHash', 'old')").close();
  return stateDir;
}

test('an older store that a full disk cannot upgrade is read from memory, and upgraded later', async () => {
  const stateDir = await olderStoreOnSmallDisk();
  expect(() => writeFileSync(join(stateDir, 'ballast'), Buffer.alloc(2 ** 21))).toThrow(/ENOSPC/);
  for (const readonly of [true, false]) {
    const db = openDatabase(stateDir);
    expect([db.readonly, versionOf(db), facts(db)]).toEqual([readonly, STORE_VERSION, [['caHash', 'old']]]);
    db.close();
    rmSync(join(stateDir, 'ballast'), { force: true });
  }
});

test('a damaged store on a read-only disk is refused', async () => {
  const stateDir = await olderStoreOnSmallDisk();
  overwrite(storePath(stateDir), 0, 100);
  await local.run(['mount', '-o', 'remount,ro', stateDir]);
  expect(() => openDatabase(stateDir)).toThrow(/is damaged .* and cannot be set aside/);
});
