/** The addresses in use, in memory. */
import type { Clock } from '../../lib/clock.ts';
import { inSubnet, type Ipv4, type Subnet } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';

/** Why an address is not free. `declined`: the client found it in use by an unknown host. */
export interface Binding {
  kind: 'offer' | 'lease' | 'declined';
  address: Ipv4;
  mac: Mac;
  /** The machine that had this MAC when the binding began. */
  machine: string | undefined;
  /** By the monotonic clock, so that setting the date neither ends nor prolongs it. */
  endsAt: number;
  /** Of an ended lease that now names NOBODY: the client that had it. It is not stored. */
  formerMac?: Mac;
}

/** The MAC of an ended lease that only blocks its address, and gives no client a right to it. */
export const NOBODY = '00:00:00:00:00:00' as Mac;

export interface Bindings {
  /** The binding of an address, unless it has ended. */
  at(address: Ipv4): Binding | undefined;
  /** The offers and leases of a MAC in one subnet that have not ended. */
  of(mac: Mac, subnet: Subnet): Binding[];
  /** Under failover: an ended lease, which an agent that is away may have renewed or may still honour. */
  endedAt(address: Ipv4): Binding | undefined;
  endedOf(mac: Mac, subnet: Subnet): Binding[];
  /** Replaces whatever held the address. */
  put(binding: Binding): void;
  end(address: Ipv4): void;
  /** Frees the addresses whose binding has ended, and returns the other bindings. */
  sweep(): Binding[];
  /** The addresses whose row in the store is out of date. Whoever writes them clears it. */
  readonly unsaved: Set<Ipv4>;
}

/** `allInStep` is given under failover: whether every agent of the site is following this one's store. */
export function newBindings(clock: Clock, allInStep?: () => boolean): Bindings {
  const byAddress = new Map<Ipv4, Binding>();
  const byMac = new Map<Mac, Binding[]>();
  const unsaved = new Set<Ipv4>();
  const isLive = (binding: Binding): boolean => binding.endsAt > clock.monotonic();
  const isKept = (binding: Binding): boolean => !!allInStep && binding.kind !== 'offer' && !isLive(binding);
  const isStored = ({ kind }: Binding): boolean => kind === 'lease' || !!allInStep;
  const inSubnetOf = (mac: Mac, subnet: Subnet): Binding[] =>
    byMac.get(mac)?.filter(({ address }) => inSubnet(address, subnet)) ?? [];

  function drop(address: Ipv4): void {
    const binding = byAddress.get(address);
    if (!binding) return;
    byAddress.delete(address);
    const others = byMac.get(binding.mac)?.filter((other) => other !== binding) ?? [];
    if (others.length > 0) byMac.set(binding.mac, others);
    else byMac.delete(binding.mac);
    if (isStored(binding)) unsaved.add(address);
  }

  function put(binding: Binding): void {
    const { kind, address, mac } = binding;
    // An offer's row names no MAC, so a repeated offer changes nothing in the store.
    const isSaved = kind === 'offer' && byAddress.get(address)?.kind === 'offer' && !unsaved.has(address);
    drop(address);
    byAddress.set(address, binding);
    if (kind !== 'declined' && mac !== NOBODY) byMac.set(mac, [...(byMac.get(mac) ?? []), binding]);
    if (isSaved) unsaved.delete(address);
    else if (isStored(binding)) unsaved.add(address);
  }

  /** It takes two sweeps, so that no other agent honours the lease by the time that its address is free. */
  function forget(binding: Binding): void {
    if (binding.mac === NOBODY) drop(binding.address);
    else {
      const formerMac = binding.kind === 'lease' ? binding.mac : undefined;
      put({ ...binding, mac: NOBODY, machine: undefined, formerMac });
    }
  }

  return {
    unsaved,
    put,
    at(address) {
      const binding = byAddress.get(address);
      return binding && isLive(binding) ? binding : undefined;
    },
    endedAt(address) {
      const binding = byAddress.get(address);
      return binding && isKept(binding) ? binding : undefined;
    },
    of: (mac, subnet) => inSubnetOf(mac, subnet).filter(isLive),
    endedOf: (mac, subnet) => inSubnetOf(mac, subnet).filter(isKept),
    end(address) {
      const binding = byAddress.get(address);
      if (allInStep && binding?.kind === 'lease') put({ ...binding, endsAt: clock.monotonic() });
      else drop(address);
    },
    sweep() {
      const mayForget = allInStep?.();
      for (const binding of [...byAddress.values()].filter((one) => !isLive(one))) {
        if (!isKept(binding)) drop(binding.address);
        else if (mayForget) forget(binding);
      }
      return [...byAddress.values()].filter(isLive);
    },
  };
}
