/** One agent holds a namespace. It is known by its host, so that it stays the holder when it loses its store. */
import { holderOf, leaseRef, microTime } from '../api/lease.ts';
import type { PeerName } from '../api/names.ts';
import type { KubeObject } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import { digest } from '../lib/digest.ts';
import type { Site } from '../site/site.ts';

export interface Host {
  name: string;
  /** From /etc/machine-id, which is not to be published as it is. */
  machineId: string;
}

export class DisplacedError extends Error {}

/** Tells one holding from a later one by the same host. */
function holdingOf(lease: KubeObject | undefined): string {
  return JSON.stringify([
    holderOf(lease),
    (lease?.spec as { acquireTime?: string } | undefined)?.acquireTime,
  ]);
}

/** Gives the Lease, or throws a `DisplacedError` that says who has it. */
export async function claimNamespace(
  site: Site,
  client: KubeClient,
  peer: PeerName,
  namespace: string,
  host: Host,
): Promise<KubeObject> {
  const { facts } = site.store;
  const machine = `/${digest(['pxelet', host.machineId]).slice(0, 8)}`;
  const identity = host.name + machine;
  const { apiVersion, kind, name } = leaseRef(namespace);
  let lease = await client.get(leaseRef(namespace));

  const holder = holderOf(lease);
  const renamed = holder === facts.get(`holder.${peer}`) && holder?.endsWith(machine);
  const replaced = facts.get(`replaced.${peer}`)?.split('\n') ?? [];
  const restored = replaced.includes(holdingOf(lease));
  if (holder && holder !== identity && !restored) {
    if (!renamed && !facts.get(`takeOver.${peer}`)) {
      facts.set(`replaced.${peer}`, undefined);
      if (facts.set(`displacedBy.${peer}`, holder)) site.displacements.emit();
      throw new DisplacedError(
        `the agent on ${holder} holds the namespace ${namespace}: if it is gone for good, run "pxelet setup --take-over"`,
      );
    }
    facts.set(`replaced.${peer}`, [...replaced, holdingOf(lease)].join('\n'));
  }

  const spec = { holderIdentity: identity, acquireTime: microTime(site.clock.now()) };
  if (!lease) lease = await client.create({ apiVersion, kind, metadata: { name, namespace }, spec });
  else if (holder !== identity) lease = await client.update({ ...lease, spec });
  facts.set(`holder.${peer}`, identity);
  facts.set(`takeOver.${peer}`, undefined);
  if (facts.set(`displacedBy.${peer}`, undefined)) site.displacements.emit();
  return lease;
}
