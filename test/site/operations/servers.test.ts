/** Quorum, joins and versions, with a cluster that the test shows. e2e/three-servers.test.ts has them on real etcd members. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { machine, macOf } from '../lone-agent.ts';
import { K3S, openStore, server } from './store-site.ts';
import { post } from '../firmware.ts';

const first = server(1, { k3s: { 'cluster-init': true } });
const three = [first, server(2), server(3)];

/** The box waits in the installer until its member is gone. */
async function leave(site, n: number, name = `node-${n}`) {
  expect(await site.box(n).next()).toBe('wait its etcd member is being removed');
  site.setNode(name, undefined);
}

test('one of two servers is not wiped, since quorum would be lost', async () => {
  const site = await openStore([first, server(2)]);
  await site.upgrade();
  expect([await site.boots(1), await site.boots(2)]).toEqual(['disk', 'disk']);
  expect(site.status().waiting).toContain('etcd would lose its quorum: it has 2 members');
});

test('the first of three servers joins another when it is reinstalled, and the others wait', async () => {
  const site = await openStore(three, { install: { maxUnavailable: 3 } });
  expect(site.configs.map((config) => config.server)).toEqual([undefined, K3S.server, K3S.server]);
  await site.upgrade();
  await leave(site, 1);
  expect([await site.boots(2), site.rules(2)]).toEqual(['disk', ['Quorum']]);
  const config = await site.install(1);
  expect([config.server, config['cluster-init']]).toEqual(['https://192.0.2.12:6443', undefined]);
  expect(await site.boots(2)).toBe('installer');
});

test('without a cluster in view, a server waits for confirm, and then joins', async () => {
  const site = await openStore(three, {}, {});
  await site.ask().reinstall('node-1');
  expect(site.rules(1)).toEqual(['Quorum']);
  await site.ask().confirm(['node-1']);
  expect(await site.install(1)).toMatchObject({ server: 'https://192.0.2.12:6443' });
});

test.each(['before', 'after'])(
  'a first server whose install failed still founds the cluster that another, installed %s it began, waits for',
  async (when) => {
    const site = await openStore([], {}, {});
    await site.change({ machines: three });
    if (when === 'before') await site.install(2);
    await site.box(1).next();
    if (when === 'after') await site.install(2);
    await post(`${site.box(1).job().url}/failed`, 'erasing\nI/O error');
    await site.ask().reinstall('node-1');
    expect(await site.install(1)).toMatchObject({ 'cluster-init': true });
  },
);

test.each([
  ['another is not Ready', (site) => site.setNode('node-3', { ready: false })],
  ['another is a learner', (site) => site.setNode('node-3', { member: 'ailing' })],
  ['k3s is unreachable', (site) => site.restart()],
])('no server is wiped while %s', async (_, fault) => {
  const site = await openStore(three, { install: { maxUnavailable: 3 } });
  await site.ask().reinstall('node-1');
  await fault(site);
  expect([await site.boots(1), site.rules(1)]).toEqual(['disk', ['Quorum']]);
});

test('a server that is leaving waits in the installer for a minute while the agent reconnects to k3s', async () => {
  const site = await openStore(three);
  await site.ask().reinstall('node-1');
  expect(await site.box(1).next()).toBe('wait its etcd member is being removed');
  site.site().machines.clusterLost();
  expect([await site.boots(1), await site.box(1).next()]).toEqual([
    'installer',
    expect.stringMatching(/^wait .*k3s is unreachable/),
  ]);
  site.pass(61_000);
  expect([await site.boots(1), await site.box(1).next()]).toEqual([
    'disk',
    expect.stringMatching(/^restart .*k3s is unreachable/),
  ]);
});

test('a server that has gone back to its disk keeps its etcd member', async () => {
  const site = await openStore(three);
  await site.ask().reinstall('node-1');
  expect(await site.box(1).next()).toBe('wait its etcd member is being removed');
  site.site().machines.clusterLost();
  site.pass(61_000);
  expect(await site.box(1).next()).toMatch(/^restart /);
  site.show();
  expect(site.site().store.operations.all()).toEqual([]);
  await leave(site, 1);
});

test('the replacement of a dead first server joins a live one, and so does a new worker', async () => {
  const site = await openStore(three);
  site.setNode('node-1', { ready: false });
  await site.change({ machines: [...three, machine(4)] });
  expect((await site.install(4)).server).toBe('https://192.0.2.12:6443');
  await site.ask().replace('node-1', [macOf(9) as never]);
  await leave(site, 9, 'node-1');
  expect(await site.install(9)).toEqual({
    server: 'https://192.0.2.12:6443',
    token: 'shared',
    'node-name': 'node-1',
  });
});

test('with k3s gone for good, the last server to be reinstalled founds a new cluster, once, also at a second try', async () => {
  const site = await openStore(three, { install: { maxUnavailable: 3 } });
  site.site().machines.clusterLost();
  const founds: boolean[] = [];
  async function allow(n: number) {
    await site.ask().reinstall(`node-${n}`);
    expect(site.rules(n)).toContain(n === 3 ? 'Data' : 'Quorum');
    for (let calls = 0; calls < 3; calls++) await site.ask().confirm([`node-${n}`]);
  }
  for (const n of [1, 2, 3, 1]) {
    await allow(n);
    if (n === 3) {
      await site.box(3).next();
      await post(`${site.box(3).job().url}/failed`, 'erasing\nI/O error');
      await allow(3);
    }
    founds.push(!parse((await site.box(n).install())['/etc/rancher/k3s/config.yaml']).server);
  }
  expect(founds).toEqual([false, false, true, false]);
});

test('with no cluster in view, a server founds anew once the others are no longer listed', async () => {
  const site = await openStore(three, {}, {});
  await site.change({ machines: [first] });
  await site.ask().reinstall('node-1');
  expect(site.rules(1)).toEqual(['Data']);
  await site.ask().confirm(['node-1']);
  expect(await site.install(1)).toMatchObject({ 'cluster-init': true });
});

test('no other server is restarted while one is being replaced', async () => {
  const site = await openStore(three, { install: { maxUnavailable: 3 } });
  site.setNode('node-1', { ready: false });
  await site.ask().replace('node-1', [macOf(9) as never]);
  await leave(site, 9, 'node-1');
  await site.ask().restart(['node-2']);
  expect(site.status('node-2').waiting).toContain('the k3s server node-1 is not back yet');
  await site.install(9, false);
  expect(site.status('node-2').waiting).toContain('the k3s server node-1 is not back yet');
});

test('servers whose Nodes are not Ready are restarted one at a time, as their etcd may work', async () => {
  const site = await openStore(three);
  for (const n of [1, 2, 3]) site.setNode(`node-${n}`, { ready: false });
  await site.ask().restart(['node-1', 'node-2', 'node-3']);
  const { machines, store } = site.site();
  for (const { box, id } of store.requests.all()) machines.probed(box, id, undefined);
  expect([1, 2, 3].flatMap(site.rules)).toEqual(['Drain', 'Quorum', 'Quorum']);
});

test('a server that was found installed waits while a Node of another name may be its own', async () => {
  const site = await openStore([]);
  await site.change({ machines: [server(1, { installed: true })] });
  site.setNode('ubuntu', { server: true });
  await site.ask().reinstall('node-1');
  expect(await site.boots(1)).toBe('disk');
  expect(site.status().waiting).toContain('the data of the Node ubuntu');
});

test('keys that only servers accept go only to servers', async () => {
  const config = { 'tls-san': ['k3s.example'], 'etcd-s3-secret-key': '{{ secrets.k3s.s3 }}', debug: true };
  const { configs } = await openStore([first, machine(2)], { k3s: { ...K3S, config }, secrets: ['k3s'] });
  expect(configs[0]).toMatchObject({ ...config, 'etcd-s3-secret-key': 'hunter2' });
  expect(Object.keys(configs[1]).sort()).toEqual(['debug', 'node-name', 'server', 'token']);
});

test('servers are upgraded before workers', async () => {
  const site = await openStore([...three, machine(4)]);
  await site.upgrade();
  for (const n of [1, 2, 3]) {
    expect(await site.boots(4)).toBe('disk');
    await leave(site, n);
    await site.install(n);
  }
  expect(await site.boots(4)).toBe('installer');
});

test.each([
  ['v1.33.1+k3s1', 1, 'skips a minor version'],
  ['v1.30.9+k3s2', 1, 'goes back a minor version'],
  ['v1.32.0+k3s1', 4, 'is ahead of the servers'],
  ['v1.32.0+k3s1', 1, undefined],
  ['v1.31.9+k3s1', 4, undefined],
])('k3s %s on node-%i, beside servers of v1.31: %s', async (version, n, reason) => {
  const site = await openStore([...three, machine(4)]);
  for (const each of [1, 2, 3, 4]) site.setNode(`node-${each}`, { version: 'v1.31.4+k3s1' });
  writeFileSync(join(site.assetDir, 'k3s'), `\0v1.7.23-k3s2\0${'x'.repeat(2 ** 20 - 20)}${version}\0`);
  await site.change({ k3s: { ...K3S, binary: { path: 'k3s' } } });
  await site.ask().reinstall(`node-${n}`);
  expect(site.status(`node-${n}`).waiting).toEqual(reason && expect.stringContaining(reason));
});
