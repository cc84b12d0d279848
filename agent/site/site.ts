/** The offline core: each commit to the store leads to a plan, and each plan to what the machines boot. */
import { isDeepStrictEqual as same } from 'node:util';
import { type Config, siteName } from '../api/config.ts';
import type { Links } from '../api/link.ts';
import type { PeerName } from '../api/names.ts';
import { secretNames } from '../api/spec.ts';
import type { Clock } from '../lib/clock.ts';
import { createEmitter, type Emitter } from '../lib/emitter.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Assets } from '../assets/assets.ts';
import { createLeadership, hostId, type Leadership, type Tenure } from './leadership.ts';
import { createFences, type Fences } from './requests/fences.ts';
import { buildIndex, pxeOfMachine } from './boxes/machine-index.ts';
import { createMachines, type Machines } from './operations/machines.ts';
import { boxesInRow, learnBox } from './boxes/records.ts';
import { openConflicts, type PeerConflict } from './merge/conflicts.ts';
import { isExtra } from './merge/fields.ts';
import { createNetworks, type Networks } from './plan/networks.ts';
import { newPeerState, type PeerState } from './peer-state.ts';
import { collect, createPlanner, type Planner } from './plan/planner.ts';
import { lacksServer } from './plan/pxe.ts';
import { keepServerToken, NO_SERVER_TOKEN, withVoidDraft } from './plan/server-token.ts';
import type { StoredPlan } from './store/plans.ts';
import type { StoredPxe } from './store/pxes.ts';
import { salvageRows } from './store/salvage.ts';
import type { Store } from './store/store.ts';
import type { Changes } from './store/transactions.ts';

export interface SiteParts {
  config: () => Config;
  store: Store;
  assets: Assets;
  links: Links;
  clock: Clock;
  log: Log;
  signal: AbortSignal;
  /** Only under failover. */
  tenure?: Tenure;
}

export interface Site extends SiteParts {
  machines: Machines;
  networks: Networks;
  planner: Planner;
  leadership: Leadership;
  /** Only those that are configured. */
  peers: ReadonlyMap<PeerName, PeerState>;
  conflicts(pxe: StoredPxe): PeerConflict[];
  /** Whether the files of the plan that serves a PXE are on site. */
  hasImage(name: string): boolean;
  /** Looks at everything again, as if it had changed. */
  resync(): void;
  /** A PXE's spec or plan has changed. */
  changes: Emitter<string>;
  /** Only the status of a PXE or of its machines has changed. */
  progress: Emitter<string>;
  resyncs: Emitter<void>;
}

interface Serving {
  id: number;
  whole: boolean;
}

/** The machine index is rebuilt whole. So while many PXEs wait to be planned, their plans are served in batches. */
const BATCH = { minWaiting: 10, delayMs: 500 };

/** Serves the last good plans as soon as it returns. Nothing is planned until `resync` or the next commit. */
export function createSite(parts: SiteParts): Site {
  const { config, store, assets, links, clock, log, signal, tenure } = parts;
  const { cluster, hub } = config();
  const peers = new Map<PeerName, PeerState>();
  if (cluster.kubeconfig) peers.set('cluster', newPeerState('cluster', cluster.namespace, clock.now()));
  if (hub) peers.set('hub', newPeerState('hub', hub.site, clock.now()));

  const [changes, progress, resyncs] = [createEmitter<string>(), createEmitter<string>(), createEmitter()];
  const networks = createNetworks(config, links);
  const fences = createFences(store, [...peers.keys()]);
  if (!store.facts.get('siteKey')) beginStore(store, fences, config().stateDir, log);
  const hasCluster = peers.has('cluster');
  const ownId = (tenure && store.facts.get('hostId')) ?? hostId();
  recordNames(store, siteName(config()), ownId);
  const machines = createMachines({
    ...{ store, fences, clock, log, hasCluster },
    siteIds: hub ? [hub.site, ownId] : [ownId],
    holdsLease: tenure && (() => tenure.holdsLease()),
  });
  const leadership = createLeadership(store, [...peers.keys()], tenure !== undefined);
  const conflicts = (pxe: StoredPxe): PeerConflict[] => openConflicts(store, [...peers.keys()], pxe);

  /** The plan that each PXE is served by, and whether its files are on site, as they may not be after a restore. */
  let serving = new Map<string, Serving>();
  const servingOf = ({ id, plan }: StoredPlan): Serving => ({
    id,
    whole: Object.values(plan.assets).every((asset) => assets.has(asset)),
  });

  /** The PXEs that install nothing, because the site has made up their server token and then learnt of a cluster. */
  let tokenless: string[] = [];

  function followServerToken(): void {
    try {
      keepServerToken(store);
    } catch (error) {
      log.error({ error: messageOf(error) }, 'cannot store the server token');
    }
    const before = tokenless;
    tokenless = withVoidDraft({ store, hasCluster });
    if (same(before, tokenless)) return;
    serve();
    for (const name of tokenless) planner.request(name);
  }

  function blockedReasonOf(name: string): string | undefined {
    if (tokenless.includes(name)) return NO_SERVER_TOKEN;
    const holder = leadership.displacedBy('hub');
    if (holder) return `the agent on ${holder} holds this site at the hub`;
    return serving.get(name)?.whole === false ? 'its image is not on site' : undefined;
  }

  function serve(): void {
    const plans = store.plans.current();
    const living = store.pxes.list().filter(({ deleted }) => !deleted);
    serving = new Map([...plans].map(([name, plan]) => [name, servingOf(plan)]));
    machines.serve(
      buildIndex(
        living.map((pxe) => ({
          pxe,
          plan: plans.get(pxe.name),
          // A label or an annotation changes nothing that is installed.
          conflicts: conflicts(pxe).filter(({ path }) => !isExtra(path) || path[0] === 'pins'),
          blockedReason: blockedReasonOf(pxe.name),
        })),
      ),
    );
  }

  /** The PXEs that have been planned, and whose plans are not served yet. */
  const unserved = new Set<string>();
  let batch: NodeJS.Timeout | undefined;

  function servePlanned(): void {
    const names = [...unserved];
    unserved.clear();
    clearTimeout(batch);
    batch = undefined;
    if (signal.aborted) return;
    try {
      const plans = store.plans.current();
      const isServed = (name: string, plan = plans.get(name)): boolean =>
        same(plan && servingOf(plan), serving.get(name));
      if (!names.every((name) => isServed(name))) serve();
      followServerToken();
      for (const name of names) changes.emit(name);
    } catch (error) {
      log.error({ pxes: names.slice(0, 20), error: messageOf(error) }, 'cannot serve the new plans');
    }
  }

  const planner = createPlanner({
    store,
    assets,
    networks,
    hasCluster,
    log,
    signal,
    namespace: cluster.namespace,
    site: siteName(config()),
    planned(name, waiting) {
      unserved.add(name);
      if (waiting < BATCH.minWaiting) servePlanned();
      else batch ??= setTimeout(servePlanned, BATCH.delayMs);
    },
    rested() {
      servePlanned();
      collect(store, assets, [...peers.keys()]).catch((error: unknown) =>
        log.warn({ error: messageOf(error) }, 'cannot collect what is unused'),
      );
    },
  });

  function planAll(): void {
    for (const name of store.pxes.names()) planner.request(name);
  }

  function reportProgress(machine: string): void {
    const pxe = pxeOfMachine(machines.index(), machine);
    if (pxe) progress.emit(pxe);
  }

  /** Runs within the writer's own call, so an edit has disarmed its installs by the time that it is acknowledged. */
  function committed({ pxes, secrets, machines: recorded, facts }: Changes): void {
    const fenceMoved = [...facts].some((key) => key.startsWith('fence.'));
    if (pxes.size > 0 || secrets.size > 0 || fenceMoved || facts.has('unreviewedMerge')) serve();
    for (const name of pxes) planner.request(name);
    for (const { name, spec } of secrets.size > 0 ? store.pxes.list() : []) {
      if (secretNames(spec).some((secret) => secrets.has(secret))) planner.request(name);
    }
    if (recorded.size > 0) followServerToken();
    if (facts.has('nodesListed')) planner.retry(lacksServer);
    recorded.forEach(reportProgress);
    if (facts.has('caHash') || fenceMoved) for (const name of serving.keys()) progress.emit(name);
  }

  serve();
  followServerToken();
  store.onCommit(committed, signal);
  leadership.onChange(serve, signal);
  links.onChange(planAll, signal);
  assets.onChange(() => planner.retry(({ awaited }) => awaited.length > 0), signal);
  machines.onWaitChange(reportProgress, signal);
  machines.timeline.onStep(({ machine }) => reportProgress(machine), signal);

  return {
    ...parts,
    machines,
    leadership,
    networks,
    planner,
    peers,
    conflicts,
    changes,
    progress,
    resyncs,

    hasImage: (name) => serving.get(name)?.whole === true,
    resync() {
      planAll();
      resyncs.emit();
    },
  };
}

/** For an agent on another host that goes on from this store. */
function recordNames({ facts, transaction }: Store, name: string, id: string): void {
  try {
    transaction(() => (facts.set('siteName', name), facts.set('hostId', id)));
  } catch {
    // A disk that takes no writes must not keep machines from booting.
  }
}

/** A store that has never been used knows of no install. The one before it may have been set aside as damaged. */
function beginStore(store: Store, fences: Fences, stateDir: string, log: Log): void {
  const records = salvageRows(stateDir).flatMap(boxesInRow);
  store.transaction(() => records.forEach((record) => learnBox(store, record)));
  fences.raise(records.length ? 'salvaged' : 'new');
  if (records.length)
    log.warn({ machines: store.boxes.all().length }, 'salvaged install records from the damaged store');
}
