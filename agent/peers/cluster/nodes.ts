/** Follows the cluster's Nodes, and deletes the old Node of a machine whose reinstall has started. */
import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import type { KubeObject } from '../../api/object.ts';
import { isStatus } from '../../kube/errors.ts';
import type { Session } from '../../kube/session.ts';
import type { Host } from '../../site/leadership.ts';
import type { Site } from '../../site/site.ts';
import type { KnownNode } from '../../site/store/nodes.ts';

export const NODE = { apiVersion: 'v1', kind: 'Node' };

interface NodeStatus {
  conditions?: { type: string; status: string }[];
  addresses?: { address: string }[];
  nodeInfo?: { machineID?: string; bootID?: string; systemUUID?: string };
}

export const statusOf = (node: KubeObject): NodeStatus => (node.status as NodeStatus | undefined) ?? {};

export const isReady = (node: KubeObject): boolean =>
  statusOf(node).conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;

function known(node: KubeObject): KnownNode {
  const { name, uid = '' } = node.metadata;
  return {
    name,
    uid,
    uuid: statusOf(node).nodeInfo?.systemUUID?.toLowerCase() || undefined,
    ready: isReady(node),
  };
}

/** Boxes that were cloned from one image share a machine id, so it counts only if boot and address do not both differ. */
export function isOwn(node: KubeObject, host: Host): boolean {
  if (node.metadata.name === host.name) return true;
  const { nodeInfo: { machineID, bootID } = {}, addresses = [] } = statusOf(node);
  if (!host.machineId || machineID !== host.machineId) return false;
  const own = Object.values(networkInterfaces()).flatMap((entries = []) =>
    entries.map(({ address }) => address),
  );
  return (
    !bootID ||
    bootID === readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim() ||
    addresses.some(({ address }) => own.includes(address))
  );
}

export async function followNodes(
  site: Pick<Site, 'store' | 'machines'>,
  session: Session,
  host: Host,
  listed: (nodes: KubeObject[]) => void,
): Promise<void> {
  const { nodes } = site.store;
  const { client, log } = session;

  const deletions = session.queue(async (uid) => {
    const { name } = nodes.deletions().find((deletion) => deletion.uid === uid) ?? {};
    const node = name === undefined ? undefined : await client.get({ ...NODE, name });
    if (name !== undefined && node?.metadata.uid === uid) {
      if (isOwn(node, host)) log.warn({ node: name }, "this is the agent's own Node, so it is not deleted");
      else {
        await client.delete({ ...NODE, name }, { uid }).catch((error: unknown) => {
          // The name has passed to a new Node meanwhile.
          if (!isStatus(error, 409)) throw error;
        });
        log.info({ node: name }, 'deleted the old Node of a machine that is being reinstalled');
      }
    }
    nodes.dropDeletion(uid);
  });
  const queueDeletions = (): void => nodes.deletions().forEach(({ uid }) => deletions.add(uid));

  session.signal.addEventListener('abort', () => (site.machines.health.watching = false));
  await session.watch(
    NODE,
    {
      listed(items) {
        site.machines.nodesListed(items.map(known));
        queueDeletions();
        listed(items);
      },
      changed: (node) => site.machines.nodesChanged([known(node)], []),
      deleted: ({ metadata }) => site.machines.nodesChanged([], [metadata.name]),
    },
    { optional: true },
  );
  site.machines.timeline.onStep(({ kind }) => kind === 'installing' && queueDeletions(), session.signal);
  queueDeletions();
}
