/** The site at one moment, for `status`, `doctor`, the status page and the metrics. */
import { machineConcerns, pxeConcerns, type Verdict, verdictOf } from '../../api/verdict.ts';
import { VERSION } from '../../api/version.ts';
import { reused } from '../../lib/reuse.ts';
import { forEachPaced } from '../../lib/wait.ts';
import type { AssetInfo } from '../../assets/list.ts';
import { machineStatus } from '../../site/status/machine.ts';
import { unservedMachines } from '../../site/status/unserved.ts';
import type { Site } from '../../site/site.ts';
import { currentLeases } from '../../site/store/leases.ts';
import {
  conflictViews,
  type DiscoveredView,
  discoveredViews,
  type SiteView,
  siteView,
} from '../../site/status/views.ts';
import { type MachineRow, rowOf } from '../../web/model.ts';
import type { Counters, RunningAgent } from './agent.ts';

export interface AgentStatus extends SiteView {
  version: string;
  ready: boolean;
  verdict: Verdict;
  parts: ReturnType<RunningAgent['parts']>;
  requests: Counters['outcomes'];
}

export interface Snapshot {
  at: number;
  status: AgentStatus;
  machines: MachineRow[];
  assets: AssetInfo[];
  conflicts: ReturnType<typeof conflictViews>;
  discovered: DiscoveredView[];
  /** By MAC: the agent's lease or, where a router gives the leases, the address that the NIC last booted from. */
  addresses: Map<string, string>;
}

/** Readers share snapshots, so that they cannot crowd out a boot. */
export const snapshotsOf = (agent: RunningAgent): (() => Promise<Snapshot>) => reused(() => take(agent));

export async function machineRows(site: Site): Promise<MachineRow[]> {
  const rows: MachineRow[] = [];
  await forEachPaced(site.machines.index().byName.values(), (active) => {
    const { name, macs, address, power } = active.machine;
    rows.push(rowOf({ name, macs, address, power, pxe: active.plan.name }, machineStatus(site, active)));
  });
  for (const { name, spec, status } of unservedMachines(site)) rows.push(rowOf({ name, ...spec }, status));
  return rows;
}

export async function agentStatus(agent: RunningAgent, machines: MachineRow[]): Promise<AgentStatus> {
  const own = await agent.concerns();
  const view = siteView(agent.site, machines);
  return {
    version: VERSION,
    ready: agent.ready(),
    verdict: verdictOf([...own, ...pxeConcerns(view.pxes), ...machineConcerns(machines)]),
    ...view,
    parts: agent.parts(),
    requests: agent.counters.outcomes,
  };
}

async function take(agent: RunningAgent): Promise<Snapshot> {
  const { site } = agent;
  const machines = await machineRows(site);
  return {
    at: site.clock.now(),
    status: await agentStatus(agent, machines),
    machines,
    assets: site.assets.list(),
    conflicts: conflictViews(site),
    discovered: discoveredViews(site),
    addresses: new Map(
      [...site.machines.clients.list(), ...currentLeases(site.store.leases, site.clock.now())].map(
        ({ mac, address }) => [mac, address],
      ),
    ),
  };
}
