/** Kubernetes Events. They are best effort: one that cannot be sent is dropped, and status has the same facts. */
import { randomBytes } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { type ObjectRef, refOf } from '../../api/object.ts';
import { identityOf } from '../../kube/apply/desired.ts';
import { PXE_MACHINES } from '../../kube/kinds.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import { headline, isWarning } from '../../site/boxes/timeline.ts';
import type { Site } from '../../site/site.ts';
import type { StepKind } from '../../site/store/steps.ts';
import type { PeerAdapter } from '../adapter.ts';

const REASONS: Partial<Record<StepKind, string>> = {
  installing: 'Installing',
  installed: 'Installed',
  ready: 'Ready',
  adopted: 'Adopted',
  restarting: 'Restarting',
  upgraded: 'Upgraded',
  retired: 'Retired',
  halted: 'RestartHalted',
  unhealthy: 'Unhealthy',
  healthy: 'Healthy',
  failed: 'InstallFailed',
  refused: 'BootRefused',
  stalled: 'Stalled',
};

/** In each period an event is sent once, and only so many in all: a looping machine must not wear out the flash. */
const PERIOD_MS = 10 * 60_000;
const MAX_PER_PERIOD = 200;
const MAX_MESSAGE = 1000;

/** `kubectl describe` shows only the Events that carry the object's UID. */
type Subject = ObjectRef & { uid?: string };

export interface Events {
  follow(session: Session): void;
  announce: PeerAdapter['announce'];
}

export function createEvents(site: Pick<Site, 'store' | 'machines' | 'clock'>, namespace: string): Events {
  const sent = new Set<string>();
  let periodEnd = 0;

  function send(
    session: Session,
    involvedObject: Subject,
    warning: boolean,
    reason: string,
    message: string,
  ): void {
    const key = `${involvedObject.kind} ${involvedObject.name} ${message}`;
    if (site.clock.monotonic() > periodEnd) {
      sent.clear();
      periodEnd = site.clock.monotonic() + PERIOD_MS;
    }
    if (sent.size >= MAX_PER_PERIOD || sent.has(key)) return;
    sent.add(key);
    const now = new Date(site.clock.now()).toISOString();
    session.client
      .create({
        apiVersion: 'v1',
        kind: 'Event',
        metadata: { name: `${involvedObject.name}.${randomBytes(8).toString('hex')}`, namespace },
        involvedObject,
        type: warning ? 'Warning' : 'Normal',
        reason,
        message: message.slice(0, MAX_MESSAGE),
        source: { component: 'pxelet' },
        count: 1,
        firstTimestamp: now,
        lastTimestamp: now,
      })
      .catch((error: unknown) => session.log.debug({ error: messageOf(error) }, 'cannot send an Event'));
  }

  function machineRef(name: string): Subject {
    const owner = site.machines.index().byName.get(name)?.plan.name ?? '';
    const ref = { ...PXE_MACHINES, namespace, name };
    return { ...ref, uid: site.store.inventory.cluster.get(owner, identityOf(ref))?.uid };
  }

  return {
    follow(session) {
      site.machines.timeline.onStep((step) => {
        const reason = REASONS[step.kind];
        if (!reason) return;
        // Deferred, so that the boot request does not wait for it.
        const later = setImmediate().then(() =>
          send(session, machineRef(step.machine), isWarning(step), reason, headline(step.message)),
        );
        session.spawn(later);
      }, session.signal);
    },
    announce(session, pxe, { type, status, reason, message }) {
      if (type === 'AssetsReady' || (type === 'Synced' && status === 'True')) return;
      const warning = status === 'False' && reason !== 'AssetsPending' && reason !== 'Deleting';
      send(session, { ...refOf(pxe), uid: pxe.metadata.uid }, warning, reason, message);
    },
  };
}
