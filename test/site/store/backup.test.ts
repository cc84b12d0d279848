/** The tests follow one site, whose backup was made when node-1 was installed and the other two were not. */
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { beforeAll, expect, test, vi } from 'vitest';
import { setAsideFolders, storePath } from '../../../agent/site/store/files.ts';
import { pxeOf } from '../../e2e/package/machine.ts';
import { createAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { openToOthers, storeFiles } from './files.ts';
import { createSite } from './stopped-agent.ts';

// Each test runs several commands.
vi.setConfig({ testTimeout: 180_000 });

const folder = tempDir('backup');
const backup = join(folder, 'site.db');
let agent, boot;

const failure = async (...args) => {
  const { code, stderr } = await agent.tryCli(args);
  expect(code).toBe(1);
  return stderr;
};
const dueIn = (report) => report.match(/node-\d(?= will be)/g) ?? [];

beforeAll(async () => {
  ({ agent, boot } = await createSite());
  await agent.start();
  await agent.apply(pxeOf('workers', [1, 2, 3]));
  expect(await boot(1)).toBe('image');
});

test('a backup of a running agent is private, says what it lacks, and replaces no file', async () => {
  expect(await agent.cli(['backup', backup])).toMatch(/neither the assets/);
  expect(statSync(backup).mode & 0o777).toBe(0o600);
  expect(await failure('backup', backup)).toMatch(/exists already/);
});

test('the store of a running agent is refused to a restore and to a second agent', async () => {
  agent.process().signal('SIGSTOP');
  const before = storeFiles(agent.stateDir);
  expect(await failure('run')).toMatch(/another agent has the store/);
  expect(storeFiles(agent.stateDir)).toEqual(before);
  agent.process().signal('SIGCONT');
  expect(await failure('restore', backup)).toMatch(/stop it first/);
});

test('a file that is not a valid backup changes nothing', async () => {
  expect(await boot(2)).toBe('image');
  await agent.kill();
  const bytes = readFileSync(backup);
  const newer = Buffer.from(bytes).fill(1, 60, 64);
  const foreign = new Sqlite(':memory:').exec('CREATE TABLE songs (title)').serialize();
  const before = storeFiles(agent.stateDir);
  for (const [name, content] of Object.entries({
    empty: '',
    cut: bytes.subarray(0, -4096),
    foreign,
    newer,
  })) {
    writeFileSync(join(folder, name), content);
    expect(await failure('restore', join(folder, name))).toMatch(
      name === 'newer' ? /upgrade pxelet/ : /not a valid backup/,
    );
  }
  expect(await failure('restore', join(folder, 'missing'))).toMatch(/there is no file/);
  expect(storeFiles(agent.stateDir)).toEqual(before);
});

test('a backup of a crashed agent has its last commit', async () => {
  const [file, other] = [join(folder, 'stopped.db'), await createAgent()];
  await agent.cli(['backup', file]);
  expect(dueIn(await other.cli(['restore', file]))).toEqual(['node-3']);
});

test('a restore sets the old store aside, and wipes no machine that was installed since', async () => {
  const before = storeFiles(agent.stateDir);
  expect(dueIn(await agent.cli(['restore', backup]))).toEqual(['node-3']);
  expect(setAsideFolders(agent.stateDir, 'replaced').map(storeFiles)).toEqual([before]);
  await agent.start();
  expect([await boot(1), await boot(2), await boot(3)]).toEqual(['disk', 'disk', 'disk']);
  await agent.cli(['confirm', '--pxe', 'workers']);
  expect([await boot(1), await boot(2), await boot(3)]).toEqual(['disk', 'disk', 'image']);
  expect(openToOthers(agent.stateDir)).toEqual([]);
});

test('a store that was set aside can be restored, with the commits in its journal', async () => {
  const [replaced] = setAsideFolders(agent.stateDir, 'replaced');
  expect(dueIn(await (await createAgent()).cli(['restore', storePath(replaced)]))).toEqual(['node-3']);
});

test('after damage the agent starts empty, and a restore saves the records that were set aside', async () => {
  await agent.stop();
  const path = storePath(agent.stateDir);
  writeFileSync(path, readFileSync(path).fill('x', 4096, 8192));
  await agent.start();
  expect(agent.process().output()).toMatch(/"level":"error".*THE STORE IS DAMAGED/);
  expect(await agent.get('pxes')).toEqual([]);
  await agent.stop();
  expect(dueIn(await agent.cli(['restore', backup]))).toEqual([]);
});

test('on a new box it warns, and --suspend spares the machines that the backup does not know as installed', async () => {
  const site = await createSite();
  const { stdout, stderr } = await site.agent.tryCli(['restore', backup]);
  expect(dueIn(stdout)).toEqual(['node-2', 'node-3']);
  expect(stderr).toMatch(/installs since the backup may be unknown/);
  expect(dueIn(await site.agent.cli(['restore', '--suspend', backup]))).toEqual([]);
  await site.agent.start();
  expect(await site.agent.cli(['describe', 'machine', 'node-2'])).toMatch(/suspended/);
});

test('with a cluster that is out of reach, a restored agent installs only what is asked for anew', async () => {
  agent.configure({ cluster: { kubeconfig: join(folder, 'no-kubeconfig') } });
  expect(await agent.cli(['restore', backup])).toMatch(/until the install records of the cluster are read/);
  await agent.start();
  await agent.apply(pxeOf('workers', [1, 2, 3, 4]));
  const statuses = (await agent.get('machines')).map(({ status }) => status);
  expect(statuses.map(({ armed }) => armed)).toEqual([false, false, false, true]);
  await agent.stop();
  await agent.cli(['backup', join(folder, 'later.db')]);
  await agent.cli(['restore', join(folder, 'later.db')]);
  await agent.start();
  expect(await agent.cli(['describe', 'machine', 'node-4'])).toMatch(/the store was restored/);
  expect(await agent.cli(['confirm', 'node-4'])).toContain('node-4 will be wiped at its next network boot');
});

test('with no store there is no backup', async () => {
  const file = join(folder, 'none.db');
  expect((await (await createAgent()).tryCli(['backup', file])).stderr).toMatch(/there is no store/);
  expect(existsSync(file)).toBe(false);
});
