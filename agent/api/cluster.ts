/** What the site knows of its cluster, and what it asks of it. The cluster's adapter provides both. */

export interface NodeRef {
  name: string;
  uid: string;
}

export interface Taint {
  key: string;
  value?: string;
  effect: string;
}

/** The labels and taints that people have put on a Node. */
export interface NodeMarks {
  labels: Record<string, string>;
  taints: Taint[];
}

/** A condition of a Node that is not as it should be, in its kubelet's words. */
export interface NodeFault {
  type: string;
  message: string;
}

export interface KnownNode extends NodeRef {
  ready: boolean;
  faults?: NodeFault[];
  /** The SMBIOS UUID of the box that its kubelet runs on. */
  uuid?: string;
  /** Changes with each start of its kernel. */
  bootId?: string;
  createdAt?: string;
  address?: string;
  /** Of its kubelet, such as v1.34.1+k3s1. */
  version?: string;
  /** It runs the control plane, etcd, or both. */
  server?: boolean;
  /** `ailing`: its etcd member is a learner, is unhealthy, or is being removed. `removed`: only its Node is left. */
  member?: 'voter' | 'ailing' | 'removed';
  cordonedByHand?: boolean;
  /** It is the agent's own host. */
  own?: boolean;
  marks?: NodeMarks;
}

export const VOLUME_KINDS = ['PersistentVolume', 'Replica'] as const;
export type VolumeKind = (typeof VOLUME_KINDS)[number];

/** A hostPath volume names no node, so its data may be on any. */
export const ANY_NODE = '*';

/** Data on one node's disk: a bound local PersistentVolume, or a healthy Longhorn replica. */
export interface KnownVolume {
  kind: VolumeKind;
  name: string;
  node: string;
  /** The claim of a PersistentVolume, or the volume of a replica. */
  of: string;
  /** The folder that holds its data, if that is known. */
  path?: string;
  /** When a replica was last built. */
  healthyAt?: string;
}

/** Each call may safely be made twice. */
export interface NodeControl {
  /** Whether the agent has the drain role. */
  mayDrain(): Promise<boolean>;
  /** Cordons the Node and asks once for each eviction. Resolves with the pods that are still there, and why. */
  drain(node: string, force: boolean): Promise<string[]>;
  /** Only if it was the agent that cordoned it. */
  uncordon(node: string): Promise<void>;
  /** Has k3s remove the Node's etcd member, and deletes the Node once that is done. Resolves with whether it is gone. */
  remove(node: NodeRef): Promise<boolean>;
  /** Adds the labels and taints that the Node lacks. */
  mark(node: string, marks: NodeMarks): Promise<void>;
}

/** Hands over a control, which works until the signal aborts. */
export type UseCluster = (control: NodeControl, signal: AbortSignal) => void;
