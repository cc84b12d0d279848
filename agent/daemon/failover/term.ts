/** One *term* of an agent as the active one: it sends copies to its standbys, and holds back replies until they have them. */
import { randomBytes } from 'node:crypto';
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import type { Config } from '../../api/config.ts';
import type { Concern } from '../../api/verdict.ts';
import { openBlobs } from '../../assets/blobs.ts';
import { systemClock as clock } from '../../lib/clock.ts';
import { createEmitter, nextEvent } from '../../lib/emitter.ts';
import { isDiskFault, messageOf } from '../../lib/errors.ts';
import { isSameJson } from '../../lib/json.ts';
import type { Log } from '../../lib/log.ts';
import type { LeaseKeeper } from '../../peers/cluster/lease-keeper.ts';
import { countEdits, noteExtras } from '../../site/edits/edit-counts.ts';
import { repeatForget } from '../../site/edits/returned-boxes.ts';
import { type Holdings, mergeHoldings } from '../../site/edits/returned.ts';
import { createAgentKeys } from '../../site/installer/agent-keys.ts';
import { type Database, writesOf } from '../../site/store/database.ts';
import type { Lease } from '../../site/store/leases.ts';
import { STORE_VERSION } from '../../site/store/migrations/index.ts';
import type { Store } from '../../site/store/store.ts';
import { controlHandler } from '../admin/control.ts';
import type { Agent, Term } from '../agent.ts';
import { compareFiles, sendFile, stampOf, takeFile } from './asset-copy.ts';
import { jsonOf } from './channel.ts';
import { hostOf } from './claims.ts';
import { readHubFiles, takeLaterCredential, withShared } from './hub-files.ts';
import { epochsOf, packCopy, serversOf, summaryOf } from './replica.ts';
import { ownShare, type Shares } from './shares.ts';
import { createStandbys, generationOf, isCurrent, POLL_MS } from './standbys.ts';

export const ASSETS_HEADER = 'pxelet-assets';
export const CONTROL = '/control';

const LOOK_MS = 250;
/** How long a standby is waited for after it was last ready. */
const CATCH_UP_MS = 60_000;
const UNWRITABLE = 'the active agent cannot write its store';

/** What a standby sends before its first copy. */
export interface Joining extends Holdings {
  credential?: string;
  shares: Shares;
}

export interface ActiveTerm extends Term {
  store: Store;
  /** Names the key that standbys are to use. */
  pin(): string | undefined;
  /** False if the Lease names an epoch that the store lacks. */
  isCurrent(): boolean;
  epochDue(): string | undefined;
  /** Call several times a second. */
  tick(): void;
  /** Answers the standbys. */
  listener(agent: Agent): RequestListener;
}

export interface TermParts {
  config: Config;
  identity: string;
  keeper: LeaseKeeper;
  /** Whether the agent has listened lately. After a freeze it has not, and another may have taken over. */
  isAlert: () => boolean;
  handOver: () => void;
  /** The store is about to be fenced, so it counts as current from now on. */
  isFenced: boolean;
  log: Log;
  /** Aborts when the agent must stop serving. */
  signal: AbortSignal;
}

export function beginTerm(parts: TermParts, store: Store, db: Database): ActiveTerm {
  const { identity, keeper, log, signal } = parts;
  const { facts } = store;
  const config = withShared(parts.config, facts);
  const blobs = openBlobs(config.stateDir);
  const news = createEmitter();
  const share = ownShare(facts, hostOf(identity));
  let learnLeases: ((leases: Lease[]) => Promise<boolean>) | undefined;
  const leaseEpoch = (): string | undefined => keeper.seen()?.epoch;
  /** The epoch that the store was fenced for. */
  const forgiven = parts.isFenced ? [leaseEpoch() ?? []].flat() : [];
  let [hub, hubVersion] = [readHubFiles(config), 0];
  let [isWritable, isRecorded] = [true, false];
  let diskFaults = 0;
  let pin: string | undefined;
  /** DHCP reads it for each new client, so `advance` keeps it up to date. */
  let allInStep = share.others().length === 0;
  let successorSeenMs = serversOf(store).length > 1 ? clock.monotonic() : -Infinity;

  function writing(work: () => void): void {
    try {
      work();
      isWritable = true;
    } catch (error) {
      if (isWritable)
        log.error(
          { error: messageOf(error) },
          'cannot write the store, so this agent acts as if it had no Lease',
        );
      isWritable = false;
    }
  }

  const version = (): number => writesOf(db) + hubVersion;
  const isStoreCurrent = (): boolean => isCurrent([...epochsOf(store), ...forgiven], leaseEpoch());
  const hasLease = (): boolean => !signal.aborted && keeper.holds() && isStoreCurrent();
  const holdsLease = (): boolean => isWritable && hasLease();
  const successors = (): string[] => standbys.ready(stampOf(blobs)).map(hostOf);
  const standbys = createStandbys({
    ...{ clock, version, leaseEpoch },
    beginEpoch() {
      if (!isRecorded) recordTerm();
      const generation = generationOf([...epochsOf(store), leaseEpoch() ?? '']) + 1;
      const id = `${generation}-${randomBytes(8).toString('hex')}`;
      facts.set('epochs', [leaseEpoch() ?? [], id].flat().join(' '));
      return id;
    },
  });

  countEdits(store, signal);
  keeper.onRound(news.emit, signal);
  writing(recordTerm);

  function recordTerm(): void {
    // First, since an agent whose disk takes no writes needs a standby to hand over to.
    pin = createAgentKeys(facts).current().pin;
    store.transaction(() => {
      facts.set('servedBy', identity);
      noteExtras(store);
      facts.set('displacedBy.cluster', undefined);
    });
    isRecorded = true;
  }

  function hostsAway(): string[] {
    const present = standbys.inStep().map(hostOf);
    return share.others().filter((host) => !present.includes(host));
  }

  /** A server whose Node is gone has left the site. After one lease time, none of its leases is unknown here. */
  function takeAbandonedShares(): void {
    const seesNodes = holdsLease() && store.nodes.get(hostOf(identity)) !== undefined;
    const gone = seesNodes ? hostsAway().filter((host) => !store.nodes.get(host)) : [];
    const leaseTimeMs = Math.max(0, ...config.networks.map((network) => network.leaseTimeMs));
    if (isWritable) writing(() => share.takeAbandoned(gone, clock.monotonic(), leaseTimeMs));
  }

  function advance(): void {
    writing(() => {
      for (const agent of standbys.review(hasLease()))
        log.warn({ standby: hostOf(agent) }, 'a standby has timed out, and is dropped until it joins again');
      if (hasLease() && standbys.have(version(), true) && hostsAway().length === 0)
        share.rebalance(standbys.inStep().map(hostOf));
    });
    allInStep = hostsAway().length === 0;
    if (holdsLease() && standbys.epochDue()) keeper.wake();
    news.emit();
  }

  async function replicated(): Promise<void> {
    signal.throwIfAborted();
    const [wanted, hadLease] = [version(), holdsLease()];
    for (news.emit(); ; await nextEvent(news.on, LOOK_MS, signal)) {
      if (signal.aborted || (!holdsLease() && (hadLease || !parts.isAlert())))
        throw new Error('another agent may have taken over');
      if (standbys.have(wanted, holdsLease())) return;
    }
  }

  async function join(
    { site }: Agent,
    agent: string,
    format: number,
    request: IncomingMessage,
  ): Promise<void> {
    const holdings = await jsonOf<Joining>(request);
    signal.throwIfAborted();
    takeLaterCredential(config.stateDir, holdings.credential);
    const merged = mergeHoldings(site, holdings);
    await repeatForget(site, holdings);
    // The first copy replaces the standby's store, which may be the only one with these leases.
    if (!(await learnLeases?.(holdings.leases))) throw new Error(UNWRITABLE);
    if (format < STORE_VERSION)
      throw new Error('the active agent runs a newer pxelet, whose store this one cannot open');
    standbys.join(agent, () => share.admit(hostOf(agent), holdings.shares));
    allInStep = false;
    log.info({ standby: hostOf(agent), merged: merged.slice(0, 20) }, 'a standby has joined');
  }

  /** The request also tells which version the standby has on its disk. */
  async function sendStore(agent: string, query: URLSearchParams, response: ServerResponse): Promise<void> {
    const [has, assets] = [Number(query.get('has')), query.get('assets') ?? undefined];
    standbys.asks(agent, has, assets);
    advance();
    const untilMs = clock.monotonic() + POLL_MS;
    while (!signal.aborted && version() === has && clock.monotonic() < untilMs)
      await nextEvent(news.on, LOOK_MS, signal);
    signal.throwIfAborted();
    // One that was dropped meanwhile must not get the next epoch.
    standbys.asks(agent, has, assets);
    response.setHeader(ASSETS_HEADER, stampOf(blobs));
    const copy =
      version() === has ? '' : packCopy({ version: version(), summary: summaryOf(store), hub }, db);
    response.end(copy);
    standbys.answered(agent, copy.length);
  }

  async function answer(agent: Agent, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { pathname, searchParams } = new URL(request.url ?? '', 'http://agent');
    const standby = searchParams.get('agent') ?? '';
    if (pathname === '/store') return sendStore(standby, searchParams, response);
    const file = /^\/assets\/(.*)/.exec(pathname)?.[1];
    if (file && request.method === 'GET') return sendFile(blobs, file, response);
    if (file) return void response.end(await takeFile(blobs, file, request).then(() => planSoon(agent)));
    if (pathname === '/join')
      return void response.end(await join(agent, standby, Number(searchParams.get('format')), request));
    if (pathname !== '/assets') throw new Error('the active agent does not know this request');
    response.end(JSON.stringify(await compareFiles(blobs, store.assets, await jsonOf<string[]>(request))));
  }

  function concerns(): Concern[] {
    if (!keeper.holds()) return [noQuorum(keeper.away().error)];
    return serversOf(store).length > 1 && successors().length === 0 ? [NO_STANDBY] : [];
  }

  return {
    ...{ store, holdsLease, replicated, successors, concerns },
    pin: () => pin,
    expectsSuccessor: () => clock.monotonic() - successorSeenMs < CATCH_UP_MS,
    handOver: parts.handOver,
    withShared: () => config,
    dhcp: {
      replicated,
      allInStep: () => allInStep,
      isOwn: (address) => share.has(address),
      onOthersLeases: (learn) => void (learnLeases = learn),
    },
    isCurrent: isStoreCurrent,
    // Another agent may have had the Lease since this one began its epoch.
    epochDue: () => (isStoreCurrent() ? standbys.epochDue() : undefined),
    tick() {
      const files = readHubFiles(config);
      if (!isSameJson(files, hub)) [hub, hubVersion] = [files, hubVersion + 1];
      advance();
      takeAbandonedShares();
      // Only a new one counts, since someone may have made room. A disk that stays full fails again.
      const hasDiskFault = store.diskFaults() > diskFaults;
      diskFaults = store.diskFaults();
      if (successors().length === 0) return;
      successorSeenMs = clock.monotonic();
      if (!isWritable || hasDiskFault) parts.handOver();
    },
    listener(agent) {
      const control = controlHandler(agent);
      return (request, response) => {
        if (request.url?.startsWith(`${CONTROL}/`))
          return control(Object.assign(request, { url: request.url.slice(CONTROL.length) }), response);
        answer(agent, request, response).catch((error: unknown) => {
          // The standby shows this, and must not seem to speak of its own disk.
          const why = isDiskFault(error) ? `${UNWRITABLE} (${messageOf(error)})` : messageOf(error);
          if (response.headersSent) response.destroy();
          else response.writeHead(409).end(why);
        });
      };
    },
  };
}

const planSoon = ({ site }: Agent): void =>
  site.planner.retry(({ problem, awaited }) => problem !== undefined || awaited.length > 0);

const noQuorum = (detail: string | undefined): Concern => ({
  level: 'fault',
  check: 'cluster',
  summary:
    'k3s has lost its quorum or cannot be reached, so only blank disks are installed and nothing is restarted',
  detail,
  fix: "switch the site's servers on, and check their cables",
});

const NO_STANDBY: Concern = {
  level: 'warning',
  check: 'agent',
  summary: 'no standby agent is ready to take over',
  fix: 'run "pxelet status" on the other servers',
};
