/** Raw disk images for `spec.image`. They start by BIOS, UEFI or Secure Boot, from an NVMe disk only. */
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Arch, consoleArgs, netbootFile } from './guest.ts';
import { local } from './process.ts';
import { CACHE, searchPath, tool } from './tools.ts';

export const RECIPE = fileURLToPath(new URL('images', import.meta.url));
const DIR = join(CACHE, 'images');

const IMAGES = {
  /** Busybox on ext4. It prints `startedFromDisk`, runs /etc/guest.sh if there is one, and powers off. */
  tiny: { name: 'tiny', arch: 'amd64' },
  'tiny-arm64': { name: 'tiny', arch: 'arm64' },
  /** Debian with systemd, containerd and a kubelet. See nodes.ts. */
  node: { name: 'node', arch: 'amd64' },
} satisfies Record<string, { name: string; arch: Arch }>;

export type ImageName = keyof typeof IMAGES;
export const IMAGE_NAMES = Object.keys(IMAGES) as ImageName[];

/** The line that every image prints, after `guest: `. */
export const startedFromDisk = (hostname: string) => `${hostname} has started from its disk`;

/** Named after its recipe, so that an edit builds it anew. */
function fileOf(image: ImageName): string {
  const overlay = readdirSync(join(RECIPE, IMAGES[image].name), { recursive: true, withFileTypes: true });
  const files = overlay.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  const hash = createHash('sha256');
  for (const file of [join(RECIPE, 'build.sh'), ...files.sort()]) hash.update(readFileSync(file));
  return join(DIR, `${image}-${hash.digest('hex').slice(0, 12)}.img`);
}

export const isBuilt = (image: ImageName) => existsSync(fileOf(image));

/** The image's file in the cache: copy it, and never write to it. The first call needs Debian's mirror. */
export async function diskImage(image: ImageName): Promise<string> {
  const { name, arch } = IMAGES[image];
  const file = fileOf(image);
  if (existsSync(file)) return file;
  const efi = arch === 'amd64' ? 'x64' : 'aa64';
  const env = {
    PATH: searchPath().join(delimiter),
    APT_DIR: join(DIR, `apt-${arch}`),
    SHIM: netbootFile(arch, `bootnet${efi}.efi`),
    GRUB: netbootFile(arch, `grub${efi}.efi`),
    ARGS: [...consoleArgs(arch), 'mitigations=off', 'systemd.journald.forward_to_console'].join(' '),
    KUBELET: name === 'node' ? tool('kubelet') : undefined,
  };
  mkdirSync(DIR, { recursive: true });
  await local.run(['flock', DIR, 'bash', join(RECIPE, 'build.sh'), name, arch, file], { env });
  return file;
}
