/** `npm install -g`, from a clone that has nothing installed and is gone before the agent runs. */
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { createLan } from '../../lab/lan.ts';
import { local } from '../../lab/process.ts';
import { plugIn, putAssets, pxeOf } from './machine.ts';

const prebuilds = tempDir('prebuilds');
const env = {
  npm_config_better_sqlite3_local_prebuilds: prebuilds,
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
};

// better-sqlite3 installs a prebuilt binary if it finds one. Reusing the one from `npm ci` saves two compiles of SQLite.
beforeAll(() => {
  const cwd = 'node_modules/better-sqlite3';
  const { version } = JSON.parse(readFileSync(join(cwd, 'package.json'), 'utf8'));
  const name = `better-sqlite3-v${version}-node-v${process.versions.modules}-linux-${process.arch}.tar.gz`;
  return local.run(['tar', '-czf', join(prebuilds, name), 'build/Release/better_sqlite3.node'], { cwd });
});

/** A copy of the working tree, so that edits are tested before they are committed. */
async function createRepository() {
  const cwd = tempDir('repository');
  for (const name of readdirSync('.').filter((name) => !/^(\.git|node_modules|dist|build)$/.test(name)))
    cpSync(name, join(cwd, name), { recursive: true });
  const git = 'git -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false';
  await local.run(['sh', '-ec', `${git} init; ${git} add .; ${git} commit -m test`], { cwd });
  return cwd;
}

async function installAndBoot(spec: string, repository: string) {
  const dir = tempDir('npm');
  const options = { cwd: dir, env: { ...env, PXELET_CONFIG: join(dir, 'config.yaml') } };
  await local.run(
    ['npm', 'install', '-g', '--prefix', dir, '--allow-scripts=better-sqlite3,koffi,pxelet', spec],
    options,
  );
  rmSync(repository, { recursive: true });
  expect(readdirSync(join(dir, 'lib/node_modules/pxelet'))).toEqual(
    expect.arrayContaining(['docs', 'manifests', 'systemd']),
  );

  mkdirSync(join(dir, 'assets'));
  putAssets(join(dir, 'assets'));
  const config = {
    stateDir: 'state',
    assetDirs: ['assets'],
    networks: [{ interface: 'eth1', dhcp: 'server' }],
  };
  writeFileSync(options.env.PXELET_CONFIG, JSON.stringify(config));
  const [lan, pxelet] = [await createLan(), join(dir, 'bin/pxelet')];
  await lan.site.start([pxelet, 'run'], options).waitFor('"started"');
  await lan.site.run([pxelet, 'apply', '-f', '-'], {
    ...options,
    stdin: JSON.stringify(pxeOf('workers', [1])),
  });
  const machine = await plugIn(lan, 1);
  return [await machine.boot(), await machine.boot()];
}

test.concurrent('installed from a git URL, it serves a boot', async () => {
  const repository = await createRepository();
  expect(await installAndBoot(`git+file://${repository}`, repository)).toEqual(['image', 'disk']);
});

test.concurrent('installed from a packed tarball, it serves a boot', async () => {
  const cwd = await createRepository();
  await local.run(['npm', 'ci', '--ignore-scripts'], { cwd, env });
  const tarball = (await local.run(['npm', 'pack', '--silent'], { cwd, env })).trim();
  expect(await installAndBoot(join(cwd, tarball), cwd)).toEqual(['image', 'disk']);
});
