import { setImmediate } from 'node:timers/promises';

const SLICE_MS = 10;

/** Iterates without holding the event loop for long, so that DHCP is answered during a large plan. */
export async function forEachPaced<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  let sliceEnd = performance.now() + SLICE_MS;
  for (const item of items) {
    visit(item);
    if (performance.now() < sliceEnd) continue;
    await setImmediate();
    sliceEnd = performance.now() + SLICE_MS;
  }
}
