/** What the agent does to a Node. It drains as `kubectl drain --ignore-daemonsets --delete-emptydir-data` does. */
import type { NodeControl } from '../../api/cluster.ts';
import type { KubeObject } from '../../api/object.ts';
import { drainRole } from '../../api/rbac.ts';
import { ignoring, isStatus, isUnreachable } from '../../kube/errors.ts';
import { missingRights } from '../../kube/rights.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Host } from '../../site/leadership.ts';
import { CORDONED, isMember, isOwn, isReady, MEMBER_REMOVED, NODE, REMOVE_MEMBER, specOf } from './nodes.ts';

const ownersOf = ({ metadata }: KubeObject): { kind: string; controller?: boolean }[] =>
  (metadata as { ownerReferences?: { kind: string }[] }).ownerReferences ?? [];

/** A DaemonSet would bring its pod back at once, and a static pod cannot be evicted. */
function mustLeave(pod: KubeObject): boolean {
  const { phase } = (pod.status ?? {}) as { phase?: string };
  const isBound = ownersOf(pod).some(({ kind }) => kind === 'DaemonSet' || kind === 'Node');
  // An evicted pod ends before its volumes are unmounted. Only then does its kubelet end the grace period.
  const hasEnded = (phase === 'Succeeded' || phase === 'Failed') && !pod.metadata.deletionGracePeriodSeconds;
  return !isBound && !hasEnded;
}

export function createNodeControl({ client, log }: Session, host: Host, namespace: string): NodeControl {
  const read = (name: string): Promise<KubeObject | undefined> => client.get({ ...NODE, name });

  async function setCordon(
    { metadata: { name, resourceVersion } }: KubeObject,
    on: true | null,
  ): Promise<void> {
    const metadata = { resourceVersion, annotations: { [CORDONED]: on && namespace } };
    await client.mergePatch({ ...NODE, name }, { metadata, spec: { unschedulable: on } });
  }

  /** Asks k3s to remove the etcd member. Without the right to, deleting the Node removes it too, but with no confirmation. */
  async function hasLeftEtcd(node: KubeObject): Promise<boolean> {
    const { name, resourceVersion, annotations = {} } = node.metadata;
    if (!isMember(node) || annotations[MEMBER_REMOVED]) return true;
    if (annotations[REMOVE_MEMBER] === 'true') return false;
    const metadata = { resourceVersion, annotations: { [REMOVE_MEMBER]: 'true' } };
    return client.mergePatch({ ...NODE, name }, { metadata }).then(
      () => false,
      (error: unknown) => isStatus(error, 403) || Promise.reject(error as Error),
    );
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
    mayDrain: async () => (await missingRights(client, drainRole(namespace))).length === 0,
    async drain(name, force) {
      const node = await read(name);
      if (!node) return [];
      if (!specOf(node).unschedulable) await setCordon(node, true);
      const { items } = await client.list({
        apiVersion: 'v1',
        kind: 'Pod',
        fieldSelector: `spec.nodeName=${name}`,
      });
      // As in kubectl, nothing is evicted while the Node has a pod without a controller.
      const isBare = (pod: KubeObject): boolean =>
        mustLeave(pod) &&
        !pod.metadata.deletionTimestamp &&
        !ownersOf(pod).some(({ controller }) => controller);
      const staying = (force ? [] : items.filter(isBare)).map(
        ({ metadata }) =>
          `the pod ${metadata.namespace}/${metadata.name} has no controller, and install.drain.force is off`,
      );
      if (staying.length) return staying;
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
      if (node && node.metadata.annotations?.[CORDONED] === namespace) await setCordon(node, null);
    },
    async remove({ name, uid }) {
      const node = await read(name);
      if (node?.metadata.uid !== uid) return true;
      if (isOwn(node, host)) {
        log.warn({ node: name }, "this is the agent's own Node, so it is not deleted");
        return true;
      }
      if (!(await hasLeftEtcd(node))) return false;
      // A conflict means that the name has passed to a new Node meanwhile.
      const left = await client.delete({ ...NODE, name }, { uid }).catch(ignoring(409));
      log.info({ node: name }, 'deleted the old Node of a machine');
      return !left;
    },
    async mark(name, marks) {
      const node = await read(name);
      if (!node) return;
      const { labels, resourceVersion } = node.metadata;
      const { taints = [] } = specOf(node);
      const added = marks.taints.filter(
        (taint) => !taints.some(({ key, effect }) => key === taint.key && effect === taint.effect),
      );
      await client.mergePatch(
        { ...NODE, name },
        {
          metadata: { resourceVersion, labels: { ...marks.labels, ...labels } },
          spec: { taints: [...taints, ...added] },
        },
      );
    },
  };
}
