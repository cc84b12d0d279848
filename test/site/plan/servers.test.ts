/** The server and the server token that a site works out. */
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually } from '../../lab/eventually.ts';
import { machine, secret } from '../lone-agent.ts';
import { server, WITH_CLUSTER } from '../operations/store-site.ts';
import { K3S, templateSite } from '../template-site.ts';

const NAME = 'pxelet-server-token';
const TOKEN = secret(NAME, { token: 'the-real-one' });
const MISSING = {
  status: 'False',
  reason: 'SecretMissing',
  message: expect.stringContaining('the cluster exists already'),
};
const three = () => [1, 2, 3].map((n) => server(n));

test('the first listed server founds the cluster, in whichever order the boxes come, and other PXEs join it', async () => {
  const site = await templateSite();
  expect(await site.give({ machines: [machine(4)] }, {}, 'tills')).toMatchObject({ reason: 'ServerUnknown' });
  await site.give({ machines: three() });
  await site.give({ machines: [server(5)] }, {}, 'more');
  expect(site.ready('tills').status).toBe('True');
  const configs = [];
  for (const n of [4, 5, 1, 2]) {
    configs.push(await site.plugIn(n).join());
    await site.restart();
  }
  expect(configs.map((config) => config.server ?? config['cluster-init'])).toEqual([
    ...['https://192.0.2.11:6443', 'https://192.0.2.11:6443'],
    // By now both are installed, and either will do.
    ...[true, expect.stringMatching(/^https:..192.0.2.1[15]:6443$/)],
  ]);
  expect(configs.slice(1).map(({ token }) => token)).toEqual(
    Array(3).fill(site.site().store.secrets.get(NAME)!.token),
  );
});

test("the server's port is that of k3s's config", async () => {
  const site = await templateSite();
  await site.give({ machines: three(), k3s: { ...K3S, config: { 'https-listen-port': 7443 } } });
  expect((await site.plugIn(2).join()).server).toBe('https://192.0.2.11:7443');
});

test('two sites make different tokens', async () => {
  const tokens = [];
  for (const site of [await templateSite(), await templateSite()]) {
    await site.give({ machines: [server(1)] });
    tokens.push((await site.plugIn(1).join()).token);
  }
  expect(tokens[0]).not.toBe(tokens[1]);
});

test.each([
  ['a server that runs already', { machines: [server(1, { installed: true }), server(2)] }],
  [
    'a k3s.server that is none of its machines',
    { machines: three(), k3s: { ...K3S, server: 'https://k3s.example' } },
  ],
])('no token is made up for %s', async (_, spec) => {
  const site = await templateSite();
  expect(await site.give(spec)).toMatchObject(MISSING);
  await site.apply(TOKEN);
  expect(await site.plugIn(2).join()).toMatchObject({ token: 'the-real-one', server: expect.any(String) });
});

test("with a cluster in the config, a new server waits for that cluster's token and its Nodes, and joins it", async () => {
  const site = await templateSite(WITH_CLUSTER);
  expect(await site.give({ machines: [server(1)] })).toMatchObject(MISSING);
  await site.apply(TOKEN);
  await eventually(() => expect(site.ready().message).toContain("has not seen its cluster's Nodes"));
  site.seeCluster([
    { name: 'by-hand', uid: 'u', ready: true, server: true, member: 'voter', address: '192.0.2.9' },
  ]);
  expect(await site.plugIn(1).join()).toEqual({
    'node-name': 'node-1',
    token: 'the-real-one',
    server: 'https://192.0.2.9:6443',
  });
});

test("a new store drops the token that it has made up when a disk's stamp shows a server", async () => {
  const site = await templateSite();
  await site.give({ machines: three() });
  const first = site.plugIn(1);
  await first.join();
  await site.restart(() =>
    ['pxelet.db', 'pxelet.db-wal'].forEach((name) => rmSync(join(site.stateDir, name), { force: true })),
  );
  expect(await site.give({ machines: three() })).toMatchObject({ status: 'True' });
  expect(await first.next()).toBe('restart its disk holds its install already');
  const second = site.plugIn(2);
  expect(await second.next()).toMatch(/^wait the cluster exists already/);
  await site.restart();
  expect(await second.next()).toMatch(/^wait the cluster exists already/);
  expect(site.ready()).toMatchObject(MISSING);
  expect(site.site().store.secrets.get(NAME)).toBeUndefined();

  await site.apply(TOKEN);
  expect(await second.join()).toMatchObject({ token: 'the-real-one', server: 'https://192.0.2.11:6443' });
});
