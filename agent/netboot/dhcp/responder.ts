/** From a packet to its reply: decodes, asks the policy, commits, and only then sends and adds to the timeline. */
import type { Link } from '../../api/link.ts';
import type { Clock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { DhcpBoot, DhcpSighting } from '../contract.ts';
import { isProbe } from './client.ts';
import { decodeMessage, encodeMessage, isReply, type Message } from './codec.ts';
import type { LeaseWriter } from './lease-writer.ts';
import { sayNoIpv6Router } from './no-ipv6-router.ts';
import { OPTION } from './options.ts';
import { decide, type Ruling } from './policy.ts';
import { newPool, type Sharing } from './pool.ts';
import { type Arrival, destinationOf, type Endpoint, originOf } from './route.ts';

/** One for each packet. `unsaved`: a lease that could not be stored was withheld. `failed`: a fault of ours. */
export type DhcpOutcome = Ruling['outcome'] | 'malformed' | 'unsaved' | 'failed';

/** One of our sockets. */
export interface Port {
  number: number;
  links(): readonly Link[];
  send(packet: Buffer, to: Endpoint): void;
}

export interface ResponderParts {
  boot: DhcpBoot;
  leaseWriter: LeaseWriter;
  clock: Clock;
  log: Log;
  count: (outcome: DhcpOutcome) => void;
  /** Only under failover. */
  sharing?: Sharing;
}

const SHARE_USED_UP =
  "this agent's share of the range is used up, so it leased an address that an absent agent may lease too: start that agent";

/** Never rejects. */
export type Respond = (packet: Buffer, from: Endpoint, port: Port) => Promise<void>;

export function newResponder({ boot, leaseWriter, clock, log, count, sharing }: ResponderParts): Respond {
  const pool = newPool(leaseWriter.bindings, boot, clock, sharing);

  /** A machine gets its address even if choosing or recording its boot fails, as on a full disk. */
  function guarded<T>(call: () => T): T | undefined {
    try {
      return call();
    } catch (error) {
      log.error({ error: messageOf(error) }, 'cannot choose or record a boot for a DHCP request');
      return undefined;
    }
  }
  const guardedBoot: Pick<DhcpBoot, 'answer' | 'machine'> = {
    answer: (client, link) => guarded(() => boot.answer(client, link)) ?? { record() {} },
    machine: (mac) => boot.machine(mac),
  };

  function report({ mac }: Message, sighting: DhcpSighting): void {
    if (sighting.kind === 'no-address') log.warn({ mac, reason: sighting.reason }, 'no address to offer');
    if (sighting.kind === 'declined')
      log.warn({ mac, address: sighting.address }, 'another host uses a leased address');
    guarded(() => boot.saw(mac, sighting));
  }

  function spareIpv6Wait({ mac }: Message, link: Link): void {
    try {
      sayNoIpv6Router(link, mac);
    } catch (error) {
      const needs = 'sayNoIpv6Router needs CAP_NET_RAW, and IPv6 on the interface';
      log.warn({ interface: link.network.interface, error: messageOf(error) }, needs);
    }
  }

  async function answer(arrival: Arrival, port: Port): Promise<DhcpOutcome> {
    const { request } = arrival;
    const machine = boot.machine(request.mac);
    const link = originOf(arrival, port.links(), machine?.address);
    if (!link) {
      log.debug({ mac: request.mac, relay: request.giaddr }, 'a request is from no configured network');
      return 'ignored';
    }
    const ruling = decide(arrival, { link, pool, boot: guardedBoot });
    const { outcome, reply, sighting } = ruling;
    const send = (): void => reply && port.send(encodeMessage(reply), destinationOf(reply, arrival));
    // A probe gets the same reply as a machine, and leaves no trace. All that writes comes after this.
    if (isProbe(request)) {
      send();
      return outcome;
    }

    ruling.updatePool?.();
    guarded(() => ruling.boot?.record());
    if (sighting?.kind === 'leased') {
      // RFC 2131 section 3.1: the lease is on disk before the ACK. A known machine is answered even if the write fails.
      if (!(await leaseWriter.commit()) && !machine) return 'unsaved';
    } else if (sharing && outcome === 'offer') {
      // The other agents must know that the address is taken before any store has a lease of it.
      await leaseWriter.commit();
    } else void leaseWriter.commit();
    if (ruling.isLastResort) log.warn({ mac: request.mac, address: reply?.yiaddr }, SHARE_USED_UP);

    send();
    if (reply && link.network.sayNoIpv6Router && request.options.has(OPTION.ipxe))
      spareIpv6Wait(request, link);
    if (reply?.file) report(request, { kind: 'offered', file: reply.file });
    if (sighting) report(request, sighting);
    return outcome;
  }

  return async (packet, from, port) => {
    const request = decodeMessage(packet);
    if (!request) return count('malformed');
    if (isReply(request.type)) return count('ignored');
    try {
      count(await answer({ request, from, port: port.number }, port));
    } catch (error) {
      log.error({ mac: request.mac, error: messageOf(error) }, 'cannot answer a DHCP request');
      count('failed');
    }
  };
}
