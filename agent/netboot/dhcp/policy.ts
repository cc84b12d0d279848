/** The answer to a request. No I/O: it changes only the pool in memory. */
import { inSubnet, type Ipv4 } from '../../lib/ipv4.ts';
import type { DhcpBoot, DhcpSighting } from '../port.ts';
import type { Link } from '../../api/link.ts';
import { bootClientOf, isProbe } from './client.ts';
import { type Message, NO_ADDRESS, PROXY_PORT } from './codec.ts';
import { addressOption, OPTION } from './options.ts';
import type { Pool } from './pool.ts';
import { isHostAddress } from './range.ts';
import { type BootOffer, nak, proxyReply, serverReply, type Settings } from './reply.ts';
import type { Arrival } from './route.ts';

export interface Decision {
  outcome: 'offer' | 'ack' | 'nak' | 'exhausted' | 'released' | 'declined' | 'ignored';
  reply?: Message;
  sighting?: DhcpSighting;
}

export interface Site {
  link: Link;
  pool: Pool;
  boot: Pick<DhcpBoot, 'bootFile' | 'machine'>;
}

const IGNORED: Decision = { outcome: 'ignored' };

export function decide({ request, port }: Arrival, site: Site): Decision {
  switch (site.link.network.dhcp) {
    case 'server':
      return port === PROXY_PORT ? IGNORED : asServer(request, site);
    case 'proxy':
      return asProxy(request, port, site);
    case 'none':
      return IGNORED;
  }
}

function asProxy(request: Message, port: number, site: Site): Decision {
  const asksForFile = port === PROXY_PORT ? ['request', 'inform'] : ['discover'];
  if (!asksForFile.includes(request.type)) return choseAnotherServer(request, site.link) ?? IGNORED;
  const boot = bootOffer(request, site);
  if (!boot) return IGNORED;
  const type = request.type === 'discover' ? 'offer' : 'ack';
  return { outcome: type, reply: proxyReply(type, request, site.link, boot) };
}

function asServer(request: Message, site: Site): Decision {
  switch (request.type) {
    case 'discover':
      return onDiscover(request, site);
    case 'request':
      return onRequest(request, site);
    case 'inform':
      return isHostAddress(request.ciaddr, site.link) ? grant('ack', request, site) : IGNORED;
    case 'release':
    case 'decline':
      return onGiveBack(request, site);
    default:
      return IGNORED;
  }
}

function onDiscover(request: Message, site: Site): Decision {
  const { link, pool } = site;
  const choice = pool.choose(request.mac, link, addressOption(request.options, OPTION.requestedAddress));
  if ('reason' in choice) {
    // Asking is how an unknown machine gets discovered, also where there is no address for it.
    bootOffer(request, site);
    return { outcome: 'exhausted', sighting: { kind: 'no-address', reason: choice.reason } };
  }
  if (!isProbe(request)) pool.offer(request.mac, link, choice.address);
  return grant('offer', request, site, choice);
}

/** RFC 2131 section 4.3.2. */
function onRequest(request: Message, site: Site): Decision {
  const { link, pool } = site;
  const { mac, ciaddr, options } = request;
  const probe = isProbe(request);
  const elsewhere = choseAnotherServer(request, link);
  if (elsewhere) {
    if (!probe) pool.withdrawOffers(mac, link);
    return elsewhere;
  }

  const selecting = options.has(OPTION.serverId);
  const renewing = !selecting && ciaddr !== NO_ADDRESS;
  const address = renewing ? ciaddr : (addressOption(options, OPTION.requestedAddress) ?? ciaddr);
  if (address === NO_ADDRESS) return IGNORED;
  if (!inSubnet(address, link.subnet)) return refuse(request, site, address, 'wrong network');
  const ours = selecting || pool.knows(mac, link) || pool.isTaken(address, mac);
  // A client of which we have no record may have its lease from another server. One that is using
  // a free address of our range gets to keep it: that heals a lost store.
  if (!ours && !renewing) return IGNORED;

  const choice = pool.choose(mac, link, address);
  if ('reason' in choice || choice.address !== address)
    return ours ? refuse(request, site, address, 'address not available') : IGNORED;
  if (!probe) pool.lease(mac, link, address, choice.leaseTimeMs);
  return { ...grant('ack', request, site, choice), sighting: { kind: 'leased', address } };
}

function onGiveBack(request: Message, { link, pool }: Site): Decision {
  const { type, mac, ciaddr, options } = request;
  const server = addressOption(options, OPTION.serverId) ?? link.address;
  if (server !== link.address || isProbe(request)) return IGNORED;
  if (type === 'release') return pool.release(mac, ciaddr) ? { outcome: 'released' } : IGNORED;
  const address = addressOption(options, OPTION.requestedAddress);
  if (!address || !pool.decline(mac, address)) return IGNORED;
  return { outcome: 'declined', sighting: { kind: 'declined', address } };
}

function choseAnotherServer({ type, options }: Message, link: Link): Decision | undefined {
  const server = addressOption(options, OPTION.serverId);
  if (type !== 'request' || !server || server === link.address) return undefined;
  const address = addressOption(options, OPTION.requestedAddress);
  return { outcome: 'ignored', sighting: address && { kind: 'leased-elsewhere', address, server } };
}

function grant(type: 'offer' | 'ack', request: Message, site: Site, lease?: Settings['lease']): Decision {
  const settings = { lease, hostName: site.boot.machine(request.mac)?.name, boot: bootOffer(request, site) };
  return { outcome: type, reply: serverReply(type, request, site.link, settings) };
}

/** A client stops using an address on a NAK, which frees it for the machine that it is now reserved for. */
function refuse(request: Message, { link, pool }: Site, address: Ipv4, reason: string): Decision {
  if (!isProbe(request) && inSubnet(address, link.subnet)) pool.release(request.mac, address);
  return { outcome: 'nak', reply: nak(request, link, reason) };
}

function bootOffer(request: Message, { boot, link }: Site): BootOffer | undefined {
  const client = bootClientOf(request);
  const file = client && boot.bootFile(client, link);
  return client && file ? { client, file } : undefined;
}
