import { isIPv4 } from 'node:net';

/** Dotted decimal without leading zeros. */
export type Ipv4 = string & { readonly brand: 'Ipv4' };

export interface Subnet {
  /** The network's own address: its host bits are zero. */
  address: Ipv4;
  prefix: number;
}

export interface AddressRange {
  first: Ipv4;
  last: Ipv4;
}

export function parseIpv4(text: string): Ipv4 | undefined {
  return isIPv4(text) ? (text as Ipv4) : undefined;
}

/** Also as `ip address` and inventories write it: `192.0.2.42/24`. The prefix is the network's, and is dropped. */
export function parseHostAddress(text: string): Ipv4 | undefined {
  return parseIpv4(text.replace(/\/(\d|[12]\d|3[0-2])$/, ''));
}

export function ipv4ToNumber(address: Ipv4): number {
  return address.split('.').reduce((sum, octet) => sum * 256 + Number(octet), 0);
}

export function ipv4FromNumber(value: number): Ipv4 {
  return `${value >>> 24}.${(value >>> 16) & 255}.${(value >>> 8) & 255}.${value & 255}` as Ipv4;
}

export function netmask(prefix: number): Ipv4 {
  return ipv4FromNumber(2 ** 32 - 2 ** (32 - prefix));
}

export function subnetOf(address: Ipv4, prefix: number): Subnet {
  const value = ipv4ToNumber(address);
  return { address: ipv4FromNumber(value - (value % 2 ** (32 - prefix))), prefix };
}

export function inSubnet(address: Ipv4, subnet: Subnet): boolean {
  return subnetOf(address, subnet.prefix).address === subnet.address;
}

export function parseSubnet(text: string): Subnet | undefined {
  const [, host = '', prefix] = /^([\d.]+)\/(\d|[12]\d|3[0-2])$/.exec(text) ?? [];
  const address = parseIpv4(host);
  return address && subnetOf(address, Number(prefix));
}

export function parseAddressRange(text: string): AddressRange | undefined {
  const ends = text.split('-');
  const [first, last] = ends.map((end) => parseIpv4(end.trim()));
  if (ends.length !== 2 || !first || !last) return undefined;
  return ipv4ToNumber(first) <= ipv4ToNumber(last) ? { first, last } : undefined;
}
