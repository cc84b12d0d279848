/** The machines that a PXE lists, and no plan serves yet. */
import type { MachineSpec, MachineStatus } from '../../api/machine.ts';
import { entriesNamed, type MachineIndex } from '../boxes/machine-index.ts';
import type { Site } from '../site.ts';
import { recordsStatus, type RecordsStatus as Records } from './machine.ts';

type Source = Pick<Site, 'machines' | 'store'>;

export interface UnservedMachine {
  name: string;
  spec: Pick<MachineSpec, 'macs' | 'address'> & { pxe: string };
  status: MachineStatus;
}

/** The entries of a name may be for different boxes, and each of those may be the one with the record or the order. */
export function recordsOfName({ machines, store }: Source, name: string, served: Records = {}): Records {
  const found = [served, ...entriesNamed(machines.index(), name).map((entry) => recordsStatus(store, entry))];
  return {
    install: found.find(({ install }) => install)?.install,
    box: found.find(({ box }) => box)?.box,
    order: found.find(({ order }) => order)?.order,
  };
}

export function unservedMachine(source: Source, name: string): UnservedMachine | undefined {
  const index = source.machines.index();
  const [entry] = entriesNamed(index, name);
  if (!entry) return undefined;
  const { pxe, macs, address } = entry;
  const records = recordsOfName(source, name);
  const status: MachineStatus = {
    phase: records.order ? 'Pending' : (records.install?.phase ?? 'Pending'),
    waiting: index.listed.has(name)
      ? `it is listed, and is not served until PXE ${pxe} and its image are ready`
      : 'it is not served, since its entry is in conflict: see "pxelet get conflicts"',
    hardware: source.store.hardware.of(macs),
    ...records,
  };
  return { name, spec: { pxe, macs, address }, status };
}

const unservedNames = ({ listed, disputed, byName }: MachineIndex): string[] =>
  [...new Set([...listed.keys(), ...disputed.map(({ name }) => name)])].filter((name) => !byName.has(name));

export const unservedMachines = (source: Source): UnservedMachine[] =>
  unservedNames(source.machines.index()).flatMap((name) => unservedMachine(source, name) ?? []);
