/** Keeps every PXE's plan in step with its newest revision, its Secrets and its assets. */
import { type Asset, type AssetSource, bareDigest } from '../../api/asset.ts';
import { LIMITS } from '../../api/limits.ts';
import { IMAGE_FIELD } from '../../api/plan.ts';
import type { PeerName } from '../../api/names.ts';
import type { RawSpec } from '../../api/spec.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { Assets } from '../../assets/assets.ts';
import { createBackgroundImports } from '../../assets/background-imports.ts';
import type { Networks } from './networks.ts';
import { lacksServer, type PlanOutcome, type PlanParts, planPxe } from './pxe.ts';
import { createChecks } from './render/checks.ts';
import type { Store } from '../store/store.ts';

export interface Planner {
  request(name: string): void;
  /** Resolves once nothing is left to plan. */
  settled(): Promise<void>;
  outcome(name: string): PlanOutcome | undefined;
  outcomes(): PlanOutcome[];
  /** Plans again whatever waits for an asset or a disk. */
  retry(only: (outcome: PlanOutcome) => boolean): void;
}

interface Options extends Omit<PlanParts, 'resolve' | 'assets' | 'check' | 'verifyLater'> {
  networks: Networks;
  assets: Assets;
  log: Log;
  signal: AbortSignal;
  /** Called after each PXE, with the number of those that are still to be planned. */
  planned(name: string, waiting: number): void;
  /** Called when nothing is left to plan. */
  rested(): void;
}

export function createPlanner(options: Options): Planner {
  const { store, log, signal } = options;
  const outcomes = new Map<string, PlanOutcome>();
  const dirty = new Set<string>();
  const imports = createBackgroundImports(options.assets, request);
  const checks = createChecks(options.networks.likelyFacts);
  let running: Promise<void> | undefined;
  /** The retries since the newest planning began, whose outcome they could not see. */
  const missed = new Set<(outcome: PlanOutcome) => boolean>();
  signal.addEventListener('abort', () => imports.cancel());

  function request(name: string): void {
    if (store.pxes.get(name)?.deleted) imports.cancel(name);
    dirty.add(name);
    // Not at once: the PXEs of one edit must all be marked first.
    running ??= Promise.resolve().then(drain);
  }

  async function drain(): Promise<void> {
    for (const name of dirty) {
      if (signal.aborted) break;
      dirty.delete(name);
      await planOne(name).catch((error: unknown) => {
        if (!signal.aborted) log.error({ pxe: name, error: messageOf(error) }, 'cannot plan');
      });
    }
    running = undefined;
    if (!signal.aborted) options.rested();
  }

  async function planOne(name: string): Promise<void> {
    const pxe = store.pxes.get(name);
    const before = outcomes.get(name);
    const pass = imports.begin(name);
    missed.clear();
    if (!pxe || pxe.deleted) {
      outcomes.delete(name);
      checks.forget(name);
      pass.end();
    } else {
      const verifyLater = before?.revision === pxe.revision ? undefined : verifierOf(name);
      const parts = { ...options, resolve: pass.resolve, check: checks.check, verifyLater };
      const outcome = await planPxe(parts, pxe).catch((error: unknown): PlanOutcome => {
        const problem = {
          reason: 'StoreFailed',
          message: `the plan cannot be stored: ${messageOf(error)}`,
        } as const;
        return { revision: pxe.revision, problem, clashes: [], awaited: [] };
      });
      if (signal.aborted) return;

      const result = { ...outcome, costly: pass.end() };
      outcomes.set(name, result);
      // A download may have ended after this planning had looked at it.
      if ([...missed].some((only) => only(result))) request(name);
      const message = outcome.problem?.message;
      if (message && message !== before?.problem?.message) {
        log.warn(
          { pxe: name, revision: pxe.revision, problem: message },
          'cannot plan; the last good plan stays in use',
        );
      }
    }
    // What this PXE let go, another may be waiting for, and so for its servers.
    if (before?.revision !== pxe?.revision)
      retry((other) => other !== outcomes.get(name) && (other.clashes.length > 0 || lacksServer(other)));
    options.planned(name, dirty.size);
  }

  const verifierOf =
    (name: string) =>
    (source: AssetSource, assumed: Asset): void =>
      void options.assets.resolve(source, signal).then((found) => {
        if (!signal.aborted && (found.state !== 'ready' || found.asset.sha256 !== assumed.sha256))
          request(name);
      });

  function retry(only: (outcome: PlanOutcome) => boolean): void {
    if (running) missed.add(only);
    for (const [name, outcome] of outcomes) if (only(outcome)) request(name);
  }

  return {
    request,
    retry,
    outcome: (name) => outcomes.get(name),
    outcomes: () => [...outcomes.values()],
    async settled() {
      while (running) await running;
    },
  };
}

/** Drops the old tombstones, the plans and the assets that nothing needs any more. */
export async function collect(store: Store, assets: Assets, peers: PeerName[]): Promise<void> {
  const owners = new Set(peers.flatMap((peer) => store.inventory[peer].owners()));
  for (const name of store.pxes.tombstones().slice(0, -LIMITS.tombstones)) {
    const revision = store.pxes.revisionOf(name);
    const confirmed = peers.every((peer) => store.sync[peer].state(name).revision === revision);
    if (confirmed && !owners.has(name)) store.pxes.purge(name);
  }
  const specs = store.pxes.list().flatMap(({ deleted, spec }) => (deleted ? [] : [spec]));
  const plans = store.plans.collect(store.boxes.all().flatMap(({ system }) => system?.grant?.plan ?? []));
  // For `rollback`, and for an edit that names the path again. A site from a USB stick has no file there.
  const earlier = store.pxes.names().flatMap((name) => [...(store.images.past(name).at(-1)?.files ?? [])]);
  await assets.retain({
    // `spec.image` names no asset but the disk image.
    sources: specs.flatMap((spec) => sourcesOf({ ...spec, image: undefined })),
    assets: plans.flatMap((plan) =>
      Object.entries(plan).flatMap(([field, asset]) => (field === IMAGE_FIELD ? [] : asset)),
    ),
    images: {
      sources: [...specs.flatMap(({ image }) => sourcesIn(image)), ...earlier.map(([path]) => ({ path }))],
      assets: [...plans.flatMap((plan) => plan[IMAGE_FIELD] ?? []), ...earlier.map(([, asset]) => asset)],
    },
  });
}

/** Read from the raw spec, so that a typo elsewhere in it does not throw away a download that has taken days. */
export const sourcesOf = ({ boot, image, assets, k3s, agent }: RawSpec): AssetSource[] =>
  sourcesIn([boot, image, assets, k3s, agent]);

function sourcesIn(value: unknown): AssetSource[] {
  if (typeof value !== 'object' || value === null) return [];
  const { path, url, sha256 } = value as Record<string, unknown>;
  if (typeof url === 'string' && typeof sha256 === 'string') return [{ url, sha256: bareDigest(sha256) }];
  return typeof path === 'string' ? [{ path }] : Object.values(value).flatMap(sourcesIn);
}
