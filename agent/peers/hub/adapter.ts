/** The hub as a peer. It gets PXEs and PXEMachines. Secrets come from it, and never go to it. */
import { obeyRequests } from './requests.ts';
import { statfsSync } from 'node:fs';
import { CRD_REVISION } from '../../api/crd.ts';
import { type AgentReport, MAX_CONCERNS, MAX_SUMMARY_LENGTH } from '../../api/lease.ts';
import { type Concern, verdictOf } from '../../api/verdict.ts';
import { VERSION } from '../../api/version.ts';
import { followHubSecrets } from './secrets.ts';
import type { Log } from '../../lib/log.ts';
import { sleep } from '../../lib/wait.ts';
import type { Site } from '../../site/site.ts';
import type { PeerAdapter } from '../adapter.ts';
import { DisplacedError, heartbeat } from '../lease.ts';
import { DISCOVERED_OWNER, discoveredObjects, machineCollection } from '../machines.ts';
import { type Authenticated, createAuthenticator } from './authenticator.ts';
import { createOverloadBackoff } from './overload-backoff.ts';

/** A flood of unknown MACs must not become a flood on the uplink. */
const DISCOVERY_DELAY_MS = 10_000;

export function hubAdapter(site: Site, concerns?: () => Promise<Concern[]>): PeerAdapter {
  const namespace = site.config().hub?.site ?? '';
  const authenticate = createAuthenticator(site);
  const overload = createOverloadBackoff(site.clock);
  let authenticated: Authenticated | undefined;
  let pauseMs = 0;

  return {
    name: 'hub',
    namespace,
    // The longest wait leaves time to sync within 30 s of the link's return, and spreads a fleet over 8 s.
    backoff: { firstMs: 2000, maxMs: 16_000 },
    progressDelayMs: 5000,
    allow: { kinds: [], namespaces: [] },
    collections: [machineCollection(namespace)],
    objectsOf: () => Promise.resolve([]),
    extras: { [DISCOVERED_OWNER]: () => discoveredObjects(site, namespace) },
    obey: (session, copy) => obeyRequests(site, session, copy),

    async connect(signal) {
      const holder = site.leadership.displacedBy('cluster');
      if (holder) throw new DisplacedError(`the agent on ${holder} serves this site`);
      await sleep(pauseMs, signal);
      signal.addEventListener('abort', () => (pauseMs = overload.pauseMs(signal.reason)));
      authenticated = await authenticate(signal);
      return authenticated.client;
    },
    follow(session, lease) {
      overload.answered();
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

/** Free space is told in steps, so that most beats have no news. */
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
          .map(({ level, summary }) => ({ level, summary: summary.slice(0, MAX_SUMMARY_LENGTH) }))
      : undefined,
  };
}

/** A site that was enrolled under another name has no rights there any more, so it could never prune those. */
function leaveFormerName({ store }: Pick<Site, 'store'>, namespace: string, log: Log): void {
  const former = store.inventory.hub.list().filter(({ ref }) => ref.namespace !== namespace);
  if (former.length === 0) return;
  store.inventory.hub.commit([], former);
  log.warn(
    { namespace: former[0]?.ref.namespace },
    "the site's former namespace is left as it is: revoke and delete it at the hub",
  );
}
