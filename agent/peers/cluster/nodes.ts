/** Follows the cluster's Nodes, and deletes the old Node of a machine that is being reinstalled or retired. */
import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import type { KnownNode, NodeControl, NodeFault, NodeMarks, Taint } from '../../api/cluster.ts';
import { GROUP } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import type { Session } from '../../kube/session.ts';
import type { Host } from '../../site/leadership.ts';
import { isDispensable } from '../../site/operations/servers.ts';
import type { Site } from '../../site/site.ts';

export const NODE = { apiVersion: 'v1', kind: 'Node' };

/** Written together with the cordon, so that a Node which a person has cordoned stays so. */
export const CORDONED = `${GROUP}/cordoned`;
export const REMOVE_MEMBER = 'etcd.k3s.cattle.io/remove';
/** k3s's answer to `REMOVE_MEMBER`. */
export const MEMBER_REMOVED = 'etcd.k3s.cattle.io/removed-node-name';
const ROLE = 'node-role.kubernetes.io';

interface NodeStatus {
  conditions?: { type: string; status: string; reason?: string; message?: string }[];
  addresses?: { type?: string; address: string }[];
  nodeInfo?: { machineID?: string; bootID?: string; systemUUID?: string; kubeletVersion?: string };
}

const statusOf = (node: KubeObject): NodeStatus => (node.status as NodeStatus | undefined) ?? {};

export const specOf = (node: KubeObject): { unschedulable?: boolean; taints?: Taint[] } => node.spec ?? {};

const conditionOf = (node: KubeObject, wanted: string): string | undefined =>
  statusOf(node).conditions?.find(({ type }) => type === wanted)?.status;

export const isReady = (node: KubeObject): boolean => conditionOf(node, 'Ready') === 'True';

export const isMember = ({ metadata }: KubeObject): boolean =>
  metadata.labels?.[`${ROLE}/etcd`] !== undefined;

/** What Kubernetes and k3s set by themselves. The new Node gets its own. */
const SYSTEM_KEY =
  /^((beta\.|node\.|node\.cloudprovider\.)?kubernetes\.io\/|node-role\.kubernetes\.io\/(control-plane|master|etcd)$)/;
const SYSTEM_MANAGER = /^(k3s|kubelet|kube-controller-manager)/;

function marksOf(node: KubeObject): NodeMarks | undefined {
  const { labels = {}, managedFields = [] } = node.metadata;
  // A label from k3s's config comes back with that config, or is no longer wanted.
  const ofSystem = JSON.stringify(managedFields.filter(({ manager = '' }) => SYSTEM_MANAGER.test(manager)));
  const isPeoples = (key: string): boolean => !SYSTEM_KEY.test(key) && !ofSystem.includes(`"f:${key}"`);
  const kept = Object.entries(labels).filter(([key]) => isPeoples(key));
  const taints = (specOf(node).taints ?? [])
    .filter(({ key }) => !/^node(\.cloudprovider)?\.kubernetes\.io\//.test(key))
    .map(({ key, value, effect }) => ({ key, value, effect }));
  return kept.length + taints.length > 0 ? { labels: Object.fromEntries(kept), taints } : undefined;
}

const BAD_IF_TRUE = ['DiskPressure', 'MemoryPressure', 'PIDPressure', 'NetworkUnavailable'];
const MAX_FAULT_LENGTH = 200;

/** A kubelet counts up in some messages, such as "last seen active 3m5s ago". Such a change is not stored or sent. */
const gistOf = (faults: NodeFault[] = []): string => JSON.stringify(faults).replace(/(\d[\d.]*[hms]*)+/g, '');

function faultsOf(node: KubeObject, before: NodeFault[] | undefined): NodeFault[] | undefined {
  const faults = (statusOf(node).conditions ?? []).flatMap(({ type, status, reason, message }) => {
    const isBad = type === 'Ready' ? status !== 'True' : status === 'True' && BAD_IF_TRUE.includes(type);
    const words = [reason, message].filter(Boolean).join(': ').slice(0, MAX_FAULT_LENGTH);
    return isBad ? { type, message: words.replace(/\p{Cc}|\p{Surrogate}/gu, ' ') } : [];
  });
  if (faults.length === 0) return undefined;
  return gistOf(faults) === gistOf(before) ? before : faults;
}

function memberOf(node: KubeObject): KnownNode['member'] {
  const { annotations = {} } = node.metadata;
  if (!isMember(node)) return undefined;
  if (annotations[MEMBER_REMOVED]) return 'removed';
  const isVoter = (conditionOf(node, 'EtcdIsVoter') ?? 'True') === 'True';
  return isVoter && annotations[REMOVE_MEMBER] !== 'true' ? 'voter' : 'ailing';
}

function known(node: KubeObject, host: Host, nodes: Site['store']['nodes']): KnownNode {
  const { name, uid = '', labels = {}, annotations = {}, creationTimestamp } = node.metadata;
  const { nodeInfo, addresses } = statusOf(node);
  return {
    name,
    uid,
    ready: isReady(node),
    faults: faultsOf(node, nodes.get(name)?.faults),
    uuid: nodeInfo?.systemUUID?.toLowerCase() || undefined,
    bootId: nodeInfo?.bootID || undefined,
    version: nodeInfo?.kubeletVersion || undefined,
    createdAt: creationTimestamp,
    address: addresses?.find(({ type }) => type === 'InternalIP')?.address,
    server: isMember(node) || labels[`${ROLE}/control-plane`] !== undefined || undefined,
    member: memberOf(node),
    cordonedByHand: (specOf(node).unschedulable && annotations[CORDONED] === undefined) || undefined,
    own: isOwn(node, host) || undefined,
    marks: marksOf(node),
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

/** k3s takes the annotation off at once if etcd refuses, and the agent then asks again. */
const MEMBER_PAUSE_MS = 500;

export async function followNodes(
  { store, machines }: Pick<Site, 'store' | 'machines'>,
  session: Session,
  host: Host,
  control: NodeControl,
): Promise<void> {
  const removals = session.queue(async (uid) => {
    const node = store.removals.get(uid);
    if (node && isDispensable(store, node) && (await control.remove(node)))
      store.transaction(() => store.removals.delete(uid));
  });
  const queueRemovals = (): void => store.removals.all().forEach(({ uid }) => removals.add(uid));
  // Lifts our cordons that no operation knows of, for example after the store was lost.
  const strayCordons = session.queue(async (name) => {
    if (!store.operations.all().some(({ node }) => node?.name === name)) await control.uncordon(name);
  });

  session.signal.addEventListener('abort', () => machines.clusterLost());
  await session.watch(
    NODE,
    {
      listed(items) {
        machines.nodesListed(items.map((node) => known(node, host, store.nodes)));
        queueRemovals();
        for (const { metadata } of items)
          if (metadata.annotations?.[CORDONED]) strayCordons.add(metadata.name);
      },
      changed: (node) => machines.nodesChanged([known(node, host, store.nodes)], []),
      deleted: ({ metadata }) => machines.nodesChanged([], [metadata.name]),
    },
    { optional: true, forbidden: () => machines.clusterLost() },
  );
  // A commit may add a removal, bring k3s's answer to one, or show that another member is back.
  store.onCommit((changes) => {
    for (const { name, uid } of store.removals.all()) {
      const member = store.nodes.get(name)?.member;
      if (changes.machines.has(name) || (member && changes.machines.size > 0))
        removals.add(uid, member ? MEMBER_PAUSE_MS : 0);
    }
  }, session.signal);
  queueRemovals();
}
