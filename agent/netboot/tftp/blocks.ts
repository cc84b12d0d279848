/**
 * DATA packets, framed ahead in runs. Machines that boot together fetch the same files at about the same
 * place, so they share the runs, and answering an ACK reads and copies nothing.
 */
import type { Content } from '../content.ts';
import { type Channel, type Pinned, pinned } from '../../lib/linux/datagrams.ts';
import { DATA_HEADER_BYTES, writeDataHeader } from './codec.ts';

/** Sends the blocks from `first` to `last`, counted from 1 without wrapping. */
export type SendBlocks = (first: number, last: number) => void;

export interface BlockCache {
  sender(content: Content, blockBytes: number, channel: Pick<Channel, 'sendEach'>): SendBlocks;
  clear(): void;
}

/** Consecutive packets, back to back. */
interface Run {
  memory: Pinned;
  length: number;
  /** False once its memory has gone to another run. */
  valid: boolean;
}

const RUN_BYTES = 36 << 10;
/** The most datagrams that every kernel cuts from one send. */
const MAX_RUN_BLOCKS = 64;
/** Firmware's window. One that lies across two runs takes two sends. */
const WINDOW_BLOCKS = 4;
/** 18 MiB in all. */
const MAX_RUNS = 512;

const scratch = Buffer.allocUnsafeSlow(RUN_BYTES);

export function blockCache(maxRuns = MAX_RUNS): BlockCache {
  const runs = new Map<string, Run>();

  /** When the cache is full, it is that of the oldest run. */
  const freeMemory = (): Pinned => {
    const [oldest] = runs;
    if (!oldest || runs.size < maxRuns) return pinned(RUN_BYTES);
    const [key, run] = oldest;
    runs.delete(key);
    run.valid = false;
    return run.memory;
  };

  return {
    sender(content, blockBytes, channel) {
      const packetBytes = DATA_HEADER_BYTES + blockBytes;
      const fitting = Math.min(MAX_RUN_BLOCKS, Math.floor(RUN_BYTES / packetBytes));
      const runBlocks = fitting - (fitting % WINDOW_BLOCKS) || fitting;
      let run: Run | undefined;
      let runStart = 0;

      const runAt = (start: number): Run => {
        const key = `${start} ${blockBytes} ${content.id}`;
        let found = runs.get(key);
        if (!found) runs.set(key, (found = frame(content, blockBytes, start, runBlocks, freeMemory())));
        return found;
      };

      return (first, last) => {
        for (let block = first; block <= last; block = runStart + runBlocks) {
          if (!run?.valid || block < runStart || block >= runStart + runBlocks) {
            runStart = block - ((block - 1) % runBlocks);
            run = runAt(runStart);
          }
          const start = (block - runStart) * packetBytes;
          if (start >= run.length) throw new Error(`block ${block} is past the end of the file`);
          channel.sendEach(
            run.memory,
            start,
            Math.min(run.length, (last + 1 - runStart) * packetBytes),
            packetBytes,
          );
        }
      };
    },
    clear: () => runs.clear(),
  };
}

function frame(content: Content, blockBytes: number, first: number, blocks: number, memory: Pinned): Run {
  const position = (first - 1) * blockBytes;
  const data = content.read(position, Math.min(blocks * blockBytes, content.size - position), scratch);
  let length = 0;
  // A file that fills its last block is ended by an empty one.
  for (let index = 0; index < blocks && index * blockBytes <= data.length; index++) {
    writeDataHeader(memory.bytes, length, first + index);
    length += DATA_HEADER_BYTES;
    length += data.copy(memory.bytes, length, index * blockBytes, (index + 1) * blockBytes);
  }
  return { memory, length, valid: true };
}
