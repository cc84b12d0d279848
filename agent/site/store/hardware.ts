import { isDeepStrictEqual as same } from 'node:util';
import type { Hardware } from '../../api/hardware.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Database } from './database.ts';

/** Each box's last report of its hardware, by MAC. Reads come from memory: DHCP asks. */
export interface HardwareStore {
  of(macs: readonly Mac[]): Hardware | undefined;
  /** The report of any box that has this NIC. */
  withNic(mac: Mac): Hardware | undefined;
  /** Returns whether the report is news. */
  save(macs: readonly Mac[], hardware: Hardware): boolean;
  keep(isWanted: (mac: Mac) => boolean): void;
}

export function hardwareStore(db: Database): HardwareStore {
  const rows = db.prepare<[], [Mac, string]>('SELECT mac, body FROM hardware').raw().all();
  const byMac = new Map(rows.map(([mac, body]) => [mac, JSON.parse(body) as Hardware]));
  const write = db.transaction((macs: readonly Mac[], body: string) => {
    for (const mac of macs) db.prepare('INSERT OR REPLACE INTO hardware VALUES (?, ?)').run(mac, body);
  });
  return {
    of: (macs) => macs.map((mac) => byMac.get(mac)).find(Boolean),
    withNic: (mac) =>
      byMac.get(mac) ?? [...byMac.values()].find(({ nics }) => nics.some((nic) => nic.mac === mac)),
    save(macs, hardware) {
      if (macs.every((mac) => same(byMac.get(mac), hardware))) return false;
      for (const mac of macs) byMac.set(mac, hardware);
      try {
        write(macs, JSON.stringify(hardware));
      } catch {
        // A full disk must not hold a box in the installer. Other writes report the disk.
      }
      return true;
    },
    keep: db.transaction((isWanted: (mac: Mac) => boolean) => {
      for (const mac of byMac.keys()) {
        if (!isWanted(mac) && byMac.delete(mac)) db.prepare('DELETE FROM hardware WHERE mac = ?').run(mac);
      }
    }),
  };
}
