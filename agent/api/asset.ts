import * as z from 'zod';
import { httpUrl, MERGES_AS } from './values.ts';

/** Where a PXE says that an asset comes from. */
export type AssetSource = { path: string } | { url: string; sha256: string };

/** An asset that is whole and verified in the content-addressed store. */
export interface Asset {
  /** Of the bytes or, for a folder, of its listing. */
  sha256: string;
  size: number;
  /** The last segment of its path or URL. Installers check it. */
  name: string;
  folder: boolean;
}

export type AssetState =
  | { state: 'ready'; asset: Asset }
  | { state: 'downloading'; receivedBytes: number; totalBytes?: number }
  /** Outside the download window, or queued behind another download. */
  | { state: 'waiting'; reason: string }
  /** A download is retried automatically, and a path when it is next resolved. */
  | { state: 'failed'; reason: string };

/** A file of the store. It never changes, so its digest is a safe key for any cache. */
export interface StoredFile {
  path: string;
  size: number;
  sha256: string;
}

/** Bare, as registries and Ignition write it, or as a line of a SHA256SUMS file. */
const SHA256 = /^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\S+)?$/;

export const bareDigest = (text: string): string => text.replace(SHA256, '$1').toLowerCase();

const ONE_SOURCE = 'give either a path, or a url with its sha256';

export const asset = z
  .strictObject({
    url: httpUrl.optional().describe('Where to download it from.'),
    sha256: z
      .string()
      .regex(SHA256, 'expected 64 hex digits, as sha256sum prints them')
      .optional()
      .describe('The SHA-256 of the download. Required with url.'),
    path: z
      .string()
      .min(1)
      .max(1024)
      .optional()
      .describe("A file or folder in one of the agent's assetDirs."),
  })
  .meta({
    // A server-side apply of a `path` then replaces a `url`, whoever wrote that.
    'x-kubernetes-map-type': 'atomic',
    'x-kubernetes-validations': [
      { rule: 'has(self.path) != has(self.url) && has(self.url) == has(self.sha256)', message: ONE_SOURCE },
    ],
  })
  .register(MERGES_AS, { kind: 'whole' })
  .transform(({ url, sha256, path }, context): AssetSource => {
    if (path && !url && !sha256) return { path };
    if (url && sha256 && !path) return { url, sha256: bareDigest(sha256) };
    context.addIssue({ code: 'custom', message: ONE_SOURCE });
    return z.NEVER;
  });
