/** Rollouts on a real API server, with the controller under its shipped role, and real agents. */
import { setMaxListeners } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { ROLLOUTS } from '../../agent/api/rollout.ts';
import { followReports } from '../../agent/hub/reports.ts';
import { runRollouts } from '../../agent/hub/rollout/controller.ts';
import { connect, type KubeClient } from '../../agent/kube/client.ts';
import { createSession } from '../../agent/kube/session.ts';
import { changePxe } from '../../agent/site/commands/edits.ts';
import { createAgent } from '../lab/agent.ts';
import { firstRelease } from '../lab/first-release.ts';
import { createPeer } from '../peers/sync/peers.ts';
import { observeWrites } from '../peers/sync/steps.ts';
import { soon, workers } from './fleet.ts';
import { bootOf, type LocalHub, type LocalSite, startLocalHub } from './sites-in-process.ts';

vi.setConfig({ testTimeout: 400_000 });

let hub: LocalHub;
let client: KubeClient;
let sites: LocalSite[] = [];
const CANARY = { sites: { matchLabels: { ring: 'canary' } } };

beforeAll(async () => {
  hub = await startLocalHub();
  client = await connect(hub.controllerKubeconfig, new AbortController().signal, {
    connectMs: 50_000,
    silenceMs: 50_000,
  });
}, 300_000);
afterEach(async () => void (await Promise.all(sites.splice(0).map(({ agent }) => agent.stop()))));

/** Runs the controller, and starts it anew whenever `dies` says so before or after one of its writes. */
function control(dies?: (step: string) => boolean) {
  const log = { debug() {}, info() {}, warn: console.warn, error: console.error, child: () => log };
  let [ending, stopped] = [new AbortController(), false];
  const loop = (async () => {
    while (!stopped) {
      const { signal } = (ending = new AbortController());
      setMaxListeners(0, signal);
      const step = (name: string) => dies?.(name) && ending.abort();
      const session = createSession(
        observeWrites(client, { signal, step }, (request) => request),
        ending,
        { firstMs: 100, maxMs: 500 },
        log,
      );
      session.spawn(
        followReports(session, Date.now).then((reports) => runRollouts(session, reports, Date.now)),
      );
      await session.ended();
    }
  })();
  const stop = () => ((stopped = true), ending.abort(), loop);
  onTestFinished(stop);
  return stop;
}

/** The first site is the canary. */
async function fleetOf(name: string, size: number, spec = {}) {
  const labels = (index: number) => ({ fleet: name, ring: index ? 'rest' : 'canary' });
  sites = await Promise.all(Array.from({ length: size }, (_, index) => hub.addSite(name, labels(index))));
  const status = async () => (await hub.admin.get({ ...ROLLOUTS, name }))!.status;
  const base = {
    sites: { matchLabels: { fleet: name } },
    upgrade: true,
    waves: [CANARY, { percent: 100 }],
    ...spec,
  };
  const roll = (image: string, more = {}, template = {}) =>
    hub.admin.apply({
      ...ROLLOUTS,
      metadata: { name },
      spec: { ...base, template: { boot: bootOf(image), ...template }, ...more },
    });
  onTestFinished(
    async () => void (await hub.api.kubectl(['delete', 'pxerollout', name, '--ignore-not-found'])),
  );
  /** Meanwhile every box boots again and again, and the image `bad` fails. */
  const until = (wanted: object) =>
    soon(async () => {
      for (const site of sites)
        site.boot(1, site.stored().boot.kernel.path === 'bad' ? 'no disk' : undefined);
      const { metadata, status } = (await hub.admin.get({ ...ROLLOUTS, name }))!;
      expect(status).toMatchObject({ observedGeneration: metadata.generation, ...wanted });
    });
  return { status, roll, until };
}

test('a dozen sites go wave by wave, keep their own fields, get a Secret, and outlive the rollout', async () => {
  const { roll, until, status } = await fleetOf('dozen', 12, {
    waves: [CANARY, { percent: 25 }, { percent: 100 }],
    secrets: [{ namespace: 'default', name: 'login' }],
  });
  const secret = (hash: string) =>
    hub.admin.apply({
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { namespace: 'default', name: 'login' },
      data: { hash: btoa(hash) },
    });
  const template = {
    secrets: ['login'],
    files: { id: '{{ site }} {{ secrets.login.hash }}' },
    vars: { fleet: 'x' },
  };
  const reached = () => sites.filter((site) => site.images().includes('v2'));
  control();
  await roll('v2', {}, template);
  await until({ phase: 'Invalid', message: 'the hub has no Secret default/login' });
  await hub.admin.mergePatch({ ...ROLLOUTS, name: 'dozen' }, { spec: { sites: { matchLabels: null } } });
  await secret('one');
  await until({ message: 'spec.sites selects no site' });
  expect(reached()).toEqual([]);

  await roll('v2', {}, template);
  for (const [wave, count] of [
    [1, 1],
    [2, 3],
    [3, 12],
  ]) {
    await soon(async () => {
      const { waves, notices } = await status();
      expect(waves[wave - 1].updating).toBe([1, 2, 9][wave - 1]);
      expect(notices.map(({ message }) => message)).toEqual(
        notices.map(() => 'node-1 will be wiped at its next network boot'),
      );
    });
    expect([(await status()).wave, reached().length]).toEqual([wave, count]);
    for (const site of reached()) site.boot();
  }
  await until({
    phase: 'Complete',
    sites: { done: 12 },
    conditions: [{ status: 'True' }, { status: 'False' }],
  });
  await secret('two');
  await soon(() => sites.every(({ agent }) => agent.site.store.secrets.get('login')?.hash === 'two'));
  const { items } = await hub.admin.list({ apiVersion: 'v1', kind: 'Event', namespace: 'default' });
  expect(items.map(({ message }) => message)).toEqual(
    expect.arrayContaining(['wave 2 of 3 is under way', 'every wave has passed']),
  );

  await hub.api.kubectl(['delete', 'pxerollout', 'dozen']);
  for (const site of sites) {
    expect(site.wipes).toEqual(['v1', 'v2']);
    const { metadata, spec } = (await site.peer.get('dozen'))!;
    expect(spec).toMatchObject({
      boot: bootOf('v2'),
      vars: { own: site.name, fleet: 'x' },
      machines: [{ name: 'node-1' }],
    });
    expect(metadata.managedFields!.map(({ manager }) => manager)).toContain('pxelet-rollout');
  }
});

test('a failing canary halts it, a site that is away never gets that image, and undo wipes only what changed', async () => {
  const { roll, until } = await fleetOf('halt', 3);
  const [canary, away, later] = sites;
  await hub.admin.mergePatch(
    { apiVersion: 'v1', kind: 'Namespace', name: away.name },
    { metadata: { labels: { ring: 'canary' } } },
  );
  control();
  await roll('v1');
  await until({ phase: 'Complete' });
  expect((await hub.cli(['hub', 'rollout', 'undo', 'halt'])).stderr).toContain('has no earlier revision');
  const untouched = (await later.peer.get('halt'))!.metadata.generation;

  // The hub does not know yet that this site is gone, so the revision is written for it, and must be taken back.
  away.agent.cut('hub');
  await roll('bad');
  await soon(async () => expect((await away.peer.get('halt'))!.spec).toMatchObject({ boot: bootOf('bad') }));
  await away.peer.edit('halt', (spec) => ({ ...spec, vars: { own: 'edited meanwhile' } }));
  await until({
    phase: 'Halted',
    halted: expect.stringContaining('node-1 failed: the installer reported a failure: no disk'),
  });
  await soon(async () => expect((await away.peer.get('halt'))!.spec).toMatchObject({ boot: bootOf('v1') }));
  away.agent.mend('hub');
  await soon(() => away.stored().vars.own === 'edited meanwhile');
  const shown = await hub.cli(['hub', 'rollout', 'status', 'halt']);
  expect(shown).toMatchObject({ code: 1, stdout: expect.stringMatching(/^1 +2 +0 +0 +1 +0 +1 +0$/m) });

  expect((await hub.cli(['hub', 'rollout', 'undo', 'halt'])).stdout).toContain('will be wiped');
  await until({ phase: 'Complete', sites: { done: 3 } });
  expect(sites.map(({ wipes }) => wipes)).toEqual([['v1', 'bad', 'v1'], ['v1'], ['v1']]);
  expect([canary.images(), away.images(), later.images()]).toEqual([['v1', 'bad'], ['v1'], ['v1']]);
  expect((await later.peer.get('halt'))!.metadata.generation).toBe(untouched);

  // A silent site blocks no wave, and catches up once.
  away.agent.cut('hub');
  await away.expire();
  await until({ sites: { silent: 1 } });
  expect((await hub.cli(['hub', 'rollout', 'pause', 'halt'])).code).toBe(0);
  await roll('v2');
  await until({ phase: 'Paused', sites: { waiting: 2 } });
  expect((await hub.cli(['hub', 'rollout', 'resume', 'halt'])).code).toBe(0);
  await until({ phase: 'Complete', sites: { done: 2, silent: 1 } });
  away.agent.mend('hub');
  await until({ sites: { done: 3 } });
  expect(away.wipes).toEqual(['v1', 'v2']);

  // A site that goes back by itself is no evidence for the revision, and is not overruled.
  await changePxe(canary.agent.site, 'halt', (spec) => ({ ...spec, boot: bootOf('v1') }));
  await until({ notices: [{ site: canary.name, message: 'spec.boot.kernel has been changed there since' }] });
});

test('with the controller dying at its writes, and the hub restored, no machine is wiped twice and no wave skipped', async () => {
  const { roll, until } = await fleetOf('crash', 3);
  const [canary, ...rest] = sites;
  const early: string[] = [];
  for (const site of rest)
    site.agent.onStep = () =>
      void (site.images().includes('v2') && canary.wipes.length < 2 && early.push(site.name));
  // It lives for one step, then for two, and so on up to eight, over and over.
  const deaths = new Set<string>();
  let [steps, life] = [0, 1];
  const stop = control((step) => {
    if (++steps < life) return false;
    deaths.add(step);
    [steps, life] = [0, (life % 8) + 1];
    return true;
  });
  const snapshots = await Promise.all(sites.map(({ peer }) => peer.readKeys()));
  const begun = await roll('v2');
  await until({ phase: 'Complete', sites: { done: 3 } });
  await stop();
  expect([...deaths]).toEqual(
    expect.arrayContaining(['before update PXERollout status', 'after update PXERollout status']),
  );

  for (const { agent } of sites) agent.cut('hub');
  await Promise.all(sites.map(({ agent }) => agent.drained()));
  await Promise.all(sites.map(({ peer }, index) => peer.writeKeys(snapshots[index])));
  const { resourceVersion } = (await hub.admin.get({ ...ROLLOUTS, name: 'crash' }))!.metadata;
  await hub.admin.update(
    { ...begun, metadata: { ...begun.metadata, resourceVersion }, status: {} },
    'status',
  );
  for (const { agent } of sites) agent.mend('hub');
  await Promise.all(sites.map(({ agent }) => agent.settle()));
  control();
  await until({ phase: 'Complete', sites: { done: 3 } });
  expect(sites.map(({ wipes }) => wipes)).toEqual(sites.map(() => ['v1', 'v2']));
  expect(early).toEqual([]);
});

test('a site of the first release gets a template that it can read, and is named as too old for another', async () => {
  const { roll, until } = await fleetOf('mixed', 0, { upgrade: false, waves: [{ percent: 100 }] });
  const { namespace } = await createPeer(hub);
  await hub.admin.mergePatch(
    { apiVersion: 'v1', kind: 'Namespace', name: namespace },
    { metadata: { labels: { fleet: 'mixed' } } },
  );
  const old = await createAgent({
    program: await firstRelease(),
    config: { hub: { kubeconfig: hub.api.kubeconfig, site: namespace } },
  });
  for (const image of ['kernel', 'v2']) writeFileSync(join(old.assetDir, image), image);
  await old.start();
  await old.apply(workers({ machines: [] }, 'mixed'));
  control();
  await soon(async () => (await hub.api.get('pxe', 'mixed', '-n', namespace)).status);
  await roll('v2');
  await until({ phase: 'Complete', sites: { done: 1 } });
  await roll('v2', {}, { files: { id: '{{ site }}' } });
  await until({
    notices: [
      { site: namespace, state: 'leftOut', message: expect.stringContaining('too old for {{ site }}') },
    ],
  });
  expect((await old.get('pxes'))[0].spec).toEqual({ boot: bootOf('v2') });
  await old.stop();
});
