/**
 * The wipe rule: an install needs an order, and an order names a box. This file finds the requests in an edit,
 * makes their orders, and cancels those that nobody asks for any more. `lifeCycle.start` spends one.
 */
import { randomUUID } from 'node:crypto';
import type { InstallOrder } from '../../api/machine.ts';
import type { MachineEntry } from '../../api/spec.ts';
import { groupBy } from '../../lib/collections.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import type { InstallStore } from '../store/installs.ts';
import type { Authority, Order, SeenEntry } from '../store/orders.ts';
import type { Store } from '../store/store.ts';
import type { Listed, MachineIndex } from './machine-index.ts';
import {
  followMachines,
  type Identity,
  isFoundInstalled,
  isMet,
  presumedRecord,
  recordOf,
  recordOnBox,
} from './records.ts';
import { metUpgrades, withUpgrades } from './upgrades.ts';

type Request = InstallOrder & { machine: string };
type Entry = Pick<MachineEntry, 'name' | 'macs' | 'reinstall'>;

/** What one copy's change from `before` to `after` asks for. An entry is known by its name or by any MAC. */
function requestsIn(before: readonly Entry[], after: readonly Entry[]): Request[] {
  const earlier = groupBy(before, ({ name, macs }) => [name, ...macs]);
  return after.flatMap(({ name, macs, reinstall }) => {
    const was = [name, ...macs].flatMap((key) => earlier.get(key) ?? []);
    if (macs.length === 0 || was.some((old) => old.reinstall >= reinstall)) return [];
    const cause =
      was.length === 0 ? 'NewEntry' : macs.some((mac) => earlier.has(mac)) ? 'Reinstall' : 'Replacement';
    return { machine: name, macs, reinstall, cause };
  });
}

/** A box has one order at a time: a request for it counts only with a higher counter, and then takes its place. */
function withRequests(orders: readonly Order[], requests: Request[], more?: Partial<Order>): Order[] {
  const byMac = groupBy(orders, ({ macs }) => macs);
  const superseded = new Set<Order>();
  const made = requests.flatMap((request): Order[] => {
    const open = request.macs.flatMap((mac) => byMac.get(mac) ?? []);
    if (open.some(({ reinstall }) => reinstall >= request.reinstall)) return [];
    for (const order of open) superseded.add(order);
    return [{ id: randomUUID(), ...request, authority: 'inherited', uuid: open[0]?.uuid, ...more }];
  });
  return [...orders.filter((order) => !superseded.has(order)), ...made];
}

export interface Review {
  orders: Order[];
  entries: SeenEntry[];
}

/** The orders that stand once the site's entries are these. It writes nothing, so `diff` can ask it too. */
export function reviewOrders(
  store: Store,
  index: Pick<MachineIndex, 'listed' | 'disputed'>,
  fenced: boolean,
): Review {
  const { installs } = store;
  const listed = [...index.listed.values()];
  // A machine without a record asks for nothing under the policy Always, and is a new entry when it leaves it.
  const counts = ({ once = true, ...entry }: SeenEntry): boolean =>
    once || recordOf(installs, index.listed.get(entry.name) ?? entry) !== undefined;
  const requests = requestsIn(store.entries.all().filter(counts), listed.filter(counts));
  // A counter that asked for one box asks for no other, as when a GitOps tool puts an old MAC back.
  const isTaken = ({ machine, reinstall, cause }: Request): boolean =>
    cause !== 'Replacement' && store.orders.of(machine).some((order) => order.reinstall === reinstall);
  const met = new Set(requests.filter((request) => isMet(installs, request)));
  const open = withRequests(
    store.orders.all(),
    requests.filter((request) => !met.has(request) && !isTaken(request)),
  );

  const inVain = new Set([...met].flatMap(({ machine, cause }) => (cause === 'NewEntry' ? [] : machine)));
  // The mark follows its box through a rename or a swap, for as long as the counter stays.
  const marked = groupBy(
    store.entries.all().filter(({ raisedInVain }) => raisedInVain),
    ({ name, macs }) => [name, ...macs],
  );
  const entries = listed.flatMap(({ name, macs, reinstall, pxe, once, upgrade }): SeenEntry[] => {
    const [seen] = store.entries.of(name);
    // While other entries hold all of its MACs, an entry counts as unchanged.
    if (macs.length === 0) return seen ? [{ ...seen, pxe, upgrade }] : [];
    const marks = [name, ...macs].flatMap((key) => marked.get(key) ?? []);
    const raisedInVain = inVain.has(name) || marks.some((old) => old.reinstall === reinstall) || undefined;
    return [{ name, macs, reinstall, pxe, once, upgrade, raisedInVain }];
  });
  const followed = followEntries(installs, open, listed, index.disputed, fenced);
  const upgradable = listed.filter(({ once }) => once);
  return { orders: withUpgrades(store, followed, upgradable, fenced), entries };
}

/** Keeps each order with the entry that names its box, and drops those that are cancelled. */
function followEntries(
  installs: InstallStore,
  orders: Order[],
  listed: Listed[],
  disputed: readonly Entry[],
  fenced: boolean,
): Order[] {
  const byKey = groupBy(listed, ({ name, macs }) => [name, ...macs]);
  const entryOfBox = ({ macs }: Order): Listed | undefined => macs.flatMap((mac) => byKey.get(mac) ?? [])[0];
  const asks = (entry: Entry | undefined, order: Order): boolean =>
    entry !== undefined && sharesMac(entry.macs, order.macs) && entry.reinstall >= order.reinstall;
  const ordered = new Set(orders.map((order) => asks(entryOfBox(order), order) && entryOfBox(order)));

  /** A MAC that is listed beside the box's own is a further NIC of it, unless it is known as another box's. */
  function withEntry(order: Order, { name, macs }: Listed): Order {
    const own = recordOnBox(installs, order.macs)?.hardware ?? [];
    const added = macs.filter(
      (mac) => !order.macs.includes(mac) && (own.includes(mac) || !installs.withMac(mac).length),
    );
    if (order.machine === name && !order.proposed && added.length === 0) return order;
    return { ...order, machine: name, macs: [...order.macs, ...added], proposed: undefined };
  }

  return orders.flatMap((order) => {
    const ofBox = entryOfBox(order);
    const entry = ofBox ?? byKey.get(order.machine)?.[0];
    const isFirst = order.cause === 'NewEntry' && order.reinstall === 0;
    if (isFirst && entry?.installed) return [];
    if (ofBox && asks(ofBox, order)) return withEntry(order, ofBox);
    // A peer's side of a conflict still asks for it, or the copy that does may be unread.
    if (disputed.some((side) => asks(side, order)) || (fenced && order.authority === 'inherited'))
      return order;
    if (!entry || order.proposed || ordered.has(entry)) return [];

    const record = recordOf(installs, entry);
    // Without a record the entry asks for a first install, whatever its counter.
    if (ofBox && !record)
      return withEntry(
        { ...order, reinstall: ofBox.reinstall, cause: 'NewEntry', authority: weaken(order) },
        ofBox,
      );
    // The entry has come to name another box. The order waits, until the counter is changed.
    return !ofBox && (!record || entry.reinstall === order.reinstall) ? order : [];
  });
}

const weaken = ({ authority }: Order): Authority => (authority === 'command' ? 'edit' : authority);

/** Brings the records and the orders in line with the entries, in one commit. */
export function takeInRequests(store: Store, index: MachineIndex, fenced: boolean): void {
  store.transaction(() => {
    const found = [...index.listed.values()].filter((entry) => isFoundInstalled(store, entry));
    store.installs.save(found.map(presumedRecord));
    const spared = new Set(found.map(({ name }) => name));
    store.orders.replace(store.orders.all().filter(({ machine }) => !spared.has(machine)));

    const { orders, entries } = reviewOrders(store, index, fenced);
    store.orders.replace(orders);
    followMachines(store, index.listed);
    store.entries.replace(entries);
    store.installs.save(metUpgrades(store, index.listed.values()));
  });
}

/**
 * Makes the orders that a peer's copy has raised since its merge base. The merged spec alone would not show them
 * all: the site may have used the same value of the counter meanwhile, or hold its own side of a conflict.
 */
export function proposeOrders(
  { installs, orders }: Store,
  base: readonly Entry[],
  copy: readonly Entry[],
): void {
  const raised = requestsIn(base, copy).filter(
    (request) => request.cause !== 'NewEntry' && !isMet(installs, request),
  );
  if (raised.length) orders.replace(withRequests(orders.all(), raised, { proposed: true }));
}

/** Behind a fence: takes over the open orders that a peer knows of. They replace what was inferred without them. */
export function inheritOrders({ installs, orders }: Store, theirs: Request[]): void {
  const open = theirs.filter((request) => !isMet(installs, request));
  const known = groupBy(open, ({ machine }) => machine);
  const wasInferred = ({ machine, macs, reinstall, cause, authority }: Order): boolean =>
    cause === 'NewEntry' &&
    authority === 'inherited' &&
    (known.get(machine) ?? []).some((other) => other.reinstall === reinstall && !sharesMac(other.macs, macs));
  orders.replace(
    withRequests(
      orders.all().filter((order) => !wasInferred(order)),
      open,
    ),
  );
}

/** The machine's open order: the one for the box that it lists, or else one that waits for another box. */
export function orderOf({ orders, entries }: Store, { name, macs }: Identity): Order | undefined {
  const counter = entries.of(name)[0]?.reinstall ?? -1;
  const open = orders.of(name).filter((order) => !order.proposed);
  const ofBox = open.filter((order) => sharesMac(order.macs, macs));
  return ofBox.length ? ofBox.find(({ reinstall }) => reinstall <= counter) : open[0];
}

export function changeOrders(
  { orders }: Store,
  which: (order: Order) => boolean,
  change: Partial<Order>,
): void {
  orders.replace(orders.all().map((order) => (which(order) ? { ...order, ...change } : order)));
}

/** For `pxelet confirm`: a first install of the box that the entry names now. */
export function orderFirstInstall({ orders }: Store, { name, macs, reinstall }: Entry): void {
  const request = { machine: name, macs, reinstall, cause: 'NewEntry' } as const;
  orders.replace(
    withRequests(
      orders.all().filter(({ machine }) => machine !== name),
      [request],
      { authority: 'confirmed' },
    ),
  );
}

/** Whether an entry with these MACs names the order's box and no other. */
export const namesBox = (order: InstallOrder, macs: readonly Mac[]): boolean =>
  macs.every((mac) => order.macs.includes(mac));
