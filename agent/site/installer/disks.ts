/** Picks the disk to write. If several disks match, it picks none. */
import { isDeepStrictEqual as same } from 'node:util';
import { describeDisk, type Disk } from '../../api/hardware.ts';
import { type DiskHints, diskHints } from '../../api/image.ts';
import type { RawSpec } from '../../api/spec.ts';
import { formatSize } from '../../lib/units.ts';
import { getField } from '../merge/fields.ts';
import type { Subject } from '../plan/render/machine.ts';
import type { ReportedDisk } from './report.ts';

/** Tools write a WWN as 0x5000…, naa.5000… or eui.0025…, and pad a model with spaces or underscores. */
const plain = (text: string): string =>
  text
    .toLowerCase()
    .replace(/^(0x|naa\.|eui\.)/, '')
    .replace(/[ _]+/g, ' ');

function matches(disk: Disk, hints: DiskHints): boolean {
  const { minSize = 0, maxSize = Infinity, rotational = disk.rotational } = hints;
  const names = (['path', 'serial', 'wwn', 'model'] as const).filter((key) => hints[key] !== undefined);
  return (
    (names.length > 0 || !disk.removable) &&
    names.every((key) => plain(hints[key] ?? '') === plain(disk[key])) &&
    disk.sizeBytes >= minSize &&
    disk.sizeBytes <= maxSize &&
    disk.rotational === rotational
  );
}

/** The hints in effect, unless the PXE's newest revision has others: an edit must spare a disk at once. */
export function hintsOf(
  { plan, machine }: Pick<Subject, 'plan' | 'machine'>,
  newest: RawSpec,
): DiskHints | undefined {
  const read = (...path: string[]): DiskHints | undefined =>
    diskHints.safeParse(getField(newest, path) ?? {}).data;
  const hints = [plan.spec.image?.disk ?? {}, machine.disk ?? {}];
  const isCurrent = same(hints, [read('image', 'disk'), read('machines', machine.name, 'disk')]);
  return isCurrent ? { ...hints[0], ...hints[1] } : undefined;
}

/** The disk, or why there is none. `installed` is the one that holds this machine's last install. */
export function chooseDisk(
  disks: ReportedDisk[],
  hints: DiskHints,
  installed: ReportedDisk | undefined,
): ReportedDisk | string {
  const hinted = Object.keys(hints).length > 0;
  const matching = disks.filter((disk) => matches(disk, hints));
  const [disk, another] = installed && (!hinted || matching.includes(installed)) ? [installed] : matching;
  const list = (some: ReportedDisk[]): string => some.map(describeDisk).join('; ');

  if (disks.length === 0) return 'the installer finds no disk in its box';
  if (!disk)
    return `${hinted ? 'no disk matches its hints' : 'it has no fixed disk'}: set machines[].disk to one of ${list(disks)}`;
  if (another)
    return `${matching.length} disks ${hinted ? 'match its hints' : 'could be meant'}: set machines[].disk to one of ${list(matching)}`;
  return disk;
}

/** Why the disk cannot take the image, if it cannot. */
export function unfitness(disk: ReportedDisk, imageBytes: number): string | undefined {
  const named = describeDisk(disk);
  if (!disk.usable) return `its disk is read-only or cannot be read: ${named}`;
  if (disk.sectorSize !== 512)
    return `its disk has sectors of ${disk.sectorSize} bytes, and the image needs 512: ${named}`;
  if (disk.sizeBytes < imageBytes)
    return `its disk is too small for the image's ${formatSize(imageBytes)}: ${named}`;
  return undefined;
}

/** For a preview, from a box's last report. Without hints, a reinstall goes to whichever disk has the stamp. */
export function describeTarget(disks: Disk[] | undefined, hints: DiskHints): string {
  const hinted = Object.keys(hints).length > 0;
  const rule = hinted ? `the disk that matches ${describeHints(hints)}` : 'its only fixed disk';
  if (!disks) return `${rule} (the box has not reported its disks)`;
  const possible = disks.filter((disk) => matches(disk, hints) || (!hinted && disk.contents.length > 0));
  const text = possible.map(describeDisk).join('; ');
  return possible.length > 1 ? `one of ${text}` : text || `${rule} (the box has reported no such disk)`;
}

const describeHints = (hints: DiskHints): string =>
  Object.entries(hints)
    .map(([key, value]) => `${key} ${typeof value === 'number' ? formatSize(value) : JSON.stringify(value)}`)
    .join(', ');

/** What tells a disk from the others at a later boot, when its path may have changed. */
export const identityOf = ({ serial, wwn, sizeBytes }: ReportedDisk): string =>
  `${serial} ${wwn} ${sizeBytes}`;
