/** What a counter's value means for a box: whether it is used up, is in effect, or asks for something more. */
import { spentUpgrade } from '../../api/machine.ts';
import type { MachineEntry } from '../../api/spec.ts';
import { hasImage, hasSlots, hasSystem } from '../boxes/health.ts';
import { boxOf, formerBoxes } from '../boxes/identity.ts';
import type { ActiveMachine, Listed } from '../boxes/machine-index.ts';
import { wantedSystem } from '../plan/settings.ts';
import type { Box, Ledger, RestartRequest, UpgradeRequest, WipeRequest } from '../store/ledger.ts';
import { isWipe } from './requests.ts';

export type Counted = Pick<MachineEntry, 'name' | 'macs' | 'reinstall'>;

/** The highest value of `reinstall` that asks nothing more of a box. */
export const usedUp = ({ system, declined = -1 }: Box): number => Math.max(system?.reinstall ?? -1, declined);

export const worksInPlace = ({ system }: Box, entry: Listed): boolean =>
  hasSlots(system) && entry.usesInstaller;

/** Whether `upgrade` has nothing to bring the box. In place, it also delivers files, keys and config. */
export function isUpgraded(box: Box, { planned, ...entry }: Listed): boolean {
  if (!planned) return false;
  return worksInPlace(box, entry)
    ? !box.system?.slots?.trial && hasSystem(box.system, wantedSystem(planned.plan, planned.machine))
    : hasImage(box.system, planned.plan.assets);
}

/** Whether this value of `upgrade` still stands, and the box has its system. */
export const hasUpgrade = (box: Box, entry: Listed, asked: number): boolean =>
  entry.upgrade >= asked && isUpgraded(box, entry);

/** The lowest value of each counter that asks for something more. */
export function nextCounters(
  ledger: Ledger,
  entry: MachineEntry,
): Record<'reinstall' | 'upgrade' | 'restart', number> {
  const box = boxOf(ledger, entry);
  const asked = ledger.requests.with(entry.name).flatMap((open) => (isWipe(open) ? open.reinstall : []));
  const used = [box ?? [], formerBoxes(ledger, entry.name)].flat().map(usedUp);
  return {
    reinstall: Math.max(entry.reinstall, ...asked, ...used) + 1,
    upgrade: spentUpgrade(box?.system) + 1,
    restart: Math.max(entry.restart, box?.restarted ?? 0) + 1,
  };
}

/** The value of `reinstall` that the machine was last installed at. */
export const spentCounter = (ledger: Ledger, entry: Counted): number | undefined =>
  (boxOf(ledger, entry)?.system ?? formerBoxes(ledger, entry.name)[0]?.system)?.reinstall;

/** Whether an entry would ask a store that has never seen it for an install. */
export function asksForInstall(ledger: Ledger, entry: MachineEntry): boolean {
  const spent = spentCounter(ledger, entry);
  return spent === undefined ? !entry.installed : entry.reinstall > spent;
}

/** Whether the plan that is served, and not only a newer revision, asks for this. */
export const isInEffect = (
  { reinstall, plan }: ActiveMachine,
  request: WipeRequest | UpgradeRequest,
): boolean =>
  (request.kind === 'Upgrade' || reinstall >= request.reinstall) &&
  plan.spec.upgrade >= (request.upgrade ?? 0);

/** Whether the counter that asked for an install has been lowered since that began. */
export const isTakenBack = ({ reinstall }: ActiveMachine, asked: number): boolean => reinstall < asked;

/** The value of `restart` that a restart needs. One that renews certificates needs none. */
export const counterOf = ({ restart, renews }: RestartRequest): number =>
  renews === undefined ? restart : 0;

export const asksForRestart = ({ entry }: Box, asked: number): boolean => (entry?.restart ?? 0) >= asked;

/** Why an entry that looks like a request has none. */
export function whyUnasked(
  { machine, plan, reinstall, installed }: ActiveMachine,
  box: Box,
): string | undefined {
  const { system, entry } = box;
  const remedy = `"pxelet reinstall ${machine.name}" wipes it`;
  if (!system && box.declined !== undefined && !installed)
    return `its install is on another box than the one that its entry names now: ${remedy}, and "installed: true" says that it runs`;
  if (system ? reinstall > system.reinstall : !installed)
    return `nobody has asked for an install of the box that its entry names now: ${remedy}`;
  if (entry?.inVain?.includes('reinstall'))
    return `reinstall is ${reinstall}, and must exceed ${usedUp(box)} to install it again`;
  const { upgrade } = plan.spec;
  if (upgrade > 0 && upgrade < (system?.upgrade ?? 0) && !hasImage(system, plan.assets))
    return `upgrade is ${upgrade}, and must exceed ${system?.upgrade} to give it this image`;
  return undefined;
}

export const whyNotRestarted = ({ entry, restarted }: Box): string | undefined =>
  entry?.inVain?.includes('restart')
    ? `restart is ${entry.restart}, and must exceed ${restarted} to restart it again`
    : undefined;
