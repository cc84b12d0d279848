/** A k3s cluster: its etcd members, Nodes, pods and volumes. Its API answers only while etcd has a quorum. */
import {
  type Box,
  type Image,
  IMAGES,
  isIntact,
  isRunning,
  type System,
  systemOn,
  type World,
} from './world.ts';

export interface Node {
  name: string;
  uid: string;
  /** The install whose node password k3s accepts for this name. */
  system: System;
  createdMs: number;
  ready: boolean;
  /** The boot and the image that its kubelet last reported from. */
  boot: number;
  image: Image;
  cordon?: 'agent' | 'hand';
  /** `guarded`: a disruption budget forbids their eviction. */
  pods: 'none' | 'some' | 'guarded';
  /** k3s has been asked to remove its etcd member. */
  isLeaving?: boolean;
}

interface Volume {
  name: string;
  kind: 'local' | 'longhorn';
  path: string;
  /** As the API lists them. A copy on a wiped disk stays listed until someone notices. */
  copies: { system: System; builtMs: number }[];
}

export interface Cluster {
  /** Its server is the agent's own host, which is no machine. */
  isExternal: boolean;
  members: System[];
  nodes: Map<string, Node>;
  volumes: Volume[];
}

export const newCluster = (founder?: System): Cluster => ({
  isExternal: !founder,
  members: founder ? [founder] : [],
  nodes: new Map(),
  volumes: [],
});

const startsK3s = (system: System) =>
  isRunning(system) && !system.box.hasK3sCrashed && !system.isRetired && !system.slots?.run.holdsK3s;

export const runsK3s = (system: System) => startsK3s(system) && !IMAGES[system.image].fault;

export const isMajority = (members: System[], counts: (member: System) => boolean) =>
  members.filter(counts).length > members.length / 2;

export const hasQuorum = (cluster?: Cluster) =>
  cluster !== undefined && (cluster.isExternal || isMajority(cluster.members, runsK3s));

export function nodeOn({ cluster }: World, box: Box) {
  const system = systemOn(box);
  const node = system && cluster?.nodes.get(system.hostname);
  return node?.system === system ? node : undefined;
}

/** k3s refuses a name whose Node has another password, and a server whose name an etcd member still has. */
function register(world: World, cluster: Cluster, system: System) {
  const { hostname: name, box, image } = system;
  const isTaken = (other?: System) => other !== undefined && other !== system && other.hostname === name;
  if (isTaken(cluster.nodes.get(name)?.system) || cluster.members.some(isTaken)) return;
  Object.assign(system, { cluster, registeredIn: box.boots });
  if (system.role === 'server' && !cluster.members.includes(system)) {
    cluster.members.push(system);
    world.log('a server joins', box.label);
  }
  if (cluster.nodes.has(name)) return;
  const [uid, createdMs] = [`uid-${world.serial()}`, world.elapsedMs];
  cluster.nodes.set(name, {
    name,
    uid,
    system,
    createdMs,
    ready: true,
    boot: box.boots,
    image,
    pods: 'some',
  });
}

/** Lets the cluster catch up with what the boxes are doing. */
export function settleCluster(world: World) {
  for (const box of world.boxes) {
    const system = box.state === 'running' ? systemOn(box) : undefined;
    if (!system?.role || system.registeredIn === box.boots || !startsK3s(system)) continue;
    if (system.role === 'server') world.oracle.opensDatastore(system);
    if (!runsK3s(system)) continue;
    if (system.founds && !system.cluster) {
      world.oracle.founds(system);
      world.cluster = system.cluster = newCluster(system);
    }
    const { cluster } = world;
    if (cluster && hasQuorum(cluster) && (system.cluster ?? cluster) === cluster)
      register(world, cluster, system);
  }

  const { cluster } = world;
  if (!cluster || !hasQuorum(cluster)) return;
  for (const node of cluster.nodes.values()) {
    const { system } = node;
    const isExpelled = system.role === 'server' && !cluster.members.includes(system);
    node.ready = runsK3s(system) && system.registeredIn === system.box.boots && !isExpelled;
    if (node.ready) [node.boot, node.image] = [system.box.boots, system.image];
    if (node.ready && !node.cordon && node.pods === 'none') node.pods = 'some';
  }
}

/** Longhorn drops the replicas that are gone, and someone deletes the local volumes that are. */
export function forgetLostCopies(cluster: Cluster) {
  for (const volume of cluster.volumes)
    volume.copies = volume.copies.filter(({ system }) => isIntact(system));
  cluster.volumes = cluster.volumes.filter(({ copies }) => copies.length > 0);
}

/** Gives the pods that stay. */
export function drain(world: World, name: string) {
  const node = world.cluster!.nodes.get(name);
  if (!node) return [];
  if (node.pods !== 'none' && !node.cordon) world.oracle.cordons(node.system.box);
  node.cordon ??= 'agent';
  if (node.pods === 'guarded') world.log('a drain is blocked', name);
  else node.pods = 'none';
  return node.pods === 'none' ? [] : ['the pod shop/db is held by a disruption budget'];
}

export function uncordon(world: World, name: string) {
  const node = world.cluster!.nodes.get(name);
  if (node?.cordon === 'agent') node.cordon = undefined;
}

/** One call of the agent's: a member goes first, and its Node at the next call. Says whether the Node is gone. */
export function removeNode(world: World, { name, uid }: { name: string; uid: string }) {
  const cluster = world.cluster!;
  const node = cluster.nodes.get(name);
  if (node?.uid !== uid) return true;
  if (!node.isLeaving) world.oracle.removes(node);
  node.isLeaving = true;
  // etcd keeps its last member.
  if (cluster.members.includes(node.system) && cluster.members.length > 1) {
    cluster.members = cluster.members.filter((member) => member !== node.system);
    world.log('a member is removed', name);
    return false;
  }
  world.log('a Node is deleted', name);
  return cluster.nodes.delete(name);
}
