/** The hub as a peer. It gets PXEs and PXEMachines. Secrets come from it, and never go to it. */
import { statfsSync } from 'node:fs';
import { CRD_REVISION } from '../../api/crd.ts';
import { type AgentReport, leaseRef, MAX_CONCERNS, MAX_SUMMARY_LENGTH } from '../../api/lease.ts';
import { type Concern, verdictOf } from '../../api/verdict.ts';
import { VERSION } from '../../api/version.ts';
import type { Log } from '../../lib/log.ts';
import { readServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import type { Session } from '../../kube/session.ts';
import { sleep } from '../../lib/wait.ts';
import type { Site } from '../../site/site.ts';
import type { PeerAdapter } from '../adapter.ts';
import { DisplacedError, heartbeat } from '../lease.ts';
import { DISCOVERED_OWNER, discoveredObjects, machineCollection } from '../machines.ts';
import { type Authenticated, createAuthenticator } from './authenticator.ts';
import { shareOperationLogs } from './operation-logs.ts';
import { createOverloadBackoff } from './overload-backoff.ts';
import { answerQuestions } from './questions.ts';
import { obeyRequests } from './requests.ts';
import { followHubSecrets } from './secrets.ts';

/** A flood of unknown MACs must not become a flood on the uplink. */
const DISCOVERY_DELAY_MS = 10_000;
const PROGRESS_DELAY_MS = 5000;
/** The monotonic clock drifts as the wall clock does. */
const CLOCK_CHECK_MS = 6 * 3_600_000;

export function hubAdapter(site: Site, concerns?: () => Promise<Concern[]>): PeerAdapter {
  const namespace = site.config().hub?.site ?? '';
  const authenticate = createAuthenticator(site);
  const overload = createOverloadBackoff(site.clock);
  let authenticated: Authenticated | undefined;
  let pauseMs = 0;
  let lookForQuestions: ReturnType<typeof answerQuestions> | undefined;

  return {
    name: 'hub',
    namespace,
    // The longest wait leaves time to sync within 30 s of the link's return, and spreads a fleet over 8 s.
    backoff: { firstMs: 2000, maxMs: 16_000 },
    progressDelayMs: PROGRESS_DELAY_MS,
    allow: { kinds: [], namespaces: [] },
    collections: [machineCollection(namespace)],
    objectsOf: () => Promise.resolve([]),
    extras: { [DISCOVERED_OWNER]: () => discoveredObjects(site, namespace) },
    obey(session, copy) {
      lookForQuestions?.(copy);
      return obeyRequests(site, session, copy);
    },

    async connect(signal) {
      const holder = site.leadership.displacedBy('cluster');
      if (holder) throw new DisplacedError(`the agent on ${holder} serves this site`);
      await sleep(pauseMs, signal);
      signal.addEventListener('abort', () => (pauseMs = overload.pauseMs(signal.reason)));
      authenticated = await authenticate(signal);
      return authenticated.client;
    },
    prepare: (session) => noteRevocation(site, session, namespace),
    async follow(session, lease) {
      overload.answered();
      await readHubClock(site, session);
      session.spawn(rereadHubClock(site, session));
      lookForQuestions = answerQuestions(site, session, namespace);
      await shareOperationLogs(site, session, namespace, PROGRESS_DELAY_MS);
      leaveFormerName(site, namespace, session.log);
      session.spawn(heartbeat(session, lease, site.clock, async () => reportOn(site, await concerns?.())));
      if (authenticated?.keepFresh) session.spawn(authenticated.keepFresh());
      site.machines.onDiscovery(
        () => session.touches.emit({ owner: DISCOVERED_OWNER, delayMs: DISCOVERY_DELAY_MS }),
        session.signal,
      );
      return followHubSecrets(site, session, namespace);
    },
  };
}

/** A revoked site's certificate is still valid, and has lost its rights. One that has expired gets 401 instead. */
async function noteRevocation({ store }: Site, { client }: Session, namespace: string): Promise<void> {
  try {
    await client.get(leaseRef(namespace));
    store.facts.set('revoked', undefined);
  } catch (error) {
    if (isStatus(error, 403)) store.facts.set('revoked', 'yes');
    throw error;
  }
}

async function readHubClock({ peers, clock }: Site, { client }: Session): Promise<void> {
  const hubNow = await readServerClock(client, clock);
  Object.assign(peers.get('hub') ?? {}, { clockOffsetMs: hubNow() - clock.monotonic() });
}

async function rereadHubClock(site: Site, session: Session): Promise<void> {
  const { signal } = session;
  for (await sleep(CLOCK_CHECK_MS, signal); !signal.aborted; await sleep(CLOCK_CHECK_MS, signal))
    await readHubClock(site, session);
}

/** Free space is rounded to this step, so that most heartbeats need not update the report. */
const FREE_STEP_BYTES = 128 * 2 ** 20;

function reportOn({ config, peers }: Pick<Site, 'config' | 'peers'>, concerns: Concern[] = []): AgentReport {
  const { bavail, bsize } = statfsSync(config().stateDir);
  const expiresAt = peers.get('hub')?.credentialExpiresAt;
  return {
    version: VERSION,
    schema: CRD_REVISION,
    freeBytes: Math.floor((bavail * bsize) / FREE_STEP_BYTES) * FREE_STEP_BYTES,
    credentialExpiresAt: expiresAt ? new Date(expiresAt).toISOString() : undefined,
    concerns: concerns.length
      ? verdictOf(concerns)
          .concerns.slice(0, MAX_CONCERNS)
          .map(({ level, summary, check, fix }) => ({
            level,
            check,
            summary: summary.slice(0, MAX_SUMMARY_LENGTH),
            fix: fix?.slice(0, MAX_SUMMARY_LENGTH),
          }))
      : undefined,
  };
}

/** Drops the inventory of the site's former namespace. The site has no rights there, so it could never prune those objects. */
function leaveFormerName({ store }: Pick<Site, 'store'>, namespace: string, log: Log): void {
  const former = store.inventory.hub.list().filter(({ ref }) => ref.namespace !== namespace);
  if (former.length === 0) return;
  store.inventory.hub.commit([], former);
  log.warn(
    { namespace: former[0]?.ref.namespace },
    "the site's former namespace is left as it is: revoke and delete it at the hub",
  );
}
