/** Makes a published file from the smallest delta whose base the site has. */
import { existsSync } from 'node:fs';
import { type FileHandle, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LIMITS } from '../../api/limits.ts';
import type { Log } from '../../lib/log.ts';
import { sizeOf, withFile } from '../blobs.ts';
import type { Content } from '../catalog.ts';
import { BadImage } from '../images/bad-image.ts';
import { filter, Refusal, startOf } from '../images/programs.ts';
import type { Shelf } from '../import.ts';
import { get, NotOffered, refusal } from '../request.ts';
import { Corrupt, type Transfer, transfer } from '../transfer.ts';
import { publicUrl } from '../url.ts';
import { type Base, findBase } from './bases.ts';
import { decodeDelta } from './decode.ts';
import { BadDelta } from './format.ts';
import { type Delta, deltaName, folderOf, INDEX, type Index, parseIndex } from './published.ts';

export type DeltaJob = Transfer & Shelf & { log: Log };

/** As `transfer`, but it gives nothing if no delta is of use. The whole file is then to be fetched. */
export async function transferByDelta(job: DeltaJob): Promise<number | undefined> {
  const { url, sha256, blobs, log, signal } = job;
  // Once the whole file is under way, it goes on.
  if (url.pathname.split('/').at(-2) !== folderOf(sha256) || (await sizeOf(job.partial))) return undefined;
  const index = (await hasZstd(job)) ? await fetchIndex(job) : undefined;
  if (!index) return undefined;
  await blobs.prepare();

  for (const delta of index.deltas.filter(({ size }) => size < index.size).sort((a, b) => a.size - b.size)) {
    const partial = blobs.partialOf(sha256, deltaName(delta));
    /** On disk, so that a restart does not fetch a bad delta again. */
    const refused = `${partial}.refused`;
    const base = delta.base && (await findBase(job, delta.base, signal));
    if (existsSync(refused) || (delta.base && !base)) continue;
    const fields = { url: publicUrl(url), delta: deltaName(delta) };
    try {
      await fetchDelta({ ...job, partial }, index, delta, base);
      await rebuild(job, index, partial, base);
      log.info({ ...fields, deltaSize: delta.size, size: index.size }, 'made an asset from a delta');
      return index.size;
    } catch (error) {
      if (!isFinal(error)) throw error;
      log.warn({ ...fields, reason: error.message }, 'cannot use a delta');
      // Asking again for one that is missing costs nothing, and its upload may have ended by then.
      if (error instanceof NotOffered) continue;
      await rm(partial, { force: true });
      await writeFile(refused, '');
    }
  }
  return undefined;
}

/** A cut, a full disk or a killed program is no fault of the delta, and must not cost the whole file. */
const isFinal = (error: unknown): error is Error =>
  [BadDelta, Corrupt, NotOffered, BadImage, Refusal].some((kind) => error instanceof kind);

/** A site that boots no disk images may lack zstd. */
const hasZstd = ({ signal }: DeltaJob): Promise<boolean> =>
  startOf(filter(['zstd', '--version'], [], signal), 1).then(
    () => true,
    () => false,
  );

/** It has the credentials and the query of the file's URL, either of which may be what the server asks for. */
function beside(url: URL, name: string): URL {
  return Object.assign(new URL(name, url), { search: url.search });
}

function fetchIndex(job: DeltaJob): Promise<Index | undefined> {
  return get(beside(job.url, INDEX), { ...job, fromByte: 0 }, async ({ status, body }) => {
    if (status === 200) return parseIndex((await startOf(body, LIMITS.deltaIndexBytes)).toString());
    const error = refusal(status);
    if (error instanceof NotOffered) return undefined;
    throw error;
  });
}

async function fetchDelta(job: DeltaJob, index: Index, delta: Delta, base: Base | undefined): Promise<void> {
  const receivedBytes = (await sizeOf(job.partial)) ?? 0;
  const baseBytes = delta.base?.isDisk ? delta.base.dataBytes : 0;
  await job.blobs.prepare(delta.size - receivedBytes + baseBytes + index.dataBytes);
  if (receivedBytes === 0 && base && !(await base.isSound()))
    throw new BadDelta("its base is damaged on the agent's disk");
  const part = { url: beside(job.url, deltaName(delta)), sha256: delta.sha256, maxBytes: delta.size };
  // A complete delta is not hashed again, since the file that it makes is verified.
  if (receivedBytes < delta.size) await transfer({ ...job, ...part });
}

/** Leaves the verified file where a download of the whole would. */
function rebuild(job: DeltaJob, index: Index, deltaPath: string, from: Base | undefined): Promise<void> {
  const { blobs, signal } = job;
  return blobs.withScratch(async (scratch) => {
    const [result, basePath] = [join(scratch, 'result'), await from?.lay(scratch)];
    const made = await withFile(deltaPath, 'r', (delta) => {
      const decode = (base?: FileHandle): Promise<Content> =>
        blobs.writeAt(result, decodeDelta({ ...index, delta, base, scratch, signal }));
      return basePath ? withFile(basePath, 'r', decode) : decode();
    });
    if (made.sha256 !== job.sha256 || made.size !== index.size)
      throw new BadDelta(`it makes a file whose SHA-256 is ${made.sha256}`);
    await rename(result, job.partial);
  });
}
