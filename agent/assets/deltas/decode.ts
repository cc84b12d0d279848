/** Makes a file from a delta and its base. A delta is not trusted: only the file's digest tells that it was right. */
import { type FileHandle, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LIMITS } from '../../api/limits.ts';
import { zeros } from '../blobs.ts';
import { filter, Refusal } from '../images/programs.ts';
import {
  BadDelta,
  BLOCK,
  blocksIn,
  bytesOfRuns,
  chunkBuffer,
  referenceAllowance,
  SEGMENT,
  segmentAllowance,
  segmentsOf,
  stretchOf,
} from './format.ts';

export interface Decoding {
  delta: FileHandle;
  base?: FileHandle;
  /** Of the file that is to be made, and of its blocks that are not zeros. A delta that gives more is refused. */
  size: number;
  dataBytes: number;
  /** A folder for a temporary file. */
  scratch: string;
  signal: AbortSignal;
}

export async function* decodeDelta(job: Decoding): AsyncGenerator<Buffer> {
  let leftBytes = job.size;
  for await (const chunk of blocksOf(job)) {
    job.signal.throwIfAborted();
    yield chunk.subarray(0, leftBytes);
    leftBytes = Math.max(0, leftBytes - chunk.length);
  }
}

async function* blocksOf({
  delta,
  base,
  size,
  dataBytes,
  scratch,
  signal,
}: Decoding): AsyncGenerator<Buffer> {
  const [buffer, path] = [chunkBuffer(), join(scratch, 'reference')];
  const total = { blocks: 0, dataBlocks: 0, referenceBlocks: 0, segments: 0 };
  function theBase(): FileHandle {
    if (!base) throw new BadDelta('it refers to a base, but the index names no base for it');
    return base;
  }

  for await (const { reference, steps, patch } of segmentsOf(delta)) {
    total.blocks += blocksIn(steps);
    total.dataBlocks += blocksIn(steps.filter(({ from }) => from !== 'zeros'));
    total.referenceBlocks += blocksIn(reference);
    total.segments++;
    if (total.blocks > Math.ceil(size / BLOCK) || total.dataBlocks > dataBytes / BLOCK)
      throw new BadDelta('its output is larger than the file');
    if (
      total.referenceBlocks > referenceAllowance(total.dataBlocks) ||
      total.segments > segmentAllowance(total.dataBlocks)
    )
      throw new BadDelta('it takes too much work for what it gives');
    if (blocksIn(steps.filter(({ from }) => from === 'patch')) > SEGMENT.patchBlocks)
      throw new BadDelta('a patch is too large');
    if (reference.length > 0) await writeFile(path, bytesOfRuns(theBase(), reference));
    const options = [
      `--memory=${LIMITS.deltaReferenceBytes}`,
      ...(reference.length ? [`--patch-from=${path}`] : []),
    ];
    const fresh = filter(['zstd', '-dc', ...options], patch, signal);
    const take = readerOf(fresh);
    try {
      for (const step of steps) {
        const length = step.count * BLOCK;
        if (step.from === 'base') yield* stretchOf(theBase(), step.first * BLOCK, length, buffer);
        else yield* step.from === 'patch' ? take(length) : zeros(length);
      }
    } catch (error) {
      throw error instanceof Refusal ? new BadDelta('zstd refuses a patch', { cause: error }) : error;
    } finally {
      await fresh.return(undefined);
    }
  }
}

/** Takes a stream apart into stretches of given lengths. */
function readerOf(stream: AsyncIterator<Buffer>): (length: number) => AsyncGenerator<Buffer> {
  let rest: Buffer = Buffer.alloc(0);
  return async function* (length) {
    while (length > 0) {
      if (rest.length === 0) {
        const next = await stream.next();
        if (next.done) throw new BadDelta('a patch ends early');
        rest = next.value;
      }
      const part = rest.subarray(0, length);
      rest = rest.subarray(part.length);
      length -= part.length;
      yield part;
    }
  };
}
