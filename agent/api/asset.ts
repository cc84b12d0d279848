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
  /** A download is tried again by itself; a path is when it is next resolved. */
  | { state: 'failed'; reason: string };

/** A file of the store. It never changes, so its digest is a safe key for any cache. */
export interface StoredFile {
  path: string;
  size: number;
  sha256: string;
}
