import { machineEntries, type RawSpec } from '../api/spec.ts';
import { recordOf } from './machines/records.ts';
import type { Store } from './store/store.ts';

export interface Wipe {
  machine: string;
  /** `netboot`: an installed machine will boot the image every time, and the image may be an installer. */
  why: 'install' | 'reinstall' | 'netboot';
}

function wipesOf(store: Store, spec: RawSpec): Wipe[] {
  return machineEntries(spec).flatMap((entry): Wipe[] => {
    const machine = entry.name;
    const record = recordOf(store.installs, entry);
    if (spec.policy === 'Always') return record ? [{ machine, why: 'netboot' }] : [];
    if (spec.suspend) return [];
    if (record) return entry.reinstall > record.reinstall ? [{ machine, why: 'reinstall' }] : [];
    return entry.installed || store.nodes.get(machine) ? [] : [{ machine, why: 'install' }];
  });
}

/** The disks that a change will wipe, and that would have been spared without it. */
export function newWipes(store: Store, before: RawSpec | undefined, after: RawSpec): Wipe[] {
  const keys = (spec: RawSpec): Map<string, Wipe> => {
    const macs = new Map(machineEntries(spec).map(({ name, macs }) => [name, macs]));
    return new Map(
      wipesOf(store, spec).map((wipe) => [JSON.stringify([wipe, macs.get(wipe.machine)]), wipe]),
    );
  };
  const known = keys(before ?? {});
  return [...keys(after)].flatMap(([key, wipe]) => (known.has(key) ? [] : wipe));
}
