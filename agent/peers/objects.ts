/** Applies and prunes each PXE's objects at one peer, once sync has said that it may. */
import { describeRef, type Named } from '../api/object.ts';
import { createApplier } from '../kube/apply/applier.ts';
import type { ChangeSet } from '../kube/apply/changes.ts';
import type { Desired } from '../kube/apply/desired.ts';
import type { Session } from '../kube/session.ts';
import { messageOf } from '../lib/errors.ts';
import { backoffMs } from '../lib/wait.ts';
import type { PeerState } from '../site/peer-state.ts';
import { redact } from '../site/render/plan.ts';
import type { Site } from '../site/site.ts';
import type { StoredPlan } from '../site/store/plans.ts';
import type { StoredPxe } from '../site/store/pxes.ts';
import type { PeerAdapter } from './adapter.ts';
import { createSweeps } from './sweeps.ts';

/** `prune` is for a deleted PXE, whose turn it is. */
export type Permission = 'apply' | 'prune' | 'wait';

export interface Objects {
  permit(name: string, permission: Permission): void;
  /** Sweeps, and then begins to apply. Call it when every PXE has been synced. */
  start(): Promise<void>;
  /** Whether a pass has ended for this revision and its present plan. */
  tried(pxe: StoredPxe): boolean;
  /** Whether nothing is left of this tombstone. */
  pruned(pxe: StoredPxe): boolean;
}

const NOTHING: readonly Desired[] = [];

export function createObjects(
  site: Site,
  adapter: PeerAdapter,
  session: Session,
  state: PeerState,
  done: (name: string) => void,
): Objects {
  const { store } = site;
  const { client, signal, log } = session;
  const { namespace, allow } = adapter;
  const extras = new Map(Object.entries(adapter.extras ?? {}));
  const permissions = new Map<string, Permission>();
  const wanted = new Map<string, { plan?: number; objects: readonly Desired[] }>();
  const passes = new Map<string, { version: string; remaining: number; retries: number }>();
  /** As it was when `wanted` was learnt: a plan that has come into effect since is in neither. */
  let wasUpcoming: Named[] = [];
  let started = false;
  const upcomingNow = (): Named[] => site.planner.outcomes().map(({ upcoming = NOTHING }) => upcoming);

  const inventory = store.inventory[adapter.name];
  const applier = createApplier({
    client,
    inventory,
    namespace,
    allow,
    log,
    owners: () => wanted.keys(),
    wants: (owner) => wanted.get(owner)?.objects,
    upcoming: () => [...wasUpcoming, ...upcomingNow()],
  });
  const sweeps = createSweeps({
    sweeper: applier,
    collections: adapter.collections,
    owners: () => [...store.pxes.names(), ...extras.keys()],
    state,
    log,
  });
  const planOf = (name: string): StoredPlan | undefined => store.plans.current().get(name);
  const versionOf = (name: string): string => `${store.pxes.revisionOf(name)} ${planOf(name)?.id}`;

  /** What all the others want must be known too, or an object that moves would be deleted on its way. */
  async function learnWants(owner: string): Promise<void> {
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
    wasUpcoming = upcoming;
  }

  /** Only a plan that has taken in the newest revision's machines knows what is no longer wanted. */
  function mayPrune(pxe: StoredPxe): boolean {
    const outcome = site.planner.outcome(pxe.name);
    const disputed = site
      .conflicts(pxe)
      .some(({ peer, path }) => peer === adapter.name && path[0] === 'manifests');
    return pxe.deleted || (outcome?.revision === pxe.revision && !outcome.problem && !disputed);
  }

  async function reconcilePxe(name: string): Promise<void> {
    await sweeps.meet(name);
    await site.planner.settled();
    const [pxe, version] = [store.pxes.get(name), versionOf(name)];
    if (!pxe || permissions.get(name) !== (pxe.deleted ? 'prune' : 'apply')) return;
    await learnWants(name);

    const objects = !pxe.deleted && pxe.spec.suspend === true ? undefined : wanted.get(name)?.objects;
    const stale = (): boolean => versionOf(name) !== version;
    const changes = objects && (await applier.reconcile(name, objects, { prune: mayPrune(pxe), stale }));
    if (stale()) return;
    const unfinished =
      changes && (changes.failures.some(({ retry }) => retry) || (mayPrune(pxe) && changes.remaining > 0));
    const retries = unfinished ? (passes.get(name)?.retries ?? 0) + 1 : 0;
    passes.set(name, { version, remaining: changes?.remaining ?? 0, retries });
    if (unfinished) queue.add(name, backoffMs(retries, adapter.backoff));
    setErrors(name, changes?.failures.map(({ ref, message }) => `${describeRef(ref)}: ${message}`) ?? []);
    if (changes) wakeOthers(name, changes);
    done(name);
  }

  function setErrors(name: string, messages: string[]): void {
    const errors = messages.map((message) => redact(message, planOf(name)?.plan.secrets ?? {}));
    if (errors.join() === (state.applyErrors.get(name) ?? []).join()) return;
    if (errors.length)
      log.warn({ pxe: name, errors: errors.slice(0, 20) }, 'some objects cannot be applied or pruned');
    if (errors.length) state.applyErrors.set(name, errors);
    else state.applyErrors.delete(name);
    site.progress.emit(name);
  }

  /** An object may have become free for another PXE, or have been taken from one. */
  function wakeOthers(name: string, { remaining, handedOver, deleted }: ChangeSet): void {
    const first = passes.get(name)?.retries === Number(remaining > 0);
    if (handedOver.length + deleted.length === 0 && !(remaining && first)) return;
    for (const [other, pass] of passes)
      if (other !== name && (pass.remaining || state.applyErrors.has(other))) queue.add(other);
  }

  async function reconcileExtra(owner: string, objects: Desired[]): Promise<void> {
    const { failures } = await applier.reconcile(owner, objects, { prune: true });
    const [failure] = failures.filter(({ retry }) => retry);
    if (failure) throw new Error(`${describeRef(failure.ref)}: ${failure.message}`);
  }

  const queue = session.queue(
    (owner) => {
      const extra = extras.get(owner);
      return extra ? reconcileExtra(owner, extra()) : reconcilePxe(owner);
    },
    (name, error) => {
      if (extras.has(name)) return;
      passes.set(name, { version: versionOf(name), remaining: Infinity, retries: 0 });
      setErrors(name, [messageOf(error)]);
      done(name);
    },
  );
  const add = (owner: string, delayMs?: number): void => (started ? queue.add(owner, delayMs) : undefined);

  return {
    permit(name, permission) {
      if (permissions.get(name) !== permission) add(name);
      permissions.set(name, permission);
    },
    async start() {
      session.spawn(applier.watch(adapter.collections, (owner) => add(owner), signal));
      await applier.listed();
      await sweeps.rest();
      started = true;
      const resweeps = session.queue(async () => (await sweeps.rest()).forEach((owner) => add(owner)));
      site.resyncs.on(() => resweeps.add('the sweep'), signal);
      site.changes.on(add, signal);
      site.progress.on((name) => add(name, adapter.progressDelayMs), signal);
      session.touches.on(({ owner, delayMs }) => add(owner, delayMs), signal);
      for (const owner of [...permissions.keys(), ...extras.keys()]) add(owner);
    },
    tried: ({ name }) => passes.get(name)?.version === versionOf(name),
    pruned: ({ name }) => passes.get(name)?.version === versionOf(name) && passes.get(name)?.remaining === 0,
  };
}
