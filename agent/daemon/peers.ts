import type { PeerName } from '../api/names.ts';
import type { Service } from '../lib/service.ts';
import { clusterAdapter } from '../peers/cluster/adapter.ts';
import { hubAdapter } from '../peers/hub/adapter.ts';
import { runPeer } from '../peers/peer.ts';
import type { Site } from '../site/site.ts';
import { hostIdentity } from './host.ts';

export function peerService(site: Site, peer: PeerName): Service {
  const host = hostIdentity();
  return runPeer(site, peer === 'cluster' ? clusterAdapter(site, host) : hubAdapter(site), host);
}
