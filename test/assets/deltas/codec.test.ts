import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { withFile } from '../../../agent/assets/blobs.ts';
import { decodeDelta } from '../../../agent/assets/deltas/decode.ts';
import { encodeDelta } from '../../../agent/assets/deltas/encode.ts';
import { BLOCK, SEGMENT } from '../../../agent/assets/deltas/format.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { noise } from './www.ts';

const { signal } = new AbortController();

async function collect(chunks): Promise<Buffer> {
  const copies = [];
  for await (const chunk of chunks) copies.push(Buffer.from(chunk));
  return Buffer.concat(copies);
}

/** Gives the size of the delta. */
async function roundTrip(old: Buffer, file: Buffer): Promise<number> {
  const scratch = tempDir('delta');
  function opened(name: string, bytes: Buffer, use) {
    writeFileSync(join(scratch, name), bytes);
    return withFile(join(scratch, name), 'r', use);
  }
  return opened('base', old, async (base) => {
    const bytes = await opened('file', file, (one) => collect(encodeDelta(one, base, scratch, signal)));
    const sizes = { size: file.length, dataBytes: file.length + BLOCK };
    const made = await opened('delta', bytes, (delta) =>
      collect(decodeDelta({ delta, base, ...sizes, scratch, signal })),
    );
    expect(made.equals(file)).toBe(true);
    return bytes.length;
  });
}

test('any file is rebuilt from any base', async () => {
  const pool = Buffer.concat([noise(1, 8 * BLOCK), Buffer.alloc(4 * BLOCK), noise(2, 4 * BLOCK)]);
  const place = fc.oneof(
    fc.nat(pool.length),
    fc.nat(16).map((block) => block * BLOCK),
  );
  const file = fc
    .array(fc.tuple(place, place), { maxLength: 8 })
    .map((parts) => Buffer.concat(parts.map(([from, to]) => pool.subarray(from, to))));
  await fc.assert(
    fc.asyncProperty(file, file, async (old, next) => void (await roundTrip(old, next))),
    {
      seed: 23,
      numRuns: 60,
      examples: [
        [pool, Buffer.alloc(0)],
        [Buffer.alloc(0), pool],
      ],
    },
  );
});

test('bytes that have shifted cost next to nothing, also over several patches', async () => {
  const old = noise(1, (SEGMENT.patchBlocks + 100) * BLOCK);
  const next = Buffer.concat([Buffer.from('new'), old.subarray(9e6), old.subarray(0, 9e6)]);
  expect(await roundTrip(old, next)).toBeLessThan(next.length / 100);
});

test('a file with more steps than a segment holds is rebuilt', async () => {
  const block = noise(1, BLOCK);
  await roundTrip(block, Buffer.alloc((SEGMENT.steps + 5) * BLOCK, Buffer.concat([block], 2 * BLOCK)));
});
