/** An agent that is not active. It keeps its store and assets in step, passes commands on, and serves no machine. */
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { pipeline } from 'node:stream/promises';
import type { Config } from '../../api/config.ts';
import { openBlobs } from '../../assets/blobs.ts';
import { systemClock as clock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';
import { serveUntilAborted } from '../../lib/http-server.ts';
import type { Log } from '../../lib/log.ts';
import { backoffMs, sleep } from '../../lib/wait.ts';
import type { LeaseKeeper } from '../../peers/cluster/lease-keeper.ts';
import { holdingsOf } from '../../site/edits/returned.ts';
import { STORE_VERSION } from '../../site/store/migrations/index.ts';
import { serveControl } from '../admin/control.ts';
import { NOTE_HEADER } from '../state-dir.ts';
import { createSupervisor } from '../supervisor.ts';
import { copyFiles } from './asset-copy.ts';
import { type Ask, bodyOf, openChannel } from './channel.ts';
import { type HeardClaim, hostOf } from './claims.ts';
import { credentialIn } from './hub-files.ts';
import { readStore, type Summary, summaryOf, takeCopy } from './replica.ts';
import { sharesOf } from './shares.ts';
import { ASSETS_HEADER, CONTROL, type Joining } from './term.ts';

const LOOK_MS = 250;
const RETRY_MS = 2000;
/** The active agent waits for a standby that has joined, so one that cannot store its copy must not keep coming. */
const REJOIN = { firstMs: 500, maxMs: 30_000 };
/** A change within one tick of the file system's clock leaves the stamp of the assets as it was. */
const RECHECK_ASSETS_MS = 60_000;
/** For a connection that has died while the active agent's claims still come. */
const SILENCE_MS = 20_000;

export interface Standby {
  summary(): Summary;
  /** False if the last active agent had files that this one has not copied. */
  hasAssets(): boolean;
  /** Resolves when the store is left alone, and the ports are free. */
  stop(): Promise<void>;
}

interface Parts {
  config: Config;
  identity: string;
  keeper: LeaseKeeper;
  /** The agent that is heard serving. */
  active: () => HeardClaim | undefined;
  log: Log;
}

export function startStandby({ config, identity, keeper, active, log }: Parts): Standby {
  const { stateDir, cluster } = config;
  const stopping = new AbortController();
  const supervisor = createSupervisor(log, stopping.signal);
  const blobs = openBlobs(stateDir);
  const assets: { wanted?: string; copied?: string; error?: string } = {};
  let summary = readStore(config, log, summaryOf);
  let link: { ask: Ask; isInStep?: boolean } | undefined;
  let error: string | undefined;
  /** How often it has joined since it was last in step. */
  let failures = 0;

  async function keepStore(ask: Ask, pulse: () => void): Promise<never> {
    const agent = encodeURIComponent(identity);
    // The active agent takes in what only this store has, before the first copy replaces it.
    const joining = readStore(config, log, (store): Joining => ({
      ...holdingsOf(store),
      shares: sharesOf(store.facts),
      credential: credentialIn(stateDir),
    }));
    await bodyOf(await ask(`/join?agent=${agent}&format=${STORE_VERSION}`, JSON.stringify(joining)));
    failures++;
    for (let version = -1; ; pulse()) {
      const response = await ask(`/store?agent=${agent}&has=${version}&assets=${assets.copied}`);
      const copy = await bodyOf(response);
      if (copy.length > 0) ({ version, summary } = takeCopy(stateDir, copy));
      assets.wanted = String(response.headers[ASSETS_HEADER]);
      [link, error] = [{ ask, isInStep: true }, undefined];
      failures = 0;
    }
  }

  async function keepAssets(ask: Ask, signal: AbortSignal): Promise<void> {
    for (let checkedMs = -Infinity; !signal.aborted; await sleep(assets.error ? RETRY_MS : LOOK_MS, signal)) {
      const { wanted, copied } = assets;
      if (!link?.isInStep || (wanted === copied && clock.monotonic() - checkedMs < RECHECK_ASSETS_MS))
        continue;
      checkedMs = clock.monotonic();
      try {
        await copyFiles(blobs, ask);
        Object.assign(assets, { copied: wanted, error: undefined });
      } catch (failure) {
        if (!signal.aborted && !assets.error)
          log.warn({ error: messageOf(failure) }, 'cannot copy the assets yet');
        assets.error = messageOf(failure);
      }
    }
  }

  /** Until the link fails, or another agent is heard instead. */
  async function follow({ agent, address }: HeardClaim, pin: string): Promise<void> {
    const seedIn = (keys: Summary['keys']): string | undefined =>
      Object.hasOwn(keys, pin) ? keys[pin] : undefined;
    const seed = seedIn(summary.keys) ?? seedIn(await keeper.keys());
    if (!seed) throw new Error("k3s does not have the active agent's key yet");
    const ending = new AbortController();
    const end = (why: string): void => ending.abort(new Error(why));
    if (stopping.signal.aborted) return;
    stopping.signal.addEventListener('abort', () => end('it is stopping'), { signal: ending.signal });
    const silence = setTimeout(end, SILENCE_MS, 'the active agent does not answer');
    const watch = setInterval(
      () => active()?.agent === agent || end('the active agent has stopped broadcasting'),
      LOOK_MS,
    );
    const ask = openChannel(address, cluster.failoverPort, { pin, seed }, ending.signal);
    link = { ask };
    const copying = keepAssets(ask, ending.signal);
    try {
      await keepStore(ask, () => silence.refresh());
    } catch (failure) {
      throw ending.signal.reason ?? failure;
    } finally {
      link = undefined;
      clearTimeout(silence);
      clearInterval(watch);
      ending.abort();
      await copying;
    }
  }

  async function followActive(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const claim = active();
      if (claim?.pin)
        await follow(claim, claim.pin).catch((failure: unknown) => {
          if (!signal.aborted && error !== messageOf(failure))
            log.warn(
              { active: hostOf(claim.agent), error: messageOf(failure) },
              'cannot follow the active agent',
            );
          error = messageOf(failure);
        });
      const untilMs = clock.monotonic() + (failures > 0 ? backoffMs(failures, REJOIN) : RETRY_MS / 2);
      do await sleep(LOOK_MS, signal);
      while (!signal.aborted && claim?.pin && active()?.agent === claim.agent && clock.monotonic() < untilMs);
    }
  }

  /** What this agent waits for, if it could not take over with all that the active one has. */
  function lack(): string | undefined {
    const [claim, lease] = [active(), keeper.seen()];
    if (claim && !link?.isInStep) return `its store is not in step yet${error ? `: ${error}` : ''}`;
    if (claim) return assets.copied === assets.wanted ? undefined : (assets.error ?? 'it is copying assets');
    if (lease?.isLone)
      return `the agent on ${hostOf(lease.holder ?? '')} runs without failover: run "pxelet setup --failover" there`;
    const away = keeper.away().error;
    if (away && summary.isEmpty) return `its store is empty, so it waits for k3s: ${away}`;
    return lease?.holder && !away && lease.holder !== identity
      ? `it does not hear the agent on ${hostOf(lease.holder)}, which has the Lease: check port ${cluster.failoverPort}`
      : 'it hears no active agent, and one takes over within 30 s';
  }

  function describe(): string {
    const [claim, why] = [active(), lack()];
    const where = claim ? ` of the one on ${hostOf(claim.agent)} (${claim.address})` : '';
    return `this agent is a standby${where}${why ? `, and ${why}` : ''}`;
  }

  async function passOn(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url, method, headers } = request;
    if (!link) return void response.writeHead(503).end(JSON.stringify({ error: describe() }));
    try {
      const answer = await link.ask(`${CONTROL}${url}`, method === 'GET' ? undefined : request, headers);
      const note = [describe(), answer.headers[NOTE_HEADER] ?? []].flat().join('; ');
      response.setHeader(NOTE_HEADER, note.replace(/[^ -~]/g, '?')).flushHeaders();
      await pipeline(answer, response);
    } catch {
      // The command says that it may or may not have taken effect.
      response.destroy();
    }
  }

  function report({ url }: IncomingMessage, response: ServerResponse): void {
    const status = url === '/healthz' || (url === '/readyz' && !lack()) ? 200 : 503;
    const headers = { 'content-type': 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' };
    response.writeHead(status, headers).end(`${url === '/healthz' ? 'ok' : describe()}\n`);
  }

  void supervisor.start('standby', (signal, ready) => (ready(), followActive(signal)));
  void supervisor.start(
    'control',
    serveControl(stateDir, (request, response) => void passOn(request, response)),
  );
  void supervisor.start('admin', (signal, ready) =>
    serveUntilAborted(createServer(report).setTimeout(30_000), config.admin.listen, signal, ready),
  );
  return {
    summary: () => summary,
    hasAssets: () => assets.copied === assets.wanted,
    stop: () => (stopping.abort(), supervisor.stopped()),
  };
}
