/** The inventory: what server-side apply needs from a store in order to prune. */
import type { ObjectRef } from './object.ts';

/** An object that an owner has applied, or is about to. During a hand-over two owners have a row for it. */
export interface InventoryRow {
  owner: string;
  identity: string;
  ref: ObjectRef;
  group?: string;
  /** Set once the object is known to exist as this owner's. */
  uid?: string;
  resourceVersion?: string;
  /** Of the desired object that was applied. Unset from before a write until it is confirmed. */
  digest?: string;
  /** The digest of our fields in the live object, as that write left them. Its column is `stamp`. */
  liveDigest?: string;
}

export interface Inventory {
  owners(): string[];
  /** By owner, each in the order in which its rows were first recorded. */
  list(owner?: string): InventoryRow[];
  get(owner: string, identity: string): InventoryRow | undefined;
  /** One transaction, or none if there is nothing to change. */
  commit(put: readonly InventoryRow[], drop?: readonly InventoryRow[]): void;
}
