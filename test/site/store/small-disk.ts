import { defer, tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';

/** A folder on a tmpfs of its own, for tests that fill the disk. `size` is as for mount, such as `4m`. */
export async function smallDisk(size: string) {
  const dir = tempDir('small');
  await local.run(['mount', '-t', 'tmpfs', '-o', `size=${size}`, 'tmpfs', dir]);
  defer(() => local.run(['umount', dir]));
  return dir;
}
