/** Cordons and drains a Node as `kubectl drain --ignore-daemonsets --delete-emptydir-data --force` does. */
import type { Drainer } from '../../api/drain.ts';
import { GROUP } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { drainRole } from '../../api/rbac.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus, isUnreachable } from '../../kube/errors.ts';
import { missingRights } from '../../kube/rights.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Host } from '../../site/leadership.ts';
import type { Store } from '../../site/store/store.ts';
import { isOwn, isReady, NODE, statusOf } from './nodes.ts';

/** Written together with the cordon, so that a Node which a person has cordoned stays so. */
const CORDONED = `${GROUP}/cordoned`;
const SERVER_LABEL = 'node-role.kubernetes.io/control-plane';

/** The namespace of the agent that cordoned it. */
const cordonedBy = ({ metadata }: KubeObject): string | undefined => metadata.annotations?.[CORDONED];

/** A DaemonSet would bring its pod back at once, and a static pod cannot be evicted. */
function mustLeave({ metadata, status }: KubeObject): boolean {
  const { ownerReferences = [] } = metadata as { ownerReferences?: { kind: string }[] };
  const { phase } = (status ?? {}) as { phase?: string };
  const isBound = ownerReferences.some(({ kind }) => kind === 'DaemonSet' || kind === 'Node');
  return !isBound && phase !== 'Succeeded' && phase !== 'Failed';
}

/** Returns what takes a list of Nodes, and lifts the cordons that no restart will, as after the loss of the store. */
export function liftStrayCordons(
  { power }: Store,
  session: Session,
  drainer: Drainer,
): (nodes: KubeObject[]) => void {
  const queue = session.queue(async (name) => {
    if (!power.all().some(({ restart }) => restart?.node === name)) await drainer.uncordon(name);
  });
  return (nodes) => nodes.filter(cordonedBy).forEach(({ metadata }) => queue.add(metadata.name));
}

export function createDrainer(client: KubeClient, host: Host, namespace: string): Drainer {
  const read = (name: string): Promise<KubeObject | undefined> => client.get({ ...NODE, name });

  async function setCordon(
    { metadata: { name, resourceVersion } }: KubeObject,
    on: true | null,
  ): Promise<void> {
    const metadata = { resourceVersion, annotations: { [CORDONED]: on && namespace } };
    await client.mergePatch({ ...NODE, name }, { metadata, spec: { unschedulable: on } });
  }

  async function whyIndispensable(node: KubeObject): Promise<string | undefined> {
    if (isOwn(node, host)) return "it is the agent's own host";
    if (node.metadata.labels?.[SERVER_LABEL] === undefined || !isReady(node)) return undefined;
    const { items } = await client.list({ ...NODE, labelSelector: SERVER_LABEL });
    const others = items.filter(({ metadata }) => metadata.name !== node.metadata.name);
    // Whatever maxUnavailable allows, two servers at once could cost etcd its quorum.
    const leaving = others.find(cordonedBy);
    if (leaving) return `the k3s server ${leaving.metadata.name} is being restarted`;
    return others.some(isReady) ? undefined : 'it is the last healthy k3s server';
  }

  /** Resolves with why the pod is still there, or with nothing if it is gone. */
  async function evict({ metadata: { name, namespace, uid } }: KubeObject): Promise<string | undefined> {
    try {
      await client.request('POST', `/api/v1/namespaces/${namespace}/pods/${name}/eviction`, {
        apiVersion: 'policy/v1',
        kind: 'Eviction',
        metadata: { name, namespace },
        deleteOptions: { preconditions: { uid } },
      });
      return 'is stopping';
    } catch (error) {
      if (isUnreachable(error)) throw error;
      if (isStatus(error, 404, 409)) return undefined;
      return isStatus(error, 429)
        ? 'is held by a disruption budget'
        : `cannot be evicted: ${messageOf(error)}`;
    }
  }

  return {
    permitted: async () => (await missingRights(client, drainRole(namespace))).length === 0,
    async inspect(name) {
      const node = await read(name);
      return (
        node && {
          ready: isReady(node),
          bootId: statusOf(node).nodeInfo?.bootID,
          indispensable: await whyIndispensable(node),
        }
      );
    },
    async drain(name) {
      const node = await read(name);
      if (!node) return [];
      if (!(node.spec as { unschedulable?: boolean } | undefined)?.unschedulable) await setCordon(node, true);
      const { items } = await client.list({
        apiVersion: 'v1',
        kind: 'Pod',
        fieldSelector: `spec.nodeName=${name}`,
      });
      const staying: string[] = [];
      for (const pod of items.filter(mustLeave)) {
        const { namespace, name, deletionTimestamp } = pod.metadata;
        // A kubelet that is down never confirms that a pod has stopped.
        if (deletionTimestamp && !isReady(node)) continue;
        const why = deletionTimestamp ? 'is stopping' : await evict(pod);
        if (why) staying.push(`the pod ${namespace}/${name} ${why}`);
      }
      return staying;
    },
    async uncordon(name) {
      const node = await read(name);
      if (node && cordonedBy(node) === namespace) await setCordon(node, null);
    },
  };
}
