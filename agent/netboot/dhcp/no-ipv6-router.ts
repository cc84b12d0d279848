/**
 * iPXE asks for an IPv6 router while it asks for a lease, and on a link without one waits 13 s.
 * Any router advertisement ends that wait, even one that offers nothing.
 */
import type { Link } from '../../api/link.ts';
import { sendIcmpv6 } from '../../lib/linux/icmpv6.ts';
import type { Mac } from '../../lib/mac.ts';

/** Type 134, with no flag, no prefix, and a lifetime of 0, which says "no router" (RFC 4861, 4.2). */
const EMPTY_ADVERTISEMENT = Buffer.alloc(16).fill(134, 0, 1);

/** As iPXE makes it from the MAC (RFC 4291, appendix A). */
function linkLocalAddress(mac: Mac): Buffer {
  const hex = mac.replaceAll(':', '');
  const address = Buffer.from(`fe80000000000000${hex.slice(0, 6)}fffe${hex.slice(6)}`, 'hex');
  address.writeUInt8(address.readUInt8(8) ^ 2, 8);
  return address;
}

/** By unicast, so that no other host on the link hears it. */
export function sayNoIpv6Router(link: Link, mac: Mac): void {
  sendIcmpv6(link.index, linkLocalAddress(mac), EMPTY_ADVERTISEMENT);
}
