/** `spec.upgrade`: a raise orders a reinstall of each machine that pxelet installed with another image. */
import { randomUUID } from 'node:crypto';
import { groupBy } from '../../lib/collections.ts';
import { sharesMac } from '../../lib/mac.ts';
import type { Install } from '../store/installs.ts';
import type { Order } from '../store/orders.ts';
import type { Store } from '../store/store.ts';
import type { Listed } from './machine-index.ts';
import { recordOf } from './records.ts';

/** The record of an entry whose counter has risen, if pxelet made that install and the entry still names its box. */
function askedOf({ installs, entries }: Store, entry: Listed): Install | undefined {
  const [seen] = entries.of(entry.name);
  // The counter of a PXE that the machine has just come to, or that this store has just learnt of, was not raised.
  const isRaised = entry.upgrade > (seen?.upgrade ?? 0) && seen && (seen.pxe ?? entry.pxe) === entry.pxe;
  const record = isRaised ? recordOf(installs, entry) : undefined;
  const isOpen = record?.image && entry.upgrade > (record.upgrade ?? 0);
  return isOpen && sharesMac(record.hardware, entry.macs) ? record : undefined;
}

/**
 * Adds the orders of a raised counter, and drops those that are not needed. A raise may come together with an
 * image that is not on site yet. Every machine then gets an order, which waits until the images can be compared.
 */
export function withUpgrades(store: Store, orders: Order[], listed: Listed[], fenced: boolean): Order[] {
  const byMac = groupBy(orders, ({ macs }) => macs);
  const superseded = new Set<Order>();
  const made = listed.flatMap((entry): Order[] => {
    const { name: machine, macs, reinstall, upgrade } = entry;
    const open = macs.flatMap((mac) => byMac.get(mac) ?? []);
    // Any other install that is pending brings the new image too.
    if (!askedOf(store, entry) || open.some((order) => (order.upgrade ?? Infinity) >= upgrade)) return [];
    for (const order of open) superseded.add(order);
    return [
      { id: randomUUID(), machine, macs, reinstall, upgrade, cause: 'Upgrade', authority: 'inherited' },
    ];
  });

  const byName = new Map(listed.map((entry) => [entry.name, entry]));
  return [...orders, ...made].filter((order) => {
    const entry = byName.get(order.machine);
    if (order.upgrade === undefined || !entry) return true;
    // Behind a fence, the copy that asked for it may still be unread.
    const isCancelled = entry.upgrade < order.upgrade && !(fenced && order.authority === 'inherited');
    return !superseded.has(order) && !isCancelled && !hasImage(store, entry);
  });
}

const hasImage = ({ installs }: Store, entry: Listed): boolean =>
  entry.image !== undefined && recordOf(installs, entry)?.image === entry.image;

/** A machine that has the image already has met the raise. The peers are told, so that no restored store asks again. */
export function metUpgrades(store: Store, listed: Iterable<Listed>): Install[] {
  return [...listed].flatMap((entry) => {
    const record = store.installs.get(entry.name);
    const isMet = record && entry.upgrade > (record.upgrade ?? 0) && hasImage(store, entry);
    return isMet ? { ...record, upgrade: entry.upgrade } : [];
  });
}
