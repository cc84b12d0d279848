/** "hub run". It keeps nothing of its own, and sites sync without it. */
import { setMaxListeners } from 'node:events';
import { connect } from '../kube/client.ts';
import { isKindNotServed } from '../kube/errors.ts';
import { createSession } from '../kube/session.ts';
import type { Clock } from '../lib/clock.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Service } from '../lib/service.ts';
import { approveRequests } from './approver.ts';
import { maintainFleets } from './fleets.ts';
import { releaseTerminating } from './revoke.ts';

const RETRY = { firstMs: 250, maxMs: 10_000 };

/** One connection. It fails when the hub does, to be started again. */
export function hubController(kubeconfig: string, clock: Clock, log: Log): Service {
  return async (stop, ready) => {
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    stop.addEventListener('abort', () => ending.abort());
    const session = createSession(await connect(kubeconfig, ending.signal), ending, RETRY, log);
    const parts = [approveRequests(session), releaseTerminating(session), maintainFleets(session, clock)];
    session.spawn(
      Promise.all(parts).then(() => {
        log.info({ server: session.client.server }, 'connected');
        ready();
      }),
    );
    await session.ended();
    if (stop.aborted) return;
    const reason: unknown = ending.signal.reason;
    throw new Error(
      messageOf(reason) + (isKindNotServed(reason) ? ': "pxelet hub enroll" installs the CRDs' : ''),
    );
  };
}
