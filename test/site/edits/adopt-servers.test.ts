/** Which boxes `autoAdopt` makes servers, and which of them need a person. */
import { expect, test } from 'vitest';
import { agentConcerns } from '../../../agent/daemon/concerns.ts';
import { logOperations } from '../../../agent/site/operations/operation-log.ts';
import { disk } from '../installer/box.ts';
import { machine, macOf } from '../lone-agent.ts';
import { offer } from '../firmware.ts';
import { MINUTE, openStore, server } from '../operations/store-site.ts';
import { NETWORK, RULE, templateSite } from '../template-site.ts';

const LENOVO = { vendor: 'lenovo' };

test('blank boxes with listed serials become three servers of one cluster, and then a worker', async () => {
  const site = await templateSite();
  const vars = { net: '198.51.100', serials: 'pc1, PC2,PC3,PC4' };
  await site.give({
    vars,
    network: NETWORK,
    autoAdopt: { ...RULE, match: { serials: '{{ vars.serials }}' } },
  });
  const configs = [];
  for (const n of [1, 2, 3, 4]) {
    const box = site.plugIn(5 - n);
    expect(await box.next()).toBe(`wait it is being adopted as box-${n}`);
    configs.push(await box.join());
  }
  const { token } = configs[0];
  const of = (n: number) => ({ 'node-name': `box-${n}`, 'node-ip': `198.51.100.1${n}` });
  const joins = { server: 'https://198.51.100.11:6443' };
  expect(token).toMatch(/^[0-9a-f]{64}$/);
  expect(configs).toEqual([
    { ...of(1), token, 'cluster-init': true },
    { ...of(2), token, ...joins },
    { ...of(3), token, ...joins },
    { ...of(4), token: expect.stringMatching(/^\w{6}\.\w{16}$/), ...joins },
  ]);
  expect(
    JSON.stringify([site.ask().pxes(), site.ask().machines(), site.ask().steps(), site.logs]),
  ).not.toContain(token);
});

test('a box that only claims the vendor stays unlisted until one confirmation, which holds for that box alone', async () => {
  const site = await templateSite();
  await site.give({ autoAdopt: { ...RULE, servers: 2, match: LENOVO } });
  const [first, second, third] = [1, 2, 3].map((n) => site.plugIn(n));
  const waits = (n: number) =>
    `wait it would get k3s's server token: "pxelet confirm ${macOf(n)}" adopts it as a new server of PXE workers`;
  for (const [at, box] of [first, second, third].entries()) expect(await box.next()).toBe(waits(at + 1));
  await site.ask().confirm([], 'workers');
  expect(await first.next()).toBe(waits(1));
  expect(site.entries()).toEqual([]);
  const summaries = () => agentConcerns(site.site(), []).map(({ summary }) => summary);
  expect(summaries()).toContain('3 new boxes wait for a confirmation');
  await expect(site.ask().confirm([macOf(1), macOf(8)])).rejects.toThrow(`no box ${macOf(8)} waits`);
  expect(await first.next()).toBe(waits(1));

  await site.ask().confirm([macOf(3)]);
  expect(await site.plugIn(3, 'OTHER').next()).toBe(waits(3));
  site.pass(6 * MINUTE);
  expect(summaries().join()).not.toContain('confirmation');

  const [{ notes }] = await site.ask().confirm([macOf(1), macOf(2)]);
  expect(notes).toEqual([
    expect.stringContaining(`serial PC1 (${macOf(1)}) will be adopted as a new server`),
  ]);
  await site.restart();
  for (const [at, box] of [second, first].entries()) {
    expect(await box.next()).toBe(`wait it is being adopted as box-${at + 1}`);
    expect((await box.join()).token).toHaveLength(64);
  }
  // A worker gets only a join token, so the vendor is enough.
  expect(await third.next()).toBe('wait it is being adopted as box-3');
  expect(site.entries().map(({ role }) => role)).toEqual(['server', 'server', undefined]);
});

test('a serial that is not listed, is empty or is in use needs a confirmation, unless the network is trusted', async () => {
  const site = await templateSite();
  const autoAdopt = { ...RULE, overwrite: true, match: { serials: 'PC1,,' } };
  await site.give({ autoAdopt });
  for (const serial of ['PC', 'PC11', ''])
    expect(await site.plugIn(2, serial).next()).toContain('autoAdopt.match.serials does not list it');
  expect(await site.plugIn(3, 'PC3', disk({ PTTYPE: 'gpt' })).next()).toMatch(/^restart .*its own disk/);
  expect(await site.plugIn(1).next()).toBe('wait it is being adopted as box-1');
  await site.site().planner.settled();
  expect(await site.plugIn(2, 'PC1').next()).toContain('it has the serial of box-1');

  await site.give({ autoAdopt: { ...RULE, trustNetwork: true } });
  expect(await site.plugIn(2).next()).toBe('wait it is being adopted as box-2');
  expect(site.entries()[1]).toEqual({
    name: 'box-2',
    macs: [macOf(2)],
    address: '198.51.100.12',
    role: 'server',
  });
});

test('of two PXEs, the one that lists the serial adopts the box, at an address that is free', async () => {
  const site = await templateSite();
  const rule = (serials: string) => ({
    ...RULE,
    servers: undefined,
    name: 'm-{{ mac }}',
    match: { serials },
  });
  await site.give({ k3s: undefined, autoAdopt: rule('PC1') }, {}, 'zoo');
  await site.give({
    k3s: undefined,
    autoAdopt: rule('PC2'),
    machines: [machine(7, { address: '198.51.100.11' })],
  });
  await site.plugIn(2).next();
  expect(site.entries()[1]).toMatchObject({ macs: [macOf(2)], address: '198.51.100.12' });
});

test.each([
  [{ match: LENOVO }, true],
  [{ match: { serials: 'PC-2' } }, true],
  [{ match: LENOVO, trustNetwork: true }, false],
])('a dead server is replaced under %j, with a confirmation: %s', async (rule, waits) => {
  const site = await openStore(
    [1, 2, 3].map((n) => server(n)),
    { autoAdopt: { max: 3, replace: true, ...rule } },
  );
  site.setNetwork({ unknown: 'inspect' });
  await site.site().planner.settled();
  site.setNode('node-1', { ready: false });
  site.pass(30 * MINUTE);
  offer(site, macOf(9));
  if (waits) {
    expect(await site.box(9).next()).toContain(
      `"pxelet confirm ${macOf(9)}" adopts it as the server node-1, in the place`,
    );
    expect(site.ask().pxes()[0].spec.machines[0].macs).toEqual([macOf(1)]);
    await site.ask().confirm([macOf(9)]);
  }
  expect(await site.box(9).next()).toBe('wait it is being adopted as node-1');
});

test('adopt --role makes a server, and the default role leaves an entry as it is', async () => {
  const site = await templateSite();
  await site.give({ autoAdopt: RULE });
  await expect(site.ask().adopt(macOf(1), { role: 'server' })).rejects.toThrow(
    'address: is required for a server',
  );
  await site.ask().adopt(macOf(1), { name: 'a', role: 'server', address: '198.51.100.5' });
  await site.ask().adopt(macOf(2), { name: 'b', role: 'agent' });
  expect(site.entries()).toEqual([
    { name: 'a', macs: [macOf(1)], role: 'server', address: '198.51.100.5' },
    { name: 'b', macs: [macOf(2)] },
  ]);
});

test('a rule that could not work is refused when it is applied', async () => {
  const site = await templateSite();
  for (const [spec, message] of [
    [{ autoAdopt: { ...RULE, servers: 5 } }, 'servers: is more than max'],
    [{ autoAdopt: RULE, k3s: undefined }, 'servers: needs k3s.binary'],
    [{ autoAdopt: { ...RULE, address: undefined } }, 'address: is required for a server'],
    [{ autoAdopt: { ...RULE, max: 200 } }, 'gives "198.51.100.1200", which is not an IPv4 address'],
    [
      { autoAdopt: { ...RULE, address: '192.0.2.{{ n }}' }, network: NETWORK },
      'is not a host address in 198.51.100.0/24',
    ],
    [
      { autoAdopt: { ...RULE, match: { serials: '{{ vars.serials }}' } } },
      'undefined variable: vars.serials',
    ],
    [{ agent: { config: { hub: {} } } }, 'agent.config.hub'],
  ] as const)
    await expect(site.give(spec)).rejects.toThrow(message);
});

test('a site that the hub has revoked adopts no box, until it is enrolled again', async () => {
  const site = await templateSite({ hub: { kubeconfig: 'unused', site: 'store-1' } });
  await site.give({ autoAdopt: { ...RULE, match: LENOVO, trustNetwork: true }, network: NETWORK });
  const box = site.plugIn(1);
  site.site().store.facts.set('revoked', 'yes');
  expect(await box.next()).toBe('wait the hub has revoked this site, so it adopts no further box');
  expect(site.entries()).toEqual([]);
  site.site().store.facts.set('revoked', undefined);
  logOperations(site.site(), site.site().signal);
  expect(await box.next()).toBe('wait it is being adopted as box-1');
  expect(site.ask().operations()).toMatchObject([{ machine: 'box-1', user: 'autoAdopt' }]);
});
