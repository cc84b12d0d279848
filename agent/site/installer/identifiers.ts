/**
 * Makes a written image find its own partitions, and not those of another disk. Every copy of an image has the same
 * UUIDs and labels, and GRUB, the kernel and systemd each take whichever they see first.
 */
import { randomBytes, randomUUID } from 'node:crypto';
import { mbrPartUuid } from '../../api/image-facts.ts';
import { fieldsOf, FIRST_DISK, FSTAB, partitionOf } from './mounts.ts';
import type { Partition } from './report.ts';
import type { Step } from './steps.ts';

/** The files in which an image names its partitions, for this start and for when it next writes its loader's config. */
export const NAMING_FILES = [
  FSTAB,
  ...[
    '/etc/default/grub',
    '/etc/default/grub.d/*.cfg',
    '/etc/kernel/cmdline',
    '/etc/initramfs-tools/conf.d/*',
  ],
  ...['/boot/grub*/*.cfg', '/boot/grub*/grubenv', '/boot/loader/entries/*.conf', '/boot/*linux/*linux.c*'],
  ...['/boot/*linux.c*', '/EFI/*/*.cfg', '/EFI/*/grubenv', '/debian-installer/*/grub/grub.cfg'],
];

export const hasTwin = ({ shared }: Partition): boolean =>
  shared.includes('UUID') || shared.includes('PARTUUID');

/** The installer has a tool that changes the UUID of each of these. */
export const RENEWABLE = /^(ext[234]|xfs|vfat|swap)$/;

export const isRenewable = ({ shared, type }: Partition): boolean =>
  !shared.includes('UUID') || RENEWABLE.test(type);

export const FIXED_UUIDS =
  "pxelet cannot change this image's, so either system might start: erase or remove the other disk";

export const isInMbr = ({ names }: Partition): boolean => /^[0-9a-f]{8}-[0-9a-f]{2}$/.test(names.PARTUUID);

const hex = (bytes: number): string => randomBytes(bytes).toString('hex');

/** The partitions with new UUIDs where another disk has the same, and the steps that give them. */
export function renew(partitions: Partition[]): { partitions: Partition[]; steps: Step[] } {
  const twin = partitions.find(({ shared }) => shared.includes('PARTUUID'));
  const mbrId = twin && isInMbr(twin) && hex(4);
  const steps: Step[] = twin ? [['disk_id', mbrId ? `0x${mbrId}` : randomUUID()]] : [];
  const renewed = partitions.map((partition) => {
    const { name, number, type, shared } = partition;
    const names = { ...partition.names };
    if (mbrId) names.PARTUUID = mbrPartUuid(mbrId, number);
    else if (shared.includes('PARTUUID'))
      steps.push(['partition_id', number, (names.PARTUUID = randomUUID())]);
    if (shared.includes('UUID')) {
      names.UUID = type === 'vfat' ? `${hex(2)}-${hex(2)}`.toUpperCase() : randomUUID();
      steps.push(['volume_id', name, type, names.UUID, names.LABEL]);
    }
    return { ...partition, names };
  });
  return { partitions: renewed, steps };
}

const escaped = (text: string): string => text.replace(/[^\w]/g, '\\$&');

function withNewNames(text: string, before: Partition, { names }: Partition): string {
  for (const kind of ['UUID', 'PARTUUID'] as const) {
    if (before.names[kind] === names[kind]) continue;
    text = text.replace(
      new RegExp(`(?<![0-9a-f])${escaped(before.names[kind])}(?![0-9a-f])`, 'gi'),
      names[kind],
    );
  }
  // A shared label stays, since programs may know it. What names the partition by it gets the UUID instead.
  for (const [kind, by] of [
    ['LABEL', 'UUID'],
    ['PARTLABEL', 'PARTUUID'],
  ] as const) {
    if (!before.shared.includes(kind) || !names[by]) continue;
    const name = escaped(names[kind]);
    const label = `(?:${name}|"${name}"|'${name}')(?=[\\s"';]|$)`;
    const named = new RegExp(`(?:\\b${kind}=|/dev/disk/by-${kind.toLowerCase()}/)${label}`, 'g');
    text = text.replace(named, `${by}=${names[by]}`);
    if (kind !== 'LABEL') continue;
    text = text
      .replace(new RegExp(`\\bsearch\\.fs_label\\s+${label}`, 'g'), `search.fs_uuid ${names.UUID}`)
      .replace(
        new RegExp(`^([ \\t]*search\\b.*? )(?:--label|-l)( .*?)?[ ]${label}`, 'gm'),
        `$1--fs-uuid$2 ${names.UUID}`,
      );
  }
  return text;
}

/** GRUB takes an environment block only at its full length, to which it is filled with #. */
const refilled = (text: string, length: number): string => text.replace(/#*$/, '').padEnd(length, '#');

const ROOT_ON_FIRST_DISK = /^([ \t]*)set root=['"]?\(?hd0,(?:gpt|msdos)?(\d+)\)?['"]?[ \t]*$/gm;

/** GRUB's hd0 can be another disk. A generated config searches for its root afterwards, and a handwritten one may not. */
function withSearch(text: string, partitions: Partition[]): string {
  if (/^[ \t]*search\b/m.test(text)) return text;
  return text.replace(ROOT_ON_FIRST_DISK, (line, indent: string, number: string) => {
    const uuid = partitions.find((partition) => partition.number === Number(number))?.names.UUID;
    return uuid ? `${line}\n${indent}search --no-floppy --fs-uuid --set=root ${uuid}` : line;
  });
}

/**
 * A file of the image, naming its partitions as they are `after` their change. A name such as /dev/sda1 goes too:
 * on another kind of disk there is none, and with two disks it can be the other one.
 */
export function renamed(
  path: string,
  original: string,
  root: Partition,
  before: Partition[],
  after: Partition[],
): string {
  const now = (partition: Partition): Partition => after[before.indexOf(partition)] ?? partition;
  const { PARTUUID } = now(root).names;
  let text = original.replace(/(?<=\broot=)\/dev\/[\w/]+/g, (device) =>
    PARTUUID && Number(FIRST_DISK.exec(device)?.[1]) === root.number ? `PARTUUID=${PARTUUID}` : device,
  );
  if (path === FSTAB)
    text = text.replace(/^[ \t]*(\/dev\/\S+)(.*)/gm, (line, device: string, rest: string) => {
      const partition = FIRST_DISK.test(device) && partitionOf(fieldsOf(line), before, root);
      return partition && now(partition).names.UUID ? `UUID=${now(partition).names.UUID}${rest}` : line;
    });
  if (path.endsWith('/grub.cfg')) text = withSearch(text, before);
  for (const partition of before) text = withNewNames(text, partition, now(partition));
  return path.endsWith('/grubenv') && text !== original ? refilled(text, original.length) : text;
}
