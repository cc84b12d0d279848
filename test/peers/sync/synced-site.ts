/** The agent in this process, without its sockets: a real store, planner, boot decision and peer loops. */
import { setMaxListeners } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { configSchema } from '../../../agent/api/config.ts';
import type { Link } from '../../../agent/api/link.ts';
import type { PeerName } from '../../../agent/api/names.ts';
import { canonicalSpec } from '../../../agent/api/spec.ts';
import type { Condition } from '../../../agent/api/status.ts';
import { ConnectionError } from '../../../agent/kube/errors.ts';
import type { Log } from '../../../agent/lib/log.ts';
import { fileBoot } from '../../../agent/netboot/files.ts';
import type { PeerAdapter } from '../../../agent/peers/adapter.ts';
import { clusterAdapter } from '../../../agent/peers/cluster/adapter.ts';
import { hubAdapter } from '../../../agent/peers/hub/adapter.ts';
import { runPeer } from '../../../agent/peers/peer.ts';
import { openAssets } from '../../../agent/assets/assets.ts';
import { secretOf } from '../../../agent/site/merge/conflicts.ts';
import { fieldName } from '../../../agent/site/merge/fields.ts';
import { changedFields } from '../../../agent/site/merge/merge.ts';
import { logOperations } from '../../../agent/site/operations/operation-log.ts';
import { createSite, type Site } from '../../../agent/site/site.ts';
import { peersBehind } from '../../../agent/site/status/pxe.ts';
import { type Database, openDatabase } from '../../../agent/site/store/database.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually, letJobsRun } from '../../lab/eventually.ts';
import type { Peer } from './peers.ts';
import { observeCommits, observeWrites } from './steps.ts';

export type Peers = { cluster: Peer; hub?: Peer };
export type TestSite = ReturnType<typeof createTestSite>;

export const BOOT = { kernel: { path: 'kernel' } };
const HOST = { name: 'edge', machineId: 'f'.repeat(32) };
const QUIET_MS = 60;

export function createTestSite(given: Partial<Peers>) {
  const peers = Object.entries(given) as [PeerName, Peer][];
  const [stateDir, assetDir] = [tempDir('state'), tempDir('assets')];
  writeFileSync(join(assetDir, 'kernel'), 'a kernel');
  const { cluster, hub } = given;
  const config = configSchema.parse({
    stateDir,
    assetDirs: [assetDir],
    cluster: cluster && {
      kubeconfig: cluster.api.kubeconfig,
      namespace: cluster.namespace,
      allowKinds: ['ConfigMap'],
    },
    hub: hub && { kubeconfig: hub.api.kubeconfig, site: hub.namespace },
  });
  const write = (fields: object, message: string) =>
    void self.logged.push(`${message} ${JSON.stringify(fields)}`);
  const log: Log = { debug() {}, info() {}, warn: write, error: write, child: () => log };
  const clock = { now: () => Date.now() + self.skewMs, monotonic: () => performance.now() };
  const links = { cluster: new AbortController(), hub: new AbortController() };
  const requests = new Set<Promise<unknown>>();
  let activity = 0;
  let power = new AbortController();
  let ended = async () => {};
  power.abort();

  function track<T>(request: Promise<T>): Promise<T> {
    requests.add(request);
    return request.finally(() => {
      activity++;
      requests.delete(request);
    });
  }

  function step(name: string): void {
    activity++;
    self.steps.push(name);
    self.onStep(name);
  }

  function adapterOf(name: PeerName, { client }: Peer): PeerAdapter {
    return {
      ...(name === 'cluster' ? clusterAdapter(self.site, HOST) : hubAdapter(self.site)),
      backoff: { firstMs: 10, maxMs: 40 },
      progressDelayMs: 0,
      async connect(session) {
        if (links[name].signal.aborted) throw new ConnectionError('the link is cut');
        const signal = AbortSignal.any([session, links[name].signal]);
        return observeWrites(client, { signal, step }, track);
      },
    };
  }

  /** A planner that waits for the disk makes no step, and the peers may have the right status from an earlier run. */
  async function quiet(): Promise<void> {
    for (let seen; seen !== activity || requests.size > 0; await letJobsRun(QUIET_MS)) {
      seen = activity;
      await self.site.planner.settled();
    }
  }

  /** The peer differs from the store in the conflicts alone, shows them, and has no PXE that is deleted. */
  async function expectInStep(name: PeerName, peer: Peer): Promise<void> {
    const { site } = self;
    expect(site.peers.get(name)?.link).toBe('connected');
    const copies = await peer.list('PXE');
    const pxes = site.store.pxes.list();
    const living = pxes.filter(({ deleted }) => !deleted);
    expect(copies.map(({ metadata }) => metadata.name)).toEqual(living.map((pxe) => pxe.name));
    for (const pxe of pxes) expect(peersBehind(site, pxe)).not.toContain(name);
    for (const [index, pxe] of living.entries()) {
      const { spec, metadata, status } = copies[index];
      const conflicts = site.conflicts(pxe);
      expect(metadata.deletionTimestamp).toBeUndefined();
      expect(changedFields(pxe.spec, canonicalSpec(spec)).map(fieldName).sort()).toEqual(
        conflicts
          .flatMap(({ peer, path }) => (peer === name && !secretOf({ path }) ? fieldName(path) : []))
          .sort(),
      );
      expect((status as { conditions?: Condition[] })?.conditions?.at(-1)).toMatchObject({
        reason: conflicts.length ? 'Conflict' : 'InStep',
        observedGeneration: metadata.generation,
      });
    }
  }

  const self = {
    site: undefined as unknown as Site,
    db: undefined as unknown as Database,
    steps: [] as string[],
    logged: [] as string[],
    /** By how much the site's clock is wrong. */
    skewMs: 0,
    onStep: (() => {}) as (name: string) => void,
    running: () => !power.signal.aborted,
    reaches: (name: PeerName) => !links[name].signal.aborted,
    cut: (name: PeerName) => links[name].abort(),
    mend(name: PeerName) {
      if (links[name].signal.aborted) links[name] = new AbortController();
    },
    /** From this instant nothing is committed or sent. */
    crash: () => power.abort(new Error('the power is cut')),
    /** Resolves once what was on its way has arrived. */
    drained: async () => void (await Promise.allSettled(requests)),
    async stop() {
      self.crash();
      await ended();
      await self.drained();
    },

    /** Nothing but the store's file is carried over. */
    async start() {
      await self.stop();
      const { signal } = (power = new AbortController());
      setMaxListeners(0, signal);
      const db = (self.db = openDatabase(stateDir));
      db.pragma('synchronous = OFF');
      observeCommits(db, { signal, step });
      const store = createStore(db, clock);
      const assets = openAssets({ ...config, store: store.assets, clock, log });
      const none = { current: () => [], onChange() {} };
      const site = (self.site = createSite({
        config: () => config,
        store,
        assets,
        links: none,
        clock,
        log,
        signal,
      }));
      logOperations(site, signal);
      site.resync();
      const loops = peers.map(([name, peer]) => runPeer(site, adapterOf(name, peer), HOST)(signal, () => {}));
      ended = async () => {
        await Promise.all([...loops, site.planner.settled()]);
        db.close();
      };
    },

    /** Waits until every peer in reach is in step and nothing happens any more, or until a crash. */
    async settle(also = async () => {}) {
      const check = async () => {
        await quiet();
        const seen = activity;
        if (!self.running()) return true;
        for (const [name, peer] of peers) if (self.reaches(name)) await expectInStep(name, peer);
        await also();
        return seen === activity;
      };
      await eventually(check).catch((error) => {
        error.message += `\n${self.logged.slice(-5).join('\n')}`;
        throw error;
      });
    },
  };
  return self;
}

const LINK = { address: '192.0.2.1', subnet: { prefix: 24 }, network: { dns: [] } } as unknown as Link;

/** Fetches what iPXE would, and reports success. True if the whole installer has left. */
export function netboot({ site, running }: TestSite, mac: string): boolean {
  const boot = fileBoot(site);
  const request = (path: string) => ({ path, protocol: 'http', client: LINK.address, link: LINK }) as const;
  let installed = false;
  try {
    const script = String(boot.open(request(`${mac}/boot.ipxe`))?.content);
    const [, kernel, base] = /^kernel http:\/\/[^/]+\/((\S+)\/boot\/\S+)/m.exec(script) ?? [];
    if (!kernel) return false;
    boot.open(request(kernel))!.beforeLastByte();
    installed = true;
    boot.report(request(`${base}/done`), '');
  } catch (error) {
    if (running()) throw error;
  }
  return installed;
}
