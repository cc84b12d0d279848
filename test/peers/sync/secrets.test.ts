/** The Secrets that a site shares with k3s, and never with the hub. */
import { cpSync } from 'node:fs';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { RESOLVE_ANNOTATION } from '../../../agent/api/names.ts';
import { refOf } from '../../../agent/api/object.ts';
import { KEYS_SECRET } from '../../../agent/peers/cluster/agent-keys.ts';
import { commitEdits } from '../../../agent/site/edits/edits.ts';
import { resolve } from '../../../agent/site/edits/resolve.ts';
import { commandsOf } from '../../site/commands.ts';
import { conflictViews } from '../../../agent/site/status/views.ts';
import { eventually } from '../../lab/eventually.ts';
import { createPeer, type Server, startServer } from './peers.ts';
import { BOOT, createTestSite, netboot } from './synced-site.ts';
import { listing, machine, siteWithTwoPeers } from './two-peers.ts';

let server: Server;
beforeAll(async () => void (server = await startServer()));

describe('a Secret that was changed both in the cluster and on site', () => {
  const [MAC] = machine(1).macs;

  async function siteInConflict() {
    const site = await siteWithTwoPeers(server, { ...listing(1), secrets: ['login'] });
    const { agent, cluster, whileCut } = site;
    const secret = (password: string) => ({
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name: 'login', namespace: cluster.namespace },
      data: { password: btoa(password) },
    });
    const setInCluster = (password: string) => server.admin.apply(secret(password));
    const setOnSite = (password: string) => commandsOf(agent.site).apply({ documents: [secret(password)] });
    const served = () => agent.site.store.plans.current().get('p')?.plan.secrets.login.password;
    await setInCluster('hush-first');
    await eventually(() => served() === 'hush-first');
    await whileCut('cluster', async () => {
      await setInCluster('hush-cluster');
      await setOnSite('hush-site');
    });
    return { ...site, setInCluster, setOnSite, served };
  }

  test('is a conflict that shows no value, outlasts a restart, and holds back installs', async () => {
    const { agent, cluster, hub, served } = await siteInConflict();
    await agent.start();
    await agent.settle();
    const conflict = {
      field: 'spec.secrets.login',
      peer: 'cluster',
      siteValue: '(hidden)',
      peerValue: '(hidden)',
    };
    expect(conflictViews(agent.site)).toEqual([{ pxe: 'p', ...conflict }]);
    expect(served()).toBe('hush-site');
    expect(netboot(agent, MAC)).toBe(false);
    for (const peer of [cluster, hub]) {
      const [copy, machines] = [await peer.get('p'), await peer.list('PXEMachine')];
      expect(copy?.status).toMatchObject({ conflicts: [conflict] });
      expect(machines).toMatchObject([
        { status: { waiting: expect.stringContaining('spec.secrets.login') } },
      ]);
      expect(JSON.stringify([copy, machines, agent.logged])).not.toMatch(
        new RegExp(`hush|${btoa('hush-s')}|${btoa('hush-c')}`),
      );
    }
  });

  type Site = Awaited<ReturnType<typeof siteInConflict>>;
  const offline = (take: 'site' | 'cluster', field?: string) => (site: Site) =>
    site.whileCut('cluster', async () => {
      await resolve(site.agent.site, 'p', take, field);
      expect(site.served()).toBe(`hush-${take}`);
    });
  async function annotate({ cluster }: Site) {
    const annotations = { [RESOLVE_ANNOTATION]: 'secrets.login' };
    await server.admin.mergePatch(refOf((await cluster.get('p'))!), { metadata: { annotations } });
  }

  test.each<[string, (site: Site) => Promise<unknown>, string]>([
    ['resolve --take site', offline('site'), 'hush-site'],
    ['resolve --take cluster', offline('cluster', 'secrets.login'), 'hush-cluster'],
    ["the annotation on the cluster's copy", annotate, 'hush-cluster'],
    ["the site's value in the cluster", (site) => site.setInCluster('hush-site'), 'hush-site'],
    ["the cluster's value on site", (site) => site.setOnSite('hush-cluster'), 'hush-cluster'],
  ])('is settled by %s', async (_, settle, value) => {
    const site = await siteInConflict();
    const spec = site.stored()?.spec;
    await settle(site);
    await site.agent.settle(async () => expect(conflictViews(site.agent.site)).toEqual([]));
    expect(site.served()).toBe(value);
    expect(site.stored()?.spec).toEqual(spec);
    expect(netboot(site.agent, MAC)).toBe(true);
  });

  test('keeps both values when the cluster loses its own', async () => {
    const { agent, cluster, served, whileCut } = await siteInConflict();
    await whileCut('cluster', () => cluster.writeKeys(new Map()));
    expect(served()).toBe('hush-site');
    await resolve(agent.site, 'p', 'cluster');
    expect(served()).toBe('hush-cluster');
  });

  test('does not keep the hub from deleting the PXE', async () => {
    const { agent, hub, stored } = await siteInConflict();
    await hub.delete((await hub.get('p'))!);
    await agent.settle();
    expect(stored()).toBeUndefined();
  });
});

describe('the server token that a site has made', () => {
  const NAME = 'pxelet-server-token';
  const SPEC = {
    boot: BOOT,
    k3s: { binary: { path: 'kernel' } },
    machines: [1, 2].map((n) => machine(n, { role: 'server', address: `192.0.2.1${n}` })),
  };

  test('outlasts the store, a deletion in k3s and the PXE', async () => {
    const founder = createTestSite({});
    onTestFinished(founder.stop);
    await founder.start();
    await commitEdits(founder.site, [{ name: 'p', spec: SPEC }]);
    expect(netboot(founder, machine(1).macs[0].replaceAll(':', ''))).toBe(true);
    const { token } = founder.site.store.secrets.get(NAME)!;
    await founder.stop();

    // The same store, now with its cluster and a hub.
    const { agent, cluster, hub, loseStore } = await siteWithTwoPeers(server);
    await loseStore();
    cpSync(founder.site.config().stateDir, agent.site.config().stateDir, { recursive: true });
    await agent.start();
    const ref = { apiVersion: 'v1', kind: 'Secret', namespace: cluster.namespace, name: NAME };
    const isInCluster = async () =>
      expect((await server.admin.get(ref))?.data).toEqual({ token: btoa(token) });
    await agent.settle(isInCluster);
    await server.api.kubectl(['delete', 'secret', NAME, '-n', cluster.namespace]);
    await agent.settle(isInCluster);

    await loseStore();
    await agent.start();
    await eventually(() =>
      expect(agent.site.store.plans.current().get('p')?.plan.secrets).toEqual({ [NAME]: { token } }),
    );
    await agent.settle(isInCluster);
    const atHub = [...(await hub.readKeys()).values()].map(atob).join();
    expect(atHub).toContain('PXEMachine');
    for (const form of [token, btoa(token)]) expect(atHub + agent.logged.join()).not.toContain(form);

    await cluster.delete((await cluster.get('p'))!);
    await eventually(async () => !(await cluster.get('p')));
    await isInCluster();
  });

  test("is not made up by a new store that has only the hub's word for a server", async () => {
    const hub = await createPeer(server);
    const [first, second] = [createTestSite({ hub }), createTestSite({ hub })];
    onTestFinished(first.stop);
    onTestFinished(second.stop);
    await first.start();
    await commitEdits(first.site, [{ name: 'p', spec: SPEC }]);
    await first.settle();
    expect(netboot(first, machine(1).macs[0].replaceAll(':', ''))).toBe(true);
    await eventually(async () => expect((await hub.list('PXEMachine'))[0].status.install).toBeDefined());
    await first.stop();

    await second.start();
    await eventually(() =>
      expect(second.site.planner.outcome('p')?.problem?.message).toContain('the cluster exists already'),
    );
    expect(netboot(second, machine(2).macs[0].replaceAll(':', ''))).toBe(false);
  });
});

test('the key that nodes know the agent by outlasts the store, and never goes to the hub', async () => {
  const { agent, cluster, hub, loseStore } = await siteWithTwoPeers(server);
  const { pin, seed } = agent.site.machines.agentKeys.current();
  const ref = { apiVersion: 'v1', kind: 'Secret', namespace: cluster.namespace, name: KEYS_SECRET };
  await eventually(async () => expect((await server.admin.get(ref))?.data).toEqual({ [pin]: btoa(seed) }));

  await loseStore();
  await agent.start();
  await eventually(() => expect(agent.site.machines.agentKeys.named(pin)?.seed).toBe(seed));
  const atHub = [...(await hub.readKeys()).values()].map(atob).join();
  for (const form of [seed, btoa(seed)]) expect(atHub + agent.logged.join()).not.toContain(form);
});
