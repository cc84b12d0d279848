/** Wires the parts together, and starts them in order: store, last plans, boot services, and only then the rest. */
import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual as same } from 'node:util';
import { type Config, configuredPeers } from '../api/config.ts';
import type { Concern } from '../api/verdict.ts';
import { systemClock as clock } from '../lib/clock.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import { type DhcpFailover, dhcpService } from '../netboot/dhcp/server.ts';
import { fileBoot } from '../netboot/files.ts';
import { httpService } from '../netboot/http/server.ts';
import { watchLinks } from '../netboot/links.ts';
import { dhcpBoot } from '../netboot/offers.ts';
import { replicating } from '../netboot/replicating.ts';
import { tftpService } from '../netboot/tftp/server.ts';
import { createPower } from './power.ts';
import { openAssets } from '../assets/assets.ts';
import { createLeadership, type Tenure } from '../site/leadership.ts';
import { createFences } from '../site/requests/fences.ts';
import { importLoaders, periodicTasks } from '../site/periodic-tasks.ts';
import { withAgentConfig } from '../site/plan/agent-config.ts';
import { createSite } from '../site/site.ts';
import { type Database, openDatabase } from '../site/store/database.ts';
import { createStore, type Store } from '../site/store/store.ts';
import { type Count, createCounters, type Protocol, type RunningAgent } from './admin/agent.ts';
import { controlSocket } from './admin/control.ts';
import { adminPort } from './admin/port.ts';
import { agentConcerns, NEEDED_TO_BOOT } from './concerns.ts';
import { configConcerns } from './config.ts';
import { clearTakeOver, controlSocketPath, isTakeOverRequested } from './state-dir.ts';
import { createSupervisor } from './supervisor.ts';

export interface Agent extends RunningAgent {
  /** Takes a new config in without a restart, if it can. */
  reconfigure(config: Config): boolean;
  /** Drains the transfers, and closes the store. */
  stop(): Promise<void>;
}

/** What the process runs: a lone agent or, under failover, one that is active or stands by. */
export interface Daemon extends Pick<Agent, 'reconfigure' | 'stop'> {
  log: Log;
  config: () => Config;
  /** The store, while it is open. */
  db(): Database | undefined;
}

/** What failover adds to an agent that is active. */
export interface Term extends Tenure {
  /** The agent's own config, with what the site's agents share. */
  withShared(config: Config): Config;
  dhcp: DhcpFailover;
  concerns(): Concern[];
}

export interface StartOptions {
  /** Take each peer's namespace from whichever agent holds it. */
  takeOver?: boolean;
  /** The `--config` that the agent was started with. */
  configFlag?: string;
  /** Under failover: called as soon as the store is open. */
  beginTerm?: (store: Store, db: Database) => Term;
}

const NEEDED_TO_BE_READY = [...NEEDED_TO_BOOT, 'control'];

export function isReloadable(running: Config, next: Config): boolean {
  const fixed = ({ networks, assetDirs, downloads, power, ...rest }: Config): object => rest;
  return same(fixed(running), fixed(next));
}

export async function startAgent(
  initial: Config,
  log: Log,
  { takeOver, configFlag, beginTerm }: StartOptions,
): Promise<Agent> {
  let config = initial;
  controlSocketPath(config.stateDir);
  const db = openDatabase(config.stateDir, log.child({ part: 'store' }));
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const supervisor = createSupervisor(log, signal);

  async function stop(): Promise<void> {
    stopping.abort();
    await supervisor.stopped();
    db.close();
  }

  try {
    const store = createStore(db, clock);
    const tenure = beginTerm?.(store, db);
    let shared = tenure?.withShared(config) ?? config;
    const leadership = createLeadership(store, configuredPeers(shared));
    if (takeOver || isTakeOverRequested(config.stateDir)) {
      createFences(store, configuredPeers(shared)).raise('takeOver');
      leadership.takeOver();
    }
    clearTakeOver(config.stateDir);

    // Two agents on one network would lease the same addresses and install the same disks.
    const networks = (): Config['networks'] => (leadership.displacedBy('cluster') ? [] : config.networks);
    const links = watchLinks(networks(), log.child({ part: 'links' }));
    leadership.onChange(() => links.reconfigure(networks()));
    const assets = openAssets({ ...config, store: store.assets, clock, log: log.child({ part: 'assets' }) });
    const reconfigureAssets = (): void => assets.reconfigure(withAgentConfig(config, store));
    reconfigureAssets();
    store.onCommit(({ pxes }) => pxes.size > 0 && reconfigureAssets(), signal);
    const site = createSite({ config: () => shared, store, assets, links, clock, log, signal, tenure });
    await importLoaders(site);

    const power = createPower(site);
    const counters = createCounters();
    const agent: Agent = {
      site,
      power,
      db,
      counters,
      stop,
      parts: () => supervisor.parts(),
      concerns: async () => [
        ...(tenure?.concerns() ?? []),
        ...agentConcerns(site, agent.parts()),
        ...(await configConcerns(configFlag, config)),
      ],
      ready: () =>
        NEEDED_TO_BE_READY.every((name) =>
          supervisor.parts().some((part) => part.name === name && part.ready),
        ),
      reconfigure(next) {
        if (!isReloadable(config, next)) return false;
        config = next;
        shared = { ...next, hub: shared.hub, sharedName: shared.sharedName };
        links.reconfigure(networks());
        reconfigureAssets();
        site.resync();
        void importLoaders(site).catch((error: unknown) =>
          log.warn({ error: messageOf(error) }, 'cannot import the loaders'),
        );
        return true;
      },
    };

    const files = fileBoot(site, power);
    const boot = { ...dhcpBoot(site), ...(tenure ? replicating(files, tenure) : files) };
    const reporting = (part: Protocol): { log: Log; count: Count } => ({
      log: log.child({ part }),
      count: counters.counter(part),
    });
    await Promise.all([
      supervisor.start(
        'dhcp',
        dhcpService({
          links,
          boot,
          ...reporting('dhcp'),
          leases: store.leases,
          clock,
          failover: tenure?.dhcp,
        }),
      ),
      supervisor.start('tftp', tftpService({ links, boot, ...reporting('tftp') })),
      supervisor.start('http', httpService({ links, boot, ...reporting('http'), port: config.http.port })),
      supervisor.start('links', links.run),
    ]);
    await Promise.all([
      supervisor.start('control', controlSocket(agent)),
      supervisor.start('admin', adminPort(agent)),
      supervisor.start('downloads', assets.run),
      supervisor.start('upkeep', periodicTasks(site)),
      supervisor.start('power', power.run),
    ]);
    for (const peer of site.peers.keys()) {
      // The Kubernetes client is large, and no boot waits for it.
      void supervisor.start(peer, async (...args) =>
        (await import('./peers.ts')).peerService(agent, peer)(...args),
      );
    }
    return agent;
  } catch (error) {
    await stop();
    throw error;
  }
}
