/** What surrounds the DHCP service in its tests. */
import { configSchema } from '../../../agent/api/config.ts';
import type { BootClient } from '../../../agent/api/machine.ts';
import type { Ipv4 } from '../../../agent/lib/ipv4.ts';
import type { Log } from '../../../agent/lib/log.ts';
import type { Mac } from '../../../agent/lib/mac.ts';
import type { DhcpBoot, DhcpSighting } from '../../../agent/netboot/contract.ts';

export interface Machine {
  name: string;
  macs: string[];
  address?: string;
}

export function parseNetworks(networks: unknown[]) {
  return configSchema.parse({ networks }).networks;
}

export function logTo(write: (line: Record<string, unknown>) => void): Log {
  const at = (level: string) => (fields: object, message: string) => write({ level, message, ...fields });
  const log: Log = {
    debug: () => {},
    info: at('info'),
    warn: at('warn'),
    error: at('error'),
    child: () => log,
  };
  return log;
}

/** Boots the listed machines with a file that is named after what was recognised. */
export function listedBoot(machines: Machine[], saw: (mac: Mac, sighting: DhcpSighting) => void) {
  const asked: BootClient[] = [];
  const recorded: BootClient[] = [];
  const machine = (mac: Mac) =>
    machines.find(({ macs }) => macs.includes(mac)) as ReturnType<DhcpBoot['machine']>;
  const boot: DhcpBoot = {
    machine,
    saw,
    isReserved: (address: Ipv4) => machines.some((entry) => entry.address === address),
    answer(client, link) {
      asked.push(client);
      const record = () => void recorded.push(client);
      if (!machine(client.mac)) return { record };
      const name = `${client.arch}-${client.firmware}-${client.stage}`;
      return { file: client.stage === 'pxe' ? name : `http://${link.address}:8069/${name}`, record };
    },
  };
  return { boot, asked, recorded };
}
