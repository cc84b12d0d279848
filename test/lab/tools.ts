/** The real parts that the tests and the demo run, and where to find them. */
import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, isAbsolute, join } from 'node:path';

/** Debian packages, each with a program or file that shows it is there. */
export type Packages = Record<string, string>;

const OS_RELEASE = existsSync('/etc/os-release') ? readFileSync('/etc/os-release', 'utf8') : '';
// Each Debian release packages its own installer only.
const DEBIAN = /^VERSION_ID="(\d+)"$/m.exec(OS_RELEASE)?.[1] ?? '12';

export const NETBOOT_IMAGES = `/usr/lib/debian-installer/images/${DEBIAN}`;

export const debianKernel = (arch = 'amd64') =>
  `${NETBOOT_IMAGES}/${arch}/text/debian-installer/${arch}/linux`;

export const DEMO_PACKAGES: Packages = {
  busybox: 'busybox',
  binutils: 'readelf',
  cpio: 'cpio',
  zstd: 'zstd',
  curl: 'curl',
  [`debian-installer-${DEBIAN}-netboot-amd64`]: `${NETBOOT_IMAGES}/amd64`,
  'dnsmasq-base': 'dnsmasq',
  e2fsprogs: 'mke2fs',
  ethtool: 'ethtool',
  fdisk: 'sfdisk',
  iproute2: 'ip',
  ipxe: '/usr/lib/ipxe/undionly.kpxe',
  'ipxe-qemu': '/usr/lib/ipxe/qemu/efi-virtio.rom',
  kmod: 'depmod',
  mtools: 'mcopy',
  ovmf: '/usr/share/OVMF/OVMF_CODE_4M.fd',
  'qemu-system-x86': 'qemu-system-x86_64',
  syslinux: 'syslinux',
  'syslinux-common': '/usr/lib/syslinux/mbr/mbr.bin',
  'util-linux': 'setpriv',
};

export const CLUSTER_PACKAGES: Packages = { 'etcd-server': 'etcd', openssl: 'openssl' };

export const TEST_PACKAGES: Packages = {
  ...DEMO_PACKAGES,
  ...CLUSTER_PACKAGES,
  atftp: 'atftp',
  chromium: 'chromium',
  'cloud-init': 'cloud-init',
  [`debian-installer-${DEBIAN}-netboot-arm64`]: `${NETBOOT_IMAGES}/arm64`,
  debootstrap: 'debootstrap',
  'dpkg-dev': 'dpkg-shlibdeps',
  fish: 'fish',
  git: 'git',
  ignition: 'ignition-validate',
  ipmitool: 'ipmitool',
  'isc-dhcp-client': 'dhclient',
  'isc-dhcp-relay': 'dhcrelay',
  mmdebstrap: 'mmdebstrap',
  netbase: '/etc/services',
  nftables: 'nft',
  openipmi: 'ipmi_sim',
  'openssh-client': 'ssh-keygen',
  procps: 'ps',
  // Debian 12 ships promtool with the server.
  [DEBIAN === '12' ? 'prometheus' : 'promtool']: 'promtool',
  'qemu-efi-aarch64': '/usr/share/AAVMF/AAVMF_CODE.fd',
  'qemu-system-arm': 'qemu-system-aarch64',
  redfishtool: 'redfishtool',
  'tinyproxy-bin': 'tinyproxy',
  'systemd-container': 'systemd-nspawn',
  'qemu-utils': 'qemu-img',
  xfsprogs: 'mkfs.xfs',
  'xz-utils': 'xz',
  zsh: 'zsh',
};

export const CACHE = join(homedir(), '.cache', 'pxelet');

export function searchPath(): string[] {
  const { KUBEBUILDER_ASSETS, PATH = '' } = process.env;
  // Where the lab has installed a server, its kubectl is the one that fits.
  const dirs = [KUBEBUILDER_ASSETS, join(CACHE, 'kube/bin'), ...PATH.split(delimiter), '/usr/sbin', '/sbin'];
  return dirs.filter((dir): dir is string => Boolean(dir));
}

export function findTool(name: string): string | undefined {
  return (isAbsolute(name) ? [name] : searchPath().map((dir) => join(dir, name))).find(existsSync);
}

/** The path of a program or file that a test cannot do without. */
export function tool(name: string): string {
  const path = findTool(name);
  if (!path) throw new Error(`${name} is missing. "npm test" installs it, or says how to.`);
  return path;
}
