import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { createNamespace } from '../../lab/network.ts';
import { agentUser } from '../../lab/rbac.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import type { Row } from '../row.ts';

export const rest: Row = {
  ...CLUSTER_PARTS,
  name: 'rest',
  title: 'Writes but the heartbeat, to either peer or the disk, in 65 s at rest with a resync every 10 s',
  unit: 'writes',
  target: 0,
  async measure() {
    const host = await createNamespace('rest');
    const hub = await startApiServer({ host });
    await hub.kubectl(['create', 'namespace', 'site']);
    await hub.kubectl(['create', '-f', 'manifests/crds']);
    const kubeconfig = await hub.kubeconfigFor('site', ['system:masters']);
    const { server, agent, createUntilReady } = await connectedAgent(
      { cluster: { resync: '*/10 * * * * *' }, hub: { kubeconfig, site: 'site' } },
      host,
    );
    await createUntilReady([groupOf(0, 10)]);
    await eventually(() => hub.kubectl(['wait', '-n', 'site', 'pxe/group-0', '--for=condition=Ready']));
    await sleep(2000);

    const count = () => ({
      cluster: server.writes(agentUser()).length,
      hub: hub.writes('site').filter(({ resource }) => resource !== 'leases').length,
      diskPages:
        Number(/^write_bytes: (\d+)/m.exec(readFileSync(`/proc/${agent.process().pid}/io`, 'utf8'))![1]) /
        4096,
      heartbeats: hub.writes('site').filter(({ resource }) => resource === 'leases').length,
    });
    const before = count();
    await sleep(65_000);
    const made = Object.fromEntries(
      Object.entries(count()).map(([key, value]) => [key, value - before[key]]),
    );
    return { pxelet: [{ value: made.cluster + made.hub + made.diskPages, ...made }] };
  },
};
