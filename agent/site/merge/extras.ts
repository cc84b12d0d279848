/** A PXE's *extras* are its labels, annotations and pins. Under failover they merge key by key, as fields do. */
import type { RawSpec } from '../../api/spec.ts';
import type { Pin } from '../store/images.ts';
import type { LocalMetadata, StoredPxe } from '../store/pxes.ts';
import type { Store } from '../store/store.ts';
import { getField, isExtra } from './fields.ts';

/** In the form of a spec, so that `getField` and `setField` work on them. */
export const extrasOf = ({ images }: Store, { name, metadata }: StoredPxe): RawSpec => ({
  ...metadata,
  pins: Object.fromEntries(images.pins(name).map((pin) => [pin.path, pin])),
});

export const splitExtras = ({ pins, ...metadata }: RawSpec): { metadata: LocalMetadata; pins: Pin[] } => ({
  metadata,
  pins: Object.values((pins ?? {}) as Record<string, Pin>),
});

export const pathsIn = (extras: RawSpec): string[][] =>
  Object.entries(extras).flatMap(([group, values]) => Object.keys(values ?? {}).map((key) => [group, key]));

/** Of a field of the spec, or of an extra. */
export const ownValue = (store: Store, pxe: StoredPxe, path: readonly string[]): unknown =>
  getField(isExtra(path) ? extrasOf(store, pxe) : pxe.spec, path);
