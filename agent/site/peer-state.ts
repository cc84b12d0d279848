import type { PeerName } from '../api/names.ts';

/** How things stand with a peer. The peer's loop writes it; status, metrics and the page read it. */
export interface PeerState {
  name: PeerName;
  namespace: string;
  link: 'connecting' | 'connected' | 'unreachable' | 'displaced';
  /** Since when the link has been so, by the wall clock. */
  since: number;
  server?: string;
  error?: string;
  credentialExpiresAt?: number;
  /** By PXE: why the peer refuses a write to its copy: of the spec, the status or the finalizer. */
  syncErrors: Map<string, string>;
  /** By PXE: the objects that could not be applied or pruned. */
  applyErrors: Map<string, string[]>;
  /** Objects with our labels whose PXE the site does not know. They are never deleted. */
  orphans: string[];
}

export function newPeerState(name: PeerName, namespace: string, now: number): PeerState {
  return {
    name,
    namespace,
    link: 'connecting',
    since: now,
    syncErrors: new Map(),
    applyErrors: new Map(),
    orphans: [],
  };
}
