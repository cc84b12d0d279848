/** Under failover: merges what a returned agent knows of the boxes, and the commands on them that change no PXE. */
import { union } from '../../lib/collections.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Mac } from '../../lib/mac.ts';
import { isFinished } from '../boxes/health.ts';
import { activeOf, boxesWith } from '../boxes/identity.ts';
import { type BoxRecord, boxesInRow } from '../boxes/records.ts';
import { lossOf } from '../operations/losses.ts';
import { waitsOf } from '../operations/waits.ts';
import { isRetirement, openWipe, wipeOf } from '../requests/requests.ts';
import type { Site } from '../site.ts';
import type { Box, Request, WipeRequest } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import { forget } from './machines.ts';

export type Merger = Pick<Site, 'store' | 'machines'>;

export interface HeldBoxes {
  /** `isHandedOut`: a person let its install go ahead without the Lease, and no stamp will tell of that. */
  records: (BoxRecord & { isHandedOut?: boolean })[];
  /** The open ones. */
  requests: { macs: Mac[]; request: Request }[];
  forgotten: { machine: string; uid: string }[];
}

export function heldBoxes({ boxes, requests, forgotten }: Store): HeldBoxes {
  function recordsOf(box: Box): HeldBoxes['records'] {
    const { machine, macs, ended, system } = box;
    const isHandedOut = system?.grant?.needsNoLease && !system.grant.target;
    const [record] = boxesInRow(box);
    // Of a box without an install, only the cancelled requests count.
    return record ? [{ ...record, isHandedOut }] : ended.length > 0 ? [{ machine, macs, ended }] : [];
  }
  return {
    records: boxes.all().flatMap(recordsOf),
    requests: requests.all().map((request) => ({ macs: boxes.get(request.box)?.macs ?? [], request })),
    forgotten: forgotten.all(),
  };
}

/** An install that no standby knew of was never handed out, unless its agent served without the Lease. */
export function mergeRecords(
  { store, machines }: Merger,
  { records, requests }: HeldBoxes,
  hasEdits: boolean,
): void {
  function isCredible({ macs, system, isHandedOut = false }: HeldBoxes['records'][number]): boolean {
    const [box] = boxesWith(store, macs);
    if (!box) return hasEdits;
    return !box.system || !system || isHandedOut || isFinished(system) || machines.view.fence !== undefined;
  }
  // `pxelet reinstall` gives a pending install a new id. That ends the old id, but is no cancellation.
  const askedAgain = requests.flatMap(({ macs, request }) => {
    const [own] = boxesWith(store, macs).map((box) => wipeOf(store, box));
    const isSame =
      own?.kind === 'Install' && request.kind === 'Install' && own.reinstall === request.reinstall;
    return isSame && own.upgrade === request.upgrade ? own.id : [];
  });
  const retirements = store.requests.all().flatMap((request) => (isRetirement(request) ? request.id : []));
  machines.learn(
    records.flatMap((record): BoxRecord | [] => {
      const { machine, macs, ended = [] } = record;
      if (isCredible(record)) return { ...record, ended: ended.filter((id) => !askedAgain.includes(id)) };
      // No install ends a retirement, so its cancellation counts even if the install does not.
      const cancelled = ended.filter((id) => retirements.includes(id));
      return cancelled.length > 0 ? { machine, macs, ended: cancelled } : [];
    }),
  );
}

/** `retiring` are the retirements that were open here before the returned agent's PXEs were merged. */
export function mergeCommands(site: Merger, theirs: HeldBoxes, host: string, retiring: Request[]): void {
  const { store, machines } = site;
  const note = (machine: string, message: string): void => machines.timeline.add(machine, 'waiting', message);

  /** It may have been cancelled since, in a store that neither agent has seen. So it waits for `pxelet confirm`. */
  function addRetirement(box: Box, request: WipeRequest): void {
    const { id, kind, by, at } = request;
    if (!wipeOf(store, box))
      openWipe(store, box, request, { id, kind, by, at, command: true, inherited: 'backup' });
    else note(box.machine, `its retirement was asked on ${host}, and another wipe here: ${chooseAgain(box)}`);
  }

  /** An accepted loss names the data, and stays true. Other confirmations were for a state that may have passed. */
  function addConfirmation(box: Box, own: Request, confirmed: string[]): void {
    const active = activeOf(machines.view, box);
    if (!active) return;
    const losses = own.inherited ? [] : lossOf(machines.view, { active, box, request: own });
    const accepted = losses.filter((loss) => confirmed.includes(loss));
    if (accepted.length > 0) store.requests.put({ ...own, confirmed: union(own.confirmed ?? [], accepted) });
    if (waitsOf(machines.view, { active, box }).some(({ id }) => id && confirmed.includes(id)))
      note(
        box.machine,
        `its confirmation on ${host} may be out of date: repeat "pxelet confirm ${box.machine}"`,
      );
  }

  store.transaction(() => {
    for (const { box: id, id: request } of retiring) {
      const box = store.boxes.get(id);
      if (box && !store.requests.get(request) && wipeOf(store, box))
        note(
          box.machine,
          `its reinstall was asked on ${host}, and replaces its retirement: ${chooseAgain(box)}`,
        );
    }
    for (const { macs, request } of theirs.requests) {
      const [own, [box]] = [store.requests.get(request.id), boxesWith(store, macs)];
      if (!box?.entry || box.ended.includes(request.id)) continue;
      if (own?.box === box.id && request.confirmed) addConfirmation(box, own, request.confirmed);
      else if (!own && isRetirement(request)) addRetirement(box, request as WipeRequest);
    }
  });
}

/** Call it after the merge of the PXEs, which may have removed the machine. */
export async function repeatForget(
  site: Site,
  { forgotten, host }: HeldBoxes & { host: string },
): Promise<void> {
  for (const { machine, uid } of forgotten) {
    if (!site.store.boxes.with(machine).some(({ system }) => system?.uid === uid)) continue;
    // The last good plan serves the machine until then.
    await site.planner.settled();
    try {
      forget(site, machine);
    } catch (error) {
      const message = `"pxelet forget" was run on ${host}, and cannot be repeated: ${messageOf(error)}`;
      site.machines.timeline.add(machine, 'waiting', message);
    }
  }
}

const chooseAgain = ({ machine }: Box): string => `run "pxelet retire ${machine}" again if it is to go`;
