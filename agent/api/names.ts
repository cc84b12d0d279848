/** Names that are part of the public interface. */
export const GROUP = 'pxelet.dev';
export const VERSION = 'v1alpha1';
export const API_VERSION = `${GROUP}/${VERSION}`;

export const FINALIZER = `${GROUP}/cleanup`;
/** On a peer's PXE: the id of the base that it last agreed on with the site. */
export const BASE_ANNOTATION = `${GROUP}/base`;
/** On a peer's PXE: the conflicting fields that this peer shall win, or `*`. */
export const RESOLVE_ANNOTATION = `${GROUP}/resolve`;
/** The Lease that says which agent holds a namespace. At the hub it is also the heartbeat. */
export const LEASE_NAME = 'pxelet';

export const PEER_NAMES = ['cluster', 'hub'] as const;
export type PeerName = (typeof PEER_NAMES)[number];
