/** The local k3s as a peer. */
import type { UseCluster } from '../../api/cluster.ts';
import { LEASE_NAME, leaseHolder } from '../../api/lease.ts';
import { MANAGED_BY_LABEL } from '../../api/names.ts';
import type { Collection } from '../../api/object.ts';
import { siteCrds } from '../../api/site-crds.ts';
import { connect } from '../../kube/client.ts';
import { ensureCrds, ensureNamespace } from '../../kube/ensure.ts';
import { createFailover } from '../../kube/failover.ts';
import type { Session } from '../../kube/session.ts';
import { onEach } from '../../kube/watch.ts';
import type { Host } from '../../site/leadership.ts';
import { k3sCaHash } from '../../site/plan/render/join-token.ts';
import { BOOTSTRAP_TOKEN_NAMESPACE } from '../../site/plan/render/objects.ts';
import type { Site } from '../../site/site.ts';
import type { PeerAdapter } from '../adapter.ts';
import { guardLease } from '../lease.ts';
import { machineCollection } from '../machines.ts';
import { shareAgentKeys } from './agent-keys.ts';
import { createNodeControl } from './node-control.ts';
import { createEvents } from './events.ts';
import { followNodes } from './nodes.ts';
import { clusterObjects } from './objects.ts';
import { followSecrets } from './secrets.ts';
import { followVolumes } from './volumes.ts';

export function clusterAdapter(
  site: Pick<Site, 'changes' | 'clock' | 'config' | 'machines' | 'networks' | 'resyncs' | 'store'>,
  host: Host,
  useCluster?: UseCluster,
): PeerAdapter {
  const { kubeconfig = '', namespace, allowKinds, allowNamespaces } = site.config().cluster;
  const events = createEvents(site, namespace);
  const core = (kind: string, where = namespace): Collection => ({
    apiVersion: 'v1',
    kind,
    namespace: where,
  });
  const allowed = ['ConfigMap', 'Service'].filter(
    (kind) => allowKinds.includes(kind) || allowKinds.includes('*'),
  );
  const failover = createFailover(
    kubeconfig,
    () => site.store.nodes.all().flatMap(({ server, address }) => (server && address ? address : [])),
    `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${LEASE_NAME}`,
  );

  return {
    name: 'cluster',
    namespace,
    backoff: { firstMs: 250, maxMs: 8000 },
    progressDelayMs: 1000,
    allow: { kinds: allowKinds, namespaces: allowNamespaces },
    collections: [
      machineCollection(namespace),
      core('Secret'),
      core('Secret', BOOTSTRAP_TOKEN_NAMESPACE),
      ...allowed.map((kind) => core(kind)),
    ],
    objectsOf: clusterObjects(site),
    announce: events.announce,

    async connect(signal) {
      const client = await connect(kubeconfig, signal);
      // It comes from the file, so join tokens are complete even if k3s has never answered.
      if (client.caPem) site.store.facts.set('caHash', k3sCaHash(client.caPem));
      return failover.choose(client, signal);
    },
    async prepare({ client, log }) {
      await ensureCrds(client, siteCrds(), log);
      await ensureNamespace(client, namespace);
    },
    async follow(session, lease) {
      const { client, log, signal } = session;
      site.resyncs.on(() => session.spawn(ensureCrds(client, siteCrds(), log)), signal);
      session.spawn(failover.guard(client.server, signal));
      events.follow(session);
      shareAgentKeys(site, session, namespace);
      const control = createNodeControl(session, host, namespace);
      await Promise.all([
        guardLease(session, namespace, leaseHolder(lease)),
        guardMachineCrd(session, namespace),
        // The cluster counts as watched from the list of its Nodes on.
        followVolumes(site, session).then(() => followNodes(site, session, host, control)),
        followSecrets(site, session, namespace),
      ]);
      useCluster?.(control, signal);
    },
  };
}

/** Ends the session when the kind is no longer served, so that the next one installs it. The events are not needed. */
function guardMachineCrd(session: Session, namespace: string): Promise<void> {
  return session.watch(
    { ...machineCollection(namespace), labelSelector: `!${MANAGED_BY_LABEL}`, metadataOnly: true },
    onEach(() => undefined),
  );
}
