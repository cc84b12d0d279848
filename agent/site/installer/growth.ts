/** Gives the disk's free space to the root file system, or to the one that is to hold k3s's data. */
import { mbrPartUuid } from '../../api/image-facts.ts';
import { formatSize } from '../../lib/units.ts';
import { isInMbr } from './identifiers.ts';
import { type Mount, mountOf } from './mounts.ts';
import type { Partition } from './report.ts';
import type { Step } from './steps.ts';

const SECTORS_PER_MIB = 2048;
/** An MBR counts sectors in 32 bits. */
const MBR_SECTORS = 2 ** 32;
const FIRST_LOGICAL = 5;

const endOf = ({ start, sectors }: Partition): number => start + sectors;

/** An MBR's extended partition, which holds others. */
const isContainer = (partition: Partition, all: Partition[]): boolean =>
  all.some((other) => other.start > partition.start && other.start < endOf(partition));

/** Swap holds nothing, so it is made anew at the disk's end. One that is alone in an extended partition replaces that. */
function moveSwap(swap: Partition, all: Partition[], end: number): { swap: Partition; steps: Step[] } {
  const start = Math.floor((end - swap.sectors) / SECTORS_PER_MIB) * SECTORS_PER_MIB;
  const fields = `start=${start}, size=${swap.sectors}`;
  const container = all.find(
    (one) => isContainer(one, all) && one.start < swap.start && swap.start < endOf(one),
  );
  const { number } = container ?? swap;
  const name = swap.name.replace(/\d+$/, String(number));
  const names = container
    ? { ...swap.names, PARTUUID: mbrPartUuid(swap.names.PARTUUID, number) }
    : swap.names;
  const table: Step[] = container
    ? [
        ['drop_partition', number],
        ['partition', number, `${fields}, type=82`],
      ]
    : [['partition', number, fields]];
  return {
    swap: { ...swap, name, number, start, names },
    steps: [...table, ['volume_id', name, 'swap', names.UUID, names.LABEL]],
  };
}

/** The partitions afterwards, in the same order, and for each file system that cannot grow a note that says why. */
export function grow(
  partitions: Partition[],
  mounts: Mount[],
  diskSectors: number,
): { partitions: Partition[]; steps: Step[]; notes: string[] } {
  const end = Math.min(diskSectors - SECTORS_PER_MIB, partitions.some(isInMbr) ? MBR_SECTORS : Infinity);
  const hasRoom = end - Math.max(...partitions.map(endOf)) >= SECTORS_PER_MIB;
  const result = { partitions, steps: [] as Step[], notes: [] as string[] };

  for (const mount of new Set([mounts[0], mountOf('/var/lib/rancher/k3s', mounts)])) {
    const partition = partitions.find(({ name }) => name === mount?.partition?.name);
    if (!mount || !partition) continue;
    const behind = partitions.filter((one) => one.start > partition.start && !isContainer(one, partitions));
    const [next, another] = behind.sort((a, b) => a.start - b.start);
    const isLogical = isInMbr(partition) && partition.number >= FIRST_LOGICAL;
    const stays = (why: string): void =>
      void result.notes.push(
        `its ${mount.place} file system stays at ${formatSize(partition.sectors * 512)}, since ${why}`,
      );

    if (hasRoom && isLogical) stays('it lies in an extended partition');
    else if (hasRoom && next?.type === 'swap' && next.names.UUID && !another) {
      const { swap, steps } = moveSwap(next, partitions, end);
      result.partitions = partitions.map((one) => (one === next ? swap : one));
      result.steps.push(...steps);
    } else if (hasRoom && next) {
      stays(`partition ${next.number} (${next.type || 'unknown'}) lies behind it`);
    }
    result.steps.push(['grow', partition.number]);
  }
  if (end < diskSectors - SECTORS_PER_MIB)
    result.notes.push(
      "only the first 2 TiB of its disk are used, since the image's partition table is an MBR",
    );
  return result;
}
