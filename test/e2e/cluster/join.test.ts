/** Join tokens and Nodes. A Node is written as its kubelet would write it. */
import { readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually, eventuallyFails } from '../../lab/eventually.ts';
import { issue } from '../../lab/pki.ts';
import { local } from '../../lab/process.ts';
import {
  type Cluster,
  createSite,
  machine,
  macOf,
  pxe,
  type Site,
  startCluster,
  startSite,
} from './cluster-agent.ts';

const K3S_GROUP = 'system:bootstrappers:k3s:default-node-token';

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});

const joining = (...machines: object[]) =>
  pxe({ k3s: { server: 'https://192.0.2.1:6443' }, files: { token: '{{ k3s.token }}' }, machines });

/** Gives the token that the installer was handed. */
async function install(site: Site, n: number) {
  const base = await site.boot(n);
  const token = await site.curl(`${base}files/token`);
  await site.curl('-d', '', `${base}done`);
  const [, caHash, bearer] = /^K10([0-9a-f]{64})::([a-z0-9]{6}\.[a-z0-9]{16})$/.exec(token)!;
  return { caHash, bearer };
}

async function groupsOf(bearer: string): Promise<string[]> {
  const review = JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' });
  const answer = await cluster.network.run([
    ...['curl', '-fsS', '--noproxy', '*', '--cacert', cluster.caFile, '--oauth2-bearer', bearer],
    ...['--json', review, `${cluster.url}/apis/authentication.k8s.io/v1/selfsubjectreviews`],
  ]);
  return JSON.parse(answer).status.userInfo.groups;
}

async function register(name: string, ready = 'True', more = {}): Promise<string> {
  const status = { conditions: [{ type: 'Ready', status: ready }], ...more };
  const node = await cluster
    .within('')
    .create({ apiVersion: 'v1', kind: 'Node', metadata: { name }, status });
  return node.metadata.uid;
}

const uidOf = async (name: string) =>
  (await cluster.within('').list('node')).find(({ metadata }) => metadata.name === name)?.metadata.uid;

const sha256 = async (pipeline: string, file: string) =>
  (await local.run(['sh', '-c', `${pipeline} <"$0" | openssl dgst -sha256 -r`, file])).slice(0, 64);

describe.concurrent('join', () => {
  test("a token authenticates in k3s's group until its Node is Ready", async () => {
    const site = await startSite(cluster, 'token');
    await site.apply(joining(machine(1), machine(2)));
    await site.ready();
    const [one, two] = [await install(site, 1), await install(site, 2)];
    expect(one.caHash).toBe(await sha256('cat', cluster.caFile));
    expect(await eventually(() => groupsOf(one.bearer))).toContain(K3S_GROUP);

    await register('m2', 'False');
    await register('m1');
    await site.hasPhase(1, 'Ready');
    await eventuallyFails(() => groupsOf(one.bearer), /401/);
    expect(await groupsOf(two.bearer)).toContain(K3S_GROUP);
    expect(JSON.stringify([site.agent.logs(), await site.list('pxe', 'pxemachine', 'event')])).not.toContain(
      one.bearer.split('.')[1],
    );
  });

  test("of a CA bundle, the token holds the hash of the root's DER", async () => {
    const site = await createSite(cluster, 'bundle');
    const dir = tempDir('bundle');
    const root = await issue(dir, 'root', '/CN=root');
    // The server's own CA, now as an intermediate.
    const intermediate = await local.run([
      ...['openssl', 'req', '-x509', '-subj', '/CN=lab-ca', '-key', cluster.caFile.replace(/crt$/, 'key')],
      ...['-CA', root.cert, '-CAkey', root.key],
    ]);
    const kubeconfig = JSON.parse(readFileSync(site.kubeconfig, 'utf8'));
    kubeconfig.clusters[0].cluster['certificate-authority-data'] = btoa(
      intermediate + readFileSync(root.cert),
    );
    writeFileSync(site.kubeconfig, JSON.stringify(kubeconfig));
    await site.start();

    await site.agent.apply(joining(machine(3)));
    expect((await install(site, 3)).caHash).toBe(await sha256('openssl x509 -outform DER', root.cert));
  });

  test('a machine adopted and installed before k3s ever answered has a working token once it does', async () => {
    const site = await createSite(cluster, 'offline');
    await site.network.ip('link set eth0 down');
    await site.agent.start();
    await site.link('unreachable');
    await site.agent.apply(joining());
    await site.agent.cli(['adopt', macOf(4), '--pxe', 'tills', '--name', 'm4']);
    const { caHash, bearer } = await install(site, 4);
    expect(caHash).toBe(await sha256('cat', cluster.caFile));
    await expect(groupsOf(bearer)).rejects.toThrow('401');

    await site.agent.restart('SIGKILL');
    await site.network.ip('link set eth0 up');
    expect(await eventually(() => groupsOf(bearer))).toContain(K3S_GROUP);
    await site.hasPhase(4, 'Installed');
  });

  test("a reinstall deletes the old Node when it starts, and never the agent's own", async () => {
    const [old, own] = [await register('m5'), await register('m6')];
    const site = await startSite(cluster, 'again', { hostname: 'm6' });
    await site.apply(joining(machine(5), machine(6)));
    await site.hasPhase(5, 'Ready');
    expect(await site.boot(5)).toBeUndefined();

    await site.agent.cli(['reinstall', 'm5']);
    await site.hasPhase(5, 'Pending');
    expect(await uidOf('m5')).toBe(old);
    await install(site, 5);
    await eventually(async () => expect(await uidOf('m5')).toBeUndefined());
    await site.hasPhase(5, 'Installed');
    await register('m5');
    await site.hasPhase(5, 'Ready');

    await site.agent.cli(['reinstall', 'm6']);
    await install(site, 6);
    await site.agent.process().waitFor("the agent's own Node");
    expect(await uidOf('m6')).toBe(own);
    expect(site.writes().filter(({ resource }) => resource === 'nodes')).toMatchObject([{ name: 'm5' }]);
  });

  test("of boxes that share the agent's machine id, only its own Node is spared", async () => {
    const machineID = 'c10e'.repeat(8);
    const site = await createSite(cluster, 'clones', { machineID });
    const bootID = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
    const [address] = (await site.network.run(['hostname', '-I'])).split(' ');
    const earlier = { machineID, bootID: 'another boot' };
    await register('m21', 'True', { nodeInfo: { machineID, bootID } });
    await register('m22', 'True', { nodeInfo: earlier, addresses: [{ type: 'InternalIP', address }] });
    await register('m23', 'True', {
      nodeInfo: earlier,
      addresses: [{ type: 'InternalIP', address: '192.0.2.23' }],
    });
    await site.start();
    const numbers = [21, 22, 23];
    await site.apply(
      pxe({ ...joining(...numbers.map((n) => machine(n))).spec, install: { maxUnavailable: 3 } }),
    );
    await site.hasPhase(23, 'Ready');

    for (const n of numbers) {
      await site.agent.cli(['reinstall', `m${n}`]);
      await install(site, n);
    }
    await site.agent.process().waitFor(/(the agent's own Node[^]*){2}/);
    await eventually(async () => expect(await uidOf('m23')).toBeUndefined());
    await eventually(() =>
      expect(site.writes().filter(({ resource }) => resource === 'nodes')).toMatchObject([{ name: 'm23' }]),
    );
  });

  test('with the store and the install records both lost, a Node keeps its machine from the installer', async () => {
    const site = await startSite(cluster, 'amnesia');
    await site.apply(joining(machine(7)));
    await site.ready();
    await install(site, 7);
    await register('m7');
    await site.hasPhase(7, 'Ready');

    await site.loseStore();
    await site.delete('pxemachine/m7');
    await site.agent.start();
    expect(await eventually(() => site.script(7))).not.toContain('kernel');
    await site.hasPhase(7, 'Ready');
    expect(await site.boot(7)).toBeUndefined();
  });

  test('without the join role, only a PXE that joins k3s is held up, and it says why', async () => {
    const site = await startSite(cluster, 'plain', { roles: ['agent', 'crds'] });
    await site.apply(joining(machine(8)), pxe({ machines: [machine(9)] }, 'kiosks'));
    await site.ready('Serving', 'kiosks');
    expect(await site.ready('ApplyFailed')).toMatch(/kube-system.*forbidden/);
  });
});
