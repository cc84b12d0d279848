/** The little that the controller keeps of what sites report. A site writes these, so all of it is bounded. */
import { FLEET_LIMITS } from '../api/fleet.ts';
import { LIMITS } from '../api/limits.ts';
import type { MachineSpec, MachineStatus } from '../api/machine.ts';
import type { PxeStatus } from '../api/status.ts';
import type { KubeObject } from '../api/object.ts';

export type MachineCounts = PxeStatus['machines'];

export interface PxeReport {
  site: string;
  name: string;
  machines: MachineCounts;
  wanted?: string;
  cached?: string;
  conflict?: string;
  failure?: string;
}

export interface MachineReport {
  site: string;
  name: string;
  /** A discovered machine has none. */
  pxe?: string;
  macs: string[];
  installedImage?: string;
  failure?: string;
}

/** A PXE that is not ready for one of these reasons is on its way, and needs nobody. */
const PASSING = ['Planning', 'AssetsPending', 'Deleting'];
const ID_LENGTH = 64;

const clip = (text: string | undefined, length: number = FLEET_LIMITS.messageLength): string | undefined =>
  text?.slice(0, length).replace(/\p{Surrogate}/gu, '');

export function countMachines(count: (phase: keyof MachineCounts) => number): MachineCounts {
  const phases = ['total', 'pending', 'installing', 'installed', 'failed', 'ready', 'booted'] as const;
  return Object.fromEntries(phases.map((phase) => [phase, count(phase)])) as MachineCounts;
}

export function pxeReport({ metadata, status }: KubeObject): PxeReport {
  const { conditions = [], machines, image } = (status ?? {}) as Partial<PxeStatus>;
  const unmet = conditions.filter((condition) => condition.status === 'False');
  const failure = unmet.find(({ type, reason }) =>
    type === 'Ready' ? !PASSING.includes(reason) : ['Failed', 'Refused'].includes(reason),
  );
  return {
    site: metadata.namespace ?? '',
    name: metadata.name,
    machines: countMachines((phase) => Math.min(LIMITS.machinesPerPxe, Math.max(0, machines?.[phase] ?? 0))),
    wanted: clip(image?.wanted, ID_LENGTH),
    cached: clip(image?.cached, ID_LENGTH),
    conflict: clip(unmet.find(({ reason }) => reason === 'Conflict')?.message),
    failure: clip(failure?.message),
  };
}

export function machineReport({ metadata, spec, status }: KubeObject): MachineReport {
  const { pxe, macs = [] } = (spec ?? {}) as Partial<MachineSpec>;
  const { phase, stall, install } = (status ?? {}) as Partial<MachineStatus>;
  const failure =
    phase === 'Failed' ? `failed: ${install?.reason ?? 'no reason given'}` : stall && `stalled: ${stall}`;
  return {
    site: metadata.namespace ?? '',
    name: metadata.name,
    pxe,
    macs: macs.map((mac) => mac.toLowerCase()),
    installedImage: phase === 'Installed' || phase === 'Ready' ? clip(install?.image, ID_LENGTH) : undefined,
    failure: clip(failure && `${metadata.name} ${failure}`),
  };
}
