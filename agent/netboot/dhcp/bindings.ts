import type { Clock } from '../../lib/clock.ts';
import { inSubnet, type Ipv4, type Subnet } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';

/** Why an address is not free. `declined`: the client found it in use by a host that we do not know. */
export interface Binding {
  kind: 'offer' | 'lease' | 'declined';
  address: Ipv4;
  mac: Mac;
  /** The machine that had this MAC when the binding began. */
  machine: string | undefined;
  /** By the monotonic clock, so that setting the date neither ends nor prolongs it. */
  endsAt: number;
}

/** The addresses in use, in memory. A binding that has ended is never returned. */
export interface Bindings {
  at(address: Ipv4): Binding | undefined;
  /** The offers and leases of a MAC in one subnet. */
  of(mac: Mac, subnet: Subnet): Binding[];
  /** Replaces whatever held the address. */
  put(binding: Binding): void;
  drop(address: Ipv4): void;
  /** Frees the memory of those that have ended, and returns the others. */
  sweep(): Binding[];
  /** The addresses whose lease changed. Whoever writes them to the store clears it. */
  readonly unsaved: Set<Ipv4>;
}

export function newBindings(clock: Clock): Bindings {
  const byAddress = new Map<Ipv4, Binding>();
  const byMac = new Map<Mac, Binding[]>();
  const unsaved = new Set<Ipv4>();
  const isLive = (binding: Binding): boolean => binding.endsAt > clock.monotonic();

  function drop(address: Ipv4): void {
    const binding = byAddress.get(address);
    if (!binding) return;
    byAddress.delete(address);
    const others = byMac.get(binding.mac)?.filter((other) => other !== binding) ?? [];
    if (others.length > 0) byMac.set(binding.mac, others);
    else byMac.delete(binding.mac);
    if (binding.kind === 'lease') unsaved.add(address);
  }

  return {
    unsaved,
    drop,
    at(address) {
      const binding = byAddress.get(address);
      return binding && isLive(binding) ? binding : undefined;
    },
    of: (mac, subnet) =>
      byMac.get(mac)?.filter((binding) => isLive(binding) && inSubnet(binding.address, subnet)) ?? [],
    put(binding) {
      drop(binding.address);
      byAddress.set(binding.address, binding);
      if (binding.kind !== 'declined') byMac.set(binding.mac, [...(byMac.get(binding.mac) ?? []), binding]);
      if (binding.kind === 'lease') unsaved.add(binding.address);
    },
    sweep() {
      for (const binding of byAddress.values()) if (!isLive(binding)) drop(binding.address);
      return [...byAddress.values()];
    },
  };
}
