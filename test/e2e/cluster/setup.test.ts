/** `pxelet setup` against a real API server. Its dealings with systemd are tested with the package. */
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { CRD_REVISION, CRD_REVISION_ANNOTATION } from '../../../agent/api/crd.ts';
import { createAgent, PXELET } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually, eventuallyFails } from '../../lab/eventually.ts';
import { local } from '../../lab/process.ts';
import { type Cluster, createSite, machine, pxe, startCluster } from './cluster-agent.ts';

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster();
});

const read = (file: string) => readFileSync(file, 'utf8');
const filesIn = (dir: string) =>
  Object.fromEntries(readdirSync(dir).map((name) => [name, read(join(dir, name))]));

/** A host on which /var/lib, where k3s keeps its files, is a folder of the test's own. */
function freshHost(where = cluster) {
  const [dir, varLib] = [tempDir('etc'), tempDir('var')];
  const file = join(dir, 'config.yaml');
  const own = ['unshare', '--mount', 'sh', '-c', 'mount --bind "$0" /var/lib && exec "$@"', varLib];
  const setup = (...args: string[]) =>
    where.network.run([...own, ...PXELET, 'setup', '--no-start', '--config', file, ...args]);
  return { dir, file, varLib, setup, credential: join(dir, 'kubeconfig') };
}

describe.concurrent('the config', () => {
  test('a new one has comments and proxy mode, and a second run changes nothing', async () => {
    const { dir, file, setup } = freshHost();
    expect(await setup('--interface', 'eth7', '--no-cluster')).toContain('there is no interface eth7');
    expect(parse(read(file))).toEqual({ networks: [{ interface: 'eth7', dhcp: 'proxy' }] });
    expect(read(file)).toContain('# stateDir: /var/lib/pxelet');
    expect(statSync(file).mode & 0o027).toBe(0);

    const before = filesIn(dir);
    expect(await setup('--interface', 'eth7', '--no-cluster')).toContain(`Kept ${file}`);
    expect(filesIn(dir)).toEqual(before);
  });

  test("an operator's edits stay, and what the options change is said and kept", async () => {
    const { file, setup } = freshHost();
    const mine =
      '# mine\nnetworks:\n  - {interface: lan, dhcp: server, router: 192.0.2.9} # here\ncluster:\n';
    writeFileSync(file, mine);
    await setup('--interface', 'lan', '--no-cluster');
    expect(read(file)).toBe(mine);

    const options =
      '--interface lan --router 192.0.2.1 --dns 192.0.2.1,192.0.2.2 --unknown inspect --namespace 010 --no-cluster';
    expect(await setup(...options.split(' '))).toContain('router is now "192.0.2.1" (it was "192.0.2.9")');
    expect(read(file)).toMatch(/^# mine\n[^]*# here/);
    expect(parse(read(file))).toEqual({
      networks: [
        {
          interface: 'lan',
          dhcp: 'server',
          router: '192.0.2.1',
          dns: ['192.0.2.1', '192.0.2.2'],
          unknown: 'inspect',
        },
      ],
      cluster: { namespace: '010' },
    });
    expect(read(`${file}.old`)).toBe(mine);
  });

  test.for([
    ['--interface lan --range 192.0.2.10-192.0.2.20 --no-cluster', 'a range needs "dhcp: server"'],
    ['--router 192.0.2.1 --no-cluster', 'name its --interface'],
    ['--interface lan --dhcp none --unknown inspect --no-cluster', 'needs "dhcp: proxy"'],
    ['--namespace Shop --no-cluster', 'cluster.namespace'],
    ['--take-over --no-cluster', 'needs a cluster or a hub'],
    ['--hub /nowhere --no-cluster', 'cannot use the kubeconfig /nowhere'],
    ['--kubeconfig /nowhere', 'add --no-cluster'],
  ])('%s is refused, and nothing is written', async ([options, message]) => {
    const { dir, setup } = freshHost();
    await expect(setup(...options.split(' '))).rejects.toThrow(message);
    expect(filesIn(dir)).toEqual({});
  });

  test("a hub's bootstrap file is copied, and names the site", async () => {
    const { dir, file, setup } = freshHost();
    const bootstrap = cluster.kubeconfigForToken('unused');
    await expect(setup('--hub', bootstrap, '--no-cluster')).rejects.toThrow('names no site');

    writeFileSync(bootstrap, read(bootstrap).replace('"user":"lab"', '"user":"lab","namespace":"store-7"'));
    await setup('--hub', bootstrap, '--no-cluster');
    const kubeconfig = join(dir, 'hub.kubeconfig');
    expect(parse(read(file)).hub).toEqual({ kubeconfig, site: 'store-7' });
    expect(read(kubeconfig)).toBe(read(bootstrap));
    expect(statSync(kubeconfig).mode & 0o027).toBe(0);
  });
});

describe('the cluster', () => {
  const admin = () => ['--kubeconfig', cluster.kubeconfig];

  test("the agent's credential has its rights and no others, and is the same after a second run", async () => {
    const { dir, credential, setup } = freshHost();
    await setup('--interface', 'lan', ...admin());
    expect(read(credential)).not.toContain('client-key');
    expect(statSync(credential).mode & 0o027).toBe(0);

    const may = (question: string) =>
      cluster.kubectl(['auth', 'can-i', ...question.split(' '), '--kubeconfig', credential]).then(
        () => true,
        () => false,
      );
    const rights = {
      'patch secrets -n pxelet': true,
      'list pxes -A': true,
      'delete nodes': true,
      'patch crd/pxes.pxelet.dev': true,
      'patch crd/others.example.com': false,
      'delete crd/pxes.pxelet.dev': false,
      'get secrets -n default': false,
      'delete pxes -n default': false,
      'create pods -n pxelet': false,
      'create rolebindings -n pxelet': false,
      'patch nodes': true,
      'create pods --subresource eviction -n default': true,
      'create nodes': false,
      'delete pods -n default': false,
    };
    for (const [question, answer] of Object.entries(rights))
      expect(await may(question), question).toBe(answer);

    const before = filesIn(dir);
    await setup('--interface', 'lan', ...admin());
    expect(filesIn(dir)).toEqual(before);

    const second = freshHost();
    await second.setup(...admin());
    expect(read(second.credential)).toBe(read(credential));
  });

  test("a second run does not move the agent to the host's own k3s", async () => {
    const { dir, file, setup } = freshHost();
    await setup(...admin());
    const before = filesIn(dir);
    const k3s = read(cluster.kubeconfig).replace(cluster.url, 'https://127.0.0.1:9');
    const withK3s =
      'mount -t tmpfs none /etc; mkdir -p /etc/rancher/k3s; echo "$0" >/etc/rancher/k3s/k3s.yaml; exec "$@"';
    const again = [...PXELET, 'setup', '--no-start', '--config', file];
    expect(await cluster.network.run(['unshare', '--mount', 'sh', '-ec', withK3s, k3s, ...again])).toContain(
      `the agent uses ${cluster.url}`,
    );
    expect(filesIn(dir)).toEqual(before);
  });

  test("a kubeconfig of the operator's own is kept, and one without an admin's rights is refused", async () => {
    const { credential, setup } = freshHost();
    const nobody = await cluster.kubeconfigFor('nobody');
    await expect(setup('--kubeconfig', nobody)).rejects.toThrow(/forbidden[^]*an admin's --kubeconfig/);

    writeFileSync(credential, read(nobody));
    expect(await setup(...admin())).toContain('Kept your own');
    expect(read(credential)).toBe(read(nobody));
  });

  test('the agent upgrades an older CRD where it may, and never replaces a newer one', async () => {
    const crd = 'crd/pxes.pxelet.dev';
    const mark = (revision: number) =>
      cluster.kubectl(['annotate', '--overwrite', crd, `${CRD_REVISION_ANNOTATION}=${revision}`]);
    const revision = async () =>
      Number((await cluster.get(crd)).metadata.annotations[CRD_REVISION_ANNOTATION]);
    const [limited, permitted] = await Promise.all([
      createSite(cluster, 'limited', { roles: ['agent'] }),
      createSite(cluster, 'permitted'),
    ]);

    await mark(CRD_REVISION - 1);
    await limited.agent.start();
    await limited.agent.process().waitFor(/the cluster's CRDs are too old.*pxelet setup/);
    await limited.agent.stop();
    expect(await revision()).toBe(CRD_REVISION - 1);
    await permitted.start();
    expect(await revision()).toBe(CRD_REVISION);

    await permitted.agent.stop();
    await mark(CRD_REVISION + 1);
    await permitted.start();
    await permitted.agent.stop();
    expect(await revision()).toBe(CRD_REVISION + 1);
  });

  test("the file in k3s's manifests folder lets the agent refill an empty cluster", async () => {
    const { varLib, credential, setup } = freshHost();
    const [caFile, manifest] = ['tls/server-ca.crt', 'manifests/pxelet-shop.yaml'].map((name) =>
      join(varLib, 'rancher/k3s/server', name),
    );
    for (const file of [caFile, manifest]) mkdirSync(dirname(file), { recursive: true });
    writeFileSync(caFile, "another cluster's");
    await setup('--namespace', 'shop', ...admin());
    expect(existsSync(manifest)).toBe(false);
    writeFileSync(caFile, read(cluster.caFile));
    await setup(...admin());
    expect(statSync(manifest).mode & 0o777).toBe(0o600);

    const config = { cluster: { kubeconfig: credential, namespace: 'shop' } };
    const agent = await createAgent({ host: cluster.network, config });
    writeFileSync(join(agent.assetDir, 'linux'), 'a kernel');
    await agent.start();
    await agent.apply(pxe({ machines: [machine(1)] }));
    await eventually(() => cluster.within('shop').get('pxemachine/m1'));

    await cluster.wipe();
    // As k3s does at every start.
    await cluster.kubectl(['apply', '-f', manifest]);
    await eventually(() => cluster.within('shop').get('pxemachine/m1'));
    await agent.stop();

    // A purge takes the file away, and says how to revoke what it has made.
    const root = tempDir('root');
    for (const folder of ['var', 'etc']) mkdirSync(join(root, folder));
    symlinkSync(varLib, join(root, 'var/lib'));
    symlinkSync(dirname(credential), join(root, 'etc/pxelet'));
    const foreign = join(dirname(manifest), 'pxelet-dashboard.yaml');
    writeFileSync(foreign, '# Made by hand.\n');
    const said = await local.run(['sh', 'systemd/debian/postrm', 'purge'], { env: { DPKG_ROOT: root } });
    expect([existsSync(manifest), existsSync(foreign)]).toEqual([false, true]);
    await cluster.kubectl(/^ +kubectl (.*)$/m.exec(said)![1].split(' '));
    await eventuallyFails(() => cluster.get('pxes', '--kubeconfig', credential), /Unauthorized|logged in/);
  });

  test("a server that takes no bootstrap tokens gives a ServiceAccount's", async () => {
    await cluster.kill();
    const other = await startCluster({ flags: ['--enable-bootstrap-token-auth=false'] });
    const { credential, setup } = freshHost(other);
    expect(await setup('--kubeconfig', other.kubeconfig)).toContain('run setup again');
    expect((await other.get('pxes', '--kubeconfig', credential)).items).toEqual([]);
    expect((await other.get('secrets', '-n', 'kube-system')).items).toEqual([]);

    const before = read(credential);
    await setup('--kubeconfig', other.kubeconfig);
    expect(read(credential)).toBe(before);
  });
});
