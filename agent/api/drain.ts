/** What restarting a node needs of the cluster. The cluster's adapter provides it while it is connected. */

export interface LiveNode {
  ready: boolean;
  /** Changes with each start of its kernel. */
  bootId: string | undefined;
  /** Why it must not be restarted, if it must not. */
  indispensable: string | undefined;
}

export interface Drainer {
  /** Whether the agent has the drain role. */
  permitted(): Promise<boolean>;
  inspect(node: string): Promise<LiveNode | undefined>;
  /** Cordons the Node and asks once for each eviction. Resolves with the pods that are still there, and why. */
  drain(node: string): Promise<string[]>;
  /** Only if it was the agent that cordoned it. */
  uncordon(node: string): Promise<void>;
}

/** Hands over a drainer, which works until the signal aborts. */
export type UseCluster = (drainer: Drainer, signal: AbortSignal) => void;
