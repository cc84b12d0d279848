/** Keeps one PXEFleet for each name that a PXE has at any site, from what the sites report and whether they are heard. */
import { isDeepStrictEqual as same } from 'node:util';
import type { FleetStatus } from '../api/fleet.ts';
import { LEASE_DURATION_SECONDS, leaseRef } from '../api/lease.ts';
import { API_VERSION } from '../api/names.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import { readServerClock } from '../kube/client.ts';
import { type Session, startInformer } from '../kube/session.ts';
import type { Clock } from '../lib/clock.ts';
import { createEmitter } from '../lib/emitter.ts';
import { stableJson } from '../lib/json.ts';
import { sleep } from '../lib/wait.ts';
import { machineReport, mergeFleets, pxeReport } from './fleet-status.ts';

const FLEETS = { apiVersion: API_VERSION, kind: 'PXEFleet' };

/** A thousand sites that report together cause one write. */
const GATHER_MS = 1000;

export async function maintainFleets(session: Session, clock: Clock): Promise<void> {
  const { client, signal } = session;
  const changes = createEmitter();
  // Nothing is written before all four are known: a part of the fleet would look like a smaller one.
  const [pxes, machines, fleets, isConnected] = await Promise.all([
    startInformer(session, { apiVersion: API_VERSION, kind: 'PXE' }, pxeReport, changes.emit),
    startInformer(session, { apiVersion: API_VERSION, kind: 'PXEMachine' }, machineReport, changes.emit),
    startInformer(session, FLEETS, (fleet) => fleet, changes.emit),
    watchPresence(session, clock, changes.emit),
  ]);
  let wanted = new Map<string, FleetStatus>();

  const writes = session.queue(async (name) => {
    const [live, status] = [fleets.get(name), wanted.get(name)];
    if (!status) {
      if (live) await client.delete(refOf(live), { uid: live.metadata.uid ?? '' });
    } else if (!live) await client.create({ ...FLEETS, metadata: { name }, status });
    else if (stableJson(live.status ?? {}) !== stableJson(status)) await client.update({ ...live, status });
  });
  const merges = session.queue(() => {
    wanted = mergeFleets({ pxes: [...pxes.values()], machines: [...machines.values()], isConnected });
    for (const name of new Set([...wanted.keys(), ...fleets.keys()])) writes.add(name);
    return Promise.resolve();
  });
  changes.on(() => merges.add('all', GATHER_MS), signal);
  merges.add('all');
}

const CHECK_MS = 1000;

/** The API server notes when each write came, so a controller that has just started knows how old a beat is. */
function lastWritten({ metadata }: KubeObject): number {
  return Math.max(0, ...(metadata.managedFields ?? []).map(({ time }) => Date.parse(time ?? '') || 0));
}

function durationMs({ spec }: KubeObject): number {
  const asked = (spec as { leaseDurationSeconds?: number } | undefined)?.leaseDurationSeconds;
  return Math.min(asked ?? Infinity, LEASE_DURATION_SECONDS) * 1000;
}

/** Calls `changed` when a site falls silent or comes back, and not for each beat. */
export async function watchPresence(
  session: Session,
  clock: Clock,
  changed: () => void,
): Promise<(site: string) => boolean> {
  const hubNow = await readServerClock(session.client, clock);
  const deadlines = new Map<string, number>();
  const siteOf = (lease: KubeObject): string => lease.metadata.namespace ?? '';
  const hear = (lease: KubeObject, at: number): void =>
    void deadlines.set(siteOf(lease), at + durationMs(lease));
  const { apiVersion, kind, name } = leaseRef('');
  await session.watch(
    { apiVersion, kind, fieldSelector: `metadata.name=${name}` },
    {
      listed(leases) {
        deadlines.clear();
        for (const lease of leases) hear(lease, Math.min(hubNow(), lastWritten(lease)));
      },
      changed: (lease) => hear(lease, hubNow()),
      deleted: (lease) => void deadlines.delete(siteOf(lease)),
    },
  );

  const present = (now = hubNow()): Set<string> =>
    new Set([...deadlines].flatMap(([site, deadline]) => (deadline > now ? site : [])));
  let connected = present();
  async function check(): Promise<void> {
    for (; !session.signal.aborted; await sleep(CHECK_MS, session.signal)) {
      const before = connected;
      connected = present();
      if (!same(before, connected)) changed();
    }
  }
  session.spawn(check());
  return (site) => connected.has(site);
}
