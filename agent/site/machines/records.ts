/** Which install record belongs to which machine, through renames, new MACs and lost stores. */
import { randomUUID } from 'node:crypto';
import type { InstallOrder, InstallRecord } from '../../api/machine.ts';
import type { MachineEntry } from '../../api/spec.ts';
import { union } from '../../lib/collections.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import type { Install, InstallStore } from '../store/installs.ts';
import type { Order } from '../store/orders.ts';
import type { Store } from '../store/store.ts';
import { otherBoxOf } from './boxes.ts';
import type { Listed, MachineIndex } from './machine-index.ts';

export interface Identity {
  name: string;
  macs: readonly Mac[];
}

const SUCCESS = { Installing: 0, Failed: 0, Installed: 1, Ready: 2 };

/** Positive if `a` has come further than `b`. A record only ever moves forward in this order. */
export function compareRecords(a: InstallRecord, b: InstallRecord): number {
  return (
    a.reinstall - b.reinstall ||
    (a.serial ?? 0) - (b.serial ?? 0) ||
    SUCCESS[a.phase] - SUCCESS[b.phase] ||
    a.attempts - b.attempts ||
    Number(a.phase === 'Failed') - Number(b.phase === 'Failed') ||
    (a.declined ?? 0) - (b.declined ?? 0) ||
    (a.upgrade ?? 0) - (b.upgrade ?? 0)
  );
}

/** The furthest of the records that match by name or by any MAC. */
export function recordOf(installs: InstallStore, { name, macs }: Identity): Install | undefined {
  let best = installs.get(name);
  for (const mac of macs) {
    for (const other of installs.withMac(mac)) if (!best || compareRecords(other, best) > 0) best = other;
  }
  return best;
}

/** The record of the install that is on the box with these MACs. */
export function recordOnBox(installs: InstallStore, macs: readonly Mac[]): Install | undefined {
  return macs.flatMap((mac) => installs.withMac(mac)).find(({ hardware }) => sharesMac(hardware, macs));
}

export function exportedRecord({ name, seed, grant, ranMs, neverJoined, ...record }: Install): InstallRecord {
  return record;
}

/** Whether a machine without a record is said, or seen, to run already. */
export function isFoundInstalled({ installs, nodes }: Store, entry: Listed): boolean {
  if (!entry.mayPresume || entry.macs.length === 0 || recordOf(installs, entry)) return false;
  const node = nodes.get(entry.name);
  return entry.installed || (node !== undefined && !otherBoxOf(installs, node));
}

export function presumedRecord({ name, macs, reinstall }: MachineEntry): Install {
  return { name, uid: randomUUID(), macs, hardware: macs, reinstall, phase: 'Installed', attempts: 0 };
}

/**
 * Files each listed machine's record under its present name and MACs, so that the next change of either still
 * finds it. A box that is listed under a new name takes its MACs and its UUID along, and the old name keeps none.
 * Call it before the store's entries are replaced by `listed`.
 */
export function followMachines({ installs, orders, entries }: Store, listed: MachineIndex['listed']): void {
  const holders = new Map(
    [...listed.values()].flatMap(({ name, macs }) => macs.map((mac) => [mac, name] as const)),
  );
  const boxes = new Map([...listed.values()].map(({ name, macs }) => [name, recordOnBox(installs, macs)]));
  for (const [name, box] of boxes)
    for (const mac of box?.hardware ?? []) if (!holders.has(mac)) holders.set(mac, name);
  // Such a box joins a record when its install starts. Until then nothing is known of its disk.
  const blank = new Set(orders.all().flatMap(({ macs }) => (recordOnBox(installs, macs) ? [] : macs)));

  function follow(name: string): Install[] {
    const [own, entry] = [installs.get(name), listed.get(name)];
    const found = entry ? recordOf(installs, entry) : own;
    if (!found) return [];
    const held = (macs: Mac[]): Mac[] => macs.filter((mac) => (holders.get(mac) ?? name) === name);
    const listedMacs = entry?.macs.filter((mac) => !blank.has(mac)) ?? [];
    const box = boxes.get(name) ?? own;
    const kept = held(box?.hardware ?? []);
    // New MACs in an entry that names the box, or did until now, are further NICs of it. A name alone proves nothing.
    const namesBox = sharesMac(kept, [...listedMacs, ...(entries.of(name)[0]?.macs ?? [])]);
    const added = namesBox ? listedMacs.filter((mac) => installs.withMac(mac).length === 0) : [];
    const isOrdered = entry && orders.of(name).some((order) => sharesMac(order.macs, entry.macs));
    const declines = entry && !isOrdered && entry.reinstall > Math.max(found.reinstall, found.declined ?? 0);

    const [macs, hardware] = [held(union(own?.macs ?? [], kept, listedMacs)), union(kept, added)];
    const uuid = kept.length ? box?.uuid : undefined;
    const isSame =
      found === own && `${macs.join()} ${hardware.join()}` === `${own.macs.join()} ${own.hardware.join()}`;
    if (isSame && uuid === own.uuid && !declines) return [];
    const declined = declines ? entry.reinstall : found.declined;
    return [{ ...found, name, uid: own?.uid ?? randomUUID(), macs, hardware, uuid, declined }];
  }

  const names = union(
    [...listed.keys()],
    [...installs.all()].map(({ name }) => name),
  );
  installs.save(names.flatMap(follow));
}

/**
 * Takes in the records of a peer or of an old store where they have come further, and drops the orders that they
 * show to have been carried out. Behind a fence, any record also beats one that was only presumed.
 */
export function mergeRecords(store: Store, theirs: Iterable<[string, InstallRecord]>, fenced = false): void {
  const { installs, orders } = store;

  function merged(name: string, record: InstallRecord): Install[] {
    const own = installs.get(name);
    if (installs.forgotten(name).includes(record.uid)) return [];
    if (!own) return [{ name, ...record }];
    const wasPresumed = fenced && own.attempts === 0 && own.uid !== record.uid;
    if (!wasPresumed && compareRecords(record, own) <= 0) {
      // A record that is behind may still be the only one that knows of a box, or of a further NIC of this one.
      const unknown = record.macs.filter((mac) => installs.withMac(mac).length === 0);
      const nics = sharesMac(record.hardware, own.hardware) ? record.hardware : [];
      const hardware = union(
        own.hardware,
        nics.filter((mac) => unknown.includes(mac)),
      );
      return unknown.length ? [{ ...own, macs: [...own.macs, ...unknown], hardware }] : [];
    }
    const macs = union(record.macs, own.macs);
    if (record.startedAt === own.startedAt) {
      // The same install, so its tokens still hold. How many attempts are left is no longer certain.
      const grant = own.grant && { ...own.grant, attempts: 0 };
      return [{ name, ...record, macs, seed: own.seed, grant }];
    }
    // An install that is running here is the newer one, whatever the counters say. A restore ends its attempts.
    const isNewer = own.phase === 'Installing' && own.grant !== undefined && own.grant.attempts > 0;
    const serial = (record.serial ?? 0) + 1;
    if (isNewer) return [{ ...own, macs, reinstall: record.reinstall, serial }];
    // If another name knows the peer's box, this one goes on knowing its own, which nothing else may.
    const isKnown = !sharesMac(record.hardware, own.hardware) && recordOnBox(installs, record.hardware);
    return [{ name, ...record, macs, ...(isKnown && { hardware: own.hardware, uuid: own.uuid }) }];
  }

  store.transaction(() => {
    const news = new Set<string>();
    for (const [name, record] of theirs) {
      const changed = merged(name, record);
      installs.save(changed);
      if (changed.length) for (const key of [name, ...record.macs]) news.add(key);
    }
    const isConcerned = ({ machine, macs }: Order): boolean =>
      [machine, ...macs].some((key) => news.has(key));
    orders.replace(
      orders
        .all()
        .filter((order) => order.authority === 'command' || !isConcerned(order) || !isMet(installs, order)),
    );
  });
}

/** Whether the records show that a request has been carried out, or turned down, before. */
export function isMet(
  installs: InstallStore,
  { machine, macs, reinstall, upgrade, cause }: InstallOrder & { machine: string },
): boolean {
  const record = recordOf(installs, { name: machine, macs });
  if (upgrade !== undefined) return upgrade <= (record?.upgrade ?? 0);
  // A box that no record knows is new, whatever values of the counter have been used.
  if (!record || (cause === 'Replacement' && macs.every((mac) => installs.withMac(mac).length === 0)))
    return false;
  // A value that once came to this box unasked asks for nothing when an entry brings it there again.
  const { declined = 0 } = (cause === 'Replacement' ? recordOnBox(installs, macs) : record) ?? {};
  return reinstall <= Math.max(record.reinstall, cause === 'Reinstall' ? 0 : declined);
}
