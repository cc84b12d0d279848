/** Which address a MAC gets. Keyed on the MAC: firmware, installer and system send different client ids. */
import type { Link } from '../../api/link.ts';
import type { Clock } from '../../lib/clock.ts';
import { inSubnet, type Ipv4, type Subnet } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { DhcpBoot } from '../contract.ts';
import { addressesFor, inRange, isHostAddress, rangeOf } from './range.ts';

type Machine = NonNullable<ReturnType<DhcpBoot['machine']>>;

export type Choice = { address: Ipv4; leaseTimeMs: number } | { reason: string };

export interface Pool {
  /** Reserves nothing. `wanted` is granted if it is free and the MAC has no other address here. */
  choose(mac: Mac, link: Link, wanted?: Ipv4): Choice;
  /** Whether the MAC has an offer, a lease or a reservation here. */
  knows(mac: Mac, link: Link): boolean;
  /** Whether the address is leased to, or reserved for, someone else. */
  isTaken(address: Ipv4, mac: Mac): boolean;
  offer(mac: Mac, link: Link, address: Ipv4): void;
  lease(mac: Mac, link: Link, address: Ipv4, leaseTimeMs: number): void;
  withdrawOffers(mac: Mac, link: Link): void;
  /** Whether the address is offered or leased to the MAC. */
  isHolder(mac: Mac, address: Ipv4): boolean;
  /** Both change nothing unless the MAC is the address's holder. */
  release(mac: Mac, address: Ipv4): void;
  decline(mac: Mac, address: Ipv4): void;
}

export const OFFER_MS = 30_000;
export const DECLINED_MS = 600_000;
/** For a machine that waits for its reserved address, so that it soon asks again. */
export const STOPGAP_LEASE_MS = 300_000;
/** Strangers are MACs that no machine has. The rest of a range is kept for machines. */
const STRANGERS_SHARE = 3 / 4;
export const MAX_STRANGERS = 10_000;
const RECOUNT_MS = 1000;

export function newPool(
  bindings: Bindings,
  boot: Pick<DhcpBoot, 'machine' | 'isReserved'>,
  clock: Clock,
): Pool {
  /** How many more strangers fit. Counting walks the range, so a flood causes it once a second at most. */
  const rooms = new WeakMap<Link, { left: number; countedAt: number }>();

  function isDynamic(address: Ipv4, link: Link): boolean {
    const { router, dns, ntp } = link.network;
    const isServer =
      address === link.address || address === router || dns.includes(address) || ntp.includes(address);
    return !isServer && !boot.isReserved(address);
  }

  function roomForStrangers(mac: Mac, link: Link): { left: number } {
    const last = rooms.get(link);
    if (last && (last.left > 0 || clock.monotonic() - last.countedAt < RECOUNT_MS)) return last;
    let [dynamic, free, strangers] = [0, 0, 0];
    for (const address of addressesFor(mac, rangeOf(link))) {
      if (!isDynamic(address, link)) continue;
      const binding = bindings.at(address);
      dynamic++;
      if (!binding) free++;
      else if (!boot.machine(binding.mac)) strangers++;
    }
    const share = Math.min(MAX_STRANGERS, Math.ceil(dynamic * STRANGERS_SHARE));
    const room = { left: Math.min(free, share - strangers), countedAt: clock.monotonic() };
    rooms.set(link, room);
    return room;
  }

  function fromRange(mac: Mac, link: Link, wanted: Ipv4 | undefined): Ipv4 | undefined {
    const range = rangeOf(link);
    const fits = (address: Ipv4): boolean => inRange(address, range) && isDynamic(address, link);
    const own = bindings.of(mac, link.subnet).find(({ address }) => fits(address));
    if (own) return own.address;
    const known = boot.machine(mac) !== undefined;
    if (!known && roomForStrangers(mac, link).left <= 0) return undefined;
    if (wanted && fits(wanted) && !bindings.at(wanted)) return wanted;

    let strangersOffer: Ipv4 | undefined;
    for (const address of addressesFor(mac, range)) {
      const binding = bindings.at(address);
      if (!binding && isDynamic(address, link)) return address;
      if (known && binding?.kind === 'offer' && !boot.machine(binding.mac) && fits(address))
        strangersOffer ??= address;
    }
    if (!known) rooms.set(link, { left: 0, countedAt: clock.monotonic() });
    return strangersOffer;
  }

  /** Why a machine cannot have its reserved address just now. */
  function blockedReason(address: Ipv4, mac: Mac, machine: Machine): string | undefined {
    const binding = bindings.at(address);
    if (!binding || binding.kind === 'offer') return undefined;
    // By name too: replacement hardware does not wait for the lease of the box that it replaces.
    const itsOwn = binding.machine === machine.name || machine.macs.includes(binding.mac);
    if (binding.kind === 'lease') {
      return itsOwn ? undefined : `the reserved address ${address} is still leased to ${binding.mac}`;
    }
    // One NIC may have declined the address because the machine's other NIC has it. That one may still renew.
    return itsOwn && binding.mac !== mac
      ? undefined
      : `another host answers at the reserved address ${address}`;
  }

  function choose(mac: Mac, link: Link, wanted?: Ipv4): Choice {
    const machine = boot.machine(mac);
    let { leaseTimeMs } = link.network;
    let reason: string | undefined;
    if (machine?.address && isHostAddress(machine.address, link)) {
      reason = blockedReason(machine.address, mac, machine);
      if (!reason) return { address: machine.address, leaseTimeMs };
      leaseTimeMs = Math.min(leaseTimeMs, STOPGAP_LEASE_MS);
    } else if (machine?.address) {
      const { address, prefix } = link.subnet;
      reason = `the reserved address ${machine.address} is not one that a machine can have in ${address}/${prefix}`;
    }
    const address = fromRange(mac, link, wanted);
    return address ? { address, leaseTimeMs } : { reason: reason ?? whyNone(link, machine !== undefined) };
  }

  function put(kind: Binding['kind'], mac: Mac, address: Ipv4, durationMs: number): void {
    const machine = boot.machine(mac)?.name;
    bindings.put({ kind, address, mac, machine, endsAt: clock.monotonic() + durationMs });
  }

  function useRoom(mac: Mac, link: Link, address: Ipv4): void {
    const room = rooms.get(link);
    if (room && !bindings.at(address) && !boot.machine(mac)) room.left--;
  }

  function isHolder(mac: Mac, address: Ipv4): boolean {
    const binding = bindings.at(address);
    return binding?.mac === mac && binding.kind !== 'declined';
  }

  return {
    choose,
    isHolder,
    knows(mac, link) {
      const reserved = boot.machine(mac)?.address;
      return (!!reserved && isHostAddress(reserved, link)) || bindings.of(mac, link.subnet).length > 0;
    },
    isTaken: (address, mac) =>
      (bindings.at(address)?.kind === 'lease' && !isHolder(mac, address)) ||
      (boot.isReserved(address) && boot.machine(mac)?.address !== address),
    offer(mac, link, address) {
      useRoom(mac, link, address);
      if (bindings.at(address)?.kind !== 'lease') put('offer', mac, address, OFFER_MS);
    },
    lease(mac, link, address, leaseTimeMs) {
      useRoom(mac, link, address);
      for (const binding of bindings.of(mac, link.subnet)) bindings.drop(binding.address);
      put('lease', mac, address, leaseTimeMs);
    },
    withdrawOffers(mac, link) {
      for (const binding of bindings.of(mac, link.subnet))
        if (binding.kind === 'offer') bindings.drop(binding.address);
    },
    release(mac, address) {
      if (isHolder(mac, address)) bindings.drop(address);
    },
    decline(mac, address) {
      if (isHolder(mac, address)) put('declined', mac, address, DECLINED_MS);
    },
  };
}

function whyNone(link: Link, known: boolean): string {
  const { range } = link.network;
  if (!range) return `${link.network.interface} has no range, and this MAC has no reserved address`;
  const name = `the range ${range.first}-${range.last}`;
  if (rangeOf(link).size === 0) return `${name} lies outside the subnet of ${link.network.interface}`;
  return known ? `${name} is used up` : `${name} has no room left for MACs that no machine has`;
}

/** Why an address is not free. `declined`: the client found it in use by a host that we do not know. */
export interface Binding {
  kind: 'offer' | 'lease' | 'declined';
  address: Ipv4;
  mac: Mac;
  /** The machine that had this MAC when the binding began. */
  machine: string | undefined;
  /** By the monotonic clock, so that setting the date neither ends nor prolongs it. */
  endsAt: number;
}

/** The addresses in use, in memory. A binding that has ended is never returned. */
export interface Bindings {
  at(address: Ipv4): Binding | undefined;
  /** The offers and leases of a MAC in one subnet. */
  of(mac: Mac, subnet: Subnet): Binding[];
  /** Replaces whatever held the address. */
  put(binding: Binding): void;
  drop(address: Ipv4): void;
  /** Frees the memory of those that have ended, and returns the others. */
  sweep(): Binding[];
  /** The addresses whose lease changed. Whoever writes them to the store clears it. */
  readonly unsaved: Set<Ipv4>;
}

export function newBindings(clock: Clock): Bindings {
  const byAddress = new Map<Ipv4, Binding>();
  const byMac = new Map<Mac, Binding[]>();
  const unsaved = new Set<Ipv4>();
  const isLive = (binding: Binding): boolean => binding.endsAt > clock.monotonic();

  function drop(address: Ipv4): void {
    const binding = byAddress.get(address);
    if (!binding) return;
    byAddress.delete(address);
    const others = byMac.get(binding.mac)?.filter((other) => other !== binding) ?? [];
    if (others.length > 0) byMac.set(binding.mac, others);
    else byMac.delete(binding.mac);
    if (binding.kind === 'lease') unsaved.add(address);
  }

  return {
    unsaved,
    drop,
    at(address) {
      const binding = byAddress.get(address);
      return binding && isLive(binding) ? binding : undefined;
    },
    of: (mac, subnet) =>
      byMac.get(mac)?.filter((binding) => isLive(binding) && inSubnet(binding.address, subnet)) ?? [],
    put(binding) {
      drop(binding.address);
      byAddress.set(binding.address, binding);
      if (binding.kind !== 'declined') byMac.set(binding.mac, [...(byMac.get(binding.mac) ?? []), binding]);
      if (binding.kind === 'lease') unsaved.add(binding.address);
    },
    sweep() {
      for (const binding of byAddress.values()) if (!isLive(binding)) drop(binding.address);
      return [...byAddress.values()];
    },
  };
}
