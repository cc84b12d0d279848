/** Asks for a boot as firmware does. It stops at the offer, so no server grants a lease. */
import { randomInt } from 'node:crypto';
import type { Socket } from 'node:dgram';
import type { Link } from '../../api/link.ts';
import { codeOf } from '../../lib/errors.ts';
import { type Ipv4, ipv4FromNumber, ipv4ToNumber } from '../../lib/ipv4.ts';
import { bindUdp } from '../../lib/linux/sockets.ts';
import { type ProbedClient, probeDiscover } from '../../netboot/dhcp/client.ts';
import {
  BROADCAST,
  CLIENT_PORT,
  decodeMessage,
  encodeMessage,
  isReply,
  type Message,
  NO_ADDRESS,
  PROXY_PORT,
  SERVER_PORT,
} from '../../netboot/dhcp/codec.ts';
import { addressOption, OPTION, textOption } from '../../netboot/dhcp/options.ts';
import type { Endpoint } from '../../netboot/dhcp/route.ts';

export interface Offer {
  server: Ipv4;
  /** None from a proxy. */
  address?: Ipv4;
  file?: string;
  /** It names a boot file, or announces itself as a PXE server. */
  boots: boolean;
}

export interface Survey {
  offers: Offer[];
  /** False if only the agent could be heard: behind a relay, or without port 68. */
  heardAll: boolean;
}

/** dnsmasq pings an address for three seconds before it offers it. */
const WAIT_MS = 4500;
const RESEND_MS = 1500;

type Enough = (survey: Survey) => boolean;

/** Collects the offers on one link, until they are enough or the time is up. */
export async function discover(link: Link, client: ProbedClient, enough: Enough): Promise<Survey> {
  const clientPort = link.relayed ? undefined : await bindClientPort(link);
  const heardAll = clientPort !== undefined;
  const to = { address: link.relayed ? link.address : BROADCAST, port: SERVER_PORT };
  const socket = clientPort ?? (await bindAnyPort(link));
  const offers = await exchange(socket, requestOf(link, client), to, (sofar) =>
    enough({ offers: sofar, heardAll }),
  );
  return { offers, heardAll };
}

/** A proxy's own host may run the DHCP server too. */
export const isAgents = ({ server, address }: Offer, link: Link): boolean =>
  server === link.address && (link.network.dhcp === 'server' || !address);

/** The second question that firmware puts to a proxy. */
export async function askProxy(link: Link, client: ProbedClient): Promise<Offer | undefined> {
  const request: Message = { ...requestOf(link, client), type: 'request' };
  const to = { address: link.address, port: PROXY_PORT };
  return (await exchange(await bindAnyPort(link), request, to, () => true))[0];
}

/** For a network behind a relay, the probe plays the relay too. The agent answers it where it is. */
function requestOf({ relayed, subnet }: Link, client: ProbedClient): Message {
  const giaddr = relayed ? ipv4FromNumber(ipv4ToNumber(subnet.address) + 1) : NO_ADDRESS;
  return { ...probeDiscover(client, randomInt(2 ** 32)), giaddr };
}

const bindAnyPort = ({ network }: Link): Promise<Socket> =>
  bindUdp({ interface: network.interface, port: 0 });

/** Other servers answer here. Bound to the broadcast address, it takes nothing from the host's own DHCP client. */
async function bindClientPort({ network }: Link): Promise<Socket | undefined> {
  try {
    return await bindUdp({
      interface: network.interface,
      port: CLIENT_PORT,
      address: BROADCAST,
      shared: true,
    });
  } catch (error) {
    if (codeOf(error) === 'EACCES' || codeOf(error) === 'EADDRINUSE') return undefined;
    throw error;
  }
}

function exchange(
  socket: Socket,
  request: Message,
  to: Endpoint,
  enough: (offers: Offer[]) => boolean,
): Promise<Offer[]> {
  const offers = new Map<string, Offer>();
  const timers: NodeJS.Timeout[] = [];
  return new Promise<Offer[]>((resolve, reject) => {
    const finish = (): void => resolve([...offers.values()]);
    const send = (): void =>
      socket.send(encodeMessage(request), to.port, to.address, (error) => error && reject(error));
    socket.on('error', reject).on('message', (packet, from) => {
      const reply = decodeMessage(packet);
      if (reply?.xid !== request.xid || !isReply(reply.type)) return;
      const offer = offerOf(reply, from.address as Ipv4);
      // One host may answer twice: as the DHCP server, and as a proxy.
      offers.set(`${offer.server} ${Boolean(offer.address)}`, offer);
      if (enough([...offers.values()])) finish();
    });
    timers.push(setInterval(send, RESEND_MS), setTimeout(finish, WAIT_MS));
    send();
  }).finally(() => {
    timers.forEach(clearTimeout);
    socket.close();
  });
}

function offerOf({ options, yiaddr, file: header }: Message, sender: Ipv4): Offer {
  const file = header || textOption(options, OPTION.bootFile) || undefined;
  return {
    server: addressOption(options, OPTION.serverId) ?? sender,
    address: yiaddr === NO_ADDRESS ? undefined : yiaddr,
    file,
    boots: file !== undefined || textOption(options, OPTION.vendorClass) === 'PXEClient',
  };
}
