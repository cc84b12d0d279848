/** Writes a folder into a disk image with one FAT32 partition, which starts under BIOS and UEFI. It needs no root. */
import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { promisify } from 'node:util';
import { codeOf } from '../../lib/errors.ts';
import { formatSize } from '../../lib/units.ts';

const [SECTOR, MIB] = [512, 2 ** 20];
/** installer/common.sh knows a stick by it. */
const LABEL = 'PXELET-SITE';
/** As scripts/installer/bios.ts has it. */
const CORE_SECTOR = 64;
const CLUSTER_BYTES = 4096;
/** FAT32 has at least 65,525 clusters. */
const LEAST_MIB = 272;
/** A folder of FAT holds 10,922 files that are named by their SHA-256. */
const MAX_FILES = 10_000;
const MAX_FILE_BYTES = 2 ** 32 - 1;

export async function runTool(
  program: string,
  args: string[],
  cwd: string,
  signal: AbortSignal,
): Promise<void> {
  // No settings of the user's, such as ~/.mtoolsrc.
  const env = { PATH: process.env.PATH, HOME: cwd, LC_ALL: 'C', MTOOLS_SKIP_CHECK: '1' };
  await promisify(execFile)(program, args, { cwd, env, signal }).catch(
    (error: Error & { stderr?: string }) => {
      signal.throwIfAborted();
      if (codeOf(error) !== 'ENOENT') throw new Error(`${program} failed: ${error.stderr?.trim()}`);
      throw new Error(
        `${program} is missing: install the package ${program.startsWith('m') ? 'mtools' : program}`,
      );
    },
  );
}

function volumeBytes(tree: string): number {
  const sizes = readdirSync(tree, { recursive: true }).map((name) => statSync(join(tree, String(name))).size);
  if (sizes.length > MAX_FILES)
    throw new Error(`the stick would have ${sizes.length} files, and the limit is ${MAX_FILES}`);
  const tooLarge = sizes.find((bytes) => bytes > MAX_FILE_BYTES);
  if (tooLarge)
    throw new Error(
      `an asset has ${formatSize(tooLarge)}, and on a stick only the disk image may have 4 GiB or more`,
    );
  const usedBytes = sizes.reduce((sum, bytes) => sum + bytes + CLUSTER_BYTES, 0);
  return Math.max(LEAST_MIB, Math.ceil((usedBytes * 1.01) / MIB) + 8) * MIB;
}

/** An MBR, since a GPT's backup would not lie at the end of the stick, and some BIOSes want an active partition. */
function bootSector(code: Buffer | undefined, bytes: number): Buffer {
  const sector = Buffer.alloc(SECTOR);
  code?.copy(sector);
  randomBytes(4).copy(sector, 440);
  // Active, of the type EFI system partition, and with addresses by LBA only.
  Buffer.from('80feffffeffeffff', 'hex').copy(sector, 446);
  sector.writeUInt32LE(MIB / SECTOR, 454);
  sector.writeUInt32LE(bytes / SECTOR, 458);
  sector.writeUInt16LE(0xaa55, 510);
  return sector;
}

/** `bios` is the folder with GRUB's boot.img and core.img, where the architecture has a BIOS. Gives the image's size. */
export async function writeImage(
  image: string,
  tree: string,
  bios: string | undefined,
  signal: AbortSignal,
): Promise<number> {
  const bytes = volumeBytes(tree);
  const [code, core] = bios ? ['boot.img', 'core.img'].map((name) => readFileSync(join(bios, name))) : [];
  const file = await open(image, 'wx', 0o600);
  try {
    await file.truncate(MIB + bytes);
    await file.write(bootSector(code, bytes), 0, SECTOR, 0);
    if (core) await file.write(core, 0, core.length, CORE_SECTOR * SECTOR);
    // By a relative path, since mtools reads "@@" and "?" in one.
    const volume = ['-i', `${relative(tree, image)}@@${MIB}`];
    const geometry = `-T ${bytes / SECTOR} -h 64 -s 32 -H ${MIB / SECTOR} -c ${CLUSTER_BYTES / SECTOR}`;
    await runTool('mformat', [...volume, '-F', '-v', LABEL, ...geometry.split(' '), '::'], tree, signal);
    await runTool('mcopy', [...volume, '-sQ', ...readdirSync(tree), '::'], tree, signal);
    await file.sync();
  } finally {
    await file.close();
  }
  return MIB + bytes;
}
