/** A seeded random generator. The same seed gives the same history. */
export type Dice = ReturnType<typeof createDice>;

export function createDice(seed: number) {
  let state = Math.imul(seed, 0x9e3779b1);
  /** SplitMix32, scaled to [0, 1). */
  function next() {
    let bits = (state = (state + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  }
  return {
    next,
    chance: (probability: number) => next() < probability,
    between: (least: number, most: number) => least + Math.floor(next() * (most - least + 1)),
    pick: <T>(items: readonly T[]): T => items[Math.floor(next() * items.length)],
  };
}
