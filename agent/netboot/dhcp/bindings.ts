import { inSubnet, type Ipv4, type Subnet } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Clock } from '../../lib/clock.ts';

/** Why an address is not free. `declined`: the client found it in use by a host that we do not know. */
export interface Hold {
  kind: 'offer' | 'lease' | 'declined';
  address: Ipv4;
  mac: Mac;
  /** The machine that had this MAC when the hold began. */
  machine: string | undefined;
  /** By the monotonic clock, so that setting the date neither ends nor prolongs it. */
  endsAt: number;
}

/** The addresses in use, in memory. A hold that has ended is never returned. */
export interface Holds {
  at(address: Ipv4): Hold | undefined;
  /** The offers and leases of a MAC in one subnet. */
  of(mac: Mac, subnet: Subnet): Hold[];
  /** Replaces whatever held the address. */
  put(hold: Hold): void;
  drop(address: Ipv4): void;
  /** Frees the memory of those that have ended, and returns the others. */
  sweep(): Hold[];
  /** The addresses whose lease changed. Whoever writes them to the store clears it. */
  readonly unsaved: Set<Ipv4>;
}

export function newHolds(clock: Clock): Holds {
  const byAddress = new Map<Ipv4, Hold>();
  const byMac = new Map<Mac, Hold[]>();
  const unsaved = new Set<Ipv4>();
  const isLive = (hold: Hold): boolean => hold.endsAt > clock.monotonic();

  function drop(address: Ipv4): void {
    const hold = byAddress.get(address);
    if (!hold) return;
    byAddress.delete(address);
    const others = byMac.get(hold.mac)?.filter((other) => other !== hold) ?? [];
    if (others.length > 0) byMac.set(hold.mac, others);
    else byMac.delete(hold.mac);
    if (hold.kind === 'lease') unsaved.add(address);
  }

  return {
    unsaved,
    drop,
    at(address) {
      const hold = byAddress.get(address);
      return hold && isLive(hold) ? hold : undefined;
    },
    of: (mac, subnet) =>
      byMac.get(mac)?.filter((hold) => isLive(hold) && inSubnet(hold.address, subnet)) ?? [],
    put(hold) {
      drop(hold.address);
      byAddress.set(hold.address, hold);
      if (hold.kind !== 'declined') byMac.set(hold.mac, [...(byMac.get(hold.mac) ?? []), hold]);
      if (hold.kind === 'lease') unsaved.add(hold.address);
    },
    sweep() {
      for (const hold of byAddress.values()) if (!isLive(hold)) drop(hold.address);
      return [...byAddress.values()];
    },
  };
}
