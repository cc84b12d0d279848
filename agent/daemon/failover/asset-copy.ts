/** Keeps a standby's assets the same as the active agent's, so that it downloads nothing when it takes over. */
import { createReadStream, existsSync, statSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Blobs } from '../../assets/blobs.ts';
import type { AssetStore } from '../../assets/catalog.ts';
import { forEachOverlapped } from '../../lib/wait.ts';
import { type Ask, bodyOf, jsonOf } from './channel.ts';

const FOLDERS = ['sha256', 'findings', 'receipts'] as const;
const FILE = new RegExp(`^(${FOLDERS.join('|')})/[0-9a-f]{64}$`);
const TOGETHER = 4;

interface Difference {
  /** Only the active agent has these. */
  missing: string[];
  /** Only the standby has these. */
  wanted: string[];
  unused: string[];
}

async function filesOf(blobs: Blobs): Promise<string[]> {
  const lists = FOLDERS.map(async (folder) =>
    (await blobs.names(folder).catch(() => [])).map((name) => `${folder}/${name}`),
  );
  return (await Promise.all(lists)).flat().filter((file) => FILE.test(file));
}

/** Changes whenever a file comes or goes. */
export const stampOf = ({ root }: Blobs): string =>
  FOLDERS.map((folder) => statSync(join(root, folder), { throwIfNoEntry: false })?.mtimeMs).join('-');

/** The active agent may have taken over before it had a file, or have been given an edit that needs one. */
export async function compareFiles(blobs: Blobs, store: AssetStore, theirs: string[]): Promise<Difference> {
  const [own, had] = [new Set(await filesOf(blobs)), new Set(theirs)];
  const others = theirs.filter((file) => !own.has(file));
  // An image's file is deleted once it has been unpacked into pieces.
  const isWanted = (file: string): boolean =>
    store.holds(file.slice(-64)) && !own.has(`receipts/${file.slice(-64)}`);
  return {
    missing: [...own].filter((file) => !had.has(file)),
    wanted: others.filter(isWanted),
    unused: others.filter((file) => !isWanted(file)),
  };
}

function pathOf({ root }: Blobs, file: string): string {
  if (!FILE.test(file)) throw new Error(`${file.slice(0, 80)} is not the name of an asset`);
  return join(root, file);
}

export async function sendFile(blobs: Blobs, file: string, response: ServerResponse): Promise<void> {
  const path = pathOf(blobs, file);
  if (!existsSync(path)) throw new Error(`the asset ${file} is gone`);
  await pipeline(createReadStream(path), response);
}

export async function takeFile(blobs: Blobs, file: string, bytes: Readable): Promise<void> {
  // An error before reading starts would end the process. Reading reports it later.
  bytes.on('error', () => undefined);
  const path = pathOf(blobs, file);
  await blobs.withScratch(async (scratch) => {
    const { sha256 } = await blobs.writeAt(join(scratch, 'file'), bytes);
    if (file.startsWith('sha256/') && file !== `sha256/${sha256}`)
      throw new Error(`the other agent's asset ${file} is damaged`);
    await rename(join(scratch, 'file'), path);
  });
}

export async function copyFiles(blobs: Blobs, ask: Ask): Promise<void> {
  const compared = await ask('/assets', JSON.stringify(await filesOf(blobs)));
  const { missing, wanted, unused } = await jsonOf<Difference>(compared);
  for (const file of unused) await rm(pathOf(blobs, file), { force: true });

  const give = async (file: string): Promise<unknown> =>
    bodyOf(await ask(`/assets/${file}`, createReadStream(pathOf(blobs, file))));
  const take = async (file: string): Promise<void> => takeFile(blobs, file, await ask(`/assets/${file}`));
  // One file that cannot be copied must not hold up the others.
  const failures: unknown[] = [];
  const copyAll = (files: string[], copy: (file: string) => Promise<unknown>): Promise<void> =>
    forEachOverlapped(files, (file) => copy(file).catch((error: unknown) => failures.push(error)), TOGETHER);
  await copyAll(wanted, give);
  await copyAll(missing, take);
  if (missing.length > 0) await blobs.sync();
  if (failures.length > 0) throw failures[0];
}
