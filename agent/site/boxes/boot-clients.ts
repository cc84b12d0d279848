/** The addresses that have lately fetched a loader or a script. They tell which machine sent a request whose path has no MAC. */
import type { Clock } from '../../lib/clock.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';

export interface BootClients {
  /** Only for the MACs of listed machines, which bounds what is kept. */
  saw(mac: Mac, address: Ipv4): void;
  /** The NIC that is booting at this address. */
  macAt(address: Ipv4): Mac | undefined;
  /** Where each NIC last booted from. */
  list(): { mac: Mac; address: Ipv4 }[];
}

/** After this the address may be another host's. */
const BOOT_MS = 300_000;

export function createBootClients(clock: Clock): BootClients {
  /** The latest comes last. */
  const clients = new Map<Mac, { address: Ipv4; atMs: number }>();
  return {
    saw(mac, address) {
      clients.delete(mac);
      clients.set(mac, { address, atMs: clock.monotonic() });
    },
    list: () => [...clients].map(([mac, { address }]) => ({ mac, address })),
    macAt: (address) =>
      [...clients].findLast(
        ([, one]) => one.address === address && clock.monotonic() - one.atMs < BOOT_MS,
      )?.[0],
  };
}
