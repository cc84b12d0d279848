/** Keeps one peer connected: each connection claims the namespace, reads the install records, and reconciles. */
import { setMaxListeners } from 'node:events';
import { installRecord } from '../api/machine.ts';
import { API_VERSION } from '../api/names.ts';
import { isRecord } from '../api/spec.ts';
import { messageOf } from '../lib/errors.ts';
import type { Service } from '../lib/service.ts';
import { backoffMs, sleep } from '../lib/wait.ts';
import { isStatus } from '../kube/errors.ts';
import type { PeerState } from '../site/peer-state.ts';
import type { Site } from '../site/site.ts';
import { claimNamespace, DisplacedError, type Host } from './lease.ts';
import { letGo } from './release-finalizers.ts';
import { reconcilePeer } from './reconcile.ts';
import type { Role } from './adapter.ts';
import { createSession, type Session } from '../kube/session.ts';

export function runPeer(site: Site, role: Role, host: Host): Service {
  const log = site.log.child({ peer: role.name });
  const state = site.peers.get(role.name);
  if (!state) throw new Error(`the ${role.name} is not configured`);

  const report = (link: PeerState['link'], error?: string): void => {
    if (link !== state.link) {
      state.since = site.clock.now();
      if (error)
        log.warn(
          { error },
          link === 'displaced' ? 'another agent holds the namespace' : 'cannot reach the peer',
        );
      else log.info({ server: state.server }, 'connected');
    }
    Object.assign(state, { link, error });
  };

  /** Resolves with what ended the connection. */
  const connectOnce = async (stop: AbortSignal): Promise<unknown> => {
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    const end = (): void => ending.abort();
    stop.addEventListener('abort', end);
    let session: Session | undefined;
    try {
      session = createSession(await role.connect(ending.signal), ending, role.backoff, log);
      state.server = session.client.server;
      await role.prepare?.(session);
      const lease = await claimNamespace(site, session.client, role.name, role.namespace, host);
      await readInstallRecords(site, session, role.namespace);
      await role.follow(session, lease);
      await reconcilePeer(site, role, session, state);
      report('connected');
    } catch (error) {
      const refused = session && isStatus(error, 403, 404) ? session.client : undefined;
      const going = refused && (await letGo(site, role, refused).catch(() => undefined));
      ending.abort(going ?? error);
    }
    await session?.ended();
    stop.removeEventListener('abort', end);
    return ending.signal.reason;
  };

  return async (signal, ready) => {
    ready();
    for (let failures = 1; !signal.aborted; failures++) {
      const startMs = site.clock.monotonic();
      const reason = await connectOnce(signal);
      if (signal.aborted) return;
      // A connection that fails as soon as it is made must back off like one that is refused.
      if (state.link === 'connected' && site.clock.monotonic() - startMs > role.backoff.maxMs) failures = 1;
      report(reason instanceof DisplacedError ? 'displaced' : 'unreachable', messageOf(reason));
      await sleep(backoffMs(failures, role.backoff), signal);
    }
  };
}

/** Before any PXE is taken from the peer, and before any PXEMachine there is overwritten. */
async function readInstallRecords(site: Site, { client }: Session, namespace: string): Promise<void> {
  const { items } = await client.list({ apiVersion: API_VERSION, kind: 'PXEMachine', namespace });
  const records = items.flatMap(({ metadata, status }) => {
    const { data } = installRecord.safeParse(isRecord(status) ? status.install : undefined);
    return data ? [[metadata.name, data] as const] : [];
  });
  site.boot.mergeRecords(new Map(records));
  site.recordsChanged();
}
