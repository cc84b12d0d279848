/** Under failover: one of a site's agents, which stands by and is active in turns. */
import { setMaxListeners } from 'node:events';
import type { Config } from '../../api/config.ts';
import { systemClock as clock } from '../../lib/clock.ts';
import { nextEvent } from '../../lib/emitter.ts';
import type { Log } from '../../lib/log.ts';
import { sleep } from '../../lib/wait.ts';
import { watchLinks } from '../../netboot/links.ts';
import { createLeaseKeeper, type Intent, type SeenLease } from '../../peers/cluster/lease-keeper.ts';
import { holderIdentity, thisHost } from '../../site/leadership.ts';
import { type Agent, type Daemon, isReloadable, startAgent, type StartOptions } from '../agent.ts';
import { controlSocketPath, isTakeOverRequested } from '../state-dir.ts';
import { createSupervisor } from '../supervisor.ts';
import { serveChannel } from './channel.ts';
import { type Claim, exchangeClaims, type HeardClaim, LISTEN_MS } from './claims.ts';
import { epochsOf, prepareStore, readStore, serversOf, summaryOf } from './replica.ts';
import { type Standby, startStandby } from './standby.ts';
import { generationOf, isCurrent } from './standbys.ts';
import { type ActiveTerm, beginTerm } from './term.ts';
import { isBehind, outranks, servesWithoutLease, type Situation, takesLease, whyStepDown } from './turns.ts';

const TICK_MS = 250;
/** After a longer pause, as of a frozen process, another agent may be about to serve. */
const STALL_MS = 5000;
/** An agent whose claims have stopped for this long is not heard any more. */
const HEARD_MS = 4000;
const YIELD_MS = 20_000;
const RELEASE_MS = 3000;

export async function startMember(initial: Config, log: Log, options: StartOptions): Promise<Daemon> {
  let config = initial;
  const { namespace, failoverPort: port } = config.cluster;
  const identity = holderIdentity(thisHost());
  controlSocketPath(config.stateDir);
  let summary = readStore(config, log, summaryOf);
  let takesOver = options.takeOver === true || isTakeOverRequested(config.stateDir);

  const [leaving, closing] = [new AbortController(), new AbortController()];
  setMaxListeners(0, leaving.signal, closing.signal);
  const [roles, parts] = [createSupervisor(log, leaving.signal), createSupervisor(log, closing.signal)];
  // The active agent logs the state of its networks itself.
  const links = watchLinks(config.networks, { ...log, info: () => undefined, warn: () => undefined });

  let standby: Standby | undefined;
  let active: { agent?: Agent; term?: ActiveTerm; signal: AbortSignal } | undefined;
  let heard: (HeardClaim & { atMs: number }) | undefined;
  let [tickedMs, listeningMs, yieldedMs] = [clock.monotonic(), clock.monotonic(), -Infinity];

  const rival = (): HeardClaim | undefined =>
    heard && clock.monotonic() - heard.atMs < HEARD_MS ? heard : undefined;
  const isServing = (): boolean => active?.signal.aborted === false;
  const isYielding = (): boolean => !isServing() && clock.monotonic() - yieldedMs < YIELD_MS;
  const listenedMs = (): number =>
    clock.monotonic() - tickedMs < STALL_MS ? clock.monotonic() - listeningMs : 0;
  const listenAnew = (): void => void (listeningMs = clock.monotonic());

  async function tick(signal: AbortSignal): Promise<void> {
    await nextEvent(keeper.onRound, TICK_MS, signal);
    if (clock.monotonic() - tickedMs >= STALL_MS) listenAnew();
    tickedMs = clock.monotonic();
  }

  function situation(): Situation {
    const own = active?.term && { isEmpty: false, epochs: epochsOf(active.term.store) };
    return {
      ...{ identity, takesOver, rival: rival(), isYielding: isYielding() },
      store: own ?? standby?.summary() ?? summary,
      hasAssets: standby?.hasAssets() ?? true,
      quietMs: Math.min(listenedMs(), clock.monotonic() - (heard?.atMs ?? -Infinity)),
    };
  }

  /** From when this agent stops serving until the Lease no longer names it. */
  let mustRelease = false;
  function intent(lease: SeenLease): Intent | undefined {
    const isOwn = lease.holder === identity;
    if (mustRelease && isOwn) return { to: 'release' };
    mustRelease = false;
    if (leaving.signal.aborted && !isServing()) return undefined;
    const holds = (isOwn && (isServing() || keeper.holds())) || takesLease(situation(), lease);
    return holds ? { to: 'hold', epoch: active?.term?.epochDue() } : undefined;
  }

  const keeper = createLeaseKeeper({
    ...{ cluster: config.cluster, identity, clock, intent },
    servers: () => (active?.term ? serversOf(active.term.store) : (standby?.summary() ?? summary).servers),
  });
  const holdsLease = (): boolean => keeper.holds() && !mustRelease;

  function hear(claim: Claim, address: HeardClaim['address']): void {
    const known = rival();
    if (claim.namespace !== namespace || claim.agent === identity) return;
    if (isBehind(claim, situation().store.epochs)) return;
    if (!known || known.agent === claim.agent || (!known.hasLease && outranks(claim, known)))
      heard = { ...claim, address, atMs: clock.monotonic() };
  }

  async function standBy(signal: AbortSignal): Promise<void> {
    const own = (standby = startStandby({ config, identity, keeper, active: rival, log }));
    log.info({}, 'standing by');
    const maySkipLease = (): boolean => servesWithoutLease(situation(), keeper.seen(), keeper.away().ms);
    while (!signal.aborted && !holdsLease() && !maySkipLease()) await tick(signal);
    await own.stop();
    [summary, standby] = [own.summary(), undefined];
  }

  /** Serves until it must stop. If the store turns out to lack the Lease's epoch, it returns, and starts again fenced. */
  async function serve(signal: AbortSignal): Promise<void> {
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    const own: NonNullable<typeof active> = (active = { signal: ending.signal });
    const channel = createSupervisor(log, ending.signal);
    const isFenced = takesOver || (holdsLease() && !isCurrent(summary.epochs, keeper.seen()?.epoch));
    const isOutdated = (): boolean => holdsLease() && own.term?.isCurrent() === false;
    let reason: string | undefined;
    const goesOn = (): boolean => {
      if (!holdsLease()) reason ??= whyStepDown(situation(), keeper.seen(), clock.monotonic());
      return !signal.aborted && reason === undefined && !isOutdated();
    };

    try {
      // Two agents may begin at the same moment. Each claims, and listens for the other.
      if (!holdsLease()) listenAnew();
      while (goesOn() && !holdsLease() && listenedMs() < LISTEN_MS) await tick(signal);
      if (!goesOn()) return;
      const handOver = (): void => void (reason ??= 'it hands over to a standby');
      const isAlert = (): boolean => listenedMs() >= LISTEN_MS && !rival();
      const termParts = { config, identity, keeper, isAlert, handOver, isFenced, log, signal: ending.signal };
      prepareStore(config, log);
      own.agent = await startAgent(config, log, {
        configFlag: options.configFlag,
        takeOver: isFenced,
        beginTerm: (store, db) => (own.term = beginTerm(termParts, store, db)),
      });
      const { agent, term } = own as Required<typeof own>;
      takesOver = false;
      const seedOf = (pin: string): string | undefined => agent.site.machines.agentKeys.named(pin)?.seed;
      await channel.start('standbys', serveChannel(links, port, seedOf, term.listener(agent)));
      log.info({ hasLease: holdsLease(), isFenced }, 'this agent is active');
      for (; goesOn(); await tick(signal)) term.tick();
      if (holdsLease())
        await Promise.race([term.replicated(), sleep(RELEASE_MS, ending.signal)]).catch(() => undefined);
    } finally {
      if (reason !== undefined || signal.aborted || !isOutdated()) {
        [mustRelease, yieldedMs] = [true, clock.monotonic()];
        log.info({ reason }, 'this agent is no longer active');
      }
      ending.abort();
      keeper.wake();
      await Promise.all([own.agent?.stop(), channel.stopped()]);
      active = undefined;
    }
  }

  links.onChange(listenAnew, closing.signal);
  const own = (): Claim | undefined =>
    isServing()
      ? {
          ...{ agent: identity, namespace, hasLease: holdsLease() },
          generation: generationOf(situation().store.epochs),
          pin: active?.agent && active.term?.pin(),
        }
      : undefined;
  await Promise.all([
    parts.start('links', links.run),
    parts.start('claims', exchangeClaims({ links, port, own, hear })),
    parts.start('lease', keeper.run),
  ]);
  await roles.start('failover', async (signal, ready) => {
    ready();
    while (!signal.aborted) {
      await standBy(signal);
      if (!signal.aborted) await serve(signal);
    }
  });

  return {
    log,
    config: () => config,
    db: () => (isServing() ? active?.agent?.db : undefined),
    reconfigure(next) {
      if (!isReloadable(config, next)) return false;
      config = next;
      links.reconfigure(next.networks);
      return active?.agent?.reconfigure(next) ?? true;
    },
    async stop() {
      leaving.abort();
      await roles.stopped();
      // A standby takes a Lease that was released at once.
      const limit = AbortSignal.timeout(RELEASE_MS);
      while (mustRelease && keeper.seen()?.holder === identity && !limit.aborted)
        await nextEvent(keeper.onRound, RELEASE_MS, limit);
      closing.abort();
      await parts.stopped();
    },
  };
}
