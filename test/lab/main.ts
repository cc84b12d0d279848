/** `npm test`: installs what is missing, then runs vitest with this command's arguments. */
import { resolve } from 'node:path';
import { ARCHES } from '../../agent/api/platform.ts';
import { buildInstaller } from '../../scripts/installer/build.ts';
import { IMAGE_NAMES } from './images.ts';
import { buildImages, installKubernetes, installPackages, shortfall } from './install.ts';
import { handOverTo, isolated, isRoot } from './privileged.ts';
import { TEST_PACKAGES } from './tools.ts';

const ONLY_FOR_LONG_TESTS = ['cloud-node', 'systemd-arm64'];
const args = process.argv.slice(2);

await installPackages(TEST_PACKAGES);
await installKubernetes();

const missing = shortfall(TEST_PACKAGES);
if (missing) {
  console.error(`${missing}\nThe tests that need them fail.\n`);
  if (process.env.CI) process.exit(1);
} else {
  await buildImages(
    IMAGE_NAMES.filter(
      (name) => args.some((arg) => /\blong$/.test(arg)) || !ONLY_FOR_LONG_TESTS.includes(name),
    ),
  );
  console.log("Building pxelet's installer from Debian's packages");
  for (const arch of ARCHES) buildInstaller(arch, resolve('build/installer'));
}

const USUAL = ['unit', 'cluster', 'boot', 'package'].map((name) => `--project=${name}`);
const projects = args.some((arg) => arg.startsWith('--project')) ? [] : USUAL;
const vitest = [process.execPath, 'node_modules/vitest/vitest.mjs', 'run', ...projects, ...args];
await handOverTo(isRoot ? vitest : isolated(vitest));
