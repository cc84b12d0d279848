/** The state of a site whose PXE already holds the rollout's revision, from the site's own reports. */
import { isOlder } from '../../api/compatibility.ts';
import type { AgentReport } from '../../api/lease.ts';
import type { SiteState } from '../../api/rollout.ts';
import type { MachineReport, PxeReport } from '../reports.ts';
import type { SiteVars } from '../site-vars.ts';
import { isRaised, type MarkReport } from './mark.ts';

export interface SiteReport {
  name: string;
  labels: Record<string, string>;
  vars?: SiteVars;
  connected: boolean;
  /** Absent if it has never connected. */
  agent?: AgentReport;
  /** Its PXE of the rollout's name, and that PXE's machines. */
  pxe?: PxeReport;
  machines: MachineReport[];
  /** Why the hub has refused the rollout's last write to that PXE. */
  refusal?: string;
}

export interface Standing {
  state: SiteState;
  message: string;
  /** For a site that is updating: a number that grows with its progress, and whether its time counts against the deadline. */
  progress?: { reached: number; isTimed: boolean };
  /** One of its machines runs the revision's system, and is healthy. */
  isProof?: boolean;
  /** For a site that is waiting: its machines are to be asked for settings alone. */
  isInPlace?: boolean;
  /** For a site that is failing: cancelling its requests would hide the failure. */
  hasFailedUpgrade?: boolean;
}

export const SILENT: Standing = { state: 'silent', message: 'no heartbeat from its agent' };
export const WAITING: Standing = { state: 'waiting', message: '' };
export const DONE: Standing = { state: 'done', message: '' };
export const failing = (message: string): Standing => ({ state: 'failing', message });
export const leftOut = (message: string): Standing => ({ state: 'leftOut', message });
export const tooOld = (feature: string): string =>
  `its agent is too old for ${feature}: upgrade pxelet there`;

const updating = (message: string, reached: number, isTimed = true): Standing => ({
  state: 'updating',
  message,
  progress: { reached, isTimed },
});

/** Whether a machine was installed by a revision that has been taken back from the site. */
export const hasStrays = ({ pxe, machines }: SiteReport): boolean =>
  machines.some(
    ({ writtenImage: image = '' }) => image !== pxe?.cached && pxe?.rollout?.images?.includes(image),
  );

/** Why an upgrade cannot be verified. Without a Node or a node service to wait for, a bad image would wipe every box in turn. */
export function blindSpot({ machines }: SiteReport, hasNodeService: boolean): string | undefined {
  const hidden = hasNodeService ? undefined : machines.find(({ isNodeHidden }) => isNodeHidden);
  return (
    hidden &&
    `its agent cannot see the cluster's Nodes, so it could not check that ${hidden.name} works after an upgrade`
  );
}

/** A machine that any raise of `upgrade` would reinstall. */
export const wouldBeWiped = (
  machines: MachineReport[],
  image: string | undefined,
): MachineReport | undefined =>
  machines.find(({ keepsData, writtenImage = image }) => !keepsData && writtenImage !== image);

/** One counter asks all machines of a PXE, so settings wait until every machine is known, and none would be wiped. */
const takesSettings = (machines: MachineReport[], pxe: PxeReport): boolean =>
  machines.length >= pxe.machines.total &&
  machines.some(({ keepsData }) => keepsData) &&
  !wouldBeWiped(machines, pxe.cached);

/** `waiting` means that its machines have yet to be asked. `isUndone`: the undo that is under way has restored it. */
export function standingOf(site: SiteReport, pxe: PxeReport, mark: MarkReport, isUndone: boolean): Standing {
  const standing = lastReported(site, pxe, mark, isUndone);
  if (site.connected || standing.state === 'leftOut') return standing;
  // A site that fell silent with a machine down is not skipped, because the revision may be the cause.
  const isDown = ({ isBusy, health, phase }: MachineReport): boolean =>
    isBusy || health === 'False' || phase === 'Failed';
  const isLost = mark.raise && !mark.isBehind && site.machines.some(isDown);
  if (!isLost || (standing.state !== 'updating' && standing.state !== 'failing')) return SILENT;
  const progress = standing.progress && { ...standing.progress, isTimed: true };
  return { ...standing, progress, message: `it fell silent while a machine was down: ${standing.message}` };
}

function lastReported(site: SiteReport, pxe: PxeReport, mark: MarkReport, isUndone: boolean): Standing {
  const { machines, agent } = site;
  if (mark.isBehind) return updating('its agent has not read the revision yet', 0);
  // A Secret is synced separately from the PXE, and may arrive a moment later.
  const fault = pxe.conflict ?? (pxe.unready?.reason === 'SecretMissing' ? undefined : pxe.failure);
  if (fault) return failing(fault);
  const altered =
    mark.altered && leftOut(`${mark.altered.field} was changed at the site after the rollout set it`);
  // If the site has set its own image, its health says nothing about the revision.
  if (altered && mark.altered?.isImage && !isUndone) return altered;
  if (pxe.unready || !pxe.cached)
    return updating(pxe.unready?.message ?? 'its image is not on site', 1, !pxe.isFetching);

  const isRestored = isUndone && (mark.undone?.image ?? pxe.cached) === pxe.cached;
  if (isRestored && !isRaised(mark) && hasStrays(site)) return WAITING;
  const bringsSystem = mark.upgrades === true && !mark.altered?.isImage;
  // An undo also takes back what an upgrade has delivered.
  // New settings may fix a machine, so they are sent before it counts as failed.
  const delivers = bringsSystem ? mark.asked : isRestored && Boolean(mark.images?.length);
  if (delivers && mark.owesSettings && takesSettings(machines, pxe)) return { ...WAITING, isInPlace: true };
  // A report that names another image is from before the revision, and a machine with an order is yet to get it.
  const settled = machines.filter(({ image, ordered }) => image === pxe.cached && !ordered);
  const broken =
    machines.find(({ halted }) => halted && pxe.machines.halted) ??
    settled.find(({ health }) => health === 'False');
  if (broken)
    return {
      ...failing(broken.failure ?? `${broken.name} is unhealthy`),
      hasFailedUpgrade: broken.hasFailedUpgrade,
    };

  const upgrades =
    bringsSystem ||
    (mark.raise !== undefined && !mark.raise.carried) ||
    Boolean(delivers && mark.owesSettings);
  if (upgrades && agent && isOlder(agent)) return leftOut(tooOld('spec.upgrade'));
  const blind = upgrades && blindSpot(site, pxe.hasNodeService);
  if (blind) return leftOut(blind);
  if (upgrades && !mark.asked) return WAITING;
  const standing = byMachines(pxe, machines, new Set(settled), upgrades, isRaised(mark));
  return altered && standing.state !== 'updating' ? altered : standing;
}

/** Why the rollout does not bring a machine up to date, if it is not. `atRisk` is one that a raise would wipe. */
function whyUnreached(
  { name, upToDate, keepsData }: MachineReport,
  atRisk?: MachineReport,
): string | undefined {
  const remedy = !keepsData
    ? '"pxelet upgrade" wipes and reinstalls it'
    : `"pxelet upgrade" upgrades it in place${atRisk ? `, but wipes ${atRisk.name}, which has another image` : ''}`;
  switch (upToDate?.reason) {
    case 'OtherImage':
      return `${name} has another image, and this revision does not change the image: ${remedy}`;
    case 'OtherSettings':
      return keepsData
        ? `${name} has other files, keys or k3s settings: ${remedy}`
        : `${name} has other files, keys or k3s settings, which only "pxelet reinstall" delivers to a Plain disk`;
    case 'FoundInstalled':
      return `${name} was not installed by pxelet, so only "pxelet reinstall" reaches it`;
    default:
      return undefined;
  }
}

/** The counts are written together with the PXE's conditions. The machines' own reports come seconds later. */
function byMachines(
  pxe: PxeReport,
  machines: MachineReport[],
  settled: Set<MachineReport>,
  upgrades: boolean,
  wasRaised: boolean,
): Standing {
  const { total, upToDate = 0, outOfDate = 0, foundInstalled = 0, requested = 0, booted } = pxe.machines;
  const isTimed = !pxe.isWindowClosed && !machines.some(({ isWindowClosed }) => isWindowClosed);
  const reached = 2 + upToDate + booted;
  const onItsWay = (message: string): Standing => updating(pxe.waiting ?? message, reached, isTimed);
  const upgrading = machines.filter(({ isUpgrading }) => isUpgrading);
  const busy = upgrading.find(({ isBusy }) => isBusy) ?? upgrading[0];
  if (busy) return updating(`${busy.name} ${busy.request ?? 'is being upgraded in place'}`, reached, isTimed);
  const isThere = (machine: MachineReport): boolean =>
    settled.has(machine) &&
    (machine.health === 'True' || machine.isNodeHidden) &&
    !(upgrades && (machine.isBusy || (wasRaised && machine.upToDate?.reason === 'OtherImage')));
  const behind = machines.find((machine) => !isThere(machine));
  if (behind) return onItsWay(`${behind.name} ${behind.request ?? 'is not healthy on the revision yet'}`);
  if (machines.length < total) return onItsWay('its agent has not reported its machines yet');
  if (!upgrades) return DONE;

  const atRisk = wouldBeWiped(machines, pxe.cached);
  const unreached = machines.flatMap((machine) => whyUnreached(machine, atRisk) ?? []);
  if (
    requested > 0 ||
    unreached.length !== outOfDate + foundInstalled ||
    upToDate + booted + unreached.length < total
  )
    return onItsWay('not all of its machines are back in service');
  const isProof = machines.some(
    (machine) => machine.upToDate?.status === 'True' && machine.health === 'True',
  );
  const [first] = unreached;
  if (!first) return { ...DONE, isProof };
  const others = unreached.length > 1 ? ` (${unreached.length} machines are affected)` : '';
  return { state: 'outOfDate', message: first + others, isProof };
}
