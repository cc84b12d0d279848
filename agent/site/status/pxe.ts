/** A PXE's status, as the CLI shows it and as the peers are told it. */
import { LIMITS } from '../../api/limits.ts';
import type { Phase } from '../../api/machine.ts';
import type { PeerName } from '../../api/names.ts';
import { secretNames } from '../../api/spec.ts';
import type { AwaitedAsset, Condition, PxeStatus } from '../../api/status.ts';
import { isInService, upToDate } from '../boxes/health.ts';
import { seatsOf } from '../boxes/identity.ts';
import type { Seat, View } from '../boxes/view.ts';
import { phaseOf } from '../operations/decision.ts';
import { failureOf } from '../operations/upgrades.ts';
import { waitsOf } from '../operations/waits.ts';
import { conflictStatus, type PeerConflict } from '../merge/conflicts.ts';
import { fieldName } from '../merge/fields.ts';
import type { PlanOutcome } from '../plan/pxe.ts';
import { applyErrorsForHub, renderErrorForHub } from '../plan/quotes.ts';
import { imageId } from '../../api/plan.ts';
import type { Site } from '../site.ts';
import type { Pin } from '../store/images.ts';
import { type Operation, requestsOf } from '../store/ledger.ts';
import type { StoredPxe } from '../store/pxes.ts';
import { addressConditions } from './addresses.ts';
import { shownHealth } from '../operations/warnings.ts';

export type StatusSource = Pick<
  Site,
  'store' | 'planner' | 'machines' | 'peers' | 'conflicts' | 'hasImage' | 'links'
>;

type Finding = Pick<Condition, 'status' | 'reason' | 'message'>;

const yes = (reason: string, message: string): Finding => ({ status: 'True', reason, message });
const no = (reason: string, message: string): Finding => ({ status: 'False', reason, message });

const MAX_CONFLICTS = 100;

/** A message names the first few, so that status stays small. */
function firstOf(messages: string[]): string {
  const more = messages.length - 3;
  return messages.slice(0, 3).join('; ') + (more > 0 ? `; and ${more} more` : '');
}

/** `reader` is who the status is for. A peer is not told that another is merely behind: that passes by itself. */
export function pxeStatus(site: StatusSource, pxe: StoredPxe, reader: PeerName | 'site'): PxeStatus {
  const outcome = site.planner.outcome(pxe.name);
  const plan = site.store.plans.current().get(pxe.name)?.plan;
  const conflicts = site.conflicts(pxe);
  const { view } = site.machines;
  const seats = seatsOf(view, view.index.byPxe.get(pxe.name) ?? []);
  const secrets = [...new Set(secretNames(pxe.spec))].map((name) => ({
    name,
    ...site.store.secrets.originOf(name),
  }));
  const inventory = site.store.inventory[reader === 'hub' ? 'hub' : 'cluster'].list(pxe.name);
  const objects = inventory.flatMap(({ ref, uid }) => (uid ? ref : []));

  return {
    conditions: [
      { type: 'Ready', ...readiness(site, pxe, outcome, seats.length, reader === 'hub') },
      { type: 'AssetsReady', ...assetReadiness(outcome, site.store.images.pins(pxe.name)) },
      ...(plan ? addressConditions(plan.spec, site.links.current()) : []),
      { type: 'Synced', ...syncedness(site, pxe, conflicts, reader) },
    ],
    machines: countMachines(view, seats),
    waiting: firstWaiting(view, seats),
    image: {
      wanted: outcome?.wantedImage,
      cached: plan && site.hasImage(pxe.name) ? imageId(plan.assets) : undefined,
      contents: outcome?.contents,
    },
    assets: outcome?.awaited ?? [],
    secrets: secrets.length ? secrets : undefined,
    conflicts: conflicts.slice(0, MAX_CONFLICTS).map(conflictStatus),
    objects: objects.length,
    inventory: reader === 'site' ? objects : objects.slice(0, LIMITS.sharedInventory),
  };
}

function countMachines(view: View, seats: Seat[]): PxeStatus['machines'] {
  const phases = seats.map((seat) => phaseOf(view, seat));
  const count = (phase: Phase): number => phases.filter((other) => other === phase).length;
  const operationOf = ({ box }: Seat): Operation | undefined => view.ledger.operations.get(box.id);
  const optional: Record<string, (seat: Seat) => unknown> = {
    unhealthy: (seat) => shownHealth(view, seat).status === 'False',
    halted: (seat) => operationOf(seat)?.halt ?? failureOf(view, seat.box),
    upToDate: (seat) => upToDate(seat).status === 'True' && isInService(view, seat),
    outOfDate: (seat) => upToDate(seat).status === 'False',
    foundInstalled: (seat) => upToDate(seat).reason === 'FoundInstalled',
    requested: (seat) =>
      requestsOf(view.ledger, seat.box).length > 0 || (operationOf(seat) && !operationOf(seat)?.halt),
  };
  const counts = Object.entries(optional).map(
    ([key, matches]) => [key, seats.filter(matches).length] as const,
  );
  return {
    total: phases.length,
    pending: count('Pending'),
    installing: count('Installing'),
    installed: count('Installed'),
    failed: count('Failed'),
    ready: count('Ready'),
    booted: count('Booted'),
    ...Object.fromEntries(counts.filter(([, some]) => some > 0)),
  };
}

function firstWaiting(view: View, seats: Seat[]): PxeStatus['waiting'] {
  const waits = seats.flatMap((seat) =>
    waitsOf(view, seat)
      .slice(0, 1)
      .map((hold) => ({ ...hold, machine: seat.active.machine.name })),
  );
  const first = waits.sort((a, b) => Number(a.passing) - Number(b.passing)).slice(0, 3);
  return first.length ? first.map(({ machine, rule, message }) => ({ machine, rule, message })) : undefined;
}

function describeAwaited({ field, state, percent, reason }: AwaitedAsset): string {
  return state === 'downloading' ? `${field} is downloading (${percent}%)` : `${field}: ${reason}`;
}

function readiness(
  site: StatusSource,
  pxe: StoredPxe,
  outcome: PlanOutcome | undefined,
  machines: number,
  forHub: boolean,
): Finding {
  const applyErrors = [...site.peers.values()].flatMap((peer) => {
    const errors = peer.applyErrors.get(pxe.name) ?? [];
    return forHub && peer.name === 'cluster' ? applyErrorsForHub(pxe.spec, errors) : errors;
  });
  if (pxe.deleted) return no('Deleting', firstOf(['its objects are being pruned', ...applyErrors]));
  if (outcome?.revision !== pxe.revision) return no('Planning', 'the newest revision is being planned');
  if (forHub && outcome.problem?.reason === 'RenderFailed')
    return no('RenderFailed', renderErrorForHub(pxe.spec, outcome.problem.message));
  if (outcome.problem) return no(outcome.problem.reason, outcome.problem.message);
  if (outcome.awaited.length) return no('AssetsPending', firstOf(outcome.awaited.map(describeAwaited)));
  if (outcome.clashes.length) return no('Claimed', firstOf(outcome.clashes));
  if (applyErrors.length) return no('ApplyFailed', firstOf(applyErrors));
  if (pxe.spec.suspend)
    return yes(
      'Suspended',
      'suspended: no install starts, only PXEMachines are applied, and nothing is pruned',
    );
  return yes('Serving', `serving ${machines} ${machines === 1 ? 'machine' : 'machines'}`);
}

function assetReadiness(outcome: PlanOutcome | undefined, pins: Pin[]): Finding {
  if (outcome?.awaited.length) {
    const failed = outcome.awaited.some(({ state }) => state === 'failed');
    return no(failed ? 'Failed' : 'Pending', firstOf(outcome.awaited.map(describeAwaited)));
  }
  if (!outcome?.wantedImage) return no('NotPlanned', 'the assets have not been checked');
  return pins.length
    ? yes('RolledBack', firstOf(pins.map(({ path }) => `${path} is served as it was before a rollback`)))
    : yes('Stored', 'every asset is on site');
}

function syncedness(
  site: StatusSource,
  pxe: StoredPxe,
  conflicts: PeerConflict[],
  reader: PeerName | 'site',
): Finding {
  if (conflicts.length) {
    return no(
      'Conflict',
      firstOf(conflicts.map(({ path, peer }) => `the site and the ${peer} both changed ${fieldName(path)}`)),
    );
  }
  const peers = [...site.peers.values()];
  const refusals = peers.flatMap(({ name, syncErrors }) =>
    syncErrors.has(pxe.name) ? `the ${name}: ${syncErrors.get(pxe.name)}` : [],
  );
  if (refusals.length) return no('Refused', firstOf(refusals));
  const behind = reader === 'site' ? peersBehind(site, pxe) : [];
  if (behind.length)
    return no('Pending', `revision ${pxe.revision} has yet to reach the ${behind.join(' and the ')}`);
  return yes('InStep', peers.length ? 'no edit is in conflict' : 'the site has no peers');
}

/** The peers that are not known to have the newest revision, or to have confirmed the deletion. */
export function peersBehind(site: StatusSource, pxe: StoredPxe): PeerName[] {
  return [...site.peers.keys()].filter(
    (peer) => site.store.sync[peer].state(pxe.name).revision !== pxe.revision,
  );
}
