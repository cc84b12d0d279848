import { closeSync } from 'node:fs';
import { libc, setOption, systemError } from './sockets.ts';

const AF_INET6 = 10;
const SOCK_RAW = 3;
const IPPROTO_IPV6 = 41;
const IPPROTO_ICMPV6 = 58;
const IPV6_UNICAST_HOPS = 16;
const MSG_DONTWAIT = 0x40;
/** Neighbour discovery takes only what no router has forwarded (RFC 4861, 6.1.2). */
const ON_LINK_HOPS = 255;

/** One message to a link-local address. The kernel fills in its checksum. It needs CAP_NET_RAW. */
export function sendIcmpv6(interfaceIndex: number, address: Buffer, message: Buffer): void {
  const fd = libc.socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
  if (fd < 0) throw systemError('open a raw ICMPv6 socket');
  // A `struct sockaddr_in6`.
  const to = Buffer.alloc(28);
  to.writeUInt16LE(AF_INET6, 0);
  address.copy(to, 8);
  to.writeUInt32LE(interfaceIndex, 24);
  try {
    setOption(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, ON_LINK_HOPS);
    if (libc.connect(fd, to, to.length) || libc.send(fd, message, message.length, MSG_DONTWAIT) < 0)
      throw systemError('send by IPv6');
  } finally {
    closeSync(fd);
  }
}
