/** The commands that choose between versions of a PXE: `rollback` and `resolve`. */
import { isDeepStrictEqual as same } from 'node:util';
import type { PeerName } from '../../api/names.ts';
import { canonicalSpec, machineEntries, rawMachines } from '../../api/spec.ts';
import type { PeerConflict } from '../merge/conflicts.ts';
import { fieldName, selectConflicts, setField } from '../merge/fields.ts';
import type { Site } from '../site.ts';
import type { StoredPxe } from '../store/pxes.ts';
import { checkEdit, commitEdits, type EditResult, livingPxe, requirePxe } from './edits.ts';

/** Goes back to `revision`, or else to the one before. It also brings back a deleted PXE. */
export async function rollback(site: Site, name: string, revision?: number): Promise<EditResult[]> {
  const history = site.store.pxes.history(name);
  if (history.length === 0) requirePxe(site, name);
  const candidates =
    revision === undefined ? history.slice(0, -1) : history.filter((old) => old.revision === revision);
  const target = candidates.findLast(({ deleted }) => !deleted);
  if (!target)
    throw new Error(`PXE ${name} has no such revision to go back to: see "pxelet history ${name}"`);
  await checkEdit(site, { name, spec: target.spec });

  // An old counter would ask again for a reinstall that was cancelled, or cancel one that is asked for.
  const current = machineEntries(livingPxe(site, name)?.spec ?? {});
  const entries = machineEntries(target.spec);
  const machines = rawMachines(target.spec).map((machine, index) => {
    const now =
      current.find((entry) => entry.macs.some((mac) => entries[index]?.macs.includes(mac))) ??
      current.find((entry) => entry.name === machine.name && !isArmed(entry));
    return { ...machine, reinstall: now?.reinstall || undefined };
  });
  return commitEdits(site, [{ name, spec: canonicalSpec({ ...target.spec, machines }) }]);

  /** A reinstall that is asked of other hardware does not pass to the box that comes back. */
  function isArmed(entry: { name: string; reinstall: number }): boolean {
    return entry.reinstall > (site.store.installs.get(entry.name)?.reinstall ?? 0);
  }
}

/** The chosen value wins against every peer that has another. */
export function resolve(
  site: Site,
  name: string,
  take: PeerName | 'site',
  field = '*',
): Promise<EditResult[]> {
  const pxe = requirePxe(site, name);
  const open = site.conflicts(pxe);
  const chosen = selectConflicts(
    [field],
    open.filter(({ peer }) => take === 'site' || take === peer),
  );
  if (chosen.length === 0) {
    const others = open.map(({ path, peer }) => `${fieldName(path)} (with the ${peer})`).join(', ');
    throw new Error(others ? `no such conflict. PXE ${name} has: ${others}` : `PXE ${name} has no conflict`);
  }

  return settleConflicts(site, pxe, chosen, () => take !== 'site');
}

/** Choosing a side asks for no install, so an order that follows from it still waits for unread peers. */
export function settleConflicts(
  site: Site,
  pxe: StoredPxe,
  chosen: PeerConflict[],
  takesPeer: (conflict: PeerConflict) => boolean,
): Promise<EditResult[]> {
  const { name } = pxe;
  const spec = chosen
    .filter(takesPeer)
    .reduce((result, { path, theirs }) => setField(result, path, theirs), pxe.spec);
  function overrule(): void {
    for (const peer of site.peers.keys()) {
      const sync = site.store.sync[peer];
      const disagreements = sync
        .state(name)
        .disagreements.map((old) =>
          chosen.some(({ path }) => same(path, old.path)) ? { ...old, overruled: true } : old,
        );
      sync.updateState(name, { disagreements });
    }
  }
  return commitEdits(site, [{ name, spec }], { also: overrule, authority: 'inherited' });
}
