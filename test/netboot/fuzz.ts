import fc from 'fast-check';

/** Seeded. For a long run, set FUZZ_RUNS. */
export const FUZZ = { seed: 69, numRuns: Number(process.env.FUZZ_RUNS ?? 2000) };
export const FUZZ_TIMEOUT_MS = 60_000 + FUZZ.numRuns;

/** A sample with a few bytes replaced, added or taken out. */
export function mutated(samples: Buffer[]) {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 0xff, ...Buffer.from('0159-,/\\')));
  const edit = fc.tuple(fc.nat(80), fc.nat(3), fc.array(byte, { maxLength: 4 }));
  return fc.tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 4 })).map(([sample, edits]) => {
    const bytes = [...sample];
    for (const [at, removed, added] of edits) bytes.splice(at % (bytes.length + 1), removed, ...added);
    return Buffer.from(bytes);
  });
}
