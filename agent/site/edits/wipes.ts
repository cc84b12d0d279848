/** Tells what an edit would wipe before it is made, by reviewing it on a copy of the ledger. */
import { isDeepStrictEqual as same } from 'node:util';
import { describeDisk } from '../../api/hardware.ts';
import { type DiskHints, diskHints } from '../../api/image.ts';
import { INSTALLERS_CHOICE } from '../../api/machine.ts';
import { assetFields, type Plan } from '../../api/plan.ts';
import { pxeSpec } from '../../api/pxe.ts';
import { machineEntries, type MachineEntry, type RawSpec, upgradeCounter } from '../../api/spec.ts';
import { boxOf, formerBoxes, seatOf } from '../boxes/identity.ts';
import { describeTarget } from '../installer/disks.ts';
import { getField } from '../merge/fields.ts';
import { dataOf, unkeptOf } from '../operations/losses.ts';
import { review } from '../requests/review.ts';
import { upgradeOf, wipeOf } from '../requests/requests.ts';
import { type Ledger, scratchLedger } from '../store/ledger.ts';
import type { Facts } from './facts.ts';

export interface Wipe {
  machine: string;
  /** `netboot`: an installed machine will boot the image every time, and the image may be an installer. */
  why: 'install' | 'reinstall' | 'erase' | 'netboot';
  /** Which disk, in words. Absent if the user's installer picks it, in a box that has not reported its disks. */
  disk?: string;
  /** The data that would be lost. The install waits for `pxelet confirm`. */
  loses?: string[];
}

/** A machine that is upgraded with no wipe. */
export type InPlace = Pick<Wipe, 'machine' | 'loses'>;

type Known = Pick<Facts, 'view' | 'hardwareOf'>;

export function diskOf(
  facts: Pick<Facts, 'hardwareOf'>,
  spec: RawSpec,
  { name, macs }: Pick<MachineEntry, 'name' | 'macs'>,
): string | undefined {
  const disks = facts.hardwareOf(macs)?.disks;
  if (!spec.image)
    return disks?.length ? `${INSTALLERS_CHOICE} from ${disks.map(describeDisk).join('; ')}` : undefined;
  const hintsAt = (...path: string[]): DiskHints | undefined =>
    diskHints.safeParse(getField(spec, path)).data;
  return describeTarget(disks, { ...hintsAt('image', 'disk'), ...hintsAt('machines', name, 'disk') });
}

const wasInstalled = (ledger: Ledger, entry: MachineEntry): boolean =>
  boxOf(ledger, entry)?.system !== undefined || formerBoxes(ledger, entry.name).length > 0;

function lostBy({ view }: Known, { name, macs }: MachineEntry): string[] {
  const active = macs.map((mac) => view.index.byMac.get(mac)).find(Boolean) ?? view.index.byName.get(name);
  return active ? dataOf(view, seatOf(view, { ...active, machine: { ...active.machine, name, macs } })) : [];
}

function describeWipe(facts: Known, spec: RawSpec, entry: MachineEntry): Wipe {
  const [disk, loses] = [diskOf(facts, spec, entry), lostBy(facts, entry)];
  return {
    machine: entry.name,
    why: wasInstalled(facts.view.ledger, entry) ? 'reinstall' : 'install',
    ...(disk && { disk }),
    ...(loses.length > 0 && { loses }),
  };
}

/** What the installs of these machines wipe. The caller knows that they are due. */
export const wipesOfMachines = (facts: Known, spec: RawSpec, names: ReadonlySet<string>): Wipe[] =>
  machineEntries(spec).flatMap((entry) => (names.has(entry.name) ? describeWipe(facts, spec, entry) : []));

/** The entries whose disks will be wiped, by a key that changes with the request. */
function doomed(ledger: Ledger, spec: RawSpec = {}): Map<string, MachineEntry> {
  const keyed = (spec.suspend ? [] : machineEntries(spec)).flatMap((entry): [string, MachineEntry][] => {
    const { name, macs } = entry;
    if (spec.policy === 'Always')
      return wasInstalled(ledger, entry) ? [[`${name} ${macs.join()}`, entry]] : [];
    const box = boxOf(ledger, entry);
    const request = box && wipeOf(ledger, box);
    const isOwn =
      request?.kind === 'Install' && !request.proposed && macs.every((mac) => request.macs.includes(mac));
    return isOwn ? [[`${name} ${request.id}`, entry]] : [];
  });
  return new Map(keyed);
}

const describeAll = (facts: Known, spec: RawSpec, entries: MachineEntry[]): Wipe[] =>
  entries.map((entry) =>
    spec.policy === 'Always' ? { machine: entry.name, why: 'netboot' } : describeWipe(facts, spec, entry),
  );

/** The disks that a PXE's open requests, or its policy, will wipe. */
export const pendingWipes = (facts: Known, spec: RawSpec): Wipe[] =>
  describeAll(facts, spec, [...doomed(facts.view.ledger, spec).values()]);

/** The plan that a spec would get, if it names the files that are served now. Any other counts as a new image. */
function knownPlan({ view }: Known, pxe: string, spec: RawSpec): Plan | undefined {
  const plan = view.index.byPxe.get(pxe)?.[0]?.plan;
  const parsed = upgradeCounter(spec) > 0 ? pxeSpec.safeParse(spec).data : undefined;
  return plan && parsed && same(assetFields(parsed), assetFields(plan.spec))
    ? { ...plan, spec: parsed }
    : undefined;
}

/** A copy of the ledger, as it would be after a change of a PXE. */
function reviewed(facts: Known, pxe: string, after: RawSpec): Ledger {
  const { index, ledger: present } = facts.view;
  const [once, plan] = [after.policy !== 'Always', knownPlan(facts, pxe, after)];
  const planned = new Map(plan?.spec.machines.map((machine) => [machine.name, { plan, machine }]));
  const ofPxe = {
    pxe,
    once,
    mayPresume: once,
    upgrade: upgradeCounter(after),
    usesInstaller: after.image !== undefined,
  };
  const others = [...index.listed.values()].filter((entry) => entry.pxe !== pxe);
  const own = machineEntries(after).map((entry) => ({
    ...entry,
    ...ofPxe,
    planned: planned.get(entry.name),
  }));
  const listed = new Map([...others, ...own].map((entry) => [entry.name, entry]));
  const ledger = scratchLedger(present);
  review(ledger, { listed, disputed: index.disputed }, () => ({ by: 'site', at: '' }), false);
  return ledger;
}

/** The machines that are to be upgraded in place, but for those whose request is in `known` too. */
export function upgradesIn(
  { view }: Known,
  ledger: Ledger,
  spec: RawSpec,
  known: ReadonlySet<string>,
): InPlace[] {
  const parsed = ledger.requests.all().some(({ kind }) => kind === 'Upgrade') && pxeSpec.safeParse(spec).data;
  if (!parsed || parsed.suspend) return [];
  return parsed.machines.flatMap((machine) => {
    const [box, active] = [boxOf(ledger, machine), view.index.byName.get(machine.name)];
    const request = box && upgradeOf(ledger, box);
    if (!request || known.has(request.id)) return [];
    const loses = active
      ? unkeptOf(view, { box, active: { ...active, machine, plan: { ...active.plan, spec: parsed } } })
      : [];
    return { machine: machine.name, ...(loses.length > 0 && { loses }) };
  });
}

export const openRequests = ({ view }: Known): Set<string> =>
  new Set(view.ledger.requests.all().map(({ id }) => id));

/** The disks that a change of a PXE will wipe, and that would have been spared without it, and the upgrades that keep theirs. */
export function previewChange(
  facts: Facts,
  pxe: string,
  after: RawSpec,
): { wipes: Wipe[]; upgrades?: InPlace[] } {
  const ledger = reviewed(facts, pxe, after);
  const known = doomed(facts.view.ledger, facts.pxe(pxe)?.spec);
  const added = [...doomed(ledger, after)].flatMap(([key, entry]) => (known.has(key) ? [] : entry));
  const upgrades = upgradesIn(facts, ledger, after, openRequests(facts));
  return { wipes: describeAll(facts, after, added), ...(upgrades.length > 0 && { upgrades }) };
}
