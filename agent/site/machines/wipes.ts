import { machineEntries, type RawSpec } from '../../api/spec.ts';
import type { Store } from '../store/store.ts';
import { isPending, recordOf } from './records.ts';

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
    const installed = entry.installed || store.nodes.get(machine) !== undefined;
    if (spec.suspend || !isPending({ ...entry, installed }, record)) return [];
    return [{ machine, why: record ? 'reinstall' : 'install' }];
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
