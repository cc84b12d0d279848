/** A Linux that boots in seconds: the kernel, busybox and drivers of Debian's netboot installer. */
import {
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import { tempDir } from './cleanup.ts';
import { local } from './process.ts';
import { NETBOOT_IMAGES, tool } from './tools.ts';

export type Arch = 'amd64' | 'arm64';

const WANTED = [
  'bin',
  'lib',
  'lib64',
  '*bin/busybox',
  '*/ld-*',
  '*/libc.*',
  '*/libresolv.*',
  '*.ko',
  '*.ko.xz',
];

// The installer's initrd has no driver for any disk but USB.
const DRIVERS = { net: ['virtio_pci', 'virtio_net'], disk: ['xhci-pci', 'usb-storage', 'sd_mod'] };

const UDHCPC_SCRIPT = '#!/bin/sh\n[ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"\n';

export function netbootFile(arch: Arch, name: string): string {
  return tool(`${NETBOOT_IMAGES}/${arch}/text/debian-installer/${arch}/${name}`);
}

export function consoleArgs(arch: Arch): string[] {
  // On a busy host, Linux takes an emulated timer for a broken one.
  return [
    `console=${arch === 'amd64' ? 'ttyS0' : 'ttyAMA0'}`,
    'quiet',
    'cryptomgr.notests',
    'no_timer_check',
  ];
}

/** Writes `linux`, `initrd.gz`, `shim.efi` and `grub.efi` into the folder. */
export async function buildGuest(dir: string, arch: Arch = 'amd64'): Promise<void> {
  const [installer, root] = [tempDir('installer'), tempDir('guest')];
  const unpack = ['sh', '-c', 'zcat "$0" | cpio -id --quiet "$@"', netbootFile(arch, 'initrd.gz'), ...WANTED];
  await local.run(unpack, { cwd: installer });
  await local.run(['find', installer, '-name', '*.ko.xz', '-exec', 'unxz', '{}', '+']);

  const modules = realpathSync(join(installer, 'lib/modules'));
  cpSync(installer, root, { recursive: true, verbatimSymlinks: true, filter: (path) => path !== modules });
  for (const folder of ['proc', 'dev']) mkdirSync(join(root, folder));
  for (const [group, names] of Object.entries(DRIVERS)) {
    mkdirSync(join(root, 'modules', group), { recursive: true });
    loadOrder(modules, names).forEach((file, index) => {
      copyFileSync(file, join(root, 'modules', group, `${100 + index}-${basename(file)}`));
    });
  }
  writeFileSync(join(root, 'init'), readFileSync(new URL('guest-init.sh', import.meta.url)), { mode: 0o755 });
  writeFileSync(join(root, 'bound'), UDHCPC_SCRIPT, { mode: 0o755 });

  mkdirSync(dir, { recursive: true });
  const pack = 'find . | cpio -o -H newc --quiet | gzip -1 > "$0"';
  await local.run(['sh', '-c', pack, join(dir, 'initrd.gz')], { cwd: root });
  const efi = arch === 'amd64' ? 'x64' : 'aa64';
  copyFileSync(netbootFile(arch, 'linux'), join(dir, 'linux'));
  copyFileSync(netbootFile(arch, `bootnet${efi}.efi`), join(dir, 'shim.efi'));
  copyFileSync(netbootFile(arch, `grub${efi}.efi`), join(dir, 'grub.efi'));
}

/** The files of the named kernel modules, each after those that it depends on. */
function loadOrder(dir: string, names: string[]): string[] {
  const files = readdirSync(dir, { recursive: true, encoding: 'utf8' }).map((path) => join(dir, path));
  function withDependencies(name: string): string[] {
    const file = files.find((path) => basename(path) === `${name}.ko`);
    if (!file) throw new Error(`the installer's initrd has no module ${name}`);
    const dependencies = /\0depends=([^\0]+)/.exec(readFileSync(file, 'latin1'))?.[1].split(',') ?? [];
    return [...dependencies.flatMap(withDependencies), file];
  }
  return [...new Set(names.flatMap(withDependencies))];
}
