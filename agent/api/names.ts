/** Names that are part of the public interface. */
export const GROUP = 'pxelet.dev';
export const VERSION = 'v1alpha1';
export const API_VERSION = `${GROUP}/${VERSION}`;

export const FINALIZER = `${GROUP}/cleanup`;
/** On a peer's PXE: the id of the base that it last agreed on with the site. */
export const BASE_ANNOTATION = `${GROUP}/base`;
/** On a peer's PXE: the conflicting fields that this peer shall win, or `*`. */
export const RESOLVE_ANNOTATION = `${GROUP}/resolve`;
/** On the output of `pxelet get`: the digest of its spec, by which `apply` finds what an export was copied from. */
export const DIGEST_ANNOTATION = `${GROUP}/spec-digest`;

/** On the hub's PXE: what a rollout has given it, as JSON. */
export const ROLLOUT_ANNOTATION = `${GROUP}/rollout`;

/** On a Secret in a site's namespace at the hub, with the value `true`: the site may take it. */
export const SYNC_LABEL = `${GROUP}/sync`;

/** On a site's namespace at the hub, before a key: a var for the PXEs that rollouts give the site. */
export const VAR_ANNOTATION_PREFIX = `vars.${GROUP}/`;

/** The Secret that holds the server token if a PXE names none: in the site's store and in its k3s, never at the hub. */
export const SERVER_TOKEN_SECRET = 'pxelet-server-token';

export const PEER_NAMES = ['cluster', 'hub'] as const;
export type PeerName = (typeof PEER_NAMES)[number];

export const MANAGED_BY_LABEL = 'app.kubernetes.io/managed-by';

export const OWNER_LABEL = 'pxelet.dev/pxe';

export const NAMESPACE_LABEL = 'pxelet.dev/namespace';

export function ownerLabels(owner: string, namespace: string): Record<string, string> {
  return { [MANAGED_BY_LABEL]: 'pxelet', [OWNER_LABEL]: owner, [NAMESPACE_LABEL]: namespace };
}

/** The annotation in which `kubectl apply` keeps what it has applied. */
export const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';
