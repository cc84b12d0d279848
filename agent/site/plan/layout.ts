/** Whether a disk gets the layout AB, how large its slots are, and what its upgrades keep. */
import { BIOS_BOOT_TYPE, type ImageFacts, rootOf } from '../../api/image-facts.ts';
import { isWithin, KEPT_PATHS, keptPath } from '../../api/image.ts';
import type { Firmware } from '../../api/platform.ts';
import type { Machine, PxeSpec } from '../../api/pxe.ts';
import { union } from '../../lib/collections.ts';
import { formatSize } from '../../lib/units.ts';

const [MIB, GIB] = [2 ** 20, 2 ** 30];
/** As in installer/slots.sh, whose own partitions are numbered from here. */
export const BOOT_PARTITION = 120;
/** The first MiB, the boot partition, and the last MiB. */
const OVERHEAD_BYTES = 258 * MIB;
const LEAST_DATA_BYTES = 128 * MIB;

/** The fields that only AB can honour ask for it too. */
export const demandsSlots = ({ image }: PxeSpec): boolean =>
  image?.layout === 'AB' || image?.slotSize !== undefined || Boolean(image?.keep?.length);

/** Why an image cannot run from a slot under this firmware, or under any. It reads on from the image's name. */
export function whyNoSlots(facts: ImageFacts, firmware?: Firmware): string | undefined {
  const { table, partitions, loaders } = facts;
  const root = rootOf(facts);
  if (table !== 'gpt') return 'has an MBR, and a slot needs a GPT';
  if (!root?.systemd) return 'has no ext4 or xfs root with systemd';
  if (root.selinux) return 'has SELinux, whose relabelling restarts the machine and so would end each trial';
  if (partitions.some(({ number }) => number >= BOOT_PARTITION))
    return `has a partition numbered ${BOOT_PARTITION} or above`;
  if (root.kernel && !root.kernel.modules.includes('loop')) return 'lacks the kernel module loop';
  const hasCore = partitions.some(({ type }) => type === BIOS_BOOT_TYPE);
  const usable = loaders.filter((loader) => loader.firmware === 'uefi' || (loader.isGrub && hasCore));
  return usable.some((loader) => loader.firmware === (firmware ?? loader.firmware))
    ? undefined
    : 'does not start by GRUB from a BIOS boot partition, which a slot needs under BIOS';
}

export type Layout = { layout: 'AB'; slotMib: number } | { layout: 'Plain'; reason: string };

/** Unless AB is demanded, the data must get at least as much room as a slot. */
export function chooseLayout(
  facts: ImageFacts,
  { spec, machine }: { spec: PxeSpec; machine: Machine },
  firmware: Firmware,
  diskBytes: number,
): Layout {
  const plain = (reason: string): Layout => ({ layout: 'Plain', reason });
  if (spec.image?.layout === 'Plain') return plain('its PXE asks for that');
  const [obstacle, unkept] = [whyNoSlots(facts, firmware), unkeptDataDir(spec, machine)];
  if (obstacle) return plain(`its image ${obstacle}`);
  if (unkept) return plain(unkept);
  const slotBytes = spec.image?.slotSize ?? Math.max(8, Math.ceil((2 * facts.sizeBytes) / GIB)) * GIB;
  const slotMib = Math.ceil(slotBytes / MIB);
  const needed = OVERHEAD_BYTES + 2 * slotMib * MIB + (demandsSlots(spec) ? LEAST_DATA_BYTES : slotBytes);
  return diskBytes >= needed
    ? { layout: 'AB', slotMib }
    : plain(`two slots of ${formatSize(slotBytes)} and the data need a disk of ${formatSize(needed)}`);
}

/** Where k3s keeps its data. Undefined if that is no folder that can be kept, such as a template. */
export const dataDirOf = ({ k3s }: PxeSpec, machine: Machine): string | undefined =>
  keptPath.safeParse(machine.k3s?.['data-dir'] ?? k3s?.config?.['data-dir'] ?? '/var/lib/rancher/k3s').data;

/** The folders to keep beside the usual ones. */
export const furtherKept = (spec: PxeSpec, machine: Machine): string[] =>
  union(spec.image?.keep ?? [], [dataDirOf(spec, machine) ?? []].flat()).filter((path) => !isKept(path, []));

export const unkeptDataDir = (spec: PxeSpec, machine: Machine): string | undefined =>
  dataDirOf(spec, machine)
    ? undefined
    : "k3s's data-dir is a template or a system folder, which an upgrade cannot keep";

export const isKept = (path: string, further: readonly string[]): boolean =>
  [...KEPT_PATHS, ...further].some((folder) => isWithin(path, folder));
