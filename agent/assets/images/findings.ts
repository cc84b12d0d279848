/** Keeps what was found in each image, in a file beside the assets, for as long as the image is kept. */
import { readFileSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Asset } from '../../api/asset.ts';
import type { ImageFacts } from '../../api/image-facts.ts';
import type { Blobs } from '../blobs.ts';

/** Raise it when `ImageFacts` changes, or when an image that was refused may now pass. All are then examined again. */
const VERSION = 4;

export type Finding = { facts: ImageFacts } | { fault: string };

export interface Findings {
  get: (image: Asset) => Finding | undefined;
  set(image: Asset, finding: Finding): Promise<void>;
  keepOnly(isKept: (sha256: string) => boolean): Promise<void>;
}

export function openFindings(blobs: Blobs): Findings {
  const known = new Map<string, Finding>();
  const pathOf = (sha256: string): string => join(blobs.root, 'findings', sha256);

  function load(sha256: string): void {
    try {
      const stored = JSON.parse(readFileSync(pathOf(sha256), 'utf8')) as {
        version: number;
        finding: Finding;
      };
      if (stored.version === VERSION) known.set(sha256, stored.finding);
    } catch {
      // It is missing, or a power cut has cut it short: the image is examined again.
    }
  }

  return {
    get({ sha256 }) {
      if (!known.has(sha256)) load(sha256);
      return known.get(sha256);
    },
    async set({ sha256 }, finding) {
      known.set(sha256, finding);
      const text = JSON.stringify({ version: VERSION, finding });
      // On a full disk it is remembered until the next restart.
      await blobs
        .prepare()
        .then(() => writeFile(pathOf(sha256), text, { mode: 0o600, flush: true }))
        .catch(() => undefined);
    },
    async keepOnly(isKept) {
      for (const sha256 of new Set([...known.keys(), ...(await blobs.names('findings'))])) {
        if (isKept(sha256)) continue;
        known.delete(sha256);
        await rm(pathOf(sha256), { force: true });
      }
    },
  };
}
