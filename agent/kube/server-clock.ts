import type { Clock } from '../lib/clock.ts';
import type { KubeClient } from './client.ts';
import type { KubeObject } from '../api/object.ts';

/** The time at the hub, in milliseconds since 1970. */
export type HubClock = () => number;

/** Asks once, and counts on from there, whatever the local wall clock does. Fails if the hub refuses us. */
export async function readHubClock(client: KubeClient, clock: Clock): Promise<HubClock> {
  const apiVersion = 'authentication.k8s.io/v1';
  const { metadata } = await client.request<KubeObject>('POST', `/apis/${apiVersion}/selfsubjectreviews`, {
    apiVersion,
    kind: 'SelfSubjectReview',
  });
  const offsetMs = Date.parse(metadata.creationTimestamp ?? '') - clock.monotonic();
  if (Number.isNaN(offsetMs)) throw new Error(`${client.server} does not tell its time`);
  return () => clock.monotonic() + offsetMs;
}
