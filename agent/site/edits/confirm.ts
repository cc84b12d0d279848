/** `pxelet confirm`: a person lifts what holds a request back. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Hold } from '../../api/machine.ts';
import { machineEntries, type MachineEntry, type RawSpec } from '../../api/spec.ts';
import { groupBy } from '../../lib/collections.ts';
import { formerBoxes, seatsOf } from '../boxes/identity.ts';
import type { Seat } from '../boxes/view.ts';
import { isCaution, lift, liftable, waitsOf } from '../operations/waits.ts';
import { askFirstInstall } from '../requests/commands.ts';
import type { Site } from '../site.ts';
import { unservedMachine } from '../status/unserved.ts';
import type { StoredPxe } from '../store/pxes.ts';
import { boxesToConfirm, confirmAdoption, confirmedBox } from './confirm-adoption.ts';
import { commitEdits, requirePxe } from './edits.ts';
import { type Facts, factsOf, pxeIn } from './facts.ts';
import type { EditResult } from './proposal.ts';
import { settleConflicts } from './resolve.ts';
import { pendingWipes, type Wipe } from './wipes.ts';

/** The ids of the holds to lift, of those that a machine has. */
type Choice = (holds: Hold[]) => string[];

/** A whole PXE is confirmed for what is in doubt. It does not make all of its machines go at once. */
export const choiceOf = (isNamed: boolean): Choice =>
  isNamed ? liftable : (holds) => liftable(holds.filter(isCaution));

export const liftedNote = (machine: string, { message }: Hold): string =>
  `${machine} no longer waits for this: ${message.replace(/: "pxelet confirm.*/, '')}`;

/** The entries that are named, by their PXE. Those that only a peer's side of a conflict has count too. */
export function entriesToConfirm(facts: Facts, names: string[], pxe?: string): Map<string, MachineEntry[]> {
  const { listed, disputed } = facts.view.index;
  const entries = [...listed.values(), ...disputed];
  if (pxe !== undefined) pxeIn(facts, pxe);
  const unknown = names.find((name) => !entries.some((entry) => entry.name === name));
  if (unknown) throw new Error(`there is no machine ${unknown}: "pxelet get machines" lists them`);
  return groupBy(entries, (entry) =>
    entry.pxe === pxe || names.includes(entry.name) ? entry.pxe : undefined,
  );
}

/** What they would lose is named with the hold that was lifted. */
export const confirmedWipes =
  (names: { has(name: string): boolean }) =>
  (facts: Facts, spec: RawSpec): Wipe[] =>
    pendingWipes(facts, spec).flatMap(({ loses, ...wipe }) => (names.has(wipe.machine) ? wipe : []));

/** `seen` is from the hub: the holds that its author was shown. */
export async function confirm(
  site: Site,
  words: string[],
  pxe?: string,
  seen?: string[],
): Promise<EditResult[]> {
  const facts = factsOf(site);
  const { boxes, names } = boxesToConfirm(facts, words);
  const entries = entriesToConfirm(facts, names, pxe);
  for (const { mac, id } of boxes) confirmAdoption(site, mac, id);
  const results = boxes.map((box) => confirmedBox(facts, box));
  for (const [name, ofPxe] of entries) {
    const choices = new Map(
      ofPxe.map(({ name }) => [name, seen ? () => seen : choiceOf(names.includes(name))]),
    );
    results.push(...(await confirmIn(site, requirePxe(site, name), choices)));
  }
  return results;
}

async function confirmIn(site: Site, pxe: StoredPxe, choices: Map<string, Choice>): Promise<EditResult[]> {
  const { store, machines } = site;
  const { view } = machines;
  const seats = (): Seat[] =>
    seatsOf(view, machines.index().byPxe.get(pxe.name)).filter(({ active }) =>
      choices.has(active.machine.name),
    );
  const ofEntries = site
    .conflicts(pxe)
    .filter(
      ({ path: [field, name = '', rest] }) =>
        field === 'machines' &&
        rest === undefined &&
        choices.has(name) &&
        formerBoxes(store, name).length === 0,
    );
  // A machine without an install that only one side lists is a conflict. Confirming it keeps it.
  const oneSided = [...groupBy(ofEntries, ({ path }) => path[1]).values()].flatMap((sides) => {
    const entries = sides.flatMap(({ ours, theirs }) => [ours, theirs]).filter(Boolean);
    // Only `pxelet resolve` chooses between two entries.
    return entries.every((entry) => same(entry, entries[0])) ? sides : [];
  });
  const [settled] = oneSided.length
    ? await settleConflicts(site, pxe, oneSided, ({ ours }) => ours === undefined)
    : [];

  const notes: string[] = [];
  function vouch(): void {
    const current = requirePxe(site, pxe.name);
    if (current.spec.policy === 'Always') machines.fences.exempt(pxe.name);
    for (const seat of seats()) {
      const { name } = seat.active.machine;
      const holds = waitsOf(view, seat);
      const ids = choices.get(name)?.(holds) ?? [];
      const lifted = holds.filter(({ id }) => id !== undefined && ids.includes(id));
      lift(view, seat, lifted);
      notes.push(...lifted.map((hold) => liftedNote(name, hold)));
    }
    for (const entry of current.spec.policy === 'Always' ? [] : machineEntries(current.spec))
      if (choices.has(entry.name)) askFirstInstall(store, entry, machines.askerOf('site'));
  }

  const edit = { name: pxe.name, spec: requirePxe(site, pxe.name).spec };
  const results = await commitEdits(site, [edit], { record: vouch, wipes: confirmedWipes(choices) });
  // A request that only an unread peer might still have asked for ends now.
  if (view.fence) machines.serve(view.index);
  const waits = seats().flatMap((seat) =>
    waitsOf(view, seat)
      .slice(0, 1)
      .map(({ message }) => ({ machine: seat.active.machine.name, reason: message })),
  );
  for (const machine of choices.keys()) {
    const { listed, byName } = machines.index();
    const reason =
      !listed.has(machine) && !byName.has(machine) && unservedMachine(site, machine)?.status.waiting;
    if (reason) waits.push({ machine, reason });
  }
  return results.map((result) => ({
    ...{ ...result, change: settled?.change ?? result.change, waits },
    ...(notes.length > 0 && { notes }),
  }));
}
