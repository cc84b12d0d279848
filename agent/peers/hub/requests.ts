/** Carries out what someone at the hub has asked with `confirm`, `resolve` or `retire`, and notes who has asked. */
import * as z from 'zod';
import { ROLLOUT_ANNOTATION } from '../../api/names.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import {
  askedKey,
  conflictId,
  entryId,
  REQUESTS_ANNOTATION,
  requestsOf,
  type SiteRequest,
} from '../../api/requests.ts';
import { machineEntries, type MachineEntry } from '../../api/spec.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import { parseJson } from '../../lib/json.ts';
import { boxOf } from '../../site/boxes/identity.ts';
import { confirm } from '../../site/edits/confirm.ts';
import { confirmAdoption } from '../../site/edits/confirm-adoption.ts';
import { livingPxe, siteEditor } from '../../site/edits/edits.ts';
import type { Facts } from '../../site/edits/facts.ts';
import type { Proposal } from '../../site/edits/proposal.ts';
import { takeSide } from '../../site/edits/resolve.ts';
import { cancelRetirement, retire } from '../../site/edits/retire.ts';
import { conflictStatus } from '../../site/merge/conflicts.ts';
import { isLifted } from '../../site/operations/holds.ts';
import { recordsStatus } from '../../site/status/machine.ts';
import { nameUser } from '../../site/operations/operation-log.ts';
import type { Site } from '../../site/site.ts';
import type { Request } from '../../site/store/ledger.ts';

/** Gives the copy as it is afterwards. */
export async function obeyRequests(
  site: Site,
  { client, log }: Session,
  copy: KubeObject,
): Promise<KubeObject> {
  const { name, resourceVersion } = copy.metadata;
  nameRollout(site, copy);
  const requests = requestsOf(copy);
  if (!requests) return copy;
  for (const request of requests) {
    if (!(await obey(site, name, request, copy)))
      log.warn(
        { pxe: name, request },
        'dropped a request from the hub, because its machine or conflict has changed',
      );
  }
  // The annotation is the only other record of who asked, so the log is flushed before it is removed.
  if (!site.store.readOnly) site.store.operationLog.flush();
  return client.mergePatch(refOf(copy), {
    metadata: { resourceVersion, annotations: { [REQUESTS_ANNOTATION]: null } },
  });
}

const rolloutMark = z.object({ raise: z.object({ to: z.int() }), undone: z.object({}).optional() });

function nameRollout(site: Site, { metadata: { name, annotations } }: KubeObject): void {
  const mark = rolloutMark.safeParse(parseJson(annotations?.[ROLLOUT_ANNOTATION])).data;
  if (!mark) return;
  const user = `${mark.undone ? 'undo of ' : ''}PXERollout ${name}`;
  nameUser(site, name, user, [askedKey({ machine: '', request: 'Upgrade', counter: mark.raise.to })]);
}

/** The site may refuse a request for a reason that the hub could not check. The machine's timeline then says why. */
async function commit(
  site: Site,
  machine: string,
  propose: (facts: Facts, name: string) => Proposal,
): Promise<boolean> {
  const editor = siteEditor(site);
  let proposal: Proposal;
  try {
    proposal = propose(editor.facts, machine);
  } catch (error) {
    site.machines.timeline.add(machine, 'refused', `a request from the hub is refused: ${messageOf(error)}`);
    return false;
  }
  await editor.commit(proposal);
  return true;
}

/** A retirement counts once, and only for the entry that its author saw. */
async function obeyRetirement(
  site: Site,
  request: Extract<SiteRequest, { retire: string }>,
): Promise<boolean> {
  const { store, machines } = site;
  const { retire: name, id, erase, user } = request;
  const entry = machines.index().listed.get(name);
  if (!entry || entryId(entry) !== request.entry || boxOf(store, entry)?.ended.includes(id)) return false;
  const isOpen = store.requests.get(id) !== undefined;
  if (!isOpen && !(await commit(site, name, (facts) => retire(facts, name, erase, { id, by: 'hub' }))))
    return false;
  const logged = store.operationLog.of(name).find((each) => each.id === id);
  if (logged) store.operationLog.put(name, [{ ...logged, user }]);
  return true;
}

async function obey(site: Site, name: string, request: SiteRequest, copy: KubeObject): Promise<boolean> {
  const pxe = livingPxe(site, name);
  if (!pxe) return false;
  if ('asked' in request) {
    nameUser(site, name, request.user, request.asked);
    return true;
  }
  if ('adopt' in request) return confirmAdoption(site, request.adopt, request.id, request.user);
  if ('retire' in request) return obeyRetirement(site, request);
  if ('keep' in request)
    return !!site.store.requests.get(request.request) && commit(site, request.keep, cancelRetirement);
  if ('confirm' in request) {
    const named = (spec: unknown): MachineEntry[] =>
      machineEntries(spec as typeof pxe.spec).filter((entry) => entry.name === request.confirm);
    // Only the hub's copy has a machine that is in doubt because the site does not list it.
    const [entry] = [...named(pxe.spec), ...named(copy.spec)];
    const { listed, disputed } = site.machines.index();
    const isKnown = listed.has(request.confirm) || disputed.some((side) => side.name === request.confirm);
    if (!entry || !isKnown || entryId(entry) !== request.entry) return false;
    return obeyConfirmation(site, entry, request);
  }
  const chosen = site
    .conflicts(pxe)
    .filter((conflict) => request.conflicts.includes(conflictId(conflictStatus(conflict))));
  // Fields that merge as one are settled together or not at all.
  if (chosen.length < request.conflicts.length) return false;
  await takeSide(site, pxe, chosen, request.take);
  return true;
}

/** A confirmation counts once, and only for the wipe and the restart that were open when its author looked. */
async function obeyConfirmation(
  site: Site,
  entry: MachineEntry,
  { id, request, restart, holds = [] }: Extract<SiteRequest, { confirm: string }>,
): Promise<boolean> {
  const { store } = site;
  const open = (): readonly Request[] => store.requests.with(entry.name);
  const isSame = recordsStatus(store, entry).order?.id === request && entry.restart === restart;
  if (holds.length > 0 && (!isSame || open().some((each) => isLifted(each, id)))) return false;
  await confirm(site, [entry.name], undefined, holds);
  // The same request may come to the same hold again, such as a second halt.
  store.transaction(() => {
    for (const each of open())
      if (id) store.requests.put({ ...each, confirmed: [...(each.confirmed ?? []), id] });
  });
  return true;
}
