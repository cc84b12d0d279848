/** The controller of "hub run". It has no state of its own, and sites sync without it. */
import { setMaxListeners } from 'node:events';
import { connect, readServerClock } from '../kube/client.ts';
import { refuseOlderCrds } from '../kube/ensure.ts';
import { isKindNotServed, isStatus } from '../kube/errors.ts';
import { createSession, type Session } from '../kube/session.ts';
import type { Clock } from '../lib/clock.ts';
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import type { Service } from '../lib/service.ts';
import { serveActions } from './actions/controller.ts';
import { approveRequests } from './approver.ts';
import { maintainFleets } from './fleets.ts';
import { lead, newControllerIdentity, resign } from './leader.ts';
import { followFleet, type LiveFleet } from './page/fleet.ts';
import { announceQuestions } from './questions.ts';
import { followReports, type LiveReports } from './live-reports.ts';
import { releaseTerminating } from './revoke.ts';
import { runRollouts } from './rollout/controller.ts';

const RETRY = { firstMs: 250, maxMs: 10_000 };
const RESIGN_MS = 3000;

export interface HubController {
  /** Serves one connection. It fails when the connection does, and the supervisor restarts it. */
  run: Service;
  /** Undefined while it stands by, or cannot reach the hub. */
  reports(): LiveReports | undefined;
  /** What the page shows, also while it stands by. */
  fleet(): LiveFleet | undefined;
}

export function hubController(kubeconfig: string, clock: Clock, log: Log): HubController {
  const identity = newControllerIdentity();
  let reports: LiveReports | undefined;
  let fleet: LiveFleet | undefined;

  async function act(session: Session, ready: () => void): Promise<void> {
    await refuseOlderCrds(session.client, 'hub');
    const now = await readServerClock(session.client, clock);
    // A standby follows the fleet too, since it serves the page.
    const live = await followReports(session, now);
    fleet = await followFleet(session, live, now);
    let other: string | undefined;
    await lead(session, identity, now, (holder) => {
      if (holder !== other)
        log.info({ holder }, 'standing by, because another "pxelet hub run" holds the Lease');
      other = holder;
      ready();
    });
    await Promise.all([
      approveRequests(session),
      releaseTerminating(session),
      announceQuestions(session),
      serveActions(session, now),
    ]);
    await maintainFleets(session, live);
    session.spawn(runRollouts(session, live, now));
    reports = live;
    log.info({ server: session.client.server }, 'connected');
    ready();
  }

  return {
    reports: () => reports,
    fleet: () => fleet,
    async run(stop, ready) {
      const ending = new AbortController();
      setMaxListeners(0, ending.signal);
      stop.addEventListener('abort', () => ending.abort());
      const session = createSession(await connect(kubeconfig, ending.signal), ending, RETRY, log);
      session.spawn(act(session, ready));
      await session.ended();
      [reports, fleet] = [undefined, undefined];
      if (stop.aborted) {
        // If this fails, the Lease expires by itself.
        return connect(kubeconfig, AbortSignal.timeout(RESIGN_MS))
          .then((client) => resign(client, identity))
          .catch(() => undefined);
      }
      const reason: unknown = ending.signal.reason;
      if (isKindNotServed(reason))
        throw new Error(`${messageOf(reason)}: "pxelet hub enroll" installs the CRDs`);
      if (isStatus(reason, 403)) throw new Error(`${messageOf(reason)}: apply manifests/rbac/hub-run.yaml`);
      throw reason;
    },
  };
}
