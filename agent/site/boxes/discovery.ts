import { isDeepStrictEqual as same } from 'node:util';
import type { PendingAdoption } from '../../api/adoption.ts';
import { LIMITS } from '../../api/limits.ts';
import type { Clock } from '../../lib/clock.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Discovered, DiscoveredStore } from '../store/discovered.ts';

/** The machines that asked to boot and are in no PXE. When the list is full, the least recently seen is dropped. */
export interface Discovery {
  /** Returns whether the machine is new. */
  saw(client: Pick<Discovered, 'mac' | 'uuid' | 'arch' | 'firmware'>, interfaceName: string): boolean;
  /** Notes the adoption that it waits for in the installer, or that it waits for none. */
  awaits(mac: Mac, adoption: PendingAdoption | undefined): void;
  /** The most recently seen first. */
  list(): Discovered[];
  get: (mac: Mac) => Discovered | undefined;
  remove(isKnown: (mac: Mac) => boolean): void;
  /** Returns whether there was anything to write. */
  flush(): boolean;
}

/** A box that finds nothing to boot asks for ever, and must not wear out the flash. */
export const LAST_SEEN_STEP_MS = 3_600_000;

export function createDiscovery(store: DiscoveredStore, clock: Clock): Discovery {
  const machines = new Map(store.list().map((machine) => [machine.mac, machine]));
  const written = new Map(machines);
  let changed = false;
  const hourOf = (machine: Discovered | undefined): number =>
    Math.floor((machine?.lastSeen ?? NaN) / LAST_SEEN_STEP_MS);
  const isUnwritten = (machine: Discovered, old = written.get(machine.mac)): boolean =>
    hourOf(old) !== hourOf(machine) || !same(old?.adoption, machine.adoption);

  return {
    saw({ mac, uuid, arch, firmware }, interfaceName) {
      const now = Math.round(clock.now());
      const old = machines.get(mac);
      const machine = {
        mac,
        uuid: uuid ?? old?.uuid,
        arch,
        firmware,
        interface: interfaceName,
        firstSeen: old?.firstSeen ?? now,
        lastSeen: now,
        ...(old?.adoption && { adoption: old.adoption }),
      };
      machines.delete(mac);
      machines.set(mac, machine);
      const [oldest] = machines.keys();
      if (oldest && machines.size > LIMITS.discoveredMachines) machines.delete(oldest);
      changed ||= hourOf(old) !== hourOf(machine);
      return !old;
    },
    awaits(mac, adoption) {
      const old = machines.get(mac);
      if (!old || !(adoption ?? old.adoption)) return;
      const machine = { ...old, adoption, lastSeen: Math.round(clock.now()) };
      machines.set(mac, machine);
      changed ||= isUnwritten(machine);
    },
    list: () => [...machines.values()].reverse(),
    get: (mac) => machines.get(mac),
    remove(isKnown) {
      for (const mac of machines.keys()) if (isKnown(mac)) changed = machines.delete(mac);
    },
    flush() {
      if (!changed) return false;
      const seen = [...machines.values()].filter((machine) => isUnwritten(machine));
      const gone = [...written.keys()].filter((mac) => !machines.has(mac));
      store.update(seen, gone);
      for (const mac of gone) written.delete(mac);
      for (const machine of seen) written.set(machine.mac, machine);
      changed = false;
      return true;
    },
  };
}
