/** All that is known of the site at one moment. The gate and the steps read this, and nothing else. */
import type { Box, Ledger } from '../store/ledger.ts';
import type { ActiveMachine, MachineIndex } from './machine-index.ts';

export interface View {
  ledger: Ledger;
  index: MachineIndex;
  /** Whether the config names a cluster. */
  hasCluster: boolean;
  /** `away`: k3s is unreachable, and its Nodes and volumes count as last seen. `unseen`: they were never listed. */
  cluster: 'watched' | 'away' | 'unseen';
  /** Why inherited requests wait, while a peer is unread. */
  fence: string | undefined;
  /** False while the store takes no writes, or the requests have yet to follow the index. */
  canRecord: boolean;
  /** Under failover: the agent serves without the Lease, so another may know more or be acting too. */
  lacksLease?: boolean;
  /** It has had the Lease, and has served ever since. */
  hadLease?: boolean;

  /** The wall clock, which may be years off. */
  nowMs: number;
  /** Timeouts go by two clocks that cannot jump: one runs while the agent does, the other unless k3s is away. */
  runningMs: number;
  watchedMs: number;
  /** For how long k3s has been away, or since the agent started. */
  awayMs: number;
  /** The running clock when this agent started. */
  startedMs: number;

  /** At the hub, which sees no cluster: what the site says that a wipe of each machine would lose. */
  reportedData?: ReadonlyMap<string, string[] | undefined>;
  /** The same for an upgrade in place. */
  reportedUnkept?: ReadonlyMap<string, string[] | undefined>;

  /** What the agent has noticed of a box since it started. */
  signsOf(box: Box): Signs;
  /** For a machine of the policy Always. */
  hasBooted(machine: string): boolean;
}

export interface Signs {
  /** Since when it has been down or awaited, by the watched clock. */
  downSinceMs?: number;
  /** The last report of its node service, by the running clock. */
  service?: ServiceSigns & { atMs: number };
  /** What that report said of its clock and of k3s. */
  host?: HostSigns;
  /** The last step of a network boot, by the running clock. */
  netboot?: { what: string; atMs: number };
  /** Why its power control or its Node cannot be used, and when to look again. */
  obstacle?: { reason: string; request: string; failures: number; untilMs: number };
}

export interface ServiceSigns {
  boot: string;
  /** The attempt whose system it is writing into its spare slot. */
  staging?: string;
  /** A system on trial has finished starting. */
  isUp?: boolean;
  freePercent?: number;
}

export interface HostSigns {
  /** How far its clock is ahead of the agent's, if that is too far in either direction. */
  skewMs?: number;
  /** A time server keeps its clock. */
  isSynced: boolean;
  /** The digest of k3s's certificates, and when the first of them expires. */
  certificatesId: string;
  certificatesEndMs?: number;
}

/** A machine that is served, with its box. */
export interface Seat {
  active: ActiveMachine;
  box: Box;
}

const memories = new WeakMap<
  MachineIndex,
  { version: number; cluster: string; ledger: Ledger; known: Map<string, unknown> }
>();

/** Remembers an answer until the site changes: a thousand waiting machines would each count all the others. */
export function remembered<T>({ index, ledger, cluster }: View, question: string, answer: () => T): T {
  const version = ledger.version();
  let memory = memories.get(index);
  if (memory?.version !== version || memory.cluster !== cluster || memory.ledger !== ledger)
    memories.set(index, (memory = { version, cluster, ledger, known: new Map() }));
  if (!memory.known.has(question)) memory.known.set(question, answer());
  return memory.known.get(question) as T;
}
