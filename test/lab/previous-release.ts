/** The previous release, built from this repository's history, for tests of upgrades and of mixed versions. */
import { existsSync, mkdirSync, mkdtempSync, realpathSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { local } from './process.ts';
import { CACHE } from './tools.ts';

const COMMIT = '286d709';
const ROOT = fileURLToPath(new URL('../..', import.meta.url));
/** Its source, with its manifests, and its build. */
const FOLDER = join(CACHE, `release-${COMMIT}`);

/** Its command, as `PXELET` is the present one. It is built on first use, with this checkout's packages. */
export async function previousRelease(): Promise<string[]> {
  if (!existsSync(FOLDER)) await build();
  linkPackages(FOLDER);
  return [process.execPath, join(FOLDER, 'dist/pxelet.js')];
}

/** Its installer for amd64, as a folder for the config's `installerDir`. The first call needs Debian's mirror. */
export async function previousInstaller(): Promise<string> {
  await previousRelease();
  const folder = join(FOLDER, 'build/installer');
  if (!existsSync(folder)) await local.run(['npm', 'run', '--silent', 'installer', 'amd64'], { cwd: FOLDER });
  return folder;
}

async function build(): Promise<void> {
  const found = await local.attempt(['git', 'cat-file', '-e', `${COMMIT}^{commit}`], { cwd: ROOT });
  if (found.code !== 0) {
    throw new Error(
      `The previous release is built from commit ${COMMIT}, which this checkout lacks. ` +
        'Use a full clone, or run "git fetch --unshallow".',
    );
  }
  mkdirSync(CACHE, { recursive: true });
  const cwd = mkdtempSync(`${FOLDER}.part-`);
  try {
    await local.run(['git', 'archive', '-o', join(cwd, 'source.tar'), COMMIT], { cwd: ROOT });
    await local.run(['tar', '-xf', 'source.tar'], { cwd });
    linkPackages(cwd);
    await local.run(['npm', 'run', '--silent', 'build'], { cwd });
    // Another test file may have built it meanwhile.
    if (!existsSync(FOLDER)) renameSync(cwd, FOLDER);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}

/** The link is renewed each time, since the checkout that made it may be gone. The rename is atomic. */
function linkPackages(folder: string): void {
  const link = join(folder, `node_modules.${process.pid}`);
  symlinkSync(realpathSync(join(ROOT, 'node_modules')), link);
  renameSync(link, join(folder, 'node_modules'));
}
