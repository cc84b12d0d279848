/** The agent's operations, carried out at the hub for `--site`. */
import { isOlder } from '../../api/compatibility.ts';
import type { PeerName } from '../../api/names.ts';
import {
  conflictId,
  entryId,
  MAX_USER_LENGTH,
  REQUESTS_ANNOTATION,
  requestsOf,
  type SiteRequest,
} from '../../api/requests.ts';
import { rawMachines } from '../../api/spec.ts';
import { needsPerson } from '../../api/verdict.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { PXES } from '../../kube/kinds.ts';
import { ownUser } from '../../kube/rights.ts';
import { groupBy, union } from '../../lib/collections.ts';
import { parseJson } from '../../lib/json.ts';
import { newId } from '../../site/boxes/identity.ts';
import { type EditCommands, editCommands } from '../../site/edits/commands.ts';
import { choiceOf, confirmedWipes, entriesToConfirm, liftedNote } from '../../site/edits/confirm.ts';
import { boxesToConfirm, confirmedBox } from '../../site/edits/confirm-adoption.ts';
import { type Facts, noSuchPxe } from '../../site/edits/facts.ts';
import { requireMachine } from '../../site/edits/machines.ts';
import { type EditResult, previewEdit } from '../../site/edits/proposal.ts';
import { chooseConflicts } from '../../site/edits/resolve.ts';
import { retire } from '../../site/edits/retire.ts';
import { pendingWipes, upgradesIn, type Wipe, wipesOfMachines } from '../../site/edits/wipes.ts';
import { fieldPath, setField } from '../../site/merge/fields.ts';
import { isOwnHalt } from '../../site/operations/turns.ts';
import type { PxeView } from '../../site/status/views.ts';
import { hubEditor } from './editor.ts';
import { type Calls, readsOf } from './reads.ts';
import { withReportedWipes } from './reported-wipes.ts';
import { readSite, type SiteCopy } from './site-copy.ts';

const TRIES = 10;

interface Edits extends EditCommands {
  confirm(machines: string[], pxe?: string): Promise<EditResult[]>;
  resolve(pxe: string, take: PeerName | 'site', field?: string): Promise<EditResult[]>;
  retire(machine: string, erases: boolean): Promise<EditResult[]>;
  cancelRetirement(machine: string): Promise<EditResult[]>;
}

/**
 * Runs the operation `name`, and retries an edit that conflicts with another write. `seen` is called each time that
 * the site is read. `user` is recorded as the author, and defaults to the client's own user.
 */
export async function callAtHub(
  client: KubeClient,
  site: string,
  name: string,
  args: unknown[],
  seen: (copy: SiteCopy) => void,
  user?: string,
): Promise<unknown> {
  for (let tries = 1; ; tries++) {
    const copy = await readSite(client, site);
    seen(copy);
    const read = readsOf(client, copy)[name];
    if (read) return Reflect.apply(read, undefined, args);
    const edits: Calls = {
      ...editsOf(client, copy, (user ?? (await ownUser(client))).slice(0, MAX_USER_LENGTH)),
    };
    const edit = edits[name];
    if (!edit)
      throw new Error(
        `sites do not report their ${name} to the hub: run the command on site, without --site`,
      );
    try {
      return await Reflect.apply(edit, undefined, args);
    } catch (error) {
      if (!isStatus(error, 409) || tries === TRIES) throw error;
    }
  }
}

function editsOf(client: KubeClient, copy: SiteCopy, user: string): Edits {
  const editor = hubEditor(client, copy, user);
  const { facts } = editor;
  const onSite = editCommands(editor);
  const statusOf = (machine: string): SiteCopy['machines'][number]['status'] | undefined =>
    copy.machines.find(({ metadata }) => metadata.name === machine)?.status;
  function pxeNamed(name: string): PxeView {
    const pxe = copy.pxes.find(({ metadata }) => metadata.name === name);
    if (!pxe) throw noSuchPxe(name);
    return pxe;
  }

  async function ask(pxe: PxeView, requests: SiteRequest[], earlier = requestsOf(pxe) ?? []): Promise<void> {
    const { name, resourceVersion } = pxe.metadata;
    const annotations = { [REQUESTS_ANNOTATION]: JSON.stringify([...earlier, ...requests]) };
    await client.mergePatch(
      { ...PXES, namespace: copy.site, name },
      { metadata: { resourceVersion, annotations } },
    );
  }

  return {
    ...onSite,
    reinstall(machine) {
      const { holds = [] } = statusOf(machine) ?? {};
      // From the hub, only a higher counter retries a halted install, so its pending request is ignored.
      const { requests } = facts.view.ledger;
      if (holds.some((hold) => hold.rule === 'Disk' || isOwnHalt(hold)))
        for (const { id } of requests.with(machine)) requests.delete(id);
      return onSite.reinstall(machine);
    },
    async cancelReinstall(machine) {
      const results = await onSite.cancelReinstall(machine);
      if (results.some(({ change }) => change !== 'unchanged')) return results;
      throw new Error(
        `the upgrade of ${machine} was requested by spec.upgrade: to cancel it from the hub, lower spec.upgrade`,
      );
    },
    async restart(machines) {
      // A restart leads into a wipe, unless that waits for a person.
      const names = machines.filter((machine) => !needsPerson(statusOf(machine) ?? {}));
      return (await onSite.restart(machines)).map((result) => withReportedWipes(result, copy, facts, names));
    },
    async confirm(words, pxe) {
      const { boxes, names } = boxesToConfirm(facts, words);
      const [entriesOf, boxesOf] = [entriesToConfirm(facts, names, pxe), groupBy(boxes, (box) => box.pxe)];
      const results = boxes.map((box) => confirmedBox(facts, box));
      for (const name of union([...entriesOf.keys()], [...boxesOf.keys()])) {
        const entries = entriesOf.get(name) ?? [];
        const notes: string[] = [];
        const requests = entries.map((entry) => {
          const { holds = [], order } = statusOf(entry.name) ?? {};
          const ids = choiceOf(names.includes(entry.name))(holds);
          notes.push(
            ...holds.flatMap((hold) => (ids.includes(hold.id ?? '') ? liftedNote(entry.name, hold) : [])),
          );
          const shown = { entry: entryId(entry), request: order?.id, restart: entry.restart, holds: ids };
          return { confirm: entry.name, id: newId(), ...shown };
        });
        const adoptions = (boxesOf.get(name) ?? []).map(({ mac, id }) => ({ adopt: mac, id, user }));
        await ask(pxeNamed(name), [...requests, ...adoptions]);
        if (entries.length === 0) continue;
        const confirmed = entries.map((entry) => entry.name);
        const wipes = confirmedWipes(new Set(confirmed))(facts, pxeNamed(name).spec);
        results.push(withReportedWipes({ name, change: 'unchanged', wipes, notes }, copy, facts, confirmed));
      }
      return results;
    },
    async retire(machine, erase) {
      if (copy.agent && isOlder(copy.agent))
        throw new Error(`the agent of ${copy.site} is too old for retire: upgrade pxelet there`);
      const { pxe, entry } = requireMachine(facts, machine);
      const results = retire(facts, machine, erase).edits.map((edit) => previewEdit(facts, edit));
      const request = { retire: machine, entry: entryId(entry), id: newId(), erase, user };
      await ask(pxeNamed(pxe.name), [request], withoutRetirement(pxeNamed(pxe.name), machine));
      return results;
    },
    async cancelRetirement(machine) {
      const pxe = pxeNamed(requireMachine(facts, machine).pxe.name);
      const open = statusOf(machine)?.retirement;
      if (statusOf(machine)?.restart?.step === 'erase')
        throw new Error(
          `the disks of ${machine} are being erased already, so its retirement cannot be cancelled`,
        );
      // The site may have accepted a retirement that is still in the annotation.
      const ids = [open, ...retirementsOf(pxe, machine).map(({ id }) => id)].flatMap((id) => id ?? []);
      if (ids.length === 0) throw new Error(`no retirement of ${machine} is pending`);
      await ask(
        pxe,
        ids.map((request) => ({ keep: machine, request })),
        withoutRetirement(pxe, machine),
      );
      return [];
    },
    async resolve(name, take, field): Promise<EditResult[]> {
      const pxe = pxeNamed(name);
      const open = pxe.status.conflicts.map((conflict) => ({
        conflict,
        peer: conflict.peer,
        path: fieldPath(conflict.field),
      }));
      const chosen = chooseConflicts(name, open, take, field);
      await ask(pxe, [{ take, conflicts: chosen.map(({ conflict }) => conflictId(conflict)) }]);
      // The conflict has held these back. The hub knows its own side's orders, and those that the site has reported.
      const wipes = take === 'hub' ? pendingWipes(facts, pxe.spec) : orderedOnSite(copy, facts, pxe);
      const upgrades = upgradesIn(facts, facts.view.ledger, pxe.spec, new Set());
      return [{ name, change: 'configured', wipes, ...(upgrades.length > 0 && { upgrades }) }];
    },
  };
}

const retirementsOf = (pxe: PxeView, machine: string): { id: string }[] =>
  (requestsOf(pxe) ?? []).flatMap((each) => ('retire' in each && each.retire === machine ? each : []));

const withoutRetirement = (pxe: PxeView, machine: string): SiteRequest[] =>
  (requestsOf(pxe) ?? []).filter((each) => !('retire' in each && each.retire === machine));

/** The wipes of a PXE's orders, by the site's side of its conflicts. A long value is cut short in the status. */
function orderedOnSite({ machines }: SiteCopy, facts: Facts, { metadata, spec, status }: PxeView): Wipe[] {
  const sideOfSite = status.conflicts.reduce((result, { field, siteValue }) => {
    const value = parseJson(siteValue);
    return value === undefined && siteValue !== '(absent)'
      ? result
      : setField(result, fieldPath(field), value);
  }, spec);
  return machines.flatMap(({ metadata: { name }, spec: { pxe }, status: { order } }) => {
    const isInPlace = facts.view.ledger.requests.with(name).every(({ kind }) => kind === 'Upgrade');
    if (!order || isInPlace || pxe !== metadata.name) return [];
    const entry = { ...rawMachines(sideOfSite).find((each) => each.name === name), name, macs: order.macs };
    return wipesOfMachines(facts, { ...sideOfSite, machines: [entry] }, new Set([name]));
  });
}
