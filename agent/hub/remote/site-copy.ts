/** The hub's copy of one site, in the types that the site's own commands use. */
import { isHeard, leaseRef } from '../../api/lease.ts';
import { API_VERSION } from '../../api/names.ts';
import { byTimeAsked, type LoggedOperation, OPERATION_LOGS, operationsIn } from '../../api/operation-log.ts';
import { canonicalSpec } from '../../api/spec.ts';
import type { ConflictStatus, PxeStatus } from '../../api/status.ts';
import { type KubeClient, readServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { NAMESPACES } from '../../kube/kinds.ts';
import { systemClock } from '../../lib/clock.ts';
import type { DiscoveredView, MachineView, PxeView } from '../../site/status/views.ts';
import { siteBindingRef } from '../rbac.ts';
import { type Heartbeat, heartbeatOf } from '../live-reports.ts';

export interface SiteCopy {
  site: string;
  /** Absent if its agent has never connected. */
  agent?: Heartbeat;
  /** With the hub's metadata. */
  pxes: PxeView[];
  machines: MachineView[];
  discovered: DiscoveredView[];
}

const UNREPORTED: PxeStatus = {
  conditions: [
    {
      type: 'Ready',
      status: 'False',
      reason: 'Unreported',
      message: 'the site has not reported on this PXE yet',
    },
  ],
  machines: { total: 0, pending: 0, installing: 0, installed: 0, failed: 0, ready: 0, booted: 0 },
  image: {},
  assets: [],
  conflicts: [],
  inventory: [],
};

export async function readSite(client: KubeClient, site: string): Promise<SiteCopy> {
  const list = async <T>(kind: string): Promise<T[]> => {
    const { items } = await client.list({ apiVersion: API_VERSION, kind, namespace: site });
    for (const { metadata } of items) delete metadata.managedFields;
    return items.filter(({ metadata }) => !metadata.deletionTimestamp) as T[];
  };
  const [lease, pxes, all] = await Promise.all([
    client.get(leaseRef(site)),
    list<PxeView>('PXE'),
    list<MachineView>('PXEMachine'),
  ]);
  // A read-only user may not see the enrolment.
  const isEnrolled = (): Promise<unknown> =>
    client.get(siteBindingRef(site)).catch((error: unknown) => {
      if (!isStatus(error, 403)) throw error;
      return client.get({ ...NAMESPACES, name: site });
    });
  if (!lease && pxes.length === 0 && !(await isEnrolled()))
    throw new Error(`the hub has no site ${site}: "pxelet hub sites" lists them`);
  return {
    site,
    agent: lease && heartbeatOf(lease),
    pxes: pxes.map((pxe) => ({
      ...pxe,
      spec: canonicalSpec(pxe.spec),
      status: { ...UNREPORTED, ...pxe.status },
    })),
    machines: all.filter(({ spec }) => spec.pxe),
    discovered: all.flatMap((machine) => (machine.spec.pxe ? [] : discoveredOf(machine))),
  };
}

export const conflictsOf = ({ pxes }: SiteCopy): (ConflictStatus & { pxe: string })[] =>
  pxes.flatMap(({ metadata, status }) => status.conflicts.map((each) => ({ pxe: metadata.name, ...each })));

export type PxeSummary = { name: string } & Pick<PxeStatus, 'conditions' | 'machines'>;

export const pxeSummaries = ({ pxes }: SiteCopy): PxeSummary[] =>
  pxes.map(({ metadata: { name }, status: { conditions, machines } }) => ({ name, conditions, machines }));

/** The oldest first. */
export async function readOperations(client: KubeClient, site: string): Promise<LoggedOperation[]> {
  const { items } = await client.list({ ...OPERATION_LOGS, namespace: site }, operationsIn);
  return items.flat().sort(byTimeAsked);
}

export async function isConnected(client: KubeClient, { agent }: SiteCopy): Promise<boolean> {
  const now = await readServerClock(client, systemClock);
  return isHeard(agent, now());
}

/** A site does not report a box's firmware, nor the interface at which it asked. */
function discoveredOf({ spec: { macs, uuid, arch = '-' }, status }: MachineView): DiscoveredView[] {
  const [firstSeen, lastSeen] = [Date.parse(status.firstSeen ?? ''), Date.parse(status.lastSeen ?? '')];
  return macs.map((mac) => ({
    mac,
    uuid,
    arch,
    firmware: '-',
    interface: '-',
    firstSeen,
    // A site reports lastSeen only to the hour.
    lastSeen: Math.max(firstSeen, lastSeen),
    hardware: status.hardware,
    adoption: status.adoption,
  }));
}
