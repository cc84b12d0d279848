/** Opening and ending requests. A box has at most one open wipe, one upgrade in place and one restart. */
import type { InstallOrder } from '../../api/machine.ts';
import { sharesMac } from '../../lib/mac.ts';
import { hasSlots } from '../boxes/health.ts';
import { boxOf, newBox, newId } from '../boxes/identity.ts';
import { withEnded } from '../boxes/records.ts';
import {
  type Box,
  type Ledger,
  type Request,
  requestsOf,
  type RestartRequest,
  type UpgradeRequest,
  type WipeRequest,
} from '../store/ledger.ts';

/** Who asks, and when. */
export type Asker = Pick<WipeRequest, 'by' | 'at' | 'inherited' | 'command'>;

export const isWipe = <T extends Pick<Request, 'kind'>>(request: T): request is T & WipeRequest =>
  request.kind === 'Install' || isRetirement(request);

export const isRetirement = ({ kind }: Pick<Request, 'kind'>): boolean =>
  kind === 'Retire' || kind === 'Erase';

/** In place or by a reinstall. */
export const isUpgrade = (request: { id: string; upgrade?: number } | undefined): boolean =>
  request?.upgrade !== undefined;

export const wipeOf = (ledger: Ledger, box: Box): WipeRequest | undefined =>
  requestsOf(ledger, box).find(isWipe);

/** The wipe that is open for a machine: that of its box, or else one that waits for the box that it had. */
export const wipeOfMachine = (ledger: Ledger, box: Box | undefined, name: string): WipeRequest | undefined =>
  (box && wipeOf(ledger, box)) ?? ledger.requests.with(name).find(isWipe);

export const restartOf = (ledger: Ledger, box: Box): RestartRequest | undefined =>
  requestsOf(ledger, box).find((request): request is RestartRequest => request.kind === 'Restart');

export const upgradeOf = (ledger: Ledger, box: Box): UpgradeRequest | undefined =>
  requestsOf(ledger, box).find((request) => request.kind === 'Upgrade');

/** Done or cancelled, its id stays with the box, so that no peer, backup or stamp can bring it back. */
export function endRequest({ requests, boxes, operations }: Ledger, request: Request): void {
  const { id } = request;
  const [box, operation] = [boxes.get(request.box), operations.get(request.box)];
  const isSent = request.kind === 'Restart' && operation?.request.id === id && operation.sent > 0;
  requests.delete(id);
  if (box) boxes.put({ ...withEnded(box, [id]), renewed: (isSent && request.renews) || box.renewed });
}

/** Takes the place of the box's open wipe. */
export function openWipe(
  ledger: Ledger,
  box: Box,
  order: InstallOrder,
  more: Asker & Partial<WipeRequest>,
): void {
  const [open, restart] = [wipeOf(ledger, box), restartOf(ledger, box)];
  if (open) endRequest(ledger, open);
  // The restart that renews certificates would start the install, though no person asked for a restart.
  if (restart?.renews !== undefined) endRequest(ledger, restart);
  const { macs, reinstall, upgrade, cause } = order;
  const about = { box: box.id, machine: box.machine };
  ledger.requests.put({ id: newId(), kind: 'Install', ...about, macs, reinstall, upgrade, cause, ...more });
}

/** Takes the place of the box's open upgrade in place. */
export function openUpgrade(ledger: Ledger, box: Box, upgrade: number, asker: Asker & { id?: string }): void {
  const open = upgradeOf(ledger, box);
  if (open) endRequest(ledger, open);
  ledger.requests.put({ id: newId(), kind: 'Upgrade', box: box.id, machine: box.machine, upgrade, ...asker });
}

/** Opens the request that a peer shows. */
export function openOrder(
  ledger: Ledger,
  box: Box,
  order: InstallOrder,
  more: Asker & Partial<WipeRequest>,
): void {
  const { id = newId(), by, at, inherited } = more;
  if (order.upgrade === undefined || !hasSlots(box.system)) openWipe(ledger, box, order, more);
  else openUpgrade(ledger, box, order.upgrade, { id, by, at, inherited });
}

/** The box with these MACs, which is put on record if it is new. */
export function boxFor(ledger: Ledger, name: string, macs: InstallOrder['macs']): Box {
  const box = boxOf(ledger, { name, macs }) ?? newBox({ name, macs });
  ledger.boxes.put(box);
  return box;
}

/** What the peers are told is asked of a box. A retirement is not among that, so a store that is lost takes it along. */
export function orderOf(ledger: Ledger, box: Box | undefined, machine: string): InstallOrder | undefined {
  const wipe = wipeOfMachine(ledger, box, machine);
  if (wipe) {
    const { id, by, at, macs, reinstall, upgrade, cause } = wipe;
    return wipe.proposed || isRetirement(wipe) ? undefined : { id, by, at, macs, reinstall, upgrade, cause };
  }
  const inPlace = box?.system && upgradeOf(ledger, box);
  if (!inPlace) return undefined;
  const [{ id, by, at, upgrade }, { macs = box.macs, reinstall = 0 } = {}] = [inPlace, box.entry];
  return { id, by, at, macs, reinstall, upgrade, cause: 'Upgrade' };
}

const FROM_PEER = { inherited: 'peer', wasOpen: true } as const;

/** Behind a fence: takes over a request that a peer knows to be open. The next review drops it if it has been met. */
export function inheritWipe(ledger: Ledger, machine: string, order: InstallOrder, asker: Asker): void {
  // A first install that was inferred without this peer gives way to what was really asked.
  for (const other of ledger.requests.with(machine).filter(isWipe)) {
    const wasInferred = other.cause === 'NewEntry' && other.inherited && other.reinstall === order.reinstall;
    if (wasInferred && (order.cause !== 'NewEntry' || !sharesMac(other.macs, order.macs)))
      ledger.requests.delete(other.id);
  }
  const box = boxFor(ledger, machine, order.macs);
  if (order.id && box.ended.includes(order.id)) return;
  if (order.upgrade !== undefined && box.system && hasSlots(box.system))
    ledger.boxes.put({ ...box, system: { ...box.system, mayBeUpgraded: true } });
  // An upgrade that this store has seen asked is the later one, whatever its value.
  const own = order.upgrade !== undefined && upgradeOf(ledger, box);
  if (own && (!own.inherited || own.upgrade >= (order.upgrade ?? 0))) return;
  const open = wipeOf(ledger, box);
  const lead = open ? order.reinstall - open.reinstall || (order.upgrade ?? 0) - (open.upgrade ?? 0) : 1;
  const { id = newId(), by = asker.by, at = asker.at } = order;
  if (lead > 0 && !open?.command) openOrder(ledger, box, order, { id, by, at, machine, ...FROM_PEER });
  else if (lead === 0 && open?.inherited) ledger.requests.put({ ...open, ...FROM_PEER });
}
