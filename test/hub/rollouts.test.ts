/** Rollouts on a real API server, with the controller under its shipped role, and real agents whose links nftables cuts. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { ROLLOUTS } from '../../agent/api/rollout.ts';
import { installHub } from '../../agent/hub/enroll.ts';
import { commandToBind, SECRET_ROLES } from '../../agent/hub/rbac.ts';
import { autoAdopt } from '../../agent/site/edits/auto-adopt.ts';
import { readHardware } from '../../agent/site/installer/report.ts';
import { setField } from '../../agent/site/merge/fields.ts';
import { createAgent } from '../lab/agent.ts';
import { eventually } from '../lab/eventually.ts';
import { previousRelease } from '../lab/previous-release.ts';
import { createPeer } from '../peers/sync/peers.ts';
import { workers } from './fleet.ts';
import {
  bootOf,
  CANARY,
  type LocalHub,
  macOf,
  putSecret,
  startFleet,
  startLocalHub,
} from './sites-in-process.ts';
import { changePxe } from '../site/commands.ts';

let hub: LocalHub;

beforeAll(async () => {
  hub = await startLocalHub();
});

test('a dozen sites go wave by wave, keep their own fields, get a Secret, and outlive the rollout', async () => {
  const { sites, roll, until, status } = await startFleet(hub, 'dozen', 12, {
    waves: [CANARY, { percent: 25 }, { percent: 100 }],
    secrets: [{ namespace: 'default', name: 'login' }],
  });
  const template = {
    secrets: ['login'],
    files: { id: '{{ site }} {{ secrets.login.hash }}' },
    vars: { fleet: 'x' },
  };
  const reached = () => sites.filter((site) => site.images().includes('v2'));
  hub.control();
  await roll('v2', {}, template);
  const remedy = commandToBind(SECRET_ROLES.read, 'default');
  await until({
    phase: 'Invalid',
    message: `"pxelet hub run" may not read Secret default/login. To allow it, run: ${remedy}`,
  });
  await hub.admin.mergePatch({ ...ROLLOUTS, name: 'dozen' }, { spec: { sites: { matchLabels: null } } });
  await putSecret(hub, 'one');
  await until({ message: 'spec.sites selects no site' });
  expect(reached()).toEqual([]);

  await roll('v2', {}, template);
  for (const [wave, count] of [
    [1, 1],
    [2, 3],
    [3, 12],
  ]) {
    await eventually(async () => {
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
  await putSecret(hub, 'two');
  await eventually(() => sites.every(({ agent }) => agent.site.store.secrets.get('login')?.hash === 'two'));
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
  const { sites, roll, until } = await startFleet(hub, 'halt', 3);
  const [canary, away, later] = sites;
  await hub.admin.mergePatch(
    { apiVersion: 'v1', kind: 'Namespace', name: away.name },
    { metadata: { labels: { ring: 'canary' } } },
  );
  hub.control();
  await roll('v1');
  await until({ phase: 'Complete' });
  const untouched = (await later.peer.get('halt'))!.metadata.generation;

  // The hub does not know yet that this site is gone, so the revision is written for it, and must be taken back.
  let mend = await away.cut();
  await roll('bad');
  await eventually(async () =>
    expect((await away.peer.get('halt'))!.spec).toMatchObject({ boot: bootOf('bad') }),
  );
  await away.peer.edit('halt', (spec) => ({ ...spec, vars: { own: 'edited meanwhile' } }));
  await until({
    phase: 'Halted',
    halted: expect.stringContaining('node-1 failed: the installer reported a failure: no disk'),
  });
  await eventually(async () =>
    expect((await away.peer.get('halt'))!.spec).toMatchObject({ boot: bootOf('v1') }),
  );
  await mend();
  await eventually(() => away.stored().vars.own === 'edited meanwhile');
  await until({ sites: { failing: 1, waiting: 2 } });
  const shown = await hub.cli(['hub', 'rollout', 'status', 'halt']);
  expect(shown).toMatchObject({ code: 1, stdout: expect.stringMatching(/^1 +2 +0 +0 +1 +0 +1 +0 +0$/m) });

  const wipe = `  ${canary.name}/node-1 will be wiped at its next network boot, and reinstalled, on the disk that your installer picks`;
  for (const flags of [['--dry-run'], []]) {
    await until({ phase: 'Halted' });
    const { stdout } = await hub.cli(['hub', 'rollout', 'undo', 'halt', ...flags]);
    expect(stdout.split('\n').slice(2)).toEqual([wipe, '']);
  }
  await until({ phase: 'Complete', sites: { done: 3 } });
  expect((await hub.cli(['hub', 'rollout', 'undo', 'halt'])).stderr).toContain('has no earlier revision');
  expect(sites.map(({ wipes }) => wipes)).toEqual([['v1', 'bad', 'v1'], ['v1'], ['v1']]);
  expect([canary.images(), away.images(), later.images()]).toEqual([['v1', 'bad'], ['v1'], ['v1']]);
  expect((await later.peer.get('halt'))!.metadata.generation).toBe(untouched);

  // A silent site blocks no wave, and catches up once.
  mend = await away.vanish();
  await until({ sites: { silent: 1 } });
  expect((await hub.cli(['hub', 'rollout', 'pause', 'halt'])).code).toBe(0);
  await roll('v2');
  await until({ phase: 'Paused', sites: { waiting: 2 } });
  expect((await hub.cli(['hub', 'rollout', 'resume', 'halt'])).code).toBe(0);
  await until({ phase: 'Complete', sites: { done: 2, silent: 1 } });
  await mend();
  await until({ sites: { done: 3 } });
  expect(away.wipes).toEqual(['v1', 'v2']);

  // A site that goes back by itself is no evidence for the revision, and is not overruled.
  await changePxe(canary.agent.site, 'halt', (spec) => ({ ...spec, boot: bootOf('v1') }));
  await until({
    notices: [
      { site: canary.name, message: 'spec.boot.kernel was changed at the site after the rollout set it' },
    ],
  });
});

test('a canary that never joins halts it, and status --watch follows it to the halt and to the end', async () => {
  const { sites, roll, until } = await startFleet(
    hub,
    'join',
    2,
    {},
    { k3s: { server: 'https://192.0.2.1:6443' } },
  );
  const [canary, later] = sites;
  const node = { apiVersion: 'v1', kind: 'Node', name: 'node-1' };
  async function join() {
    await eventually(async () => !(await hub.admin.get(node)));
    const { name, ...kind } = node;
    await hub.admin.create({
      ...kind,
      metadata: { name },
      status: { conditions: [{ type: 'Ready', status: 'True' }] },
    });
  }
  const watch = () => hub.startCli(['hub', 'rollout', 'status', 'join', '--watch']);
  await join();
  await roll('v1');
  const controller = hub.startCli(['hub', 'run', '--kubeconfig', hub.controllerKubeconfig]);
  onTestFinished(async () => void (await controller.stop()));
  await until({ phase: 'Complete' });

  await roll('v2', {}, { install: { joinTimeout: '1s' } });
  const first = watch();
  await first.waitFor('node-1 will be wiped at its next network boot');
  await until({ phase: 'Halted' });
  expect(await first.exited).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /wave 1 of 2 is under way[^]*Halted: .*node-1 is unhealthy: it has no Ready Node 1s after/,
    ),
  });

  await hub.cli(['hub', 'rollout', 'undo', 'join']);
  const second = watch();
  await eventually(() => canary.boot());
  await join();
  expect(await second.exited).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Complete: every wave has passed'),
  });
  expect([canary.wipes, later.wipes, later.images()]).toEqual([['v1', 'v2', 'v1'], ['v1'], ['v1']]);
  expect(canary.agent.site.store.operationLog.of('node-1')).toMatchObject([
    { cause: 'NewEntry', outcome: 'Done' },
    { outcome: 'Cancelled', reason: 'the machine has this system already' },
    { outcome: 'Done', user: 'PXERollout join' },
    { outcome: 'Done', user: 'undo of PXERollout join' },
  ]);
});

test('"hub run" reaches the Secrets of sites alone, and a site that lacks the binding halts it until it is completed', async () => {
  const { sites, roll, until } = await startFleet(hub, 'rights', 1, {
    waves: [{ percent: 100 }],
    secrets: [{ namespace: 'default', name: 'login' }],
  });
  const [client, secrets] = [hub.controllerClient, { apiVersion: 'v1', kind: 'Secret' }];
  const metadata = { namespace: 'kube-system', name: 'other' };
  await expect(client.list(secrets)).rejects.toThrow('forbidden');
  await expect(client.get({ ...secrets, ...metadata })).rejects.toThrow('forbidden');
  for (const namespace of ['kube-system', 'default'])
    await expect(client.apply({ ...secrets, metadata: { ...metadata, namespace } })).rejects.toThrow(
      'forbidden',
    );

  await hub.api.kubectl(['delete', 'rolebinding', SECRET_ROLES.write, '-n', sites[0].name]);
  await putSecret(hub, 'three');
  hub.control();
  await roll('v2', {}, { secrets: ['login'] });
  await until({ phase: 'Halted', halted: expect.stringContaining('the hub refuses the write') });
  await installHub(hub.admin);
  await hub.cli(['hub', 'rollout', 'resume', 'rights']);
  await until({ phase: 'Complete' });
  expect(sites[0].agent.site.store.secrets.get('login')).toEqual({ hash: 'three' });
});

test('a site of the previous release gets a template that it can read, and is named as too old for another', async () => {
  const { roll, until } = await startFleet(hub, 'mixed', 0, { upgrade: false, waves: [{ percent: 100 }] });
  const { namespace } = await createPeer(hub);
  await hub.admin.mergePatch(
    { apiVersion: 'v1', kind: 'Namespace', name: namespace },
    { metadata: { labels: { fleet: 'mixed' } } },
  );
  const old = await createAgent({
    program: await previousRelease(),
    config: { hub: { kubeconfig: hub.api.kubeconfig, site: namespace } },
  });
  for (const image of ['kernel', 'v2']) writeFileSync(join(old.assetDir, image), image);
  await old.start();
  await old.apply(workers({ machines: [] }, 'mixed'));
  hub.control();
  await eventually(async () => 'status' in (await hub.api.get('pxe', 'mixed', '-n', namespace)));
  await roll('v2');
  await until({ phase: 'Complete', sites: { done: 1 } });
  await roll('v2', { upgrade: true }, { vars: { a: 'new' } });
  await until({
    notices: [
      { site: namespace, state: 'leftOut', message: expect.stringContaining('too old for spec.upgrade') },
    ],
  });
  expect((await old.get('pxes'))[0].spec).toEqual({ boot: bootOf('v2') });
  await old.stop();
});

test("a site's vars fill in the template, and the hub confirms a box whose serial they do not list", async () => {
  const site = await hub.addSite('nodes', {}, { machines: null });
  const enrol = (...args: string[]) => hub.cli(['hub', 'enroll', site.name, ...args]);
  expect((await enrol('--var', 'a/b=1')).stderr).toContain('"a/b" cannot name a var');
  await enrol('--label', 'chain=north', '--var', 'net=198.51.100', '--var', 'serials=PC1,PC2');
  const template = {
    boot: bootOf('v1'),
    k3s: { binary: { path: 'v2' } },
    autoAdopt: {
      max: 3,
      servers: 3,
      name: 'box-{{ n }}',
      address: '{{ vars.net }}.1{{ n }}',
      match: { serials: '{{ vars.serials }}' },
    },
  };
  async function roll(vars: object, expected: object) {
    const spec = { sites: { matchLabels: { chain: 'north' } }, template: { ...template, vars } };
    await hub.admin.apply({ ...ROLLOUTS, metadata: { name: 'nodes' }, spec });
    await isDone(expected);
  }
  const isDone = (vars: object) =>
    eventually(async () => {
      expect(site.stored().vars).toEqual(vars);
      const { metadata, status } = (await hub.admin.get({ ...ROLLOUTS, name: 'nodes' }))!;
      expect(status).toMatchObject({ observedGeneration: metadata.generation, sites: { done: 1 } });
    });
  hub.control();
  await roll({ net: '192.0.2', aisle: '1' }, { net: '198.51.100', serials: 'PC1,PC2', aisle: '1' });

  // A var arrives without a revision, also one that the template has set so far.
  await enrol('--var', 'aisle=7');
  await isDone({ net: '198.51.100', serials: 'PC1,PC2', aisle: '7' });
  await site.peer.edit('nodes', (spec) => setField(spec, ['vars', 'serials'], 'PC1'));
  await roll({ shelf: '2' }, { net: '198.51.100', serials: 'PC1', aisle: '7', shelf: '2' });

  async function report(n: number) {
    const { machines, planner } = site.agent.site;
    const lines = [
      'protocol=1',
      'boot=1',
      `serial=PC${n}`,
      `nic.eth0.mac=${macOf(n)}`,
      'disk.sda.sectors=99999999',
      'disk.sda.sectorSize=512',
      'disk.sda.stamp=',
      'end=1',
      '',
    ];
    const reported = readHardware(lines.join('\n'));
    machines.discovery.saw({ mac: macOf(n), arch: 'amd64', firmware: 'uefi' } as never, 'eth1');
    machines.sawHardware([macOf(n)], reported.hardware);
    const answer = autoAdopt(site.agent.site, macOf(n), reported);
    machines.tick();
    await planner.settled();
    return answer;
  }
  expect(await report(1)).toBe('it is being adopted as box-1');
  expect(await report(2)).toContain('does not list it');
  await eventually(async () => (await site.peer.list('PXEMachine')).some(({ status }) => status.adoption));
  const remote = async (...args: string[]) => (await hub.cli([...args, '--site', site.name])).stdout;
  expect(await remote('get', 'discovered')).toContain(
    `"pxelet confirm ${macOf(2)}" adopts it as a new server`,
  );
  expect(await remote('confirm', macOf(2))).toContain(
    `serial PC2 (${macOf(2)}) will be adopted as a new server`,
  );
  await eventually(async () => expect(await report(2)).toBe('it is being adopted as box-2'));
  await remote('adopt', macOf(3), '--name', 'box-3', '--role', 'server', '--address', '198.51.100.13');
  await eventually(() =>
    expect(site.stored().machines).toEqual(
      [1, 2, 3].map((n) => ({
        name: `box-${n}`,
        macs: [macOf(n)],
        address: `198.51.100.1${n}`,
        role: 'server',
      })),
    ),
  );
});
