/** Random access to a disk or partition, within bounds that a damaged image cannot get round. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { LIMITS } from '../../api/limits.ts';
import { formatSize } from '../../lib/units.ts';

export const SECTOR = 512;

export type ReadAt = (offset: number, length: number) => Promise<Buffer>;

export interface Volume {
  sizeBytes: number;
  read: ReadAt;
  /** The first bytes of a file. What no extent covers is zeros. */
  readFile(extents: AsyncIterable<Extent>, length: number): Promise<Buffer>;
}

/** A stretch of a file, in bytes. Without `volumeOffset` it is allocated and not yet written. */
export interface Extent {
  fileOffset: number;
  volumeOffset?: number;
  length: number;
}

/** A file system contradicts itself. */
export class Damage extends Error {}

export function expectThat(holds: unknown, otherwise: string): asserts holds {
  if (!holds) throw new Damage(otherwise);
}

export type Magic = [offset: number, text: string];

export const hasMagic = (bytes: Buffer, [offset, text]: Magic): boolean =>
  bytes.toString('latin1', offset, offset + text.length) === text;

/** So that many small reads are bounded too. */
const LEAST_COST_BYTES = 4096;

/** Gives the volumes of one disk. They share one limit on all that is read, which ends every loop. */
export function volumesOf(disk: ReadAt): (offsetBytes: number, sizeBytes: number) => Volume {
  let spentBytes = 0;
  async function spend(bytes: number): Promise<void> {
    const [most, inAll] = [LIMITS.imageFileBytes, LIMITS.imageReadBytes];
    expectThat(bytes <= most, `a folder or a list of modules is larger than ${formatSize(most)}`);
    spentBytes += Math.max(bytes, LEAST_COST_BYTES);
    expectThat(spentBytes <= inAll, `examining it would read more than ${formatSize(inAll)}`);
    // Cached reads alone would let no boot be served.
    await nextTurn();
  }

  return (offsetBytes, sizeBytes) => {
    async function read(offset: number, length: number): Promise<Buffer> {
      const isWithin = Number.isInteger(offset) && offset >= 0 && offset + length <= sizeBytes;
      expectThat(isWithin, 'it points beyond the end of its partition');
      await spend(length);
      return disk(offsetBytes + offset, length);
    }

    async function readFile(extents: AsyncIterable<Extent>, length: number): Promise<Buffer> {
      await spend(length);
      const bytes = Buffer.alloc(length);
      let end = 0;
      for await (const { fileOffset, volumeOffset, length: extentBytes } of extents) {
        expectThat(fileOffset >= end && extentBytes > 0, "a file's extents overlap");
        if (fileOffset >= length) break;
        end = Math.min(length, fileOffset + extentBytes);
        if (volumeOffset !== undefined) bytes.set(await read(volumeOffset, end - fileOffset), fileOffset);
        if (end === length) break;
      }
      return bytes;
    }

    return { sizeBytes, read, readFile };
  };
}
