import type { KubeObject } from '../api/object.ts';
import type { Clock } from '../lib/clock.ts';
import type { KubeClient } from './client.ts';

/** The time at the API server, in milliseconds since 1970. */
export type ServerClock = () => number;

/** Asks once, and counts on from there, whatever the local wall clock does. Fails if the server refuses us. */
export async function readServerClock(client: KubeClient, clock: Clock): Promise<ServerClock> {
  const apiVersion = 'authentication.k8s.io/v1';
  const { metadata } = await client.request<KubeObject>('POST', `/apis/${apiVersion}/selfsubjectreviews`, {
    apiVersion,
    kind: 'SelfSubjectReview',
  });
  const offsetMs = Date.parse(metadata.creationTimestamp ?? '') - clock.monotonic();
  if (Number.isNaN(offsetMs)) throw new Error(`${client.server} does not tell its time`);
  return () => clock.monotonic() + offsetMs;
}
