/** The answer to a request. It changes nothing: responder.ts carries out the ruling. */
import type { Link } from '../../api/link.ts';
import { inSubnet, type Ipv4 } from '../../lib/ipv4.ts';
import type { BootAnswer, DhcpBoot, DhcpSighting } from '../contract.ts';
import { bootClientOf, isProbe } from './client.ts';
import { type Message, NO_ADDRESS, PROXY_PORT } from './codec.ts';
import { addressOption, OPTION } from './options.ts';
import type { Pool } from './pool.ts';
import { isHostAddress } from './range.ts';
import { type BootOffer, nak, proxyReply, serverReply, type Settings } from './reply.ts';
import type { Arrival } from './route.ts';

export interface Ruling {
  outcome: 'offer' | 'ack' | 'nak' | 'exhausted' | 'released' | 'declined' | 'ignored';
  reply?: Message;
  sighting?: DhcpSighting;
  /** Set if the client asked to boot. */
  boot?: BootAnswer;
  /** Under failover: the leased address is not from this agent's share. */
  isLastResort?: boolean;
  updatePool?: () => void;
}

/** The network that a request came from, and what is known of its clients. */
export interface Scope {
  link: Link;
  pool: Pool;
  boot: Pick<DhcpBoot, 'answer' | 'machine'>;
}

const IGNORED: Ruling = { outcome: 'ignored' };

export function decide({ request, port }: Arrival, scope: Scope): Ruling {
  switch (scope.link.network.dhcp) {
    case 'server':
      return port === PROXY_PORT ? IGNORED : asServer(request, scope);
    case 'proxy':
      return asProxy(request, port, scope);
    case 'none':
      return IGNORED;
  }
}

function asProxy(request: Message, port: number, scope: Scope): Ruling {
  const asksForFile = port === PROXY_PORT ? ['request', 'inform'] : ['discover'];
  if (!asksForFile.includes(request.type)) return choseAnotherServer(request, scope.link) ?? IGNORED;
  const { boot, offer } = askBoot(request, scope);
  if (!offer) return { ...IGNORED, boot };
  const type = request.type === 'discover' ? 'offer' : 'ack';
  return { outcome: type, reply: proxyReply(type, request, scope.link, offer), boot };
}

function asServer(request: Message, scope: Scope): Ruling {
  switch (request.type) {
    case 'discover':
      return onDiscover(request, scope);
    case 'request':
      return onRequest(request, scope);
    case 'inform':
      return isHostAddress(request.ciaddr, scope.link) ? grant('ack', request, scope) : IGNORED;
    case 'release':
    case 'decline':
      return onGiveBack(request, scope);
    default:
      return IGNORED;
  }
}

function onDiscover(request: Message, scope: Scope): Ruling {
  const { link, pool } = scope;
  const address = addressOption(request.options, OPTION.requestedAddress);
  const choice = pool.choose(request.mac, link, { address, boots: bootClientOf(request) !== undefined });
  if ('reason' in choice) {
    // An unknown machine is discovered even when there is no address for it.
    const { boot } = askBoot(request, scope);
    return { outcome: 'exhausted', boot, sighting: { kind: 'no-address', reason: choice.reason } };
  }
  return {
    ...grant('offer', request, scope, choice),
    updatePool: () => pool.offer(request.mac, link, choice.address),
  };
}

/** RFC 2131 section 4.3.2. */
function onRequest(request: Message, scope: Scope): Ruling {
  const { link, pool } = scope;
  const { mac, ciaddr, options } = request;
  const elsewhere = choseAnotherServer(request, link);
  if (elsewhere) return { ...elsewhere, updatePool: () => pool.withdrawOffers(mac, link) };

  const selecting = options.has(OPTION.serverId);
  const renewing = !selecting && ciaddr !== NO_ADDRESS;
  const address = renewing ? ciaddr : (addressOption(options, OPTION.requestedAddress) ?? ciaddr);
  if (address === NO_ADDRESS) return IGNORED;
  if (!inSubnet(address, link.subnet)) return refuse(request, scope, address, 'wrong network');
  const ours = selecting || pool.knows(mac, link) || pool.isTaken(address, mac);
  // A client of which we have no record may have its lease from another server. One that is using
  // a free address of our range gets to keep it: that restores the leases of a lost store.
  if (!ours && !renewing) return IGNORED;

  const boots = bootClientOf(request) !== undefined;
  const choice = pool.choose(mac, link, { address, isRenewal: renewing, boots });
  if ('reason' in choice || choice.address !== address)
    return ours ? refuse(request, scope, address, 'address not available') : IGNORED;
  return {
    ...grant('ack', request, scope, choice),
    sighting: { kind: 'leased', address },
    isLastResort: choice.isLastResort,
    updatePool: () => pool.lease(mac, link, address, choice.leaseTimeMs),
  };
}

function onGiveBack(request: Message, { link, pool }: Scope): Ruling {
  const { type, mac, ciaddr, options } = request;
  const server = addressOption(options, OPTION.serverId) ?? link.address;
  if (server !== link.address || isProbe(request)) return IGNORED;
  const address = type === 'release' ? ciaddr : addressOption(options, OPTION.requestedAddress);
  if (!address || !pool.isHolder(mac, address)) return IGNORED;
  if (type === 'release') return { outcome: 'released', updatePool: () => pool.release(mac, address) };
  return {
    outcome: 'declined',
    sighting: { kind: 'declined', address },
    updatePool: () => pool.decline(mac, address),
  };
}

function choseAnotherServer({ type, options }: Message, link: Link): Ruling | undefined {
  const server = addressOption(options, OPTION.serverId);
  if (type !== 'request' || !server || server === link.address) return undefined;
  const address = addressOption(options, OPTION.requestedAddress);
  return { outcome: 'ignored', sighting: address && { kind: 'leased-elsewhere', address, server } };
}

function grant(type: 'offer' | 'ack', request: Message, scope: Scope, lease?: Settings['lease']): Ruling {
  const { boot, offer } = askBoot(request, scope);
  const settings = { lease, hostName: scope.boot.machine(request.mac)?.name, boot: offer };
  return { outcome: type, reply: serverReply(type, request, scope.link, settings), boot };
}

/** A client stops using an address on a NAK, which frees it for the machine that it is now reserved for. */
function refuse(request: Message, { link, pool }: Scope, address: Ipv4, reason: string): Ruling {
  const updatePool = inSubnet(address, link.subnet) ? () => pool.release(request.mac, address) : undefined;
  return { outcome: 'nak', reply: nak(request, link, reason), updatePool };
}

function askBoot(request: Message, scope: Scope): { boot?: BootAnswer; offer?: BootOffer } {
  const client = bootClientOf(request);
  if (!client) return {};
  const boot = scope.boot.answer(client, scope.link);
  return { boot, offer: boot.file ? { client, file: boot.file } : undefined };
}
