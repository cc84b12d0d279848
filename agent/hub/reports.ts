/** What the hub keeps of a site's PXE and of its PXEMachines. Sites write these objects, so every part has a size limit. */
import { FLEET_LIMITS } from '../api/fleet.ts';
import { LIMITS } from '../api/limits.ts';
import {
  healthOf,
  type MachineCondition,
  type MachineSpec,
  type MachineStatus,
  type RestartStatus,
  type SystemRef,
  spentUpgrade,
  upToDateOf,
  WARNINGS,
  WILL_BE_WIPED,
} from '../api/machine.ts';
import type { KubeObject } from '../api/object.ts';
import { type RawSpec, secretNames, upgradeCounter } from '../api/spec.ts';
import type { Condition, PxeStatus } from '../api/status.ts';
import { failureOf, type Standing, standingOf, troubleOf } from '../api/verdict.ts';
import { type MarkReport, markReport } from './rollout/mark.ts';
import type { HasSystems } from './systems.ts';

type MachineCounts = PxeStatus['machines'];

export interface PxeReport {
  site: string;
  name: string;
  machines: MachineCounts;
  wanted?: string;
  cached?: string;
  /** The conditions that do not hold. */
  conditions: Condition[];
  conflict?: string;
  failure?: string;
  /** The condition Ready, unless it is true. */
  unready?: { reason: string; message: string };
  /** Its assets are being downloaded or copied, or wait for the download window. */
  isFetching: boolean;
  /** What the first waiting machine waits for. */
  waiting?: string;
  isWindowClosed: boolean;
  secrets: string[];
  /** Its machines get the node service, as those of `spec.image` do. */
  hasNodeService: boolean;
  upgrade: number;
  deleting: boolean;
  rollout?: MarkReport;
}

export interface MachineReport extends HasSystems, Standing {
  site: string;
  name: string;
  /** A discovered machine has none. */
  pxe?: string;
  macs: string[];
  address?: string;
  serial?: string;
  /** The image that its PXE serves. */
  image?: string;
  installedImage?: string;
  /** The image of its last install, even if that has not ended or has failed. */
  writtenImage?: string;
  /** The highest value of `upgrade` that its box has met. */
  upgrade: number;
  /** The condition UpToDate. */
  upToDate?: Pick<MachineCondition, 'status' | 'reason'>;
  /** `upgrade` works on it in place. */
  keepsData: boolean;
  /** It stages a system, or is out of service for its trial. */
  isUpgrading: boolean;
  /** An install is asked for and has not begun, or an upgrade in place is not done. */
  ordered: boolean;
  halted: boolean;
  /** The upgrade in place that is asked of it has failed. */
  hasFailedUpgrade: boolean;
  health: MachineCondition['status'];
  /** Healthy is unknown only because the agent cannot see its Node. */
  isNodeHidden: boolean;
  /** It is being drained, restarted or installed, or has yet to come back from that. Staging does not count. */
  isBusy: boolean;
  isWindowClosed: boolean;
  armed: boolean;
  /** That it will be wiped, how far its upgrade is, or why it waits. */
  request?: string;
  failure?: string;
}

const ID_LENGTH = 64;

export const clip = (
  text: string | undefined,
  length: number = FLEET_LIMITS.messageLength,
): string | undefined => text?.slice(0, length).replace(/\p{Surrogate}/gu, '');

export function countMachines(count: (phase: keyof MachineCounts) => number): MachineCounts {
  const phases = ['total', 'pending', 'installing', 'installed', 'failed', 'ready', 'booted'] as const;
  const counts = Object.fromEntries(phases.map((phase) => [phase, count(phase)])) as MachineCounts;
  const optional = ['unhealthy', 'halted', 'upToDate', 'outOfDate', 'foundInstalled', 'requested'] as const;
  for (const key of optional) if (count(key)) counts[key] = count(key);
  return counts;
}

export function pxeReport(pxe: KubeObject): PxeReport {
  const { metadata, spec = {}, status } = pxe;
  const reported = (status ?? {}) as Partial<PxeStatus>;
  const { conditions = [], machines, image, assets = [], waiting = [] } = reported;
  const unmet = conditions.filter((condition) => condition.status === 'False');
  const failure = failureOf(conditions);
  const unready = unmet.find(({ type }) => type === 'Ready');
  return {
    site: metadata.namespace ?? '',
    name: metadata.name,
    machines: countMachines((phase) => Math.min(LIMITS.machinesPerPxe, Math.max(0, machines?.[phase] ?? 0))),
    wanted: clip(image?.wanted, ID_LENGTH),
    cached: clip(image?.cached, ID_LENGTH),
    conditions: unmet.map(({ type, status, reason, message }) => ({
      type,
      status,
      reason: clip(reason, ID_LENGTH) ?? '',
      message: clip(message) ?? '',
    })),
    conflict: clip(unmet.find(({ reason }) => reason === 'Conflict')?.message),
    failure: clip(failure?.message),
    unready: unready && { reason: unready.reason, message: clip(unready.message) ?? '' },
    isFetching: assets.length > 0 && assets.every(({ state }) => state !== 'failed'),
    waiting: clip(waiting[0] && `${waiting[0].machine} waits: ${waiting[0].message}`),
    isWindowClosed: waiting.some(({ rule }) => rule === 'Window'),
    secrets: secretNames(spec as RawSpec),
    hasNodeService: (spec as RawSpec).image !== undefined,
    upgrade: upgradeCounter(spec as RawSpec),
    deleting: metadata.deletionTimestamp !== undefined,
    rollout: markReport(pxe),
  };
}

const TROUBLES = { Failed: 'failed', Stalled: 'stalled', Halted: 'is halted', Unhealthy: 'is unhealthy' };

const UPGRADE_STEPS: Partial<Record<RestartStatus['step'], string>> = {
  stage: 'writes its new system into its spare slot',
  trial: 'tries its new system',
};

const clipRef = (system: SystemRef | undefined): SystemRef | undefined =>
  system && { id: clip(system.id, ID_LENGTH) ?? '', image: clip(system.image, ID_LENGTH) ?? '' };

export function machineReport({ metadata, spec, status }: KubeObject): MachineReport {
  const { pxe, image, address, macs = [] } = (spec ?? {}) as Partial<MachineSpec>;
  const said = (status ?? {}) as Partial<MachineStatus>;
  const { phase, install, waiting, armed = false, holds = [], system, restart, halted } = said;
  const upToDate = upToDateOf(said);
  const trouble = troubleOf(said);
  const hasFailedUpgrade = halted !== undefined && halted === install?.failed?.reason;
  const verb = trouble && (hasFailedUpgrade ? 'failed its upgrade' : TROUBLES[trouble.state]);
  const step = restart?.cause === 'Upgrade' ? restart.step : undefined;
  const standing = standingOf(said);
  return {
    ...standing,
    site: metadata.namespace ?? '',
    name: metadata.name,
    pxe,
    macs: macs.map((mac) => mac.toLowerCase()),
    address: clip(address, ID_LENGTH),
    serial: clip(said.hardware?.serial, ID_LENGTH),
    installedImage: phase === 'Installed' || phase === 'Ready' ? clip(install?.image, ID_LENGTH) : undefined,
    writtenImage: clip(install?.image, ID_LENGTH),
    upgrade: spentUpgrade(install),
    upToDate: upToDate && { status: upToDate.status, reason: clip(upToDate.reason, ID_LENGTH) ?? '' },
    systems: system && {
      current: clipRef(system.current),
      wanted: clipRef(system.wanted),
      previous: clipRef(system.previous),
    },
    // A failed install may have left nothing to keep.
    keepsData: system?.layout === 'AB' && install?.phase !== 'Failed',
    isUpgrading: step !== undefined,
    image: clip(image, ID_LENGTH),
    ordered: said.order !== undefined,
    halted: 'halted' in said,
    hasFailedUpgrade,
    health: healthOf(said)?.status ?? 'Unknown',
    isNodeHidden: healthOf(said)?.reason === 'NodeNotVisible',
    isBusy: (restart !== undefined && restart.step !== 'stage') || phase === 'Installing',
    isWindowClosed: holds.some(({ rule }) => rule === 'Window'),
    armed,
    request: armed ? WILL_BE_WIPED : ((step && UPGRADE_STEPS[step]) ?? clip(waiting && `waits: ${waiting}`)),
    phase,
    cause: clip(standing.cause),
    waitsFor: clip(standing.waitsFor),
    warnings: standing.warnings
      ?.slice(0, WARNINGS.length)
      .map(({ about, message }) => ({ about, message: clip(message) ?? '' })),
    failure: clip(trouble && `${metadata.name} ${verb}: ${trouble.cause}`),
  };
}

export interface Reports {
  pxes: PxeReport[];
  machines: MachineReport[];
  isConnected: (site: string) => boolean;
}
