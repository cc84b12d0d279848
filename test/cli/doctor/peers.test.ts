/** The checks of the cluster and the hub, with each fault caused on a real API server. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { agentAccount, agentGroup, agentRole } from '../../../agent/api/rbac.ts';
import { siteCrds } from '../../../agent/api/site-crds.ts';
import { createAgent, PXELET } from '../../lab/agent.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { local } from '../../lab/process.ts';
import { pxe } from '../../site/lone-agent.ts';
import { complaints, matching, skewedClock } from './doctor.ts';

const boot = { kernel: { path: 'kernel' } };
let api, kubeconfig, agent;

const apply = (...items) =>
  api.kubectl(
    ['apply', '--server-side', '--force-conflicts', '-f', '-'],
    JSON.stringify({ apiVersion: 'v1', kind: 'List', items }),
  );
/** Roles and CRDs take effect a moment after they are written. */
const finds = (who, check, ...patterns) =>
  eventually(async () => expect(await complaints(who, check)).toEqual(matching(...patterns)));

beforeAll(async () => {
  api = await startApiServer();
  kubeconfig = await api.kubeconfigFor('agent', [agentGroup('pxelet')]);
  agent = await createAgent({ config: { cluster: { kubeconfig } } });
});

test('rights and CRDs: missing, then in place', async () => {
  const notInstalled = /^fault: the CRD pxe\w+\.pxelet\.dev is not installed.* -> run "pxelet setup" again/;
  await finds(
    agent,
    'cluster',
    /^fault: the agent may not create pxes in pxelet, .* more -> run "pxelet setup"/,
    notInstalled,
    notInstalled,
  );
  await apply(...agentRole('pxelet'), ...siteCrds());
  await finds(agent, 'cluster');
  expect(api.writes('agent').filter((request) => !JSON.stringify(request).includes('selfsubject'))).toEqual(
    [],
  );
});

test('CRDs: older and newer', async () => {
  const revise = (revision) =>
    api.kubectl(['annotate', '--overwrite', 'crd/pxes.pxelet.dev', `pxelet.dev/revision=${revision}`]);
  await revise(0);
  await finds(agent, 'cluster', /^fault: the CRD pxes\.pxelet\.dev has revision 0.* -> run "pxelet setup"/);
  await revise(999);
  await finds(agent, 'cluster', /^warning: .* has revision 999.* -> upgrade pxelet/);
  await apply(...siteCrds());
});

test('a PXE in a namespace that no agent serves', async () => {
  await apply({ ...pxe({ boot }), metadata: { name: 'lost', namespace: 'default' } });
  await finds(
    agent,
    'cluster',
    /^fault: no agent serves the namespace of the PXE default\/lost -> apply it with "-n pxelet"/,
  );
  const other = await createAgent({
    config: { cluster: { kubeconfig: api.kubeconfig, namespace: 'default' } },
  });
  await other.start();
  await finds(agent, 'cluster');
  await other.stop();
});

test('a PXE that joins k3s needs more rights, and a cluster', async () => {
  const joining = await createAgent();
  writeFileSync(join(joining.assetDir, 'kernel'), 'kernel');
  await joining.start();
  await joining.apply(pxe({ boot, k3s: { server: 'https://192.0.2.1:6443' } }));
  await finds(joining, 'cluster', /^fault: a PXE sets spec\.k3s, but no cluster is configured/);
  await joining.stop();
  joining.configure({ cluster: { kubeconfig } });
  await finds(joining, 'cluster', /^fault: the agent may not get nodes, /);
});

test("a k3s server that advertises its uplink's address", async () => {
  const joining = await createAgent();
  writeFileSync(join(joining.assetDir, 'kernel'), 'kernel');
  await joining.start();
  await joining.apply(pxe({ boot, k3s: { server: 'https://192.0.2.1:6443' } }));
  await joining.stop();
  joining.configure({
    networks: [{ interface: 'lo', dhcp: 'none' }],
    cluster: { kubeconfig: api.kubeconfig },
  });
  await apply(...siteCrds());
  const server = { 'node-role.kubernetes.io/control-plane': 'true' };
  const items = [
    ['served', '127.0.0.2', server],
    ['named', '192.0.2.1', server],
    ['worker', '198.51.100.3', {}],
    ['uplink', '198.51.100.2', server],
  ].map(([name, address, labels]) => ({
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels },
    status: { addresses: [{ type: 'InternalIP', address }] },
  }));
  await api.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  await finds(
    joining,
    'cluster',
    /^warning: the k3s server uplink advertises 198\.51\.100\.2.* -> .*"node-ip"/,
  );
});

test('a namespace that another agent holds', async () => {
  const metadata = { name: 'pxelet', namespace: 'pxelet' };
  await apply({
    apiVersion: 'coordination.k8s.io/v1',
    kind: 'Lease',
    metadata,
    spec: { holderIdentity: 'other-box' },
  });
  await agent.start();
  await finds(agent, 'agent', /^fault: .*the agent on other-box holds its namespace -> .*--take-over/);
  await agent.stop();
});

test('credentials: missing, refused, and about to expire', async () => {
  const { name, namespace } = agentAccount('pxelet').metadata;
  const cases = [
    ['/nonexistent', /^fault: cannot use the kubeconfig \/nonexistent/],
    [
      api.kubeconfigForToken('wrong'),
      /^fault: the cluster refuses the credential in .* -> run "pxelet setup"/,
    ],
    [await api.kubeconfigForServiceAccount(namespace, name), /^warning: the credential expires in \d+m/],
  ];
  for (const [file, pattern] of cases)
    await finds(await createAgent({ config: { cluster: { kubeconfig: file } } }), 'cluster', pattern);
});

test("a clock that is ahead of the peer's", async () => {
  const ahead = await createAgent({ config: { cluster: { kubeconfig } }, env: skewedClock(3.5 * 3_600_000) });
  await finds(ahead, 'cluster', /^fault: the clock is 3h ahead of the cluster's -> set the clock/);
});

test('the hub: no rights, a token not yet exchanged, and a revoked one', async () => {
  const stranger = await createAgent({
    config: { hub: { site: 'shop', kubeconfig: await api.kubeconfigFor('stranger') } },
  });
  await finds(
    stranger,
    'hub',
    /^fault: the agent may not get pxes in shop, .* -> run "pxelet hub enroll shop"/,
  );

  const hub = (...args) => local.run([...PXELET, 'hub', ...args, '--kubeconfig', api.kubeconfig]);
  const file = join(tempDir('bootstrap'), 'shop.kubeconfig');
  writeFileSync(file, await hub('enroll', 'shop'));
  const site = await createAgent({ config: { hub: { site: 'shop', kubeconfig: file } } });
  await finds(
    site,
    'hub',
    /^warning: the bootstrap token has not been exchanged/,
    /^warning: the credential expires in/,
  );
  await hub('revoke', 'shop');
  await finds(site, 'hub', /^fault: the hub (refuses the credential|.*may not)/);
});

test('a cluster that is down is a fault, and a hub that is down only a warning', async () => {
  await api.kill();
  agent.configure({ hub: { site: 'shop', kubeconfig } });
  expect(await complaints(agent, 'cluster', 'hub')).toEqual(
    matching(/^fault: the cluster cannot be reached/, /^warning: the hub cannot be reached/),
  );
});
