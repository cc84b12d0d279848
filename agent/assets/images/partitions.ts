/** Reads a disk's partition table, and tells what a partition holds. */
import { crc32 } from 'node:zlib';
import { STAMP_OFFSET, STAMP_PREFIX } from '../../api/image.ts';
import { BIOS_BOOT_TYPE, type ImageFacts, type ImagePartition, mbrPartUuid } from '../../api/image-facts.ts';
import { LIMITS } from '../../api/limits.ts';
import { BadImage } from './bad-image.ts';
import { isExt4 } from './ext4.ts';
import { isFat } from './fat.ts';
import { hasMagic, type Magic, type ReadAt, SECTOR } from './volume.ts';

const MIB = 2 ** 20;
/** How much of a partition's start `contentOf` needs. */
export const SIGNATURE_BYTES = 68 * 1024;

export const BOOT_SIGNATURE: Magic = [510, '\x55\xaa'];
const EXTENDED_TYPES = ['0x05', '0x0f', '0x85'];
const PROTECTIVE_TYPE = '0xee';

const SIGNATURES: [string, ...Magic][] = [
  ['crypto_LUKS', 0, 'LUKS\xba\xbe'],
  ['LVM2_member', SECTOR + 24, 'LVM2 001'],
  ['linux_raid_member', 4096, '\xfc\x4e\x2b\xa9'],
  ['xfs', 0, 'XFSB'],
  ['btrfs', 0x10040, '_BHRfS_M'],
  ['squashfs', 0, 'hsqs'],
  ['erofs', 1024, '\xe2\xe1\xf5\xe0'],
  ['ntfs', 3, 'NTFS    '],
  ['swap', 4086, 'SWAPSPACE2'],
];

/** By blkid's names, but ext2 and ext3 count as ext4. */
export function contentOf(head: Buffer): string | undefined {
  const [name] = SIGNATURES.find(([, ...magic]) => hasMagic(head, magic)) ?? [];
  return name ?? (isExt4(head) ? 'ext4' : isFat(head) ? 'vfat' : undefined);
}

export interface Entry extends ImagePartition {
  /** An MBR's active flag, or a GPT's attribute for the same. */
  isActive: boolean;
}

export interface Table {
  kind: ImageFacts['table'];
  entries: Entry[];
}

const diskIdOf = (mbr: Buffer): string => mbr.readUInt32LE(440).toString(16).padStart(8, '0');

/** The four entries of an MBR, or of an extended partition's link, whose offsets count from `baseBytes`. */
function mbrEntries(sector: Buffer, baseBytes = 0): Entry[] {
  const slots = [446, 462, 478, 494].map((at) => sector.subarray(at, at + 16));
  if (!hasMagic(sector, BOOT_SIGNATURE) || slots.some((slot) => slot.readUInt8(0) & 0x7f)) return [];
  return slots
    .map((slot, index) => ({
      number: index + 1,
      offsetBytes: baseBytes + slot.readUInt32LE(8) * SECTOR,
      sizeBytes: slot.readUInt32LE(12) * SECTOR,
      type: `0x${slot.toString('hex', 4, 5)}`,
      uuid: mbrPartUuid(diskIdOf(sector), index + 1),
      isActive: slot[0] === 0x80,
    }))
    .filter(({ type, offsetBytes, sizeBytes }) => type !== '0x00' && offsetBytes > 0 && sizeBytes > 0);
}

/** A GUID's first three fields are little-endian. */
const guidOf = (bytes: Buffer): string =>
  bytes.toString('hex').replace(/^(..)(..)(..)(..)(..)(..)(..)(..)(.{4})/, '$4$3$2$1-$6$5-$8$7-$9-');

function gptEntries(head: Buffer): Entry[] {
  if (!hasMagic(head, [SECTOR, 'EFI PART']) && hasMagic(head, [4096, 'EFI PART']))
    throw new BadImage('is made for disks with sectors of 4096 bytes: use its variant for 512 bytes');
  const header = Buffer.from(head.subarray(SECTOR, SECTOR + Math.max(92, head.readUInt32LE(SECTOR + 12))));
  const [checksum, entryBytes] = [header.readUInt32LE(16), header.readUInt32LE(84)];
  const table = head
    .subarray(Number(header.readBigUInt64LE(72)) * SECTOR)
    .subarray(0, header.readUInt32LE(80) * entryBytes);
  // Linux then finds no partitions. The backup is of no use, since it will not lie at the end of a larger disk.
  if (
    crc32(header.fill(0, 16, 20)) !== checksum ||
    crc32(table) !== header.readUInt32LE(88) ||
    entryBytes < 128
  )
    throw new BadImage('has a damaged partition table: its GPT does not match its checksum');

  return Array.from({ length: table.length / entryBytes }, (_, index) => {
    const entry = table.subarray(index * entryBytes);
    const [first, last] = [Number(entry.readBigUInt64LE(32)), Number(entry.readBigUInt64LE(40))];
    return {
      number: index + 1,
      offsetBytes: first * SECTOR,
      sizeBytes: (last + 1 - first) * SECTOR,
      type: guidOf(entry.subarray(0, 16)),
      uuid: guidOf(entry.subarray(16, 32)),
      isActive: Boolean(entry.readUInt8(48) & 4),
    };
  }).filter(({ type, sizeBytes }) => /[^0-]/.test(type) && sizeBytes > 0);
}

/** Checks the disk's first MiB, and gives its primary partitions. */
export function tableOf(head: Buffer): Table {
  const mbr = head.length < MIB ? [] : mbrEntries(head);
  const kind = mbr.some(({ type }) => type === PROTECTIVE_TYPE) ? 'gpt' : 'mbr';
  const entries = kind === 'gpt' ? gptEntries(head) : mbr;
  if (entries.length === 0) {
    const content = contentOf(head)?.replace('vfat', 'FAT');
    throw new BadImage(
      content
        ? `is a single ${content} file system, with no partition table: give a whole disk`
        : 'has no partition table, or an empty one: give a whole disk, as qcow2 or raw',
    );
  }

  const place = head.subarray(STAMP_OFFSET, MIB);
  const isFree = place.every((byte) => byte === 0) || hasMagic(place, [0, STAMP_PREFIX]);
  const covers = ({ offsetBytes, sizeBytes, type }: Entry): boolean =>
    type !== BIOS_BOOT_TYPE && offsetBytes < MIB && offsetBytes + sizeBytes > STAMP_OFFSET;
  if (!isFree || entries.some(covers))
    throw new BadImage(
      "leaves no room for pxelet's stamp in the 4 KiB below 1 MiB: start its first partition at 1 MiB",
    );
  return { kind, entries };
}

export function checkWhole(entries: Entry[], diskBytes: number): void {
  const endBytes = Math.max(...entries.map(({ offsetBytes, sizeBytes }) => offsetBytes + sizeBytes));
  if (diskBytes < endBytes)
    throw new BadImage(`is cut short: it holds ${diskBytes} bytes, and its partitions need ${endBytes}`);
}

/** The whole table, with an MBR's logical partitions in place of the extended one. */
export async function readTable(read: ReadAt, diskBytes: number): Promise<Table> {
  const head = await read(0, MIB);
  const { kind, entries: primary } = tableOf(head);
  const isExtended = ({ type }: Entry): boolean => EXTENDED_TYPES.includes(type);
  const entries = primary.filter((entry) => !isExtended(entry));
  const extended = primary.find(isExtended);
  let links = 0;
  for (let [link, number] = [extended, 5]; link && links < LIMITS.imagePartitions; links++) {
    const sector = await read(link.offsetBytes, SECTOR);
    const logical = mbrEntries(sector, link.offsetBytes).find((entry) => !isExtended(entry));
    if (logical) entries.push({ ...logical, uuid: mbrPartUuid(diskIdOf(head), number), number: number++ });
    link = mbrEntries(sector, extended?.offsetBytes).find(isExtended);
  }
  if (links === LIMITS.imagePartitions || entries.length > LIMITS.imagePartitions)
    throw new BadImage(`has more than the limit of ${LIMITS.imagePartitions} partitions`);
  checkWhole(entries, diskBytes);
  return { kind, entries };
}
