/** Which install record belongs to which machine, through renames, new MACs and lost stores. */
import { randomUUID } from 'node:crypto';
import type { InstallRecord } from '../../api/machine.ts';
import type { MachineEntry } from '../../api/spec.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Install, InstallStore } from '../store/installs.ts';
import type { NodeStore } from '../store/nodes.ts';
import type { Listed } from './machine-index.ts';

export interface Identity {
  name: string;
  macs: readonly Mac[];
}

const SUCCESS = { Installing: 0, Failed: 0, Installed: 1, Ready: 2 };

/** Positive if `a` has come further than `b`. A record only ever moves forward in this order. */
export function compareRecords(a: InstallRecord, b: InstallRecord): number {
  return (
    a.reinstall - b.reinstall ||
    SUCCESS[a.phase] - SUCCESS[b.phase] ||
    a.attempts - b.attempts ||
    Number(a.phase === 'Failed') - Number(b.phase === 'Failed')
  );
}

/** The furthest of the records that match by name or by any MAC. */
export function recordOf(installs: InstallStore, { name, macs }: Identity): Install | undefined {
  let best = installs.get(name);
  for (const mac of macs) {
    for (const other of installs.withMac(mac)) if (!best || compareRecords(other, best) > 0) best = other;
  }
  return best;
}

export function exportedRecord({ name, seed, grant, ...record }: Install): InstallRecord {
  return record;
}

export const union = <T>(a: readonly T[], b: readonly T[]): T[] => [...new Set([...a, ...b])];

/**
 * Files each listed machine's record under its present name and MACs, so that the next change of
 * either still finds it. Makes a record for a machine that is said, or seen, to run already.
 */
export function followMachines(installs: InstallStore, nodes: NodeStore, listed: readonly Listed[]): void {
  const changed = new Map<string, Install>();
  const holders = new Map(listed.flatMap(({ name, macs }) => macs.map((mac) => [mac, name] as const)));

  for (const entry of listed) {
    const own = installs.get(entry.name);
    const found = recordOf(installs, entry) ?? presume(entry, nodes);
    if (!found) continue;
    // While a reinstall is asked for, new MACs mean new hardware. Otherwise they are the same box's.
    const hardware = isPending(entry, found) || entry.macs.length === 0 ? found.hardware : entry.macs;
    const macs = union(own?.macs ?? [], entry.macs);
    if (found === own && macs.length === own.macs.length && hardware.join() === own.hardware.join()) continue;
    changed.set(entry.name, { ...found, name: entry.name, uid: own?.uid ?? randomUUID(), macs, hardware });
  }

  // A MAC leaves the record of the name that it had before, or the two machines would share one fate.
  for (const [mac, holder] of holders) {
    for (const { name } of installs.withMac(mac)) {
      const old = name === holder ? undefined : (changed.get(name) ?? installs.get(name));
      if (old) changed.set(name, { ...old, macs: old.macs.filter((other) => other !== mac) });
    }
  }
  installs.save([...changed.values()]);
}

function presume(
  { name, macs, installed, reinstall, mayPresume }: Listed,
  nodes: NodeStore,
): Install | undefined {
  if (!mayPresume || !(installed || nodes.get(name))) return undefined;
  return { name, uid: '', macs, hardware: macs, reinstall, phase: 'Installed', attempts: 0 };
}

/** Takes in a peer's records where they have come further than the store's. */
export function mergeRecords(installs: InstallStore, theirs: Map<string, InstallRecord>): void {
  const newer = [...theirs].flatMap(([name, record]): Install[] => {
    const own = installs.get(name);
    if (installs.forgotten(name).includes(record.uid) || (own && compareRecords(record, own) <= 0)) return [];
    // If it is the same install, its tokens still hold. How many attempts are left is no longer certain.
    const same = own?.reinstall === record.reinstall ? own : undefined;
    const grant = same?.grant && { ...same.grant, attempts: 0 };
    return [{ ...record, name, macs: union(record.macs, own?.macs ?? []), seed: same?.seed, grant }];
  });
  installs.save(newer);
}

/** The wipe rule: an install is asked for by a counter above the record's, or by an entry that has no record. */
export function isPending(
  { reinstall, installed }: Pick<MachineEntry, 'reinstall' | 'installed'>,
  record: Install | undefined,
): boolean {
  return record ? reinstall > record.reinstall : !installed;
}
