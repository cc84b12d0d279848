/** Which sites are connected. The time that a site writes into its Lease is never read: its clock may be wrong. */
import { isDeepStrictEqual as same } from 'node:util';
import { LEASE_DURATION_SECONDS, leaseRef } from '../api/lease.ts';
import type { KubeObject } from '../api/object.ts';
import { readServerClock } from '../kube/client.ts';
import type { Session } from '../kube/session.ts';
import type { Clock } from '../lib/clock.ts';
import { sleep } from '../lib/wait.ts';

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
