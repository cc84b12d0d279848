/**
 * DATA packets, framed ahead in runs. Machines that boot together fetch the same files at about the same
 * place, so they share the runs, and answering an ACK reads and copies nothing.
 */
import type { Content } from '../net/content.ts';
import type { Channel } from '../net/datagrams.ts';
import { DATA_HEADER_BYTES, writeDataHeader } from './codec.ts';

/** Sends the blocks from `first` to `last`, counted from 1 without wrapping. */
export type SendBlocks = (first: number, last: number) => void;

export interface BlockCache {
  sender(content: Content, blockBytes: number, channel: Pick<Channel, 'sendEach'>): SendBlocks;
  clear(): void;
}

/** Consecutive packets, back to back. */
interface Run {
  memory: Buffer;
  /** For each packet, the run from there on. */
  from: Buffer[];
  /** False once its memory has gone to another run. */
  valid: boolean;
}

const RUN_BYTES = 36 << 10;
/** The most datagrams that every kernel cuts from one send. */
const MAX_RUN_BLOCKS = 64;
/** 18 MiB in all. */
const MAX_RUNS = 512;

const scratch = Buffer.allocUnsafeSlow(RUN_BYTES);

export function blockCache(maxRuns = MAX_RUNS): BlockCache {
  const runs = new Map<string, Run>();

  /** When the cache is full, it is that of the oldest run. */
  const freeMemory = (): Buffer => {
    const [oldest] = runs;
    if (!oldest || runs.size < maxRuns) return Buffer.allocUnsafeSlow(RUN_BYTES);
    const [key, run] = oldest;
    runs.delete(key);
    run.valid = false;
    return run.memory;
  };

  return {
    sender(content, blockBytes, channel) {
      const packetBytes = DATA_HEADER_BYTES + blockBytes;
      const runBlocks = Math.min(MAX_RUN_BLOCKS, Math.floor(RUN_BYTES / packetBytes));
      let run: Run | undefined;
      let runStart = 0;

      const runAt = (start: number): Run => {
        const key = `${content.id} ${blockBytes} ${start}`;
        const found = runs.get(key) ?? frame(content, blockBytes, start, runBlocks, freeMemory());
        runs.set(key, found);
        return found;
      };

      return (first, last) => {
        for (let block = first; block <= last; block = runStart + runBlocks) {
          if (!run?.valid || block < runStart || block >= runStart + runBlocks) {
            runStart = block - ((block - 1) % runBlocks);
            run = runAt(runStart);
          }
          const bytes = run.from[block - runStart];
          if (!bytes) throw new Error(`block ${block} is past the end of the file`);
          channel.sendEach(bytes, Math.min(bytes.length, (last - block + 1) * packetBytes), packetBytes);
        }
      };
    },
    clear: () => runs.clear(),
  };
}

function frame(content: Content, blockBytes: number, first: number, blocks: number, memory: Buffer): Run {
  const position = (first - 1) * blockBytes;
  const data = content.read(position, Math.min(blocks * blockBytes, content.size - position), scratch);
  const starts: number[] = [];
  let length = 0;
  // A file that fills its last block is ended by an empty one.
  for (let index = 0; index < blocks && index * blockBytes <= data.length; index++) {
    starts.push(length);
    writeDataHeader(memory, length, first + index);
    length += DATA_HEADER_BYTES;
    length += data.copy(memory, length, index * blockBytes, (index + 1) * blockBytes);
  }
  return { memory, from: starts.map((start) => memory.subarray(start, length)), valid: true };
}
