import type { PeerName } from '../api/names.ts';
import type { Service } from '../base/service.ts';
import { clusterRole } from '../cluster/role.ts';
import { hubRole } from '../hub/role.ts';
import { runPeer } from '../peer/peer.ts';
import type { Site } from '../site/site.ts';
import { hostIdentity } from './host.ts';

export function peerService(site: Site, peer: PeerName): Service {
  const host = hostIdentity();
  return runPeer(site, peer === 'cluster' ? clusterRole(site, host) : hubRole(site), host);
}
