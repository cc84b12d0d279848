/** pxelet's own installer, built from this checkout, and a loader from the same release of Debian. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { buildInstaller } from '../../scripts/installer/build.ts';
import { openArchive } from '../../scripts/installer/debian.ts';
import { tempDir } from './cleanup.ts';
import type { Arch } from './guest.ts';
import { CACHE } from './tools.ts';

/** A folder for the config's `installerDir`. It takes a second, once `npm test` has filled the cache. */
export function installerDir(arch: Arch = 'amd64'): string {
  const dir = tempDir('installer');
  buildInstaller(arch, dir);
  return dir;
}

/** Debian 13's iPXE for UEFI, whatever this system's is. The first call needs Debian's mirror. */
export function newerIpxe(): string {
  const root = join(CACHE, 'ipxe');
  const file = join(root, 'usr/lib/ipxe/snponly.efi');
  if (!existsSync(file)) {
    const archive = openArchive(join(CACHE, 'installer'), 'amd64');
    archive.unpack(archive.find(['ipxe']), root);
  }
  return file;
}
