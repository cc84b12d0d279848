/** Under failover: reads the Lease in k3s every few seconds, and takes, renews or releases it as `intent` decides. */
import type { Config } from '../../api/config.ts';
import { EPOCH_ANNOTATION, LEASE_NAME, leaseHolder, leaseRef, microTime } from '../../api/lease.ts';
import type { KubeObject } from '../../api/object.ts';
import { connect, type KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { createFailover } from '../../kube/failover.ts';
import { SECRETS } from '../../kube/kinds.ts';
import type { Clock } from '../../lib/clock.ts';
import { createEmitter, type Emitter, nextEvent } from '../../lib/emitter.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Service } from '../../lib/service.ts';
import { decodeSecretData } from '../../site/store/secrets.ts';
import { KEYS_SECRET } from './agent-keys.ts';

const RENEW_MS = 2000;
/** The holder counts on the Lease for this long after it began a renewal. Others wait longer, each by its own clock. */
export const HOLD_MS = 10_000;
export const EXPIRY_MS = 15_000;
/** A server that has lost its etcd answers nothing, so each round has a deadline. */
const ROUND_MS = 4000;

export interface SeenLease {
  holder?: string;
  epoch?: string;
  /** Its holder runs without failover, and never renews it. */
  isLone: boolean;
  /** For how long it had been unchanged when it was read. */
  ageMs: number;
  /** When it was last seen to change, by the monotonic clock. */
  changedMs: number;
}

export type Intent = { to: 'hold'; epoch?: string } | { to: 'release' };

export interface LeaseKeeper {
  run: Service;
  holds(): boolean;
  seen(): SeenLease | undefined;
  /** For how long k3s has not answered, and why. */
  away(): { ms: number; error?: string };
  /** Begins the next round at once. */
  wake: () => void;
  onRound: Emitter<void>['on'];
  /** The seeds of the agent's keys that k3s holds, by their pins. */
  keys(): Promise<Record<string, string>>;
}

interface Options {
  cluster: Config['cluster'];
  identity: string;
  clock: Clock;
  /** The addresses of the cluster's servers. */
  servers: () => string[];
  intent: (lease: SeenLease) => Intent | undefined;
}

export function createLeaseKeeper({ cluster, identity, clock, servers, intent }: Options): LeaseKeeper {
  const { kubeconfig = '', namespace } = cluster;
  const ref = leaseRef(namespace);
  const path = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${LEASE_NAME}`;
  const failover = createFailover(kubeconfig, servers, path);
  const [wakes, rounds] = [createEmitter(), createEmitter()];
  let client: KubeClient | undefined;
  let seen: (SeenLease & { version?: string; sinceMs: number }) | undefined;
  let [renewedMs, answeredMs] = [-Infinity, clock.monotonic()];
  let error: string | undefined;
  let isWoken = false;

  function note(lease: KubeObject | undefined): SeenLease {
    const [version, holder] = [lease?.metadata.resourceVersion, leaseHolder(lease)];
    const { leaseDurationSeconds } = (lease?.spec ?? {}) as { leaseDurationSeconds?: number };
    [answeredMs, error] = [clock.monotonic(), undefined];
    const same = seen?.version === version ? seen : undefined;
    const sinceMs = same?.sinceMs ?? answeredMs;
    if (holder !== identity) renewedMs = -Infinity;
    return (seen = {
      ...{ version, holder, sinceMs, ageMs: answeredMs - sinceMs },
      epoch: lease?.metadata.annotations?.[EPOCH_ANNOTATION],
      isLone: holder !== undefined && leaseDurationSeconds === undefined,
      changedMs: same?.changedMs ?? (seen ? answeredMs : -Infinity),
    });
  }

  function held(lease: KubeObject | undefined, epoch: string | undefined): KubeObject {
    const { apiVersion, kind, name } = ref;
    const metadata = lease?.metadata ?? { name, namespace };
    const renewTime = microTime(clock.now());
    const term = leaseHolder(lease) === identity ? (lease?.spec as object) : { acquireTime: renewTime };
    const annotations = { ...metadata.annotations, ...(epoch && { [EPOCH_ANNOTATION]: epoch }) };
    return {
      ...{ apiVersion, kind, metadata: { ...metadata, annotations } },
      spec: { ...term, holderIdentity: identity, renewTime, leaseDurationSeconds: EXPIRY_MS / 1000 },
    };
  }

  /** Each write names the version that was read, so of two agents only one succeeds. */
  async function round(api: KubeClient): Promise<void> {
    const startMs = clock.monotonic();
    const lease = await api.get(ref);
    const wanted = intent(note(lease));
    if (wanted?.to === 'hold') {
      const next = held(lease, wanted.epoch);
      note(await (lease ? api.update(next) : api.create(next)));
      renewedMs = startMs;
    } else if (wanted && lease) {
      renewedMs = -Infinity;
      note(await api.update({ ...lease, spec: {} }));
    }
  }

  async function run(signal: AbortSignal, ready: () => void): Promise<void> {
    ready();
    let connection = new AbortController();
    signal.addEventListener('abort', () => connection.abort());
    while (!signal.aborted) {
      const deadline = setTimeout(() => connection.abort(new Error('k3s does not answer')), ROUND_MS);
      isWoken = false;
      try {
        client ??= await failover.choose(await connect(kubeconfig, connection.signal), connection.signal);
        await round(client);
      } catch (failure) {
        if (!isStatus(failure, 409)) {
          error = messageOf(connection.signal.reason ?? failure);
          connection.abort();
          [client, connection] = [undefined, new AbortController()];
        }
      }
      clearTimeout(deadline);
      rounds.emit();
      if (!isWoken) await nextEvent(wakes.on, client ? RENEW_MS : RENEW_MS / 2, signal);
    }
  }

  return {
    run,
    holds: () => clock.monotonic() - renewedMs < HOLD_MS,
    seen: () => seen,
    away: () => ({ ms: clock.monotonic() - answeredMs, error }),
    wake() {
      isWoken = true;
      wakes.emit();
    },
    onRound: rounds.on,
    async keys() {
      if (!client)
        throw new Error(`cannot read the agents' key from k3s: ${error ?? 'k3s has not answered yet'}`);
      const secret = await client.get({ ...SECRETS, namespace, name: KEYS_SECRET });
      return decodeSecretData(secret?.data as Record<string, string> | undefined);
    },
  };
}
