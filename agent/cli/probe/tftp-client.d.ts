/** The part of the `tftp` package that the probe uses. It ships no types. */
declare module 'tftp' {
  import type { Readable } from 'node:stream';

  interface GetStream extends Readable {
    abort(): void;
  }

  export function createClient(options: { host: string; windowSize: number; timeout: number }): {
    createGetStream(name: string): GetStream;
  };
}
