/** A name, MAC or address that two PXEs claim stays with its present holder until that lets go. */
import type { Machine } from '../api/pxe.ts';
import { type MachineEntry, machineEntries } from '../api/spec.ts';
import type { Store } from './store/store.ts';

type Claimant = Pick<MachineEntry, 'name' | 'macs' | 'address'>;

const claimsOf = ({ name, macs, address }: Claimant): string[] => [
  `the name ${name}`,
  ...macs.map((mac) => `the MAC ${mac}`),
  ...(address ? [`the address ${address}`] : []),
];

export interface Others {
  /** The PXE that holds each claim. */
  holders: Map<string, string>;
  machineCount: number;
}

/** What the other PXEs hold: that which their plans serve, and their newest revisions still list. */
export function heldByOthers(store: Store, pxe: string): Others {
  const others: Others = { holders: new Map(), machineCount: 0 };
  for (const [name, { plan }] of store.plans.current()) {
    if (name === pxe) continue;
    const listed = new Set(machineEntries(store.pxes.get(name)?.spec ?? {}).flatMap(claimsOf));
    for (const claim of plan.spec.machines.flatMap(claimsOf))
      if (listed.has(claim)) others.holders.set(claim, name);
    others.machineCount += plan.spec.machines.length;
  }
  return others;
}

export interface Granted {
  machines: Machine[];
  /** What was refused, in words. */
  clashes: string[];
}

/** A machine whose new entry clashes keeps the entry that it had, if it had one. */
export function grantClaims(wanted: Machine[], previous: readonly Machine[], { holders }: Others): Granted {
  const clashes: string[] = [];
  const taken = (machine: Machine): string | undefined =>
    claimsOf(machine).find((claim) => holders.has(claim));
  const machines = wanted.flatMap((machine) => {
    const claim = taken(machine);
    if (!claim) return machine;
    clashes.push(`spec.machines[${machine.name}]: ${claim} is held by PXE ${holders.get(claim)}`);
    return previous.filter((old) => old.name === machine.name && !taken(old));
  });
  return { machines, clashes };
}
