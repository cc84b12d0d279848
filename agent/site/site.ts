/** The reconciler's middle: store → plan → boot. Peers and commands change the store, and say so here. */
import { isDeepStrictEqual as same } from 'node:util';
import type { Asset } from '../api/asset.ts';
import type { Config } from '../api/config.ts';
import type { Links } from '../api/link.ts';
import type { PeerName } from '../api/names.ts';
import type { Clock } from '../lib/clock.ts';
import { createEmitter, type Emitter } from '../lib/emitter.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Assets } from './assets/assets.ts';
import { collect } from './collect.ts';
import { type Boot, createBoot } from './machines/boot.ts';
import { openConflicts, type PeerConflict } from './merge/conflicts.ts';
import { createNetworks, type Networks } from './networks.ts';
import { newPeerState, type PeerState } from './peer-state.ts';
import { createPlanner, type Planner } from './planner.ts';
import type { StoredPlan } from './store/plans.ts';
import type { StoredPxe } from './store/pxes.ts';
import type { Store } from './store/store.ts';

export interface SiteParts {
  config: () => Config;
  store: Store;
  assets: Assets;
  links: Links;
  clock: Clock;
  log: Log;
  signal: AbortSignal;
}

export interface Site extends SiteParts {
  boot: Boot;
  networks: Networks;
  planner: Planner;
  /** Only those that are configured. */
  peers: ReadonlyMap<PeerName, PeerState>;
  conflicts(pxe: StoredPxe): PeerConflict[];
  /** Whether the files of the plan that serves a PXE are on site. */
  hasImage(name: string): boolean;
  /** Call after a commit that changed these PXEs, their conflicts or their holds. Installs are disarmed on return. */
  changed(...names: string[]): void;
  /** Has the PXEs that name this Secret planned again. */
  secretChanged(name: string): void;
  /** Call when the phases or tokens of any machines may have changed without a step. */
  recordsChanged(): void;
  /** Looks at everything again, as if it had changed. */
  resync(): void;
  /** Looks for the system's iPXE. Until the first call has ended, only a PXE's own loaders are offered. */
  findLoaders(): Promise<void>;
  /** A PXE's spec or plan has changed. */
  changes: Emitter<string>;
  /** Only the status of a PXE or of its machines has. */
  progress: Emitter<string>;
  resyncs: Emitter<void>;
  /** Another agent has taken a peer's namespace, or given it back. */
  displacements: Emitter<void>;
}

interface Serving {
  id: number;
  whole: boolean;
}

/** Serves the last good plans as soon as it returns. Nothing is planned until `resync` or `changed`. */
export function createSite(parts: SiteParts): Site {
  const { config, store, assets, links, clock, log, signal } = parts;
  const { cluster, hub } = config();
  const peers = new Map<PeerName, PeerState>();
  if (cluster.kubeconfig) peers.set('cluster', newPeerState('cluster', cluster.namespace, clock.now()));
  if (hub) peers.set('hub', newPeerState('hub', hub.site, clock.now()));

  const [changes, progress, resyncs] = [createEmitter<string>(), createEmitter<string>(), createEmitter()];
  const networks = createNetworks(config, links);
  const loaders = new Map<string, Asset | undefined>();
  const boot = createBoot(
    store,
    {
      file: (asset, subpath) => assets.file(asset, subpath),
      systemIpxe: (arch, firmware) => loaders.get(`${arch} ${firmware}`),
      networkFacts: networks.factsOf,
    },
    clock,
    log,
  );
  const conflicts = (pxe: StoredPxe): PeerConflict[] => openConflicts(store, [...peers.keys()], pxe);

  /** The plan that each PXE is served by, and whether its files are on site, as they may not be after a restore. */
  let serving = new Map<string, Serving>();
  const servingOf = ({ id, plan }: StoredPlan): Serving => ({
    id,
    whole: Object.values(plan.assets).every((asset) => assets.has(asset)),
  });

  function obstacleTo(name: string): string | undefined {
    const holder = peers.has('hub') && store.facts.get('displacedBy.hub');
    if (holder) return `the agent on ${holder} holds this site at the hub`;
    return serving.get(name)?.whole === false ? 'its image is not on site' : undefined;
  }

  function serve(): void {
    const plans = store.plans.current();
    const living = store.pxes.list().filter(({ deleted }) => !deleted);
    serving = new Map([...plans].map(([name, plan]) => [name, servingOf(plan)]));
    boot.serve(
      living.map((pxe) => ({
        pxe,
        plan: plans.get(pxe.name),
        conflicts: conflicts(pxe).map(({ path }) => path),
        holds: store.holds.peers(pxe.name).filter((peer) => peers.has(peer)),
        blockedReason: obstacleTo(pxe.name),
      })),
    );
  }

  const planner = createPlanner({
    store,
    assets,
    networks,
    log,
    signal,
    namespace: cluster.namespace,
    planned(name) {
      const plan = store.plans.current().get(name);
      if (!same(plan && servingOf(plan), serving.get(name))) serve();
      changes.emit(name);
    },
    rested() {
      collect(store, assets, [...peers.keys()]).catch((error: unknown) =>
        log.warn({ error: messageOf(error) }, 'cannot collect what is unused'),
      );
    },
  });

  function planAll(): void {
    for (const name of store.pxes.names()) planner.request(name);
  }

  const displacements = createEmitter();
  serve();
  displacements.on(serve, signal);
  links.onChange(planAll, signal);
  signal.addEventListener(
    'abort',
    assets.onChange(() => planner.retry(({ awaited }) => awaited.length > 0)),
  );
  boot.timeline.onStep(({ machine }) => {
    const pxe = boot.index().byName.get(machine)?.plan.name;
    if (pxe) progress.emit(pxe);
  }, signal);

  return {
    ...parts,
    boot,
    networks,
    planner,
    peers,
    conflicts,
    changes,
    progress,
    resyncs,
    displacements,
    hasImage: (name) => serving.get(name)?.whole === true,
    changed(...names) {
      serve();
      for (const name of names) planner.request(name);
    },
    secretChanged(secret) {
      for (const { name, spec } of store.pxes.list()) {
        if (Array.isArray(spec.secrets) && spec.secrets.includes(secret)) planner.request(name);
      }
    },
    recordsChanged() {
      for (const name of serving.keys()) progress.emit(name);
    },
    resync() {
      planAll();
      resyncs.emit();
    },
    async findLoaders() {
      const kinds = [
        ['amd64', 'bios'],
        ['amd64', 'uefi'],
        ['arm64', 'uefi'],
      ] as const;
      for (const [arch, firmware] of kinds)
        loaders.set(`${arch} ${firmware}`, await assets.systemIpxe(arch, firmware));
    },
  };
}
