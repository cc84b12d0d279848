/** An agent on a server meets the store of an older pxelet after an upgrade, and that of a newer one after a fallback. */
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import Sqlite from 'better-sqlite3';
import { expect, test } from 'vitest';
import { configSchema } from '../../../agent/api/config.ts';
import { systemClock } from '../../../agent/lib/clock.ts';
import { bridgeFormats, olderStorePath } from '../../../agent/site/edits/other-format.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { setAsideFolders, storePath } from '../../../agent/site/store/files.ts';
import { migrate, STORE_VERSION } from '../../../agent/site/store/migrations/index.ts';
import { formatOf, readSnapshot } from '../../../agent/site/store/snapshot.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { recorder } from '../../netboot/served.ts';
import { boxOf, disk, imagePxe, startImageSite } from '../installer/box.ts';
import { machine, macOf, secret } from '../lone-agent.ts';

const bridge = (stateDir: string) =>
  bridgeFormats(configSchema.parse({ stateDir }), systemClock, recorder({}).parts.log);

function migrateFurther(stateDir: string) {
  const db = new Sqlite(storePath(stateDir));
  db.exec(`CREATE TABLE novelties (name); PRAGMA user_version = ${STORE_VERSION + 1}`).close();
}

test('a store is copied before it is migrated, and that copy stays', () => {
  const stateDir = tempDir('state');
  const db = new Sqlite(storePath(stateDir));
  migrate(db, 12);
  db.close();
  for (let start = 0; start < 2; start++) {
    bridge(stateDir);
    openDatabase(stateDir).close();
  }
  const formats = [olderStorePath(stateDir), storePath(stateDir)].map((path) => formatOf(readFileSync(path)));
  expect(formats).toEqual([12, STORE_VERSION]);
});

test('after a fallback the older agent has the edits and installs of the trial, and wipes nothing again', async () => {
  const site = await startImageSite();
  const { stateDir } = site;
  const boxes = [1, 2].map((n) => boxOf(site, { sda: disk() }, macOf(n)));
  await site.apply(secret('old', { pin: '0000' }), imagePxe());
  await site.site().planner.settled();
  await boxes[0].install();
  await site.restart(() => writeFileSync(olderStorePath(stateDir), readSnapshot(storePath(stateDir))!));

  const machines = [machine(1, { reinstall: 1 }), machine(2)];
  site.ask().deleteSecret('old');
  await site.apply(secret('till', { pin: '1234' }), imagePxe({ machines, secrets: ['till'] }));
  await site.site().planner.settled();
  for (const box of boxes) await box.install();
  await site.restart(() => {
    migrateFurther(stateDir);
    bridge(stateDir);
  });

  expect(site.ask().pxes()[0].spec.machines).toEqual(machines);
  expect(site.site().store.secrets.get('till')).toEqual({ pin: '1234' });
  expect(site.site().store.secrets.get('old')).toBeUndefined();
  for (const box of boxes) expect(await box.next()).toMatch(/^restart /);
  expect(setAsideFolders(stateDir, 'replaced')).toHaveLength(1);
});

test.each([false, true])(
  'a newer store with no copy that this agent can read is set aside (copy: %s)',
  (hasCopy) => {
    const stateDir = tempDir('state');
    openDatabase(stateDir).close();
    migrateFurther(stateDir);
    if (hasCopy) copyFileSync(storePath(stateDir), olderStorePath(stateDir));
    bridge(stateDir);
    openDatabase(stateDir).close();
    const [folder] = setAsideFolders(stateDir, 'replaced');
    expect(formatOf(readFileSync(storePath(folder)))).toBe(STORE_VERSION + 1);
  },
);
