/** The DHCP service without its sockets: packets in, packets out, on a real store and a clock that tests set. */
import type { Ipv4 } from '../../../agent/lib/ipv4.ts';
import { quietLog } from '../../../agent/lib/log.ts';
import { type Mac, macFromBytes } from '../../../agent/lib/mac.ts';
import type { DhcpSighting } from '../../../agent/netboot/contract.ts';
import { decodeMessage, encodeMessage, type Message, newMessage } from '../../../agent/netboot/dhcp/codec.ts';
import { openLeaseWriter } from '../../../agent/netboot/dhcp/lease-writer.ts';
import { addressBytes, OPTION } from '../../../agent/netboot/dhcp/options.ts';
import type { Sharing } from '../../../agent/netboot/dhcp/pool.ts';
import { type DhcpOutcome, newResponder } from '../../../agent/netboot/dhcp/responder.ts';
import type { Endpoint } from '../../../agent/netboot/dhcp/route.ts';
import { stateOf } from '../../../agent/netboot/links.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { leaseStore } from '../../../agent/site/store/leases.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { listedBoot, logTo, type Machine, parseNetworks } from './parts.ts';

export const HOUR = 3_600_000;
export const SERVER = '192.0.2.1';
export const RANGE = { dhcp: 'server', range: '192.0.2.100-192.0.2.199' };
export const ONLY = '192.0.2.100';
/** A network whose range has a single address. */
export const ONE = { dhcp: 'server', range: `${ONLY}-${ONLY}` };

export const ip = (text: string) => text as Ipv4;
export const mac = (n: number) => macFromBytes(Buffer.of(2, 0, n >> 24, n >> 16, n >> 8, n));

export interface Fields {
  requested?: string;
  server?: string;
  ciaddr?: string;
  giaddr?: string;
  options?: [number, Buffer][];
}

export function message(type: Message['type'], from: string, fields: Fields = {}) {
  const { requested, server, ciaddr = '0.0.0.0', giaddr = '0.0.0.0' } = fields;
  const options = new Map(fields.options);
  if (requested) options.set(OPTION.requestedAddress, addressBytes(ip(requested)));
  if (server) options.set(OPTION.serverId, addressBytes(ip(server)));
  return newMessage({ type, xid: 1, mac: from as Mac, ciaddr: ip(ciaddr), giaddr: ip(giaddr), options });
}

export function newSite(networks: object[] = [RANGE], machines: Machine[] = [], sharing?: Sharing) {
  const lan = { index: 2, mtu: 1500, up: true, addresses: [{ address: ip(SERVER), prefix: 24 }] };
  const links = parseNetworks(networks.map((network) => ({ interface: 'lan', ...network }))).map(
    (network) => stateOf(network, lan).link!,
  );
  const time = { wall: Date.UTC(2030, 0), monotonic: 0 };
  const clock = { now: () => time.wall, monotonic: () => time.monotonic };
  const db = openDatabase(tempDir('leases'));
  defer(() => db.close());
  const store = leaseStore(db);
  const lines: Record<string, unknown>[] = [];
  const log = quietLog(
    logTo((line) => lines.push(line)),
    clock,
  );
  const sightings: ({ mac: Mac } & DhcpSighting)[] = [];
  const { boot, asked, recorded } = listedBoot(machines, (mac, sighting) =>
    sightings.push({ mac, ...sighting }),
  );
  const counts: Partial<Record<DhcpOutcome, number>> = {};
  const count = (outcome: DhcpOutcome) => void (counts[outcome] = (counts[outcome] ?? 0) + 1);

  const wire: { onSend(packet: Buffer): void } = { onSend() {} };

  function start() {
    const leaseWriter = openLeaseWriter(store, clock, log, sharing);
    return { leaseWriter, respond: newResponder({ boot, leaseWriter, clock, log, count, sharing }) };
  }
  let running = start();

  async function send(request: Message | Buffer, port = 67, from = { address: '0.0.0.0', port: 68 }) {
    let answer: (Message & { to: string }) | undefined;
    await running.respond(Buffer.isBuffer(request) ? request : encodeMessage(request), from as Endpoint, {
      number: port,
      links: () => links,
      send(packet, to) {
        wire.onSend(packet);
        answer = { ...decodeMessage(packet)!, to: `${to.address}:${to.port}` };
      },
    });
    return answer;
  }

  /** DISCOVER, then REQUEST. Gives the address, if there was an ACK. */
  async function lease(from: string, fields: Fields = {}) {
    const offer = await send(message('discover', from, fields));
    const ack =
      offer && (await send(message('request', from, { ...fields, requested: offer.yiaddr, server: SERVER })));
    return ack?.type === 'ack' ? ack.yiaddr : undefined;
  }

  return {
    ...{ db, store, boot, time, lines, sightings, asked, recorded, counts, wire, send, lease },
    leaseWriter: () => running.leaseWriter,
    pass(ms: number) {
      time.wall += ms;
      time.monotonic += ms;
    },
    restart() {
      time.monotonic = 0;
      running = start();
    },
  };
}
