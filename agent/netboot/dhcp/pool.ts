/** Which address a MAC gets. Keyed on the MAC: firmware, installer and system send different client ids. */
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Clock } from '../../lib/clock.ts';
import type { DhcpBoot } from '../port.ts';
import type { Link } from '../../api/link.ts';
import type { Hold, Holds } from './bindings.ts';
import { addressesFor, inRange, isHostAddress, rangeOf } from './range.ts';

type Machine = NonNullable<ReturnType<DhcpBoot['machine']>>;

export type Choice = { address: Ipv4; leaseTimeMs: number } | { reason: string };

export interface Pool {
  /** Holds nothing. `wanted` is granted if it is free and the MAC has no other address here. */
  choose(mac: Mac, link: Link, wanted?: Ipv4): Choice;
  /** Whether the MAC has an offer, a lease or a reservation here. */
  knows(mac: Mac, link: Link): boolean;
  /** Whether the address is leased to, or reserved for, someone else. */
  isTaken(address: Ipv4, mac: Mac): boolean;
  offer(mac: Mac, link: Link, address: Ipv4): void;
  lease(mac: Mac, link: Link, address: Ipv4, leaseTimeMs: number): void;
  withdrawOffers(mac: Mac, link: Link): void;
  /** Both are false, and change nothing, if the MAC does not hold the address. */
  release(mac: Mac, address: Ipv4): boolean;
  decline(mac: Mac, address: Ipv4): boolean;
}

export const OFFER_MS = 30_000;
export const DECLINED_MS = 600_000;
/** For a machine that waits for its reserved address, so that it soon asks again. */
export const STOPGAP_LEASE_MS = 300_000;
/** Strangers are MACs that no machine has. The rest of a range is kept for machines. */
const STRANGERS_SHARE = 3 / 4;
export const MAX_STRANGERS = 10_000;
const RECOUNT_MS = 1000;

export function newPool(holds: Holds, boot: Pick<DhcpBoot, 'machine' | 'isReserved'>, clock: Clock): Pool {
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
      const hold = holds.at(address);
      dynamic++;
      if (!hold) free++;
      else if (!boot.machine(hold.mac)) strangers++;
    }
    const share = Math.min(MAX_STRANGERS, Math.ceil(dynamic * STRANGERS_SHARE));
    const room = { left: Math.min(free, share - strangers), countedAt: clock.monotonic() };
    rooms.set(link, room);
    return room;
  }

  function fromRange(mac: Mac, link: Link, wanted: Ipv4 | undefined): Ipv4 | undefined {
    const range = rangeOf(link);
    const fits = (address: Ipv4): boolean => inRange(address, range) && isDynamic(address, link);
    const own = holds.of(mac, link.subnet).find(({ address }) => fits(address));
    if (own) return own.address;
    const known = boot.machine(mac) !== undefined;
    if (!known && roomForStrangers(mac, link).left <= 0) return undefined;
    if (wanted && fits(wanted) && !holds.at(wanted)) return wanted;

    let strangersOffer: Ipv4 | undefined;
    for (const address of addressesFor(mac, range)) {
      const hold = holds.at(address);
      if (!hold && isDynamic(address, link)) return address;
      if (known && hold?.kind === 'offer' && !boot.machine(hold.mac) && fits(address))
        strangersOffer ??= address;
    }
    if (!known) rooms.set(link, { left: 0, countedAt: clock.monotonic() });
    return strangersOffer;
  }

  /** Why a machine cannot have its reserved address just now. */
  function obstacle(address: Ipv4, mac: Mac, machine: Machine): string | undefined {
    const hold = holds.at(address);
    if (!hold || hold.kind === 'offer') return undefined;
    // By name too: replacement hardware does not wait for the lease of the box that it replaces.
    const itsOwn = hold.machine === machine.name || machine.macs.includes(hold.mac);
    if (hold.kind === 'lease') {
      return itsOwn ? undefined : `the reserved address ${address} is still leased to ${hold.mac}`;
    }
    // The host that one of its cards heard may be its other card, which must be able to renew.
    return itsOwn && hold.mac !== mac ? undefined : `another host answers at the reserved address ${address}`;
  }

  function choose(mac: Mac, link: Link, wanted?: Ipv4): Choice {
    const machine = boot.machine(mac);
    let { leaseTimeMs } = link.network;
    let reason: string | undefined;
    if (machine?.address && isHostAddress(machine.address, link)) {
      reason = obstacle(machine.address, mac, machine);
      if (!reason) return { address: machine.address, leaseTimeMs };
      leaseTimeMs = Math.min(leaseTimeMs, STOPGAP_LEASE_MS);
    } else if (machine?.address) {
      const { address, prefix } = link.subnet;
      reason = `the reserved address ${machine.address} is not one that a machine can have in ${address}/${prefix}`;
    }
    const address = fromRange(mac, link, wanted);
    return address ? { address, leaseTimeMs } : { reason: reason ?? whyNone(link, machine !== undefined) };
  }

  function put(kind: Hold['kind'], mac: Mac, address: Ipv4, durationMs: number): void {
    const machine = boot.machine(mac)?.name;
    holds.put({ kind, address, mac, machine, endsAt: clock.monotonic() + durationMs });
  }

  function useRoom(mac: Mac, link: Link, address: Ipv4): void {
    const room = rooms.get(link);
    if (room && !holds.at(address) && !boot.machine(mac)) room.left--;
  }

  function isHolder(mac: Mac, address: Ipv4): boolean {
    const hold = holds.at(address);
    return hold?.mac === mac && hold.kind !== 'declined';
  }

  return {
    choose,
    knows(mac, link) {
      const reserved = boot.machine(mac)?.address;
      return (!!reserved && isHostAddress(reserved, link)) || holds.of(mac, link.subnet).length > 0;
    },
    isTaken: (address, mac) =>
      (holds.at(address)?.kind === 'lease' && !isHolder(mac, address)) ||
      (boot.isReserved(address) && boot.machine(mac)?.address !== address),
    offer(mac, link, address) {
      useRoom(mac, link, address);
      if (holds.at(address)?.kind !== 'lease') put('offer', mac, address, OFFER_MS);
    },
    lease(mac, link, address, leaseTimeMs) {
      useRoom(mac, link, address);
      for (const hold of holds.of(mac, link.subnet)) holds.drop(hold.address);
      put('lease', mac, address, leaseTimeMs);
    },
    withdrawOffers(mac, link) {
      for (const hold of holds.of(mac, link.subnet)) if (hold.kind === 'offer') holds.drop(hold.address);
    },
    release(mac, address) {
      if (!isHolder(mac, address)) return false;
      holds.drop(address);
      return true;
    },
    decline(mac, address) {
      if (!isHolder(mac, address)) return false;
      put('declined', mac, address, DECLINED_MS);
      return true;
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
