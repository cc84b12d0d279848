/** Which address a MAC gets. Keyed on the MAC: firmware, installer and system send different client ids. */
import type { Link } from '../../api/link.ts';
import type { Clock } from '../../lib/clock.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { DhcpBoot } from '../contract.ts';
import type { Binding, Bindings } from './bindings.ts';
import { addressesFor, inRange, isHostAddress, rangeOf } from './range.ts';

type Machine = NonNullable<ReturnType<DhcpBoot['machine']>>;

/** `isLastResort`: an agent that is away may have leased the address too. */
export type Choice = { address: Ipv4; leaseTimeMs: number; isLastResort?: boolean } | { reason: string };

export interface Wish {
  /** It is granted if it is free and the MAC has no other address here. */
  address?: Ipv4;
  /** The client is using that address, under a lease that it asks to extend. */
  isRenewal?: boolean;
  /** The client boots from the network. */
  boots?: boolean;
}

/** Under failover: how this agent shares the ranges with the site's other agents. */
export interface Sharing {
  /** Whether every other agent is following this one's store, and so learns of each offer before it is sent. */
  allInStep: () => boolean;
  /** Whether the address is in this agent's share, from which no other agent leases on its own. */
  isOwn: (address: Ipv4) => boolean;
}

export interface Pool {
  /** Reserves nothing. */
  choose(mac: Mac, link: Link, wish: Wish): Choice;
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
const STOPGAP_LEASE_MS = 300_000;
/** Strangers are MACs that no PXE lists. The rest of a range is kept for machines. */
const STRANGERS_SHARE = 3 / 4;
export const MAX_STRANGERS = 10_000;
const RECOUNT_MS = 1000;

export function newPool(
  bindings: Bindings,
  boot: Pick<DhcpBoot, 'machine' | 'isReserved'>,
  clock: Clock,
  sharing?: Sharing,
): Pool {
  const startedAt = clock.monotonic();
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

  const hasRoom = (mac: Mac, link: Link): boolean =>
    boot.machine(mac) !== undefined || roomForStrangers(mac, link).left > 0;

  function dynamicIn(link: Link): (address: Ipv4) => boolean {
    const range = rangeOf(link);
    return (address) => inRange(address, range) && isDynamic(address, link);
  }

  /** The address of the MAC's lease. Agents that were apart may each have given it one. */
  function heldAddress(mac: Mac, link: Link, { address: wanted, isRenewal }: Wish): Ipv4 | undefined {
    const fits = dynamicIn(link);
    function bestOf(held: Binding[]): Ipv4 | undefined {
      const leases = held.filter(({ kind, address }) => kind === 'lease' && fits(address));
      const addresses = leases.sort((a, b) => b.endsAt - a.endsAt).map(({ address }) => address);
      return addresses.find((address) => address === wanted) ?? addresses[0];
    }
    const isRenewable = isRenewal && wanted && fits(wanted) && !bindings.at(wanted);
    // Under failover, another agent may have given the lease that is being renewed.
    const renewed = sharing && isRenewable && hasRoom(mac, link) ? wanted : undefined;
    return bestOf(bindings.of(mac, link.subnet)) ?? renewed ?? bestOf(bindings.endedOf(mac, link.subnet));
  }

  function newAddress(mac: Mac, link: Link, { address: wanted }: Wish): Ipv4 | undefined {
    const [inThisRange, isOwn] = [
      dynamicIn(link),
      sharing?.allInStep() === false ? sharing.isOwn : undefined,
    ];
    function fits(address: Ipv4): boolean {
      const ended = bindings.endedAt(address);
      // A client that has released its address at a reboot gets it again.
      const isFree = isOwn ? isOwn(address) && !ended : !ended || ended.formerMac === mac;
      return isFree && inThisRange(address);
    }
    const offered = bindings.of(mac, link.subnet).find(({ address }) => fits(address));
    if (offered) return offered.address;
    if (!hasRoom(mac, link)) return undefined;
    if (wanted && fits(wanted) && !bindings.at(wanted)) return wanted;

    const known = boot.machine(mac) !== undefined;
    let strangersOffer: Ipv4 | undefined;
    for (const address of addressesFor(mac, rangeOf(link))) {
      const binding = bindings.at(address);
      if (!binding && fits(address)) return address;
      if (known && binding?.kind === 'offer' && !boot.machine(binding.mac) && fits(address))
        strangersOffer ??= address;
    }
    if (!known && !isOwn) rooms.set(link, { left: 0, countedAt: clock.monotonic() });
    return strangersOffer;
  }

  /**
   * When this agent's share is used up while another agent is away. A machine must boot all the same. Other clients wait
   * for one lease time, by when each lease from another agent has ended or has been renewed here.
   */
  function lastResort(mac: Mac, link: Link, { boots }: Wish): Ipv4 | undefined {
    const hasWaited = clock.monotonic() - startedAt >= link.network.leaseTimeMs;
    if (!boot.machine(mac) && !boots && !hasWaited) return undefined;
    const fits = dynamicIn(link);
    const offered = bindings.of(mac, link.subnet).find(({ address }) => fits(address));
    if (offered) return offered.address;
    if (!hasRoom(mac, link)) return undefined;

    let oldest: Binding | undefined;
    for (const address of addressesFor(mac, rangeOf(link))) {
      if (bindings.at(address) || !fits(address)) continue;
      const ended = bindings.endedAt(address);
      if (!ended) return address;
      if (!oldest || ended.endsAt < oldest.endsAt) oldest = ended;
    }
    return oldest?.address;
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

  function choose(mac: Mac, link: Link, wish: Wish): Choice {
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
    const address = heldAddress(mac, link, wish) ?? newAddress(mac, link, wish);
    if (address) return { address, leaseTimeMs };
    const isApart = sharing?.allInStep() === false;
    const spare = isApart ? lastResort(mac, link, wish) : undefined;
    if (spare) return { address: spare, leaseTimeMs, isLastResort: true };
    return { reason: reason ?? whyNone(link, machine !== undefined, isApart) };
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
      const isLeased = bindings.at(address)?.kind === 'lease' || bindings.endedAt(address)?.mac === mac;
      if (!isLeased) put('offer', mac, address, OFFER_MS);
    },
    lease(mac, link, address, leaseTimeMs) {
      useRoom(mac, link, address);
      for (const binding of bindings.of(mac, link.subnet)) bindings.end(binding.address);
      put('lease', mac, address, leaseTimeMs);
    },
    withdrawOffers(mac, link) {
      for (const binding of bindings.of(mac, link.subnet))
        if (binding.kind === 'offer') bindings.end(binding.address);
    },
    release(mac, address) {
      if (isHolder(mac, address)) bindings.end(address);
    },
    decline(mac, address) {
      if (isHolder(mac, address)) put('declined', mac, address, DECLINED_MS);
    },
  };
}

function whyNone(link: Link, known: boolean, isApart: boolean): string {
  const { range } = link.network;
  if (!range) return `${link.network.interface} has no range, and this MAC has no reserved address`;
  const name = `the range ${range.first}-${range.last}`;
  if (rangeOf(link).size === 0) return `${name} lies outside the subnet of ${link.network.interface}`;
  if (isApart) return `this agent's share of ${name} is used up: start the site's other agents`;
  return known
    ? `${name} is used up`
    : `${name} has no room left for unlisted MACs: list this one in a PXE, or widen the range`;
}
