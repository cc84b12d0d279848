/** The Lease that says which agent holds a namespace. At the hub it is also the site's heartbeat. */
import type { KubeObject, ObjectRef } from './object.ts';

export const LEASE_NAME = 'pxelet';

/** Under the 90 s after which an API server closes an idle connection: a new handshake costs several beats. */
export const HEARTBEAT_MS = 60_000;

/** A site that has missed three beats is silent. */
export const LEASE_DURATION_SECONDS = (3 * HEARTBEAT_MS) / 1000;

export const leaseRef = (namespace: string): ObjectRef => ({
  apiVersion: 'coordination.k8s.io/v1',
  kind: 'Lease',
  namespace,
  name: LEASE_NAME,
});

export const leaseHolder = (lease: KubeObject | undefined): string | undefined =>
  (lease?.spec as { holderIdentity?: string } | undefined)?.holderIdentity || undefined;

/** A Lease's times have microseconds. */
export const microTime = (atMs: number): string => new Date(atMs).toISOString().replace('Z', '000Z');
