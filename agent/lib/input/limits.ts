export const MAX_FILE_BYTES = 8 * 2 ** 20;
/** Words, punctuation and spaces. Each costs the YAML parser some 250 bytes; a machine takes about 50. */
export const MAX_YAML_TOKENS = 1_000_000;
export const MAX_NESTING = 100;
/** What the aliases of one file may expand to, counted in values and in characters. */
export const MAX_ALIASED_VALUES = 200_000;
export const MAX_ALIASED_CHARACTERS = MAX_FILE_BYTES;

export const TOO_DEEP = `nested more than ${MAX_NESTING} levels deep, which is the limit`;

export function checkSize(bytes: number, file: string): void {
  if (bytes <= MAX_FILE_BYTES) return;
  throw new Error(`${file}: larger than the limit of ${MAX_FILE_BYTES / 2 ** 20} MiB: split it`);
}

/** A fault at an offset in a text. Whoever knows the file turns that into a line. */
export class TextError extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

/** kubectl keeps a 64-bit integer whole, and a JavaScript number would round it unseen. */
export function exactNumber(value: bigint, offset: number): number {
  const number = Number(value);
  if (Number.isSafeInteger(number) || value !== BigInt.asIntN(64, value)) return number;
  throw new TextError(offset, `whole numbers are limited to ${Number.MAX_SAFE_INTEGER}: put it in quotes`);
}
