/** Which network a request is from, and where its reply goes. */
import type { Link } from '../../api/link.ts';
import { inSubnet, type Ipv4 } from '../../lib/ipv4.ts';
import { isProbe } from './client.ts';
import { BROADCAST, CLIENT_PORT, type Message, NO_ADDRESS, PROXY_PORT, SERVER_PORT } from './codec.ts';
import { addressOption, OPTION, subOptions } from './options.ts';

/** RFC 3527: the sub-option of 82 by which a relay names the client's subnet, when its own address lies elsewhere. */
const LINK_SELECTION = 5;

export interface Endpoint {
  address: Ipv4;
  port: number;
}

/** A request as it arrived. */
export interface Arrival {
  request: Message;
  from: Endpoint;
  /** Ours: 67 or 4011. */
  port: number;
}

/** Among the links of the interface that the request came in on. `reserved` is the sender's address, if any. */
export function originOf(
  { request, from, port }: Arrival,
  links: readonly Link[],
  reserved?: Ipv4,
): Link | undefined {
  const having = (address: Ipv4 | undefined, among = links): Link | undefined =>
    address && address !== NO_ADDRESS ? among.find(({ subnet }) => inSubnet(address, subnet)) : undefined;
  if (request.giaddr !== NO_ADDRESS)
    return having(
      addressOption(subOptions(request.options, OPTION.relayAgent), LINK_SELECTION) ?? request.giaddr,
    );
  // A client that has an address sends straight to us, even from behind a relay.
  const addressed = having(request.ciaddr) ?? (port === PROXY_PORT ? having(from.address) : undefined);
  if (addressed || port === PROXY_PORT) return addressed;
  const direct = links.filter(({ relayed }) => !relayed);
  return having(reserved, direct) ?? direct.find(({ network }) => network.range) ?? direct[0];
}

/** RFC 2131 section 4.1. */
export function destinationOf(reply: Message, { request, from, port }: Arrival): Endpoint {
  // OVMF asks port 4011 from port 4011, and iPXE from 68.
  if (port === PROXY_PORT && from.address !== NO_ADDRESS) return from;
  // A probe may run on this host, where ports 67 and 68 are taken.
  if (isProbe(request)) return request.giaddr === NO_ADDRESS ? { address: BROADCAST, port: from.port } : from;
  // Section 4.3.5: straight to the client. The answer has no `yiaddr` for a relay to send it to.
  if (request.type === 'inform' && request.ciaddr !== NO_ADDRESS)
    return { address: request.ciaddr, port: CLIENT_PORT };
  if (request.giaddr !== NO_ADDRESS) return { address: request.giaddr, port: SERVER_PORT };
  if (request.ciaddr !== NO_ADDRESS && reply.type !== 'nak')
    return { address: request.ciaddr, port: CLIENT_PORT };
  // A client with no address cannot answer ARP, and OVMF ignores the subnet's own broadcast address.
  return { address: BROADCAST, port: CLIENT_PORT };
}
