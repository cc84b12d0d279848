/** What the hub knows of its sites, for "hub sites". It needs no "hub run". */
import { agentReportOf, lastWritten, LEASE_DURATION_SECONDS, leaseRef } from '../api/lease.ts';
import { API_VERSION } from '../api/names.ts';
import type { KubeClient, ServerClock } from '../kube/client.ts';
import { groupBy } from '../lib/collections.ts';
import { machineReport } from './fleet-status.ts';
import { siteBindingRef } from './rbac.ts';

export interface SiteSummary {
  name: string;
  labels: Record<string, string>;
  connected: boolean;
  /** By the hub's clock. Absent for a site that has never connected. */
  lastSeen?: string;
  version?: string;
  credentialExpiresAt?: string;
  freeBytes?: number;
  machines: number;
  unhealthy: string[];
  /** The MACs of the boxes that ask to boot and are in no PXE. */
  waiting: string[];
}

/** Each site that is enrolled, or whose agent has connected with an ordinary kubeconfig. */
export async function listSites(client: KubeClient, now: ServerClock): Promise<SiteSummary[]> {
  const everywhere = ({
    apiVersion,
    kind,
    name,
  }: ReturnType<typeof leaseRef>): ReturnType<KubeClient['list']> =>
    client.list({ apiVersion, kind, fieldSelector: `metadata.name=${name}`, metadataOnly: true });
  const [namespaces, bindings, leases, machines] = await Promise.all([
    client.list({ apiVersion: 'v1', kind: 'Namespace', metadataOnly: true }),
    everywhere(siteBindingRef('')),
    everywhere(leaseRef('')),
    client.list({ apiVersion: API_VERSION, kind: 'PXEMachine' }),
  ]);
  const enrolled = new Set(bindings.items.map(({ metadata }) => metadata.namespace));
  const leaseOf = new Map(leases.items.map((lease) => [lease.metadata.namespace, lease]));
  const reportsOf = groupBy(machines.items.map(machineReport), ({ site }) => site);

  return namespaces.items.flatMap(({ metadata: { name, labels = {} } }) => {
    const [lease, reports = []] = [leaseOf.get(name), reportsOf.get(name)];
    if (!lease && !enrolled.has(name)) return [];
    const { version, credentialExpiresAt, freeBytes } = (lease && agentReportOf(lease)) ?? {};
    return {
      ...{ name, labels, version, credentialExpiresAt, freeBytes },
      connected: lease !== undefined && now() - lastWritten(lease) < LEASE_DURATION_SECONDS * 1000,
      lastSeen: lease && new Date(lastWritten(lease)).toISOString(),
      machines: reports.filter(({ pxe }) => pxe).length,
      unhealthy: reports.flatMap((report) => (report.failure ? report.name : [])),
      waiting: reports.flatMap(({ pxe, macs }) => (pxe ? [] : macs)),
    };
  });
}
