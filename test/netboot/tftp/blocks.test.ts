import fc from 'fast-check';
import { expect, test } from 'vitest';
import { openContent } from '../../../agent/netboot/content.ts';
import { blockCache } from '../../../agent/netboot/tftp/blocks.ts';
import { encode } from '../../../agent/netboot/tftp/codec.ts';
import { noise } from '../served.ts';

test('transfers that share a cache too small for them still send exactly their own blocks', () => {
  const cache = blockCache(2);
  const transfers = [100_000, 64 * 512 * 3].flatMap((size) => {
    const file = noise(size);
    const content = openContent(file);
    return [8, 512, 512, 1468].map((blockBytes) => {
      const sent: Buffer[] = [];
      const sendEach = ({ bytes }, start: number, end: number) =>
        sent.push(Buffer.from(bytes.subarray(start, end)));
      return { file, blockBytes, sent, send: cache.sender(content, blockBytes, { sendEach }) };
    });
  });
  fc.assert(
    fc.property(fc.nat(transfers.length - 1), fc.nat(), fc.nat(15), (index, place, more) => {
      const { file, blockBytes, sent, send } = transfers[index];
      const final = Math.floor(file.length / blockBytes) + 1;
      const first = final - (place % final);
      const packets = Array.from({ length: Math.min(more, final - first) + 1 }, (_, offset) => {
        const block = first + offset;
        return encode({
          kind: 'data',
          block,
          data: file.subarray((block - 1) * blockBytes, block * blockBytes),
        });
      });
      send(first, first + packets.length - 1);
      expect(Buffer.concat(sent.splice(0)).equals(Buffer.concat(packets))).toBe(true);
    }),
    { seed: 1350, numRuns: 3000 },
  );
});
