/** Finds an entry's box, by a MAC or else by its name. A matching UUID only makes a wipe wait for `pxelet confirm`. */
import { randomUUID } from 'node:crypto';
import { union } from '../../lib/collections.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import { type Box, type Ledger, requestsOf, uuidTerm } from '../store/ledger.ts';
import type { ActiveMachine } from './machine-index.ts';
import type { Seat, View } from './view.ts';

export interface Identity {
  name: string;
  macs: readonly Mac[];
}

export const newId = (): string => randomUUID().slice(-12);

export const newBox = ({ name, macs }: Identity): Box => ({
  id: newId(),
  machine: name,
  macs: [...macs],
  ended: [],
});

export const boxesWith = ({ boxes }: Ledger, macs: readonly Mac[]): Box[] =>
  union(...macs.map((mac) => boxes.with(mac)));

export function boxOf(ledger: Ledger, { name, macs }: Identity): Box | undefined {
  const found = boxesWith(ledger, macs);
  return found.find(({ machine, entry }) => entry && machine === name) ?? found[0];
}

export function seatOf({ ledger }: View, active: ActiveMachine): Seat {
  // Only a machine that lingers in a last good plan has no box on record.
  return { active, box: boxOf(ledger, active.machine) ?? { ...newBox(active.machine), id: '' } };
}

/** The machine that a box is served as. */
export function activeOf({ ledger, index }: View, box: Box): ActiveMachine | undefined {
  const own = box.macs
    .map((mac) => index.byMac.get(mac))
    .filter((active) => active && boxOf(ledger, active.machine)?.id === box.id);
  return own.find((active) => active?.machine.name === box.machine) ?? own[0];
}

export function seatOfBox(view: View, box: Box): Seat | undefined {
  const active = activeOf(view, box);
  return active && { active, box };
}

export const seatsOf = (view: View, machines: Iterable<ActiveMachine> = view.index.byName.values()): Seat[] =>
  [...machines].map((active) => seatOf(view, active));

/** The other installed boxes that were last listed under a name, the newest install first. */
export const formerBoxes = ({ boxes }: Ledger, name: string, box?: Box): Box[] =>
  boxes
    .with(name)
    .filter((other) => other.system && other.id !== box?.id)
    .sort((a, b) => (b.system?.reinstall ?? 0) - (a.system?.reinstall ?? 0));

/** What firmware reports when nobody has set a UUID: AMI's default, and one digit throughout. */
const DUMMY = /^(00020003-0004-0005-0006-000700080009|03000200-0400-0500-0006-000700080009|(.)(\2|-)+)$/;

/** Firmware and Linux disagree on the byte order of the first three groups, so both orders are the same UUID. */
export function isSameUuid(a: string | undefined, b: string | undefined): boolean {
  if (!a || !b || a.at(-1) !== b.at(-1) || DUMMY.test(a)) return false;
  if (a === b) return true;
  const groups = b
    .split('-')
    .map((group, index) => (index < 3 ? group.match(/../g)?.reverse().join('') : group));
  return a === groups.join('-');
}

export const areOtherUuids = (a: string | undefined, b: string | undefined): boolean =>
  isSameUuid(a, a) && isSameUuid(b, b) && !isSameUuid(a, b);

const candidatesFor = ({ boxes }: Ledger, uuid: string | undefined): readonly Box[] =>
  uuid && !DUMMY.test(uuid) ? boxes.with(uuidTerm(uuid)) : [];

/** The installed boxes with this UUID. None if two listed machines show that it is shared, as in cheap boxes. */
export function boxesWithUuid(ledger: Ledger, uuid: string | undefined): Box[] {
  const found = candidatesFor(ledger, uuid).filter((box) => box.system && isSameUuid(box.uuid, uuid));
  return found.filter(({ entry }) => entry).length > 1 ? [] : found;
}

/** The installed box that this one may be, seen through another NIC. */
export function twinOf(ledger: Ledger, box: Box): Box | undefined {
  if (box.system) return undefined;
  const split = ledger.boxes.get(box.splitFrom ?? '');
  // An entry that has lost the box's first NIC may have come to name another box.
  const isAdrift = ({ entry, macs }: Box): boolean => !sharesMac(entry?.macs ?? [], macs.slice(0, 1));
  const hadUuid = ({ formerUuid }: Box): boolean => isSameUuid(formerUuid, box.uuid);
  return (
    split ?? boxesWithUuid(ledger, box.uuid).find(isAdrift) ?? candidatesFor(ledger, box.uuid).find(hadUuid)
  );
}

/** The box, after it has shown this UUID in DHCP. */
export function withUuid(box: Box, uuid: string): Box {
  const isOther = box.system && box.uuid !== uuid && !isSameUuid(box.uuid, uuid);
  return { ...box, uuid, formerUuid: box.formerUuid ?? (isOther ? box.uuid : undefined) };
}

/** A box that was taken for a new one has turned out to be an installed one that no entry names. */
export function mergeBoxes(ledger: Ledger, installed: Box, twin: Box): void {
  const { boxes, requests, operations } = ledger;
  const { machine, entry } = twin;
  boxes.delete(twin.id);
  operations.delete(twin.id);
  boxes.put({ ...installed, machine, entry, macs: union(installed.macs, twin.macs) });
  for (const request of requestsOf(ledger, twin)) requests.put({ ...request, box: installed.id });
}

/**
 * Finds or makes the box of each entry, and records NICs that are new. `keepsBox` says whether an entry with none
 * but unknown MACs still names the box that had its name.
 */
export function matchEntries<T extends Identity>(
  ledger: Ledger,
  entries: T[],
  keepsBox: (entry: T, before: Box) => boolean,
): Map<T, string> {
  const { boxes, requests } = ledger;
  const holders = new Map(entries.flatMap((entry) => entry.macs.map((mac) => [mac, entry] as const)));
  const listers = ({ macs }: Box): T[] => union(macs.flatMap((mac) => holders.get(mac) ?? []));

  // Two entries cannot name one box. It stays with the entry that has its oldest NIC.
  for (const box of boxes.all()) {
    for (const entry of listers(box).slice(1)) {
      const rest = boxes.get(box.id) ?? box;
      const macs = rest.macs.filter((mac) => entry.macs.includes(mac));
      const doubt = box.system && { splitFrom: box.id, declined: box.system.reinstall };
      boxes.put({ ...rest, macs: rest.macs.filter((mac) => !macs.includes(mac)) });
      const split = { ...newBox({ name: entry.name, macs }), ...doubt };
      boxes.put(split);
      for (const request of requestsOf(ledger, box))
        if ('macs' in request && request.macs.every((mac) => macs.includes(mac)))
          requests.put({ ...request, box: split.id });
    }
  }

  function match(entry: T): Box {
    const before = boxes.with(entry.name).find((box) => box.entry);
    const found = boxesWith(ledger, entry.macs);
    const counts = (box: Box): boolean => box.system !== undefined || requestsOf(ledger, box).length > 0;
    const known = found.filter(counts);
    const isKept = before?.system && listers(before).length === 0 && keepsBox(entry, before);
    const box =
      known.find(({ id }) => id === before?.id) ??
      known[0] ??
      found[0] ??
      (isKept || (before && entry.macs.length === 0) ? before : newBox(entry));

    // These have neither a system nor a request, so only their MACs are kept.
    const absorbed = found.filter((other) => other !== box && !counts(other));
    for (const { id } of absorbed) boxes.delete(id);
    const added = [...absorbed.flatMap(({ macs }) => macs), ...entry.macs].filter(
      (mac) => !sharesMac(box.macs, [mac]) && boxes.with(mac).length === 0,
    );
    return added.length ? { ...box, macs: union(box.macs, added) } : box;
  }

  return new Map(
    entries.map((entry) => {
      const box = match(entry);
      boxes.put(box);
      return [entry, box.id];
    }),
  );
}
