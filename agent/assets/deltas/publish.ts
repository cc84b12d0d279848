/** Puts a file into a folder for a static HTTP server, with deltas from the earlier versions there. */
import { existsSync } from 'node:fs';
import {
  chmod,
  type FileHandle,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  rename,
  rm,
  writeFile,
} from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { LIMITS } from '../../api/limits.ts';
import { type Bytes, digestOf, fileBytes, withFile, writeNew } from '../blobs.ts';
import type { Content } from '../catalog.ts';
import { BadImage } from '../images/bad-image.ts';
import { openImage } from '../images/formats.ts';
import { tableOf } from '../images/partitions.ts';
import { startOf } from '../images/programs.ts';
import { hasCompressedClusters } from '../images/qcow2.ts';
import { MIB } from '../pieces.ts';
import { scanFile } from '../scan.ts';
import { writeDiskBase } from './disk-base.ts';
import { dataBlocksOf, encodeDelta } from './encode.ts';
import { type Delta, deltaName, folderOf, INDEX, type Index, parseIndex } from './published.ts';

/** A delta costs the site time and room, so it must be at most this share of what the site would fetch otherwise. */
const WORTHWHILE = 0.9;
/** The web server is another user. */
const MODES = { file: 0o644, folder: 0o755 };

export interface Publishing {
  path: string;
  to: string;
  /** From how many earlier versions to make deltas. */
  versions: number;
  /** Leaves a compressed disk image compressed. */
  asIs: boolean;
  signal: AbortSignal;
  /** The file is published in this format no longer, but as its raw disk. */
  onUnpack(format: string): void;
  /** `size` is that of a delta which was worth keeping. */
  onDelta(from: string | undefined, size: number | undefined): void;
}

type Job = Publishing & { scratch: string };
type Published = Index & { sha256: string };

/** `path` is within `to`. The index is written last, so it names only files that are whole. */
export async function publish(options: Publishing): Promise<Content & { path: string }> {
  const { realPath } = await scanFile(options.path);
  if (basename(options.path) === INDEX) throw new Error(`${INDEX} is the name of the index: rename the file`);
  await mkdir(options.to, { recursive: true });
  const job = { ...options, scratch: await mkdtemp(join(options.to, '.publishing-')) };
  try {
    const others = await readFolder(job.to);
    const file = await copyIn(job, realPath, others);
    const earlier = earlierVersions(file, others).slice(0, job.versions);
    for (const base of [undefined, ...earlier]) await addDelta(job, file, base);
    const { sha256, ...index } = file;
    await writeFile(join(job.scratch, INDEX), `${JSON.stringify(index, null, 2)}\n`, { flush: true });
    await place(join(job.scratch, INDEX), join(job.to, folderOf(sha256), INDEX));
    return { sha256, size: file.size, path: `${folderOf(sha256)}/${file.name}` };
  } finally {
    await rm(job.scratch, { recursive: true, force: true });
  }
}

async function place(from: string, to: string): Promise<void> {
  await mkdir(dirname(to), { recursive: true });
  await Promise.all([chmod(dirname(to), MODES.folder), chmod(from, MODES.file)]);
  await rename(from, to);
}

const pathOf = ({ to }: Job, { sha256, name }: Published): string => join(to, folderOf(sha256), name);

async function readFolder(to: string): Promise<Published[]> {
  const found: Published[] = [];
  for (const folder of await readdir(to)) {
    const [path, sha256] = [join(to, folder, INDEX), folder.slice(-64)];
    const index = folder === folderOf(sha256) && existsSync(path) && parseIndex(await readFile(path, 'utf8'));
    if (index && existsSync(join(to, folder, index.name))) found.push({ ...index, sha256 });
  }
  return found;
}

/** The newest first. Names that differ only in their numbers tell versions from other files, if there are such. */
function earlierVersions(file: Published, all: Published[]): Published[] {
  const series = ({ name }: Published): string => name.replace(/[\d\W_]/g, '');
  const alike = all
    .filter(({ sha256, isDisk }) => sha256 !== file.sha256 && isDisk === file.isDisk)
    .sort((a, b) => b.publishedAt.localeCompare(a.publishedAt));
  const named = alike.filter((other) => series(other) === series(file));
  return named.length > 0 ? named : alike;
}

/** Gives nothing for a file that is no disk image. */
async function openDisk(job: Job, path: string): Promise<{ format: string; bytes(): Bytes } | undefined> {
  const spilt = join(job.scratch, 'qcow2');
  try {
    const image = await openImage(path, job.signal);
    const bytes = (): Bytes =>
      image.disk(async (qcow2) => {
        await rm(spilt, { force: true });
        await writeNew(spilt, job.to, qcow2);
        return spilt;
      });
    tableOf(await startOf(bytes(), MIB));
    return { format: image.format, bytes };
  } catch (error) {
    if (error instanceof BadImage) return undefined;
    throw error;
  }
}

/**
 * A site can verify only a file that it can make again, byte for byte, and it cannot reproduce another tool's compression.
 * So a compressed image is published as its raw disk, under that digest.
 */
async function copyIn(job: Job, path: string, others: Published[]): Promise<Published> {
  const disk = await openDisk(job, path);
  const isPacked = disk?.format === 'qcow2' ? await hasCompressedClusters(path) : disk?.format !== 'raw';
  const unpacked = disk && isPacked && !job.asIs ? disk : undefined;
  if (unpacked) job.onUnpack(unpacked.format);
  const copy = join(job.scratch, 'file');
  const { sha256, size } = await writeNew(copy, job.to, unpacked?.bytes() ?? fileBytes(path, job.signal));
  const given = unpacked ? (await withFile(path, 'r', digestOf)).sha256 : sha256;
  const name = basename(job.path);
  const before = others.find((other) => other.sha256 === sha256);
  const file: Published = {
    format: 1,
    name: unpacked ? `${name.replace(/(\.(qcow2|img|raw|tar|t?gz|t?xz|zst))+$/, '')}.raw` : name,
    sha256,
    size,
    digests: [...new Set([sha256, given, ...(before?.digests ?? [])])],
    isDisk: disk !== undefined,
    dataBytes: await withFile(copy, 'r', dataBytesOf),
    publishedAt: before?.publishedAt ?? new Date().toISOString(),
    // Sites may be in the middle of these.
    deltas:
      before?.deltas.filter((delta) => existsSync(join(job.to, folderOf(sha256), deltaName(delta)))) ?? [],
  };
  await place(copy, pathOf(job, file));
  return file;
}

async function dataBytesOf(file: FileHandle): Promise<number> {
  let bytes = 0;
  for await (const [, { length }] of dataBlocksOf(file)) bytes += length;
  return bytes;
}

async function addDelta(job: Job, file: Published, base: Published | undefined): Promise<void> {
  const from = (sha256?: string): Delta | undefined =>
    file.deltas.find((one) => one.base?.digests[0] === sha256);
  if (!from(base?.sha256) && file.deltas.length < LIMITS.deltasPerFile) {
    const path = join(job.scratch, 'delta');
    const delta = await writeDelta(job, path, file, base);
    if (delta.size < WORTHWHILE * (from()?.size ?? file.size)) {
      await place(path, join(job.to, folderOf(file.sha256), deltaName(delta)));
      file.deltas.push(delta);
    } else await rm(path);
  }
  job.onDelta(base?.name, from(base?.sha256)?.size);
}

async function writeDelta(
  job: Job,
  path: string,
  file: Published,
  from: Published | undefined,
): Promise<Delta> {
  const encode = (base?: FileHandle): Promise<Content> =>
    withFile(pathOf(job, file), 'r', (bytes) =>
      writeNew(path, job.to, encodeDelta(bytes, base, job.scratch, job.signal)),
    );
  if (!from) return encode();
  const { digests, isDisk } = from;
  const basePath = isDisk ? await layDisk(job, from) : pathOf(job, from);
  return withFile(basePath, 'r', async (base) => ({
    ...(await encode(base)),
    base: { digests, isDisk, dataBytes: await dataBytesOf(base) },
  }));
}

async function layDisk(job: Job, version: Published): Promise<string> {
  const path = join(job.scratch, 'base');
  await rm(path, { force: true });
  const disk = await openDisk(job, pathOf(job, version));
  if (!disk) throw new Error(`${pathOf(job, version)} is damaged: remove its folder`);
  await writeDiskBase(path, disk.bytes());
  return path;
}
