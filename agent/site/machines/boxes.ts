/** Tells boxes apart by their SMBIOS UUIDs. Cheap boxes share theirs, so a UUID only ever raises a doubt. */
import type { Mac } from '../../lib/mac.ts';
import type { Install, InstallStore } from '../store/installs.ts';
import type { KnownNode } from '../store/nodes.ts';
import type { Order } from '../store/orders.ts';
import type { Store } from '../store/store.ts';
import type { MachineIndex } from './machine-index.ts';

/** What firmware reports when nobody has set a UUID: AMI's default, and one digit throughout. */
const DUMMY = /^(00020003-0004-0005-0006-000700080009|03000200-0400-0500-0006-000700080009|(.)(\2|-)+)$/;

/** Firmware and Linux disagree on the byte order of the first three groups, so both orders are the same box. */
export function isSameBox(a: string | undefined, b: string | undefined): boolean {
  if (!a || !b || DUMMY.test(a)) return false;
  const groups = b
    .split('-')
    .map((group, index) => (index < 3 ? group.match(/../g)?.reverse().join('') : group));
  return a === b || a === groups.join('-');
}

/** The install records of the box with this UUID. None if two listed machines show that the UUID is shared. */
export function recordsOfBox(
  installs: InstallStore,
  index: MachineIndex,
  uuid: string | undefined,
): Install[] {
  const found = uuid ? [...installs.all()].filter((record) => isSameBox(record.uuid, uuid)) : [];
  return found.filter(({ name }) => index.listed.has(name)).length > 1 ? [] : found;
}

/** The machine whose box a Node runs on, if that is known not to be the box of the Node's own name. */
export function otherBoxOf(installs: InstallStore, { name, uuid }: KnownNode): string | undefined {
  const own = installs.get(name);
  if (!uuid || isSameBox(own?.uuid, uuid)) return undefined;
  if (own?.formerUuids?.some((former) => isSameBox(former, uuid))) return name;
  return [...installs.all()].find((record) => isSameBox(record.uuid, uuid))?.name;
}

/** Why the box that an order names may hold an install that nobody meant to wipe. */
export function doubtAbout(
  { installs, nodes }: Store,
  index: MachineIndex,
  order: Order,
): string | undefined {
  if (order.macs.some((mac) => installs.withMac(mac).length > 0)) return undefined;
  const removed = recordsOfBox(installs, index, order.uuid).find(({ name }) => !index.listed.has(name));
  if (removed) return `its box has the UUID of ${removed.name}, which is installed and no longer listed`;
  if (!installs.get(order.machine) && nodes.get(order.machine))
    return 'the cluster has a Node of its name, which may run on this box';
  return undefined;
}

/** The UUIDs that boxes have shown in DHCP. They are written once a second, so that a storm of boots costs one commit. */
export interface Sightings {
  note(mac: Mac, uuid: string | undefined): void;
  uuidOf(order: Order): string | undefined;
  flush(): void;
}

export function createSightings(store: Store): Sightings {
  const { installs, orders } = store;
  const unwritten = new Map<Mac, string>();
  const uuidOf = ({ macs, uuid }: Order): string | undefined =>
    macs.flatMap((mac) => unwritten.get(mac) ?? [])[0] ?? uuid;

  return {
    note: (mac, uuid) => void (uuid && unwritten.set(mac, uuid)),
    uuidOf,
    flush() {
      if (unwritten.size === 0) return;
      store.transaction(() => {
        orders.replace(
          orders
            .all()
            .map((order) => (uuidOf(order) === order.uuid ? order : { ...order, uuid: uuidOf(order) })),
        );
        for (const [mac, uuid] of unwritten) {
          const unnamed = installs
            .withMac(mac)
            .filter((record) => !record.uuid && record.hardware.includes(mac));
          installs.save(unnamed.map((record) => ({ ...record, uuid })));
        }
      });
      store.afterCommit(() => unwritten.clear());
    },
  };
}
