/** What the hub knows of its sites, for "hub sites". It needs no "hub run". */
import { isHeard, leaseRef } from '../api/lease.ts';
import type { Collection, ObjectRef } from '../api/object.ts';
import { machineConcerns, NO_ANSWER, pxeConcerns, type Verdict, verdictOf } from '../api/verdict.ts';
import type { KubeClient, ServerClock } from '../kube/client.ts';
import { ignoring } from '../kube/errors.ts';
import { NAMESPACES, PXE_MACHINES, PXES } from '../kube/kinds.ts';
import { groupBy } from '../lib/collections.ts';
import type { SiteRow } from '../web/fleet/sites.ts';
import { machineReport, pxeReport, type Reports } from './reports.ts';
import { siteBindingRef } from './rbac.ts';
import { type Heartbeat, heartbeatOf } from './live-reports.ts';

export interface SiteSummary extends Omit<SiteRow, 'boxes'> {
  /** The machines that have failed, stalled, been halted or are unhealthy. */
  unhealthy: string[];
}

/** What the summaries are made from. A command lists it, and "hub run" follows it. */
export interface FleetReports extends Reports {
  /** The labels of each namespace. */
  namespaces: ReadonlyMap<string, Record<string, string>>;
  enrolled: ReadonlySet<string | undefined>;
  agents: ReadonlyMap<string, Heartbeat>;
}

/** The object of that name in each namespace. */
export const everywhere = ({ apiVersion, kind, name }: ObjectRef): Collection => ({
  ...{ apiVersion, kind },
  fieldSelector: `metadata.name=${name}`,
  metadataOnly: true,
});

export async function listSites(client: KubeClient, now: ServerClock): Promise<SiteSummary[]> {
  const [namespaces, bindings, leases, machines, pxes] = await Promise.all([
    client.list(
      { ...NAMESPACES, metadataOnly: true },
      ({ metadata: { name, labels = {} } }) => [name, labels] as const,
    ),
    // A read-only user rarely sees RoleBindings, and then misses only the sites that have nothing else yet.
    client.list(everywhere(siteBindingRef('')), ({ metadata }) => metadata.namespace).catch(ignoring(403)),
    client.list(
      everywhere(leaseRef('')),
      (lease) => [lease.metadata.namespace ?? '', heartbeatOf(lease)] as const,
    ),
    client.list(PXE_MACHINES, machineReport),
    client.list(PXES, pxeReport),
  ]);
  const agents = new Map(leases.items);
  return summarizeSites({
    namespaces: new Map(namespaces.items),
    enrolled: new Set(bindings?.items ?? pxes.items.map(({ site }) => site)),
    agents,
    machines: machines.items,
    pxes: pxes.items,
    isConnected: (site) => isHeard(agents.get(site), now()),
  });
}

export function siteVerdict(
  agent: Heartbeat | undefined,
  pxes: Reports['pxes'],
  machines: Reports['machines'],
  connected: boolean,
): Verdict {
  const verdict = verdictOf([
    ...(agent?.concerns ?? []),
    ...pxeConcerns(pxes),
    ...machineConcerns(machines.filter(({ pxe }) => pxe)),
  ]);
  return connected ? verdict : { ...verdict, level: 'outage', title: NO_ANSWER };
}

/** Each site that is enrolled, or whose agent has connected with an ordinary kubeconfig. */
export function summarizeSites(fleet: FleetReports): SiteSummary[] {
  const reportsOf = groupBy(fleet.machines, ({ site }) => site);
  const pxesOf = groupBy(fleet.pxes, ({ site }) => site);
  return [...fleet.namespaces].flatMap(([name, labels]) => {
    const [agent, reports = []] = [fleet.agents.get(name), reportsOf.get(name)];
    if (!agent && !fleet.enrolled.has(name)) return [];
    const { version, credentialExpiresAt, freeBytes } = agent ?? {};
    const connected = fleet.isConnected(name);
    return {
      ...{ name, labels, version, credentialExpiresAt, freeBytes },
      connected,
      verdict: siteVerdict(agent, pxesOf.get(name) ?? [], reports, connected),
      lastSeen: agent && new Date(agent.lastSeen).toISOString(),
      machines: reports.filter(({ pxe }) => pxe).length,
      unhealthy: reports.flatMap((report) => (report.failure ? report.name : [])),
      outOfDate: reports.flatMap((report) => (report.upToDate?.status === 'False' ? report.name : [])),
      waiting: reports.flatMap(({ pxe, macs }) => (pxe ? [] : macs)),
    };
  });
}
