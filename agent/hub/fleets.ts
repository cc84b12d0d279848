/** Keeps one PXEFleet for each name that a PXE has at any site, from the sites' reports and heartbeats. */
import type { FleetStatus } from '../api/fleet.ts';
import { API_VERSION } from '../api/names.ts';
import { refOf } from '../api/object.ts';
import { type Session, startInformer } from '../kube/session.ts';
import { createEmitter } from '../lib/emitter.ts';
import { stableJson } from '../lib/json.ts';
import { mergeFleets } from './fleet-status.ts';
import type { LiveReports } from './live-reports.ts';

const FLEETS = { apiVersion: API_VERSION, kind: 'PXEFleet' };

/** Reports are batched for this long, so that a thousand sites that report together cause one write. */
const GATHER_MS = 1000;

export async function maintainFleets(session: Session, reports: LiveReports): Promise<void> {
  const { client, signal } = session;
  const changes = createEmitter();
  const { pxes, machines, isConnected } = reports;
  const fleets = await startInformer(session, FLEETS, (fleet) => fleet, changes.emit);
  reports.onChange(changes.emit, signal);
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
