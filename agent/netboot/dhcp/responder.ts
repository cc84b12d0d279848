/** From a packet to its reply: decodes, asks the policy, commits, and only then sends and tells. */
import { messageOf } from '../../lib/errors.ts';
import type { Clock } from '../../lib/clock.ts';
import type { Log } from '../../lib/log.ts';
import type { DhcpBoot, DhcpSighting } from '../port.ts';
import type { Link } from '../../api/link.ts';
import { isProbe } from './client.ts';
import { decodeMessage, encodeMessage, isReply, type Message } from './codec.ts';
import type { Ledger } from './lease-writer.ts';
import { decide, type Decision } from './policy.ts';
import { newPool } from './pool.ts';
import { type Arrival, destinationOf, type Endpoint, originOf } from './route.ts';

/** One for each packet. `unsaved`: a lease that could not be stored was withheld. `failed`: a fault of ours. */
export type DhcpOutcome = Decision['outcome'] | 'malformed' | 'unsaved' | 'failed';

/** One of our sockets. */
export interface Port {
  number: number;
  links(): readonly Link[];
  send(packet: Buffer, to: Endpoint): void;
}

export interface ResponderParts {
  boot: DhcpBoot;
  ledger: Ledger;
  clock: Clock;
  log: Log;
  count: (outcome: DhcpOutcome) => void;
}

/** Never rejects. */
export type Respond = (packet: Buffer, from: Endpoint, port: Port) => Promise<void>;

export function newResponder({ boot, ledger, clock, log, count }: ResponderParts): Respond {
  const pool = newPool(ledger.holds, boot, clock);

  /** A fault on the boot side, such as a full disk, must not cost a machine its address. */
  function guarded<T>(call: () => T): T | undefined {
    try {
      return call();
    } catch (error) {
      log.error({ error: messageOf(error) }, 'the boot side failed during a DHCP request');
      return undefined;
    }
  }
  const guardedBoot: Pick<DhcpBoot, 'bootFile' | 'machine'> = {
    bootFile: (client, link) => guarded(() => boot.bootFile(client, link)),
    machine: (mac) => boot.machine(mac),
  };

  function tell(request: Message, sighting: DhcpSighting): void {
    if (isProbe(request)) return;
    const { mac } = request;
    if (sighting.kind === 'no-address') log.warn({ mac, reason: sighting.reason }, 'no address to offer');
    if (sighting.kind === 'declined')
      log.warn({ mac, address: sighting.address }, 'another host uses a leased address');
    guarded(() => boot.saw(mac, sighting));
  }

  async function answer(arrival: Arrival, port: Port): Promise<DhcpOutcome> {
    const { request } = arrival;
    const machine = boot.machine(request.mac);
    const link = originOf(arrival, port.links(), machine?.address);
    if (!link) {
      log.debug({ mac: request.mac, relay: request.giaddr }, 'a request is from no configured network');
      return 'ignored';
    }
    const { outcome, reply, sighting } = decide(arrival, { link, pool, boot: guardedBoot });
    if (sighting?.kind === 'leased' && !isProbe(request)) {
      // RFC 2131 section 3.1: the lease is on disk before the ACK. But a machine must boot, disk or no disk.
      if (!(await ledger.commit()) && !machine) return 'unsaved';
    } else if (ledger.holds.unsaved.size > 0) void ledger.commit();

    if (reply) port.send(encodeMessage(reply), destinationOf(reply, arrival));
    if (reply?.file) tell(request, { kind: 'offered', file: reply.file });
    if (sighting) tell(request, sighting);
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
