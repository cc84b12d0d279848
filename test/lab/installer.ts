/** pxelet's own installer, built from this checkout. */
import { buildInstaller } from '../../scripts/installer/build.ts';
import { tempDir } from './cleanup.ts';
import type { Arch } from './guest.ts';

/** A folder for the config's `installerDir`. It takes a second, once `npm test` has filled the cache. */
export function installerDir(arch: Arch = 'amd64'): string {
  const dir = tempDir('installer');
  buildInstaller(arch, dir);
  return dir;
}
