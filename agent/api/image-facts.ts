/** What the agent has found in a disk image. Every text that comes from the image is short, printable ASCII. */
import type { Arch } from './platform.ts';

/** The files by which an image's services for the network and the time are known. */
export const NETWORKD = ['/usr/lib/systemd/systemd-networkd', '/lib/systemd/systemd-networkd'];
export const OTHER_NETWORK_UNITS = ['NetworkManager', 'networking'].map(
  (name) => `/etc/systemd/system/multi-user.target.wants/${name}.service`,
);
export const TIMESYNCD = ['/usr/lib/systemd/systemd-timesyncd', '/lib/systemd/systemd-timesyncd'];
export const CHRONY_CONFIGS = ['/etc/chrony/chrony.conf', '/etc/chrony.conf'];

/**
 * The NIC drivers that bring up no link without a firmware file, each with that file's folder in /lib/firmware.
 * Others that ask for one, such as r8169, tg3 and ice, go on without it.
 */
export const NIC_FIRMWARE: Record<string, string> = { bnx2: 'bnx2', bnx2x: 'bnx2x', qede: 'qed' };

export interface ImagePartition {
  number: number;
  offsetBytes: number;
  sizeBytes: number;
  /** A GPT's type GUID, or an MBR's type such as `0x83`. */
  type: string;
  /** Its PARTUUID. */
  uuid: string;
  /** By blkid's name for it, such as `ext4`, `vfat` or `LVM2_member`. Absent: nothing that pxelet knows. */
  content?: string;
  /** What an ext4 or XFS file system has in use, by its superblock. */
  usedBytes?: number;
  /** It is ext4 or XFS with a feature that is newer than pxelet's reader. */
  unreadable?: true;
}

/** A way in which firmware can start the image. `path` is within the partition. */
export type ImageLoader =
  | { firmware: 'bios'; arch: 'amd64'; isGrub: boolean }
  | { firmware: 'uefi'; arch: Arch; partition: number; path: string };

export interface ImageKernel {
  version: string;
  /** Its modules, the built-in ones too, each by `moduleName`. */
  modules: string[];
  /** The folders of `NIC_FIRMWARE` that the image has no file in. */
  lacksFirmware?: string[];
}

/** An ext4 or XFS partition that has /etc/passwd. */
export interface ImageRoot {
  partition: number;
  /** The PRETTY_NAME of its os-release. */
  name?: string;
  /** That of its init or shell, if it is a program for one of pxelet's architectures. */
  arch?: Arch;
  systemd: boolean;
  /** It has SELinux, and does not turn it off. */
  selinux: boolean;
  /** It has systemd-networkd, and starts neither NetworkManager nor ifupdown. */
  networkd?: true;
  /** It has systemd-timesyncd or chrony. */
  timeService?: true;
  /** The newest that has a list of its modules. */
  kernel?: ImageKernel;
}

export interface ImageFacts {
  /** Of the file, such as `qcow2` or `raw in tar in xz`. All else depends only on the disk's content. */
  format: string;
  sizeBytes: number;
  table: 'gpt' | 'mbr';
  partitions: ImagePartition[];
  loaders: ImageLoader[];
  /** The installer writes into a root only if there is exactly one. */
  roots: ImageRoot[];
}

/** The GPT partition in which GRUB keeps its core for a BIOS. */
export const BIOS_BOOT_TYPE = '21686148-6449-6e6f-744e-656564454649';

/** An MBR has one number for the disk, from which the PARTUUIDs follow. */
export const mbrPartUuid = (diskId: string, number: number): string =>
  `${diskId.slice(0, 8)}-${number.toString(16).padStart(2, '0')}`;

export const rootOf = ({ roots }: ImageFacts): ImageRoot | undefined =>
  roots.length === 1 ? roots[0] : undefined;

/** The kernel takes `-` and `_` for the same. */
export const moduleName = (name: string): string => name.replaceAll('-', '_');
