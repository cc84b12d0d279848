/** What goes into a reply: RFC 2131 table 3, and the PXE specification 2.1. */
import type { Link } from '../../api/link.ts';
import type { BootClient } from '../../api/machine.ts';
import { type Ipv4, netmask } from '../../lib/ipv4.ts';
import { type Message, newMessage, NO_ADDRESS } from './codec.ts';
import { addressBytes, encodeOptions, OPTION, type Options, subOptions, uint32Bytes } from './options.ts';

export interface BootOffer {
  client: BootClient;
  file: string;
}

export interface Settings {
  /** None in the answer to an INFORM. */
  lease?: { address: Ipv4; leaseTimeMs: number };
  hostName: string | undefined;
  boot: BootOffer | undefined;
}

const PXE = { discoveryControl: 6, bootItem: 71 };
const USE_BOOT_FILE = Buffer.of(8);
/** Sub-option 176 of 175: iPXE need not wait for a proxy's offer. */
const IPXE_NO_PROXY = Buffer.of(176, 1, 1);
/** With an id up to this long, a lease's reply stays within the 576 bytes that every client takes. */
const MAX_CLIENT_ID_BYTES = 127;
/** One more means "for ever". */
const MAX_LEASE_SECONDS = 0xfffffffe;

export function serverReply(
  type: 'offer' | 'ack',
  request: Message,
  link: Link,
  settings: Settings,
): Message {
  const { lease, hostName, boot } = settings;
  const { router, dns, ntp } = link.network;
  const options: Options = new Map();
  if (lease) {
    const seconds = Math.min(MAX_LEASE_SECONDS, Math.max(1, Math.floor(lease.leaseTimeMs / 1000)));
    options.set(OPTION.leaseTime, uint32Bytes(seconds));
    options.set(OPTION.renewalTime, uint32Bytes(Math.floor(seconds / 2)));
    options.set(OPTION.rebindingTime, uint32Bytes(Math.floor((seconds * 7) / 8)));
  }
  options.set(OPTION.netmask, addressBytes(netmask(link.subnet.prefix)));
  if (router) options.set(OPTION.router, addressBytes(router));
  if (dns.length > 0) options.set(OPTION.dns, addressBytes(...dns));
  if (ntp.length > 0) options.set(OPTION.ntp, addressBytes(...ntp));
  if (hostName) options.set(OPTION.hostName, Buffer.from(hostName));
  // No `PXEClient` here: it would send the firmware on a needless trip to port 4011.
  if (boot?.client.stage === 'http') addHttpBoot(options, boot);
  if (boot && request.options.has(OPTION.ipxe)) options.set(OPTION.ipxe, IPXE_NO_PROXY);
  const reply = replyTo(request, type, link, options, boot);
  if (lease) reply.yiaddr = lease.address;
  return reply;
}

export function proxyReply(type: 'offer' | 'ack', request: Message, link: Link, boot: BootOffer): Message {
  const options: Options = new Map([[OPTION.vendorClass, Buffer.from('PXEClient')]]);
  if (boot.client.stage === 'http') addHttpBoot(options, boot);
  const uuid = request.options.get(OPTION.uuid);
  if (uuid?.length === 17) options.set(OPTION.uuid, uuid);
  // Some UEFI firmware ignores an offer that has option 43.
  if (boot.client.firmware === 'bios') {
    const pxe: Options = new Map([[PXE.discoveryControl, USE_BOOT_FILE]]);
    const item = subOptions(request.options, OPTION.vendorSpecific).get(PXE.bootItem);
    if (item?.length === 4) pxe.set(PXE.bootItem, item);
    options.set(OPTION.vendorSpecific, encodeOptions(pxe));
  }
  const reply = replyTo(request, type, link, options, boot);
  // iPXE asks for unicast, which a relay sends to `yiaddr` (RFC 1542 section 4.1.2), and a proxy gives none.
  if (type === 'offer' && request.giaddr !== NO_ADDRESS) reply.broadcast = true;
  return reply;
}

export function nak(request: Message, link: Link, reason: string): Message {
  const reply = replyTo(request, 'nak', link, new Map([[OPTION.message, Buffer.from(reason)]]));
  // RFC 2131 section 4.3.2: the client's address may be wrong, so a relay must broadcast this.
  if (request.giaddr !== NO_ADDRESS) reply.broadcast = true;
  return reply;
}

function addHttpBoot(options: Options, { file }: BootOffer): void {
  options.set(OPTION.vendorClass, Buffer.from('HTTPClient'));
  options.set(OPTION.bootFile, Buffer.from(file));
}

function replyTo(
  request: Message,
  type: Message['type'],
  link: Link,
  body: Options,
  boot?: BootOffer,
): Message {
  const options: Options = new Map([[OPTION.serverId, addressBytes(link.address)], ...body]);
  // RFC 6842 and RFC 3046 section 2.2: both are echoed, and the relay's comes last.
  const clientId = request.options.get(OPTION.clientId);
  if (clientId && clientId.length <= MAX_CLIENT_ID_BYTES) options.set(OPTION.clientId, clientId);
  const relayAgent = request.options.get(OPTION.relayAgent);
  if (relayAgent) options.set(OPTION.relayAgent, relayAgent);

  const { xid, mac, broadcast, giaddr } = request;
  const ciaddr = type === 'ack' ? request.ciaddr : NO_ADDRESS;
  // The header's field, not option 67 alone: shim takes the folder of GRUB from it.
  const [siaddr, file] = boot ? [link.address, boot.file] : [NO_ADDRESS, ''];
  return newMessage({ type, xid, mac, broadcast, giaddr, ciaddr, siaddr, file, options });
}
