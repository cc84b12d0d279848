/** Builds the service for each configured peer. It loads the Kubernetes client, so load it with `import()`. */
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import type { PeerName } from '../api/names.ts';
import type { Service } from '../lib/service.ts';
import { clusterAdapter } from '../peers/cluster/adapter.ts';
import { hubAdapter } from '../peers/hub/adapter.ts';
import { runPeer } from '../peers/peer.ts';
import type { Host } from '../site/leadership.ts';
import type { RunningAgent } from './admin/agent.ts';

export function peerService({ site, power, concerns }: RunningAgent, peer: PeerName): Service {
  const host = hostIdentity();
  const adapter =
    peer === 'cluster' ? clusterAdapter(site, host, power.useCluster) : hubAdapter(site, concerns);
  return runPeer(site, adapter, host);
}

function hostIdentity(): Host {
  let machineId = '';
  try {
    machineId = readFileSync('/etc/machine-id', 'utf8').trim();
  } catch {
    // A container may have none. The name alone must do.
  }
  return { name: hostname().toLowerCase(), machineId };
}
