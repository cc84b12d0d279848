/**
 * npm's `prepare`: it builds. Plain JavaScript, because in a clone that npm made nothing may be installed.
 *
 * For `npm install -g GIT-URL`, npm runs a second `npm install` in its clone, which inherits `-g`. That
 * installs no build tools, and turns the folder that is being installed into a link to the clone, which
 * is deleted afterwards. This script undoes both. `bundleDependencies` in package.json makes npm wait
 * for it before it unpacks the native modules into that folder.
 */
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';

const { env } = process;
const npm = (...args) => execFileSync('npm', args, { stdio: ['ignore', 2, 2] });

if (env.npm_config_global === 'true' && process.cwd().includes('/_cacache/tmp/')) {
  // This is the second npm. The first runs this script again.
  if (env._PACOTE_NO_PREPARE_) process.exit();
  const target = join(env.npm_config_global_prefix, 'lib/node_modules', env.npm_package_name);
  if (existsSync(target) && realpathSync(target) === process.cwd()) {
    unlinkSync(target);
    mkdirSync(target);
  }
  // Meant for the global install. npm refuses it in a project.
  delete env.npm_config_allow_scripts;
  npm('ci', '--global=false', '--prefix=.', '--include=dev', '--ignore-scripts', '--no-audit');
}
npm('run', '--silent', 'build');
