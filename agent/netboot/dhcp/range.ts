import { type Ipv4, ipv4FromNumber, ipv4ToNumber } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Link } from '../../api/link.ts';

/** Bounds the time of a search for a free address. */
const MAX_RANGE_SIZE = 65_536;

/** The part of a network's range that lies among the hosts of its subnet. It may be empty. */
export interface Range {
  first: number;
  size: number;
}

function hostsOf({ subnet }: Link): { first: number; last: number } {
  const start = ipv4ToNumber(subnet.address);
  // RFC 3021: a /31 has no network and no broadcast address.
  const margin = subnet.prefix < 31 ? 1 : 0;
  return { first: start + margin, last: start + 2 ** (32 - subnet.prefix) - 1 - margin };
}

export function rangeOf(link: Link): Range {
  const { range } = link.network;
  if (!range) return { first: 0, size: 0 };
  const hosts = hostsOf(link);
  const first = Math.max(hosts.first, ipv4ToNumber(range.first));
  const last = Math.min(hosts.last, ipv4ToNumber(range.last));
  return { first, size: Math.max(0, Math.min(MAX_RANGE_SIZE, last - first + 1)) };
}

export function inRange(address: Ipv4, { first, size }: Range): boolean {
  const offset = ipv4ToNumber(address) - first;
  return offset >= 0 && offset < size;
}

/** Whether a client on this link could have the address, range or no range. */
export function isHostAddress(address: Ipv4, link: Link): boolean {
  const { first, last } = hostsOf(link);
  const value = ipv4ToNumber(address);
  return value >= first && value <= last && address !== link.address && address !== link.network.router;
}

/** Every address once, from a place that the MAC decides: a client that comes back tends to get its old one. */
export function* addressesFor(mac: Mac, { first, size }: Range): Generator<Ipv4> {
  const start = Math.imul(parseInt(mac.replaceAll(':', '').slice(4), 16), 0x9e3779b1) >>> 0;
  const offset = Math.floor((start / 2 ** 32) * size);
  for (let step = 0; step < size; step++) yield ipv4FromNumber(first + ((offset + step) % size));
}
