/** A spec as people wrote it: no defaults, perhaps invalid, perhaps with fields of a later version. */
import { digest } from '../lib/digest.ts';
import { type Mac, parseMac } from '../lib/mac.ts';

export type RawSpec = Record<string, unknown>;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Maps and lists for which empty means the same as absent. */
const CONTAINERS = new Set(['boot', 'ipxe', 'assets', 'files', 'vars', 'install', 'machines', 'k3s']);

/** One spelling for each meaning, so that two specs can be compared. */
export function canonicalSpec(spec: unknown): RawSpec {
  return isRecord(spec) ? tidy(spec) : {};
}

function tidy(fields: RawSpec): RawSpec {
  const entries = Object.entries(fields).map(([key, value]) => [key, tidyField(key, value)] as const);
  return Object.fromEntries(entries.filter(([key, value]) => value != null && !isEmptyContainer(key, value)));
}

function tidyField(key: string, value: unknown): unknown {
  if (Array.isArray(value)) {
    if (key === 'machines') return value.map(canonicalSpec);
    if (key === 'macs') return value.map((mac: unknown) => (typeof mac === 'string' && parseMac(mac)) || mac);
  }
  if (!isRecord(value)) return value;
  // The keys of these maps are the user's, and mean nothing to us. An API server drops a null.
  if (key === 'vars' || key === 'files' || key === 'assets') {
    return Object.fromEntries(Object.entries(value).filter(([, item]) => item != null));
  }
  return tidy(value);
}

function isEmptyContainer(key: string, value: unknown): boolean {
  return CONTAINERS.has(key) && typeof value === 'object' && Object.keys(value ?? {}).length === 0;
}

export function rawMachines(spec: RawSpec): RawSpec[] {
  return Array.isArray(spec.machines) ? spec.machines.filter(isRecord) : [];
}

/** Equal for specs that differ only in the order of their machines. */
export function specDigest(spec: RawSpec): string {
  return digest({
    ...spec,
    machines: Object.fromEntries(rawMachines(spec).map((entry) => [String(entry.name), entry])),
  });
}

/** What can be read of a machine's entry even when the spec around it is invalid. */
export interface MachineEntry {
  name: string;
  macs: Mac[];
  address?: string;
  installed: boolean;
  reinstall: number;
}

const entriesOf = new WeakMap<RawSpec, MachineEntry[]>();

export function machineEntries(spec: RawSpec): MachineEntry[] {
  const entries = entriesOf.get(spec) ?? rawMachines(spec).map(readEntry);
  entriesOf.set(spec, entries);
  return entries;
}

function readEntry({ name, macs, address, installed, reinstall }: RawSpec): MachineEntry {
  return {
    name: String(name),
    macs: Array.isArray(macs) ? macs.flatMap((mac) => parseMac(String(mac)) ?? []) : [],
    address: typeof address === 'string' ? address : undefined,
    installed: installed === true,
    reinstall: typeof reinstall === 'number' ? reinstall : 0,
  };
}
