/**
 * From counters to requests. `review` compares each entry with what its box was last listed as, opens the requests
 * that the change asks for, and ends those that nobody asks for any more. No code outside this folder compares counters.
 */
import type { InstallOrder } from '../../api/machine.ts';
import { contentId, imageId } from '../../api/plan.ts';
import { groupBy, union } from '../../lib/collections.ts';
import { sharesMac } from '../../lib/mac.ts';
import { isRetired } from '../boxes/health.ts';
import { boxOf, formerBoxes, matchEntries, newId } from '../boxes/identity.ts';
import type { Listed, MachineIndex } from '../boxes/machine-index.ts';
import { bindNodes, hostOf } from '../boxes/nodes.ts';
import type { Box, Ledger, Request, SeenEntry, UpgradeRequest, WipeRequest } from '../store/ledger.ts';
import { type Counted, counterOf, isUpgraded, usedUp, worksInPlace } from './counters.ts';
import {
  type Asker,
  boxFor,
  endRequest,
  isRetirement,
  isUpgrade,
  isWipe,
  openUpgrade,
  openWipe,
  restartOf,
  wipeOf,
} from './requests.ts';

/** One entry of an edit, with the entries that had its name or its box before. */
interface Change {
  ledger: Ledger;
  entry: Listed;
  was: SeenEntry[];
  asker: Asker;
}

/**
 * Whether an entry has taken over an installed box from another entry. A peer's edits may arrive as one, so a raise that
 * comes with such a swap may have been made before it, for the other box.
 */
const isSwapped = (box: Box, was: readonly Pick<Counted, 'macs'>[]): boolean =>
  box.system !== undefined && new Set(was.map((old) => sharesMac(old.macs, box.macs))).size > 1;

/** Why the change asks for an install of the box, if it does. */
function causeOf(
  { ledger, entry, was, asker }: Change,
  box: Box,
): InstallOrder['cause'] | 'InVain' | undefined {
  const { name, macs, reinstall } = entry;
  // Under the policy Always nothing is asked of a box without a system. It is a new entry when it leaves that policy.
  if (!box.system && !entry.once) return undefined;
  const before = box.system ? was : was.filter(({ once }) => once);
  if (before.some((old) => old.reinstall >= reinstall)) return undefined;
  if (asker.by !== 'site' && isSwapped(box, before)) return undefined;
  if (before.some((old) => sharesMac(old.macs, macs))) {
    if (!box.system && wipeOf(ledger, box)?.cause === 'NewEntry') return 'NewEntry';
    return reinstall > (box.system?.reinstall ?? -1) ? 'Reinstall' : 'InVain';
  }
  if (before.length) return reinstall > usedUp(box) ? 'Replacement' : 'InVain';

  // One value of the counter opens a request for one box only, even if a GitOps tool puts an old MAC back.
  if (ledger.requests.with(name).some((open) => isWipe(open) && open.reinstall === reinstall))
    return undefined;
  const highest = Math.max(...[box, ...formerBoxes(ledger, name)].map(usedUp));
  if (reinstall <= highest) return undefined;
  return box.system ? 'Reinstall' : highest < 0 ? 'NewEntry' : 'Replacement';
}

/** Whether a box without a system is said, or seen, to run already. */
function isFoundInstalled({ ledger, entry }: Change, box: Box): boolean {
  if (box.system || !entry.mayPresume || (wipeOf(ledger, box)?.cause ?? 'NewEntry') !== 'NewEntry')
    return false;
  const node = ledger.nodes.get(entry.name);
  return entry.installed || (node !== undefined && box.declined === undefined && !hostOf(ledger, node));
}

/** Returns whether `reinstall` was raised in vain. */
function askInstall(change: Change, box: Box): boolean {
  const { ledger, entry, asker } = change;
  const [cause, open] = [causeOf(change, box), wipeOf(ledger, box)];
  const isAsked =
    open?.kind === 'Install' &&
    !isUpgrade(open) &&
    open.reinstall >= entry.reinstall &&
    sharesMac(open.macs, entry.macs);
  // A peer's files may be newer than its records. The install that those show open may have been done since.
  const wasOpen = asker.inherited && open?.wasOpen;
  if (cause && cause !== 'InVain' && !isAsked)
    openWipe(ledger, box, { ...entry, upgrade: undefined, cause }, { ...asker, wasOpen });
  return cause === 'InVain';
}

/** A raise may come with an image that is not on site yet. The request then waits until the images can be compared. */
function askUpgrade({ ledger, entry, asker }: Change, box: Box, before: SeenEntry | undefined): void {
  // The counter of a PXE that the box has just come to, or that this store has just learnt of, was not raised.
  const isRaised =
    before?.pxe === entry.pxe && entry.upgrade > before.upgrade && sharesMac(before.macs, entry.macs);
  if (!isRaised || !entry.once || !box.system?.image || entry.upgrade <= (box.system.upgrade ?? 0)) return;
  const wipe = wipeOf(ledger, box);
  if (worksInPlace(box, entry)) openUpgrade(ledger, box, entry.upgrade, asker);
  // Any other install that is pending brings the new image too.
  else if (!wipe || isUpgrade(wipe)) openWipe(ledger, box, { ...entry, cause: 'Upgrade' }, asker);
}

/** Returns whether `restart` was raised in vain. A value that comes with a new machine may be years old. */
function askRestart({ ledger, entry, was, asker }: Change, box: Box): boolean {
  const { restart } = entry;
  if (was.length === 0 || was.some((old) => old.restart >= restart)) return false;
  if (restart <= (box.restarted ?? 0)) return true;
  const open = restartOf(ledger, box);
  if (open) endRequest(ledger, open);
  const { command, ...who } = asker;
  ledger.requests.put({ id: newId(), kind: 'Restart', box: box.id, machine: entry.name, restart, ...who });
  return false;
}

/** Whether the box's records show that a request has ended, here or elsewhere. */
function isMet(request: Request, box: Box): boolean {
  const { system } = box;
  if (box.ended.includes(request.id)) return true;
  if (request.command) return false;
  if (request.kind === 'Upgrade') return request.upgrade <= (system?.upgrade ?? 0);
  if (!isWipe(request)) return request.renews === undefined && request.restart <= (box.restarted ?? 0);
  if (!system) return false;
  if (request.upgrade !== undefined) return request.upgrade <= (system.upgrade ?? 0);
  return request.cause === 'NewEntry' || request.reinstall <= system.reinstall;
}

/** The request as it stands under the site's entries, or nothing if it is cancelled. */
function followed(
  ledger: Ledger,
  { listed, disputed }: Pick<MachineIndex, 'listed' | 'disputed'>,
  request: Request,
  entry: Listed | undefined,
  fenced: boolean,
): Request | undefined {
  // The copy that asks for it may be unread, unless a person has chosen to go on without it.
  const undecided =
    fenced && request.inherited && !request.confirmed?.includes('fence') ? request : undefined;
  const box = ledger.boxes.get(request.box);
  if ('upgrade' in request && request.upgrade !== undefined && box && entry) {
    if (isUpgraded(box, entry)) return undefined;
    // A retired box may still hold its data, and only a reinstall gives that up.
    if (isRetired(box.system) && !worksInPlace(box, entry)) return undefined;
    if (entry.upgrade < request.upgrade) return undecided;
    const { id, by, at, upgrade, inherited, command } = request;
    // A record that is learnt later may show that a box which was to be wiped has slots.
    if (request.kind !== 'Upgrade' && worksInPlace(box, entry))
      return { id, by, at, upgrade, inherited, command, kind: 'Upgrade', box: box.id, machine: entry.name };
  }
  if (!isWipe(request)) {
    const isAsked = entry && (request.kind === 'Upgrade' || entry.restart >= counterOf(request));
    if (isAsked) return { ...request, machine: entry.name };
    return entry || !listed.has(request.machine) ? undecided : undefined;
  }
  const names = (side: Counted): boolean => sharesMac(side.macs, request.macs);
  // No counter asks for a first install or a retirement, so none takes it back.
  const isUncounted = request.cause === 'NewEntry' || isRetirement(request);
  if (entry && names(entry) && (isUncounted || entry.reinstall >= request.reinstall)) {
    const macs = union(request.macs, entry.macs).filter((mac) => box?.macs.includes(mac));
    const reinstall = Math.min(request.reinstall, entry.reinstall);
    return { ...request, machine: entry.name, macs, reinstall, proposed: undefined };
  }
  if (disputed.some((side) => names(side) && side.reinstall >= request.reinstall)) return request;
  // Its entry has come to name another box. It waits until the counter is changed, or that box is asked for.
  const heir = listed.get(request.machine);
  const heirsBox = heir && boxOf(ledger, heir);
  const successor = heirsBox?.id === request.box ? undefined : heirsBox;
  const answer = successor && wipeOf(ledger, successor);
  // Whatever an unread copy says, it would only hold back the box that has taken its place.
  if (answer ? !answer.inherited : undecided && (successor?.system?.reinstall ?? -1) >= request.reinstall)
    return undefined;
  const isAsked = heir?.reinstall === request.reinstall && heir.upgrade >= (request.upgrade ?? 0);
  const isParked = isAsked && request.kind === 'Install' && !request.proposed && !answer;
  return isParked && !(entry && names(entry)) ? request : undecided;
}

/** An upgrade by a reinstall that is taken back may finish, but does not start over: the old system may be whole. */
function withdrawUpgrade({ boxes }: Ledger, box: Box, entry: Listed | undefined): void {
  const { system } = box;
  if (system?.grant?.upgrade !== undefined && (entry?.upgrade ?? 0) < system.grant.upgrade)
    boxes.put({ ...box, system: { ...system, grant: { ...system.grant, isWithdrawn: true } } });
}

/** Records the counter values that opened no request, so that they open none if an edit brings them back. */
function withSpentCounters({ ledger, entry }: Change, box: Box): Box {
  const open = wipeOf(ledger, box);
  const isKnown = usedUp(box) >= 0 || (entry.once && formerBoxes(ledger, entry.name, box).length > 0);
  const declines = isKnown && !(open && sharesMac(open.macs, entry.macs)) && entry.reinstall > usedUp(box);
  const restarted = restartOf(ledger, box) ? box.restarted : Math.max(entry.restart, box.restarted ?? 0);
  const spent = {
    ...box,
    restarted: restarted || undefined,
    declined: declines ? entry.reinstall : box.declined,
  };
  if (!box.system || !entry.planned || !isUpgraded(box, entry)) return spent;
  const { assets } = entry.planned.plan;
  const upgrade = Math.max(entry.upgrade, box.system.upgrade ?? 0) || undefined;
  return { ...spent, system: { ...box.system, upgrade, image: imageId(assets), content: contentId(assets) } };
}

/** Brings the boxes and their requests in line with the entries. Call it within a commit. */
export function review(
  ledger: Ledger,
  index: Pick<MachineIndex, 'listed' | 'disputed'>,
  askerOf: (pxe: string) => Asker,
  fenced: boolean,
): void {
  const { boxes, requests } = ledger;
  const wasListed = boxes.all().filter(({ entry }) => entry);
  const earlier = groupBy(wasListed, ({ machine, macs }) => [machine, ...macs]);
  // New MACs are another NIC of the same box, unless they come with a raise.
  const matched = matchEntries(
    ledger,
    [...index.listed.values()],
    (entry, before) => entry.reinstall <= (before.entry?.reinstall ?? 0),
  );
  const entryOf = new Map([...matched].map(([entry, id]) => [id, entry]));
  const current = (id: string): Box => boxes.get(id) as Box;
  const changes = [...matched].map(([entry, id]) => {
    const was = union(...[entry.name, ...entry.macs].map((key) => earlier.get(key) ?? []));
    const change = { ledger, entry, was: was.flatMap((old) => old.entry ?? []), asker: askerOf(entry.pxe) };
    const { entry: before, declined } = current(id);
    // Until the names have moved, the boxes that had them can be found.
    const tookOver =
      entry.once && declined === undefined && formerBoxes(ledger, entry.name, current(id)).length > 0;
    return { id, change, before, tookOver };
  });

  const marks = changes.map(({ id, change, before }) => {
    // While other entries hold all of its MACs, an entry counts as unchanged.
    if (change.entry.macs.length === 0) return before?.inVain;
    const inVain = { reinstall: askInstall(change, current(id)), restart: askRestart(change, current(id)) };
    askUpgrade(change, current(id), before);
    return (['reinstall', 'restart'] as const).filter(
      (key) => inVain[key] || (before?.inVain?.includes(key) && before[key] === change.entry[key]),
    );
  });

  for (const { id } of wasListed)
    if (boxes.get(id) && !entryOf.has(id)) boxes.put({ ...current(id), entry: undefined });
  changes.forEach(({ id, change, before }, at) => {
    const { name, pxe, macs, once, reinstall, upgrade, restart } = change.entry;
    const isFound = macs.length > 0 && isFoundInstalled(change, current(id));
    // A Node does not show whether its box was installed before the counter was raised, or after.
    const isUnproven = isFound && reinstall > 0 && !change.entry.installed;
    const used = union(marks[at] ?? [], isUnproven ? (['reinstall'] as const) : []);
    const inVain = used.length ? used : undefined;
    const entry = macs.length ? { pxe, macs, once, reinstall, upgrade, restart, inVain } : before;
    const found = { uid: id, hostname: name, reinstall, phase: 'Installed', attempts: 0 } as const;
    const system = isFound ? found : current(id).system;
    boxes.put({ ...current(id), machine: name, entry, system });
  });
  // A box that was replaced keeps its Node if it is listed again in time.
  for (const id of entryOf.keys()) ledger.removals.delete(current(id).node?.uid ?? '');
  bindNodes(ledger, ledger.nodes.all());

  for (const request of requests.all()) {
    const box = boxes.get(request.box);
    const next = box && !isMet(request, box) && followed(ledger, index, request, entryOf.get(box.id), fenced);
    if (next) requests.put(next);
    else endRequest(ledger, request);
  }
  for (const { id } of wasListed) if (boxes.get(id)) withdrawUpgrade(ledger, current(id), entryOf.get(id));
  for (const { id, change, tookOver } of changes) {
    const box = withSpentCounters(change, current(id));
    const isUnasked = tookOver && !box.system && !wipeOf(ledger, box);
    boxes.put(isUnasked ? { ...box, declined: change.entry.reinstall } : box);
  }
  for (const box of fenced ? [] : boxes.all()) {
    const isInUse = entryOf.has(box.id) || wipeOf(ledger, box) || ledger.operations.get(box.id);
    if (!isInUse && usedUp(box) < 0) boxes.delete(box.id);
  }
}

/**
 * Opens the requests that a peer's copy has raised since its merge base. The merged spec alone would not show them
 * all: the site may have used the same value of the counter meanwhile, or hold its own side of a conflict.
 */
export function proposeWipes(
  ledger: Ledger,
  base: readonly Counted[],
  copy: readonly Counted[],
  asker: Asker,
): void {
  const earlier = groupBy(base, ({ name, macs }) => [name, ...macs]);
  for (const { name, macs, reinstall } of copy) {
    const was = [name, ...macs].flatMap((key) => earlier.get(key) ?? []);
    if (macs.length === 0 || was.length === 0 || was.some((old) => old.reinstall >= reinstall)) continue;
    const box = boxFor(ledger, name, macs);
    if (isSwapped(box, was)) continue;
    const cause = macs.some((mac) => earlier.has(mac)) ? 'Reinstall' : 'Replacement';
    const used = cause === 'Reinstall' ? (box.system?.reinstall ?? -1) : usedUp(box);
    const open = wipeOf(ledger, box);
    if (reinstall > Math.max(used, open?.reinstall ?? -1) && open?.cause !== 'NewEntry')
      openWipe(ledger, box, { macs, reinstall, cause }, { ...asker, machine: name, proposed: true });
  }
}

/** Leaves one box out of an upgrade. It counts as having met that value, so that no other store asks again. */
export function declineUpgrade(ledger: Ledger, request: WipeRequest | UpgradeRequest): void {
  const box = ledger.boxes.get(request.box);
  if (box?.system) ledger.boxes.put({ ...box, system: { ...box.system, upgrade: request.upgrade } });
  endRequest(ledger, request);
}
