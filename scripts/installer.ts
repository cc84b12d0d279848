/** `npm run installer [-- ARCH…]`: pxelet's installer from Debian's packages, in build/installer/. */
import { resolve } from 'node:path';
import * as z from 'zod';
import { ARCHES } from '../agent/api/platform.ts';
import { buildInstaller } from './installer/build.ts';

const named = z.array(z.enum(ARCHES)).safeParse(process.argv.slice(2)).data;
if (!named) {
  console.error(`Usage: npm run installer [-- ${ARCHES.join(' ')}]`);
  process.exit(2);
}
process.umask(0o022);
for (const arch of named.length ? named : ARCHES)
  console.log(buildInstaller(arch, resolve('build/installer')));
