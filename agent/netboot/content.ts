import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import type { BootFile } from './contract.ts';

/** A boot file's bytes, open for one transfer. */
export interface Content {
  /** The same only for the same bytes. */
  id: string;
  size: number;
  /** Set if the bytes are on disk. */
  fd?: number;
  /** Exactly these bytes, or an error. They may be put in `scratch`, which must be long enough. */
  read(position: number, length: number, scratch?: Buffer): Buffer;
  close(): void;
}

let buffersOpened = 0;

export function openContent(source: BootFile['content']): Content {
  if (Buffer.isBuffer(source)) {
    return {
      id: `buffer-${++buffersOpened}`,
      size: source.length,
      read: (position, length) => source.subarray(position, position + length),
      close() {},
    };
  }
  const damaged = (): Error => new Error(`the stored file ${source.sha256} is not ${source.size} bytes long`);
  const fd = openSync(source.path, 'r');
  if (fstatSync(fd).size !== source.size) {
    closeSync(fd);
    throw damaged();
  }
  return {
    id: source.sha256,
    size: source.size,
    fd,
    read(position, length, scratch = Buffer.allocUnsafe(length)) {
      if (readSync(fd, scratch, 0, length, position) !== length) throw damaged();
      return scratch.subarray(0, length);
    },
    close: () => closeSync(fd),
  };
}
