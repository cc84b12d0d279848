import type { Network } from '../../api/config.ts';
import type { Links } from '../../api/link.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import { bindUdp } from '../../lib/linux/sockets.ts';
import { type Log, quietLog } from '../../lib/log.ts';
import type { Service } from '../../lib/service.ts';
import { sleep } from '../../lib/wait.ts';
import type { Lease, LeaseStore } from '../../site/store/leases.ts';
import { type Listen, perInterface } from '../per-link.ts';
import { PROXY_PORT, SERVER_PORT } from './codec.ts';
import { type LeaseWriter, openLeaseWriter } from './lease-writer.ts';
import type { Sharing } from './pool.ts';
import { newResponder, type Port, type Respond, type ResponderParts } from './responder.ts';

export interface DhcpFailover extends Sharing {
  /** A reply leaves when this resolves, and not if it rejects. */
  replicated: () => Promise<void>;
  /** Sets who takes in the leases of an agent that has returned. */
  onOthersLeases: (learn: (leases: Lease[]) => Promise<boolean>) => void;
}

export interface DhcpParts extends Omit<ResponderParts, 'leaseWriter' | 'sharing'> {
  links: Links;
  leases: LeaseStore;
  failover?: DhcpFailover;
}

/** Under failover, a standby that has missed one tidying has been dropped by the next. */
const TIDY_MS = 10_000;

export function dhcpService({ links, boot, leases, clock, count, failover, ...parts }: DhcpParts): Service {
  const log = quietLog(parts.log, clock);
  // It outlasts a restart of the service: with a broken disk it has the only copy of some leases.
  let opened: LeaseWriter | undefined;
  const writer = (): LeaseWriter => (opened ??= openLeaseWriter(leases, clock, log, failover));
  failover?.onOthersLeases((others) => writer().learn(others));

  return async (signal, ready) => {
    const leaseWriter = writer();
    const responder = newResponder({ boot, leaseWriter, clock, log, count, sharing: failover });
    const respond = failover ? waitingFor(failover.replicated, responder) : responder;
    await together([
      perInterface(inModes(links, ['server', 'proxy']), listenOn(SERVER_PORT, respond, log)),
      perInterface(inModes(links, ['proxy']), listenOn(PROXY_PORT, respond, log)),
      keepTidy(leaseWriter),
    ])(signal, ready);
  };
}

function waitingFor(replicated: DhcpFailover['replicated'], respond: Respond): Respond {
  return (packet, from, port) =>
    respond(packet, from, {
      ...port,
      // The client asks again.
      send: (...reply) =>
        void replicated().then(
          () => port.send(...reply),
          () => undefined,
        ),
    });
}

/** A port that no network needs stays free for another program. */
function inModes(links: Links, modes: Network['dhcp'][]): Links {
  return {
    current: () => links.current().filter(({ network }) => modes.includes(network.dhcp)),
    onChange: (listener, signal) => links.onChange(listener, signal),
  };
}

function listenOn(number: number, respond: Respond, log: Log): Listen {
  return async (attachment) => {
    const socket = await bindUdp({ interface: attachment.interface, port: number });
    let open = true;
    const onSent = (error: Error | null): void => {
      if (error)
        log.warn({ interface: attachment.interface, error: messageOf(error) }, 'cannot send a DHCP reply');
    };
    const port: Port = {
      number,
      links: () => attachment.links(),
      send(packet, to) {
        if (open && to.port > 0) socket.send(packet, to.port, to.address, onSent);
      },
    };
    socket.on('error', (error) => attachment.fail(error));
    socket.on('message', (packet, from) => {
      void respond(packet, { address: from.address as Ipv4, port: from.port }, port);
    });
    return () => {
      open = false;
      return new Promise<void>((resolve) => socket.close(resolve));
    };
  };
}

function keepTidy(leaseWriter: LeaseWriter): Service {
  return async (signal, ready) => {
    ready();
    await leaseWriter.tidy();
    while (!signal.aborted) {
      await sleep(TIDY_MS, signal);
      await leaseWriter.tidy();
    }
  };
}

/** Ready when all are. When one fails, the others are stopped first. */
function together(services: Service[]): Service {
  return async (signal, ready) => {
    const stop = new AbortController();
    if (signal.aborted) return;
    signal.addEventListener('abort', () => stop.abort(), { signal: stop.signal });
    let starting = services.length;
    const oneReady = (): void => {
      if (--starting === 0) ready();
    };
    const runs = services.map((run) => run(stop.signal, oneReady).finally(() => stop.abort()));
    await Promise.allSettled(runs);
    await Promise.all(runs);
  };
}
