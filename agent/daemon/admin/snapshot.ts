/** The site at one moment, for the status page and the metrics. */
import type { MachineStatus } from '../../api/machine.ts';
import type { Machine } from '../../api/pxe.ts';
import { forEachPaced } from '../../lib/wait.ts';
import type { AssetInfo } from '../../site/assets/list.ts';
import { conflictViews, type DiscoveredView, discoveredViews } from '../../site/views.ts';
import type { RunningAgent } from './agent.ts';
import { type AgentStatus, operationsOf } from './operations.ts';

export interface MachineRow extends Pick<Machine, 'name' | 'macs' | 'address'>, MachineStatus {
  pxe: string;
}

export interface Snapshot {
  at: number;
  status: AgentStatus;
  machines: MachineRow[];
  assets: AssetInfo[];
  conflicts: ReturnType<typeof conflictViews>;
  discovered: DiscoveredView[];
}

/** A snapshot is reused for this many times as long as it took, so that readers cannot crowd out a boot. */
const REUSE_FACTOR = 10;

export function snapshotsOf(agent: RunningAgent): () => Promise<Snapshot> {
  let latest: Promise<Snapshot> | undefined;
  let staleAtMs = 0;
  return () => {
    const startMs = performance.now();
    if (latest && startMs < staleAtMs) return latest;
    staleAtMs = Infinity;
    latest = take(agent).finally(() => (staleAtMs = startMs + REUSE_FACTOR * (performance.now() - startMs)));
    return latest;
  };
}

async function take(agent: RunningAgent): Promise<Snapshot> {
  const { site } = agent;
  const machines: MachineRow[] = [];
  await forEachPaced(site.machines.index().byName.values(), (active) => {
    const { name, macs, address } = active.machine;
    machines.push({ name, macs, address, pxe: active.plan.name, ...site.machines.statusOf(active) });
  });
  return {
    at: site.clock.now(),
    status: operationsOf(agent).status(),
    machines,
    assets: site.assets.list(),
    conflicts: conflictViews(site),
    discovered: discoveredViews(site),
  };
}
