/** Follows what all sites report: their PXEs, their machines and their heartbeats. */
import { isDeepStrictEqual as same } from 'node:util';
import {
  type AgentReport,
  agentReportOf,
  lastWritten,
  LEASE_DURATION_SECONDS,
  leaseRef,
} from '../api/lease.ts';
import type { KubeObject } from '../api/object.ts';
import type { ServerClock } from '../kube/client.ts';
import { PXES, PXE_MACHINES } from '../kube/kinds.ts';
import { type Session, startInformer } from '../kube/session.ts';
import { createEmitter, type Emitter } from '../lib/emitter.ts';
import { sleep } from '../lib/wait.ts';
import { type MachineReport, machineReport, type PxeReport, pxeReport } from './reports.ts';

/** `lastSeen` is by the hub's clock. */
export type Heartbeat = AgentReport & { lastSeen: number };

export const heartbeatOf = (lease: KubeObject): Heartbeat => ({
  ...agentReportOf(lease),
  lastSeen: lastWritten(lease),
});

export interface LiveReports {
  /** By `SITE/NAME`. */
  pxes: ReadonlyMap<string, PxeReport>;
  machines: ReadonlyMap<string, MachineReport>;
  /** The sites that have ever connected. */
  agents: ReadonlyMap<string, Heartbeat>;
  isConnected: (site: string) => boolean;
  /** Fires for a new report, and when a site falls silent or comes back. It does not fire for each heartbeat. */
  onChange: Emitter<void>['on'];
}

const CHECK_MS = 1000;

function durationMs({ spec }: KubeObject): number {
  const asked = (spec as { leaseDurationSeconds?: number } | undefined)?.leaseDurationSeconds;
  return Math.min(asked ?? Infinity, LEASE_DURATION_SECONDS) * 1000;
}

/** Resolves once all three kinds are listed, so that no caller takes a part of the fleet for the whole. */
export async function followReports(session: Session, now: ServerClock): Promise<LiveReports> {
  const changes = createEmitter();
  const agents = new Map<string, Heartbeat & { deadline: number }>();
  const siteOf = (lease: KubeObject): string => lease.metadata.namespace ?? '';
  const hear = (lease: KubeObject, at: number): void =>
    void agents.set(siteOf(lease), {
      ...agentReportOf(lease),
      lastSeen: at,
      deadline: at + durationMs(lease),
    });
  const { apiVersion, kind, name } = leaseRef('');

  const [pxes, machines] = await Promise.all([
    startInformer(session, PXES, pxeReport, changes.emit),
    startInformer(session, PXE_MACHINES, machineReport, changes.emit),
    session.watch(
      { apiVersion, kind, fieldSelector: `metadata.name=${name}` },
      {
        listed(leases) {
          agents.clear();
          for (const lease of leases) hear(lease, Math.min(now(), lastWritten(lease)));
        },
        changed: (lease) => hear(lease, now()),
        deleted: (lease) => void agents.delete(siteOf(lease)),
      },
    ),
  ]);

  const present = (at = now()): Set<string> =>
    new Set([...agents].flatMap(([site, { deadline }]) => (deadline > at ? site : [])));
  let connected = present();
  async function check(): Promise<void> {
    for (; !session.signal.aborted; await sleep(CHECK_MS, session.signal)) {
      const before = connected;
      connected = present();
      if (!same(before, connected)) changes.emit();
    }
  }
  session.spawn(check());
  return { pxes, machines, agents, isConnected: (site) => connected.has(site), onChange: changes.on };
}
