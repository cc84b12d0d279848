import type { Content } from '../net/content.ts';
import type { Channel } from '../net/datagrams.ts';
import { DATA_HEADER_BYTES, writeDataHeader } from './codec.ts';
import type { Terms } from './request.ts';

/** Sends the blocks from `first` to `last`, counted from 1 without wrapping. At most a window. */
export type SendBlocks = (first: number, last: number) => void;

const READ_AHEAD_BYTES = 24 << 10;

/** Every transfer frames its burst here, and has sent it before the next one does. */
const burst = Buffer.allocUnsafeSlow(1 << 16);

export function blockSender(content: Content, terms: Terms, channel: Pick<Channel, 'sendEach'>): SendBlocks {
  const { blockBytes, windowBlocks } = terms;
  const aheadBytes = Math.max(READ_AHEAD_BYTES, blockBytes * windowBlocks);
  let ahead: Buffer = Buffer.alloc(0);
  let aheadFrom = 0;
  let scratch: Buffer | undefined;

  return (first, last) => {
    const from = (first - 1) * blockBytes;
    const to = Math.min(content.size, last * blockBytes);
    if (from < aheadFrom || to > aheadFrom + ahead.length) {
      // Until the client has acknowledged a block, it is worth no memory beyond that window.
      const length = first === 1 ? to : Math.min(aheadBytes, content.size - from);
      if (first > 1 && content.fd !== undefined) scratch ??= Buffer.allocUnsafeSlow(aheadBytes);
      ahead = content.read(from, length, scratch);
      aheadFrom = from;
    }
    let length = 0;
    for (let block = first, start = from - aheadFrom; block <= last; block++, start += blockBytes) {
      const end = Math.min(start + blockBytes, to - aheadFrom);
      writeDataHeader(burst, length, block);
      length += DATA_HEADER_BYTES + ahead.copy(burst, length + DATA_HEADER_BYTES, start, end);
    }
    channel.sendEach(burst, length, DATA_HEADER_BYTES + blockBytes);
  };
}
