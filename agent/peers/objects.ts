/** Applies and prunes each PXE's objects at one peer, once sync has said that it may. */
import { Mutex } from 'async-mutex';
import { API_VERSION } from '../api/names.ts';
import { describeRef, type KubeObject, type Named, type ObjectRef } from '../api/object.ts';
import { createApplier } from '../kube/apply/applier.ts';
import type { ChangeSet, Failure } from '../kube/apply/changes.ts';
import type { ApplierOptions } from '../kube/apply/context.ts';
import { desire, type Desired } from '../kube/apply/desired.ts';
import type { Session } from '../kube/session.ts';
import { messageOf } from '../lib/errors.ts';
import { backoffMs, forEachPaced } from '../lib/wait.ts';
import { pxeOfMachine } from '../site/boxes/machine-index.ts';
import type { PeerState } from '../site/peer-state.ts';
import { redact } from '../api/plan.ts';
import type { Site } from '../site/site.ts';
import type { StoredPlan } from '../site/store/plans.ts';
import type { StoredPxe } from '../site/store/pxes.ts';
import type { PeerAdapter } from './adapter.ts';
import { machineObjects } from './machines.ts';
import { createSweeps } from './sweeps.ts';

/**
 * `records` is for a PXE that has no copy with our finalizer, and allows only its PXEMachines. `prune` is for
 * a deleted PXE, once no other finalizer comes before ours.
 */
export type Permission = 'apply' | 'records' | 'prune' | 'wait';

export interface Objects {
  permit(name: string, permission: Permission): void;
  /** Sweeps, and then begins to apply. Call it when every PXE has been synced. */
  start(): Promise<void>;
  /** Whether a reconcile run has ended for this revision and its present plan. */
  tried(pxe: StoredPxe): boolean;
  /** Whether nothing is left of this tombstone. */
  pruned(pxe: StoredPxe): boolean;
}

export type ObjectsSource = Pick<
  Site,
  'store' | 'planner' | 'machines' | 'conflicts' | 'changes' | 'progress' | 'resyncs'
>;

/** How a PXE's last reconcile run ended. */
interface LastRun {
  /** The revision and the plan that it applied. */
  version: string;
  /** How many objects are still to be pruned. */
  remaining: number;
  retries: number;
}

export function createObjects(
  site: ObjectsSource,
  adapter: PeerAdapter,
  session: Session,
  state: PeerState,
  done: (name: string) => void,
): Objects {
  const { store, planner } = site;
  const { client, signal, log, touches } = session;
  const { namespace, allow, collections } = adapter;
  const extras = new Map(Object.entries(adapter.extras ?? {}));
  const permissions = new Map<string, Permission>();
  const lastRuns = new Map<string, LastRun>();

  const wanted = createWanted(site, adapter);
  const inventory = store.inventory[adapter.name];
  const assignee = ({ apiVersion, kind, name, namespace: where }: ObjectRef): string | undefined =>
    apiVersion === API_VERSION && kind === 'PXEMachine' && where === namespace
      ? pxeOfMachine(site.machines.index(), name)
      : undefined;
  const applier = createApplier({ client, inventory, namespace, allow, log, assignee, ...wanted });
  const owners = (): string[] => [...store.pxes.names(), ...extras.keys()];
  const sweeps = createSweeps({ sweeper: applier, collections, owners, state, log });
  const queue = session.queue((owner) => {
    const extra = extras.get(owner);
    return extra ? reconcileExtra(owner, extra()) : reconcilePxe(owner);
  }, recordFailure);

  const planOf = (name: string): StoredPlan | undefined => store.plans.current().get(name);
  const versionOf = (name: string): string => `${store.pxes.revisionOf(name)} ${planOf(name)?.id}`;
  const tried = ({ name }: StoredPxe): boolean => lastRuns.get(name)?.version === versionOf(name);

  async function start(): Promise<void> {
    session.spawn(applier.watch(collections, (owner) => touches.emit({ owner }), signal));
    await applier.listed();
    await sweeps.sweepRemaining();

    // Nothing is applied before this point. Earlier touches had no listener, so every owner is queued once.
    const resweeps = session.queue(async () => {
      for (const owner of await sweeps.sweepRemaining()) queue.add(owner);
    });
    site.resyncs.on(() => resweeps.add('the sweep'), signal);
    site.changes.on((name) => queue.add(name), signal);
    site.progress.on((name) => queue.add(name, adapter.progressDelayMs), signal);
    touches.on(({ owner, delayMs }) => queue.add(owner, delayMs), signal);
    for (const owner of [...permissions.keys(), ...extras.keys()]) queue.add(owner);
  }

  async function reconcilePxe(name: string): Promise<void> {
    await sweeps.sweepForNewOwner(name);
    await planner.settled();
    const [pxe, version] = [store.pxes.get(name), versionOf(name)];
    const permission = permissions.get(name) ?? 'wait';
    if (!pxe || permission === 'wait' || pxe.deleted !== (permission === 'prune')) return;

    await wanted.refresh(name);
    const recordsOnly = permission === 'records' || (!pxe.deleted && pxe.spec.suspend === true);
    const rendered = recordsOnly ? undefined : wanted.wants(name);
    const records: Desired[] = [];
    await forEachPaced(await machineObjects(site, name, namespace), (one) => records.push(desire(one)));
    const objects = [...records, ...(rendered ?? [])];
    const prune = rendered !== undefined && mayPrune(pxe);
    const stale = (): boolean => versionOf(name) !== version;
    const changes = await applier.reconcile(name, objects, { prune, stale });
    if (stale()) return;

    const { failures } = changes;
    const remaining = rendered ? changes.remaining : 0;
    const unfinished = failures.some(({ retry }) => retry) || (remaining > 0 && prune);
    const retries = unfinished ? (lastRuns.get(name)?.retries ?? 0) + 1 : 0;
    lastRuns.set(name, { version, remaining, retries });
    if (unfinished) queue.add(name, backoffMs(retries, adapter.backoff));
    setErrors(name, failures.map(describeFailure));
    if (mayUnblockOthers(changes, retries)) queueBlocked(name);
    done(name);
  }

  async function reconcileExtra(owner: string, machines: KubeObject[]): Promise<void> {
    const objects = machines.map((machine) => desire(machine));
    const { failures } = await applier.reconcile(owner, objects, { prune: true });
    const failure = failures.find(({ retry }) => retry);
    if (failure) throw new Error(describeFailure(failure));
  }

  /** Pruning waits for a sound plan of the newest revision: an older one may lack objects that are wanted. */
  function mayPrune(pxe: StoredPxe): boolean {
    const outcome = planner.outcome(pxe.name);
    const disputed = site
      .conflicts(pxe)
      .some(({ peer, path }) => peer === adapter.name && path[0] === 'manifests');
    return pxe.deleted || (outcome?.revision === pxe.revision && !outcome.problem && !disputed);
  }

  function recordFailure(name: string, error: unknown): void {
    if (extras.has(name)) return;
    lastRuns.set(name, { version: versionOf(name), remaining: Infinity, retries: 0 });
    setErrors(name, [messageOf(error)]);
    done(name);
  }

  function setErrors(name: string, messages: string[]): void {
    const errors = messages.map((message) => redact(message, planOf(name)?.plan.secrets ?? {}));
    if (errors.join() === (state.applyErrors.get(name) ?? []).join()) return;
    if (errors.length) {
      log.warn({ pxe: name, errors: errors.slice(0, 20) }, 'some objects cannot be applied or pruned');
      state.applyErrors.set(name, errors);
    } else state.applyErrors.delete(name);
    site.progress.emit(name);
  }

  /** Queues the other PXEs whose last run left something undone. */
  function queueBlocked(except: string): void {
    for (const [name, { remaining }] of lastRuns)
      if (name !== except && (remaining || state.applyErrors.has(name))) queue.add(name);
  }

  return {
    start,
    tried,
    pruned: (pxe) => tried(pxe) && lastRuns.get(pxe.name)?.remaining === 0,
    permit(name, permission) {
      if (permissions.get(name) !== permission) touches.emit({ owner: name });
      permissions.set(name, permission);
    },
  };
}

const describeFailure = ({ ref, message }: Failure): string => `${describeRef(ref)}: ${message}`;

/**
 * Whether a run took an object from another PXE, deleted one, or left one for another PXE to take. The
 * last counts only on the first try, or two waiting PXEs would queue each other without end.
 */
function mayUnblockOthers({ handedOver, deleted, remaining }: ChangeSet, retries: number): boolean {
  return handedOver.length + deleted.length > 0 || (remaining > 0 && retries === 1);
}

interface Wanted extends Pick<ApplierOptions, 'owners' | 'wants' | 'upcoming'> {
  /** Renders this owner's objects again, and those of every other PXE whose plan has changed. */
  refresh(owner: string): Promise<void>;
}

const NOTHING: readonly Desired[] = [];

/** The objects that each PXE wants. Prune needs them all, or it would delete one that moves between PXEs. */
function createWanted({ store, planner }: Pick<Site, 'store' | 'planner'>, adapter: PeerAdapter): Wanted {
  const wanted = new Map<string, { plan?: number; objects: readonly Desired[] }>();
  const upcomingNow = (): Named[] => planner.outcomes().map(({ upcoming = NOTHING }) => upcoming);
  /**
   * The upcoming objects at the last refresh. A plan that took effect after that is no longer upcoming and
   * not yet in `wanted`, so without this list its objects could be pruned.
   */
  let upcomingAtRefresh: Named[] = [];
  /** Refreshes that ran side by side would each render every new plan. */
  const oneAtATime = new Mutex();

  return {
    owners: () => wanted.keys(),
    wants: (owner) => wanted.get(owner)?.objects,
    upcoming: () => [...upcomingAtRefresh, ...upcomingNow()],
    refresh: (owner) =>
      oneAtATime.runExclusive(async () => {
        const [plans, upcoming] = [store.plans.current(), upcomingNow()];
        for (const name of wanted.keys()) if (!plans.has(name)) wanted.delete(name);
        for (const name of store.pxes.tombstones()) wanted.set(name, { objects: NOTHING });
        for (const [name, plan] of plans) {
          if (name !== owner && wanted.get(name)?.plan === plan.id) continue;
          try {
            wanted.set(name, { plan: plan.id, objects: await adapter.objectsOf(plan) });
          } catch (error) {
            if (name === owner) throw error;
          }
        }
        upcomingAtRefresh = upcoming;
      }),
  };
}
