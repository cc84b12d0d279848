import type { PeerName } from '../api/names.ts';
import type { Collection, KubeObject } from '../api/object.ts';
import type { Condition } from '../api/status.ts';
import type { Allow } from '../kube/apply/context.ts';
import type { Desired } from '../kube/apply/desired.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Session } from '../kube/session.ts';
import type { Backoff } from '../lib/wait.ts';
import type { StoredPlan } from '../site/store/plans.ts';

/** All that differs between the cluster and the hub. Sync, apply and prune are the same for both. */
export interface PeerAdapter {
  name: PeerName;
  namespace: string;
  /** Called for each new connection, so it reads the credentials afresh. */
  connect(signal: AbortSignal): Promise<KubeClient>;
  /** For reconnecting, and for retrying what the peer refused. */
  backoff: Backoff;
  /** How long the steps of booting machines are gathered before they are written. */
  progressDelayMs: number;
  allow: Allow;
  /** Where its objects are watched for drift, and swept, besides the collections that `allow` names. */
  collections: Collection[];
  /** Runs before anything else on a connection. */
  prepare?(session: Session): Promise<void>;
  /** Runs once the namespace is held and the install records are read. PXEs are synced when it resolves. */
  follow(session: Session, lease: KubeObject): Promise<void>;
  /** What a plan renders to there. Every peer gets the PXEMachines besides. */
  objectsOf(plan: StoredPlan): Promise<Desired[]>;
  /** PXEMachines that belong to no PXE, by an owner's name that no PXE can have. */
  extras?: Record<string, () => KubeObject[]>;
  /** Carries out what a copy asks for besides its spec, once that is synced. Gives the copy as it is afterwards. */
  obey?(session: Session, copy: KubeObject): Promise<KubeObject>;
  /** A condition of the peer's copy has been written with another status or reason. */
  announce?(session: Session, pxe: KubeObject, condition: Condition): void;
}
