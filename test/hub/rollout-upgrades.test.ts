/** Rollouts and `--site` for machines that are upgraded in place. The API server and the agents are real. */
import { beforeAll, expect, test } from 'vitest';
import { resumeRollout, undoRollout } from '../../agent/hub/rollout/actions.ts';
import { callAtHub } from '../../agent/hub/remote/operations.ts';
import { readSite } from '../../agent/hub/remote/site-copy.ts';
import { listSites } from '../../agent/hub/sites.ts';
import { eventually } from '../lab/eventually.ts';
import { freePort } from '../lab/process.ts';
import { machine, SSH_KEY } from '../site/lone-agent.ts';
import { type LocalHub, notice, startLocalHub } from './sites-in-process.ts';
import { addSlotSite, imageOf, rolloutOf, startSlotFleet } from './slot-sites.ts';

const KEYS = '/root/.ssh/authorized_keys';
const WITH_KEY = { sshKeys: [SSH_KEY] };

let hub: LocalHub;

beforeAll(async () => {
  hub = await startLocalHub();
});

test('a new key goes wave by wave with no wipe, a fallback halts it, and undo uses the spare slots', async () => {
  const { sites, roll, until } = await startSlotFleet(hub, 'key', ['AB'], ['AB']);
  const [canary, later] = sites.map(({ nodes }) => nodes[0]);
  const old = sites[0].status().system!.current!;
  canary.inTrial = 'hangs';
  await roll(imageOf('v1', WITH_KEY));
  await eventually(() => canary.slots.state === 'undo');
  await until({
    wave: 1,
    machines: { total: 2, upToDate: 0, upgrading: 1, inPlace: 2 },
    notices: [notice('key-1', 'updating', 'node-1 tries its new system')],
  });

  canary.inTrial = 'fails';
  const cause =
    'node-1 failed its upgrade: it is back on its old system: its new system went into emergency mode';
  await until({ phase: 'Halted', halted: expect.stringContaining(cause) });
  // The halt cancels the request, and the machine then shows nothing of its failure.
  await eventually(async () => !(await readSite(hub.admin, 'key-1')).machines[0].status.halted);
  const { stdout } = await hub.cli(['hub', 'rollout', 'status', 'key']);
  expect(stdout).toMatch(new RegExp(`^key-1 +failing +${cause}$`, 'm'));
  expect(stdout).toMatch(
    new RegExp(`^machines: 0 of 2 up to date[^]*^${old.id} +${old.image} +2 +1 +0$`, 'm'),
  );
  expect([canary.tried.length, later.staged]).toEqual([1, []]);

  canary.inTrial = 'works';
  await resumeRollout(hub.admin, 'key');
  await until({ phase: 'Complete', sites: { done: 2 }, machines: { upToDate: 2, upgrading: 0 } });
  expect([canary.files()[KEYS], later.files()[KEYS]]).toEqual([`${SSH_KEY}\n`, `${SSH_KEY}\n`]);

  const staged = [canary.staged.length, later.staged.length];
  expect((await hub.cli(['hub', 'rollout', 'undo', 'key'])).stdout.split('\n').slice(2)).toEqual([
    '  key-1/node-1 is upgraded in place, and keeps its data',
    '  key-2/node-1 is upgraded in place, and keeps its data',
    '',
  ]);
  await until({
    phase: 'Complete',
    sites: { done: 2 },
    systems: [{ id: old.id, current: 2 }, { previous: 2 }],
  });
  expect([canary.files()[KEYS], later.files()[KEYS]]).toEqual([undefined, undefined]);
  expect([canary.staged.length, later.staged.length]).toEqual(staged);
});

test('undo names no server that has only staged the revision, and its status says that the upgrade was cancelled', async () => {
  const site = await addSlotSite(hub, 'staged-1', 'staged', 'canary', ['AB'], {
    machines: [machine(1, { role: 'server', address: '198.51.100.11' })],
    k3s: { binary: { path: 'k3s' } },
    agent: { package: { path: 'agent.tar' } },
    install: { window: { start: '0 0 29 2 *', duration: '1m' } },
  });
  const reported = () => readSite(hub.admin, site.name);
  const says = (pattern: RegExp) =>
    eventually(async () => expect((await reported()).machines[0].status.lastStep!.message).toMatch(pattern));
  // The rollout notes the image that it replaces, so the hub must know that first.
  await eventually(async () => expect((await reported()).pxes[0].status.image.wanted).toBeDefined());
  await rolloutOf(hub, 'staged').roll(imageOf('v2', WITH_KEY));
  await says(/^has staged the system \w+$/);

  expect(await undoRollout(hub.admin, 'staged')).toMatchObject({ wipes: [], upgrades: [] });
  await says(/^has staged the system \w+, but the upgrade was cancelled$/);
});

test('settings wipe no Plain machine, not even one that was spared an image, and each preview tells the layouts apart', async () => {
  const { sites, roll, until } = await startSlotFleet(hub, 'mixed', ['AB', 'Plain']);
  const [site] = sites;
  const [slotted] = site.nodes;
  await roll(imageOf('v1', WITH_KEY));
  await until({
    phase: 'Complete',
    notices: [notice('mixed-1', 'outOfDate', 'node-2 has other files, keys or k3s settings, which only')],
  });
  expect([slotted.files()[KEYS], site.status('node-2').order]).toEqual([`${SSH_KEY}\n`, undefined]);

  await roll(imageOf('v2', WITH_KEY));
  await eventually(() => site.status('node-2').order !== undefined);
  await site.ask().cancelReinstall('node-2');
  await eventually(async () => {
    const [{ spec, status }, plain] = (await readSite(hub.admin, 'mixed-1')).machines;
    expect([status.install!.image, plain.spec.image]).toEqual([spec.image, spec.image]);
    expect(plain.status.install!.image).not.toBe(spec.image);
    expect([status.order, status.restart, plain.status.order].filter(Boolean)).toEqual([]);
  });
  expect(await undoRollout(hub.admin, 'mixed', { dryRun: true })).toMatchObject({
    wipes: [],
    upgrades: [{ machine: 'mixed-1/node-1' }],
  });

  const { upgrade } = site.spec();
  await roll(imageOf('v2'));
  const why = '"pxelet upgrade" upgrades it in place, but wipes node-2, which has another image';
  await until({ notices: [notice('mixed-1', 'outOfDate', why)] });
  expect([site.spec().upgrade, site.status('node-2').order]).toEqual([upgrade, undefined]);
  expect(await callAtHub(hub.admin, 'mixed-1', 'upgrade', ['mixed', true], () => {})).toMatchObject([
    { wipes: [{ machine: 'node-2' }], upgrades: [{ machine: 'node-1' }] },
  ]);

  const { current, wanted } = site.status().system!;
  const port = await freePort();
  const controller = hub.startCli(['hub', 'run', '--listen', `127.0.0.1:${port}`]);
  await controller.waitFor('connected');
  const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  await eventually(async () =>
    expect((await hub.cli(['hub', 'status'])).stdout).toMatch(
      new RegExp(`^mixed +${current!.id} +${current!.image} +1 +0 +0$`, 'm'),
    ),
  );
  await controller.stop();
  expect(metrics).toContain('pxelet_hub_machines_up_to_date{status="false"} 2\n');
  expect(metrics).toContain(`pxelet_hub_machines_by_system{role="wanted",system="${wanted.id}"} 2\n`);
  expect((await listSites(hub.admin, Date.now)).find(({ name }) => name === 'mixed-1')).toMatchObject({
    outOfDate: ['node-1', 'node-2'],
  });
});

test("a Secret's new value upgrades nothing by itself, and a preview from the hub knows of it and of unkept volumes", async () => {
  const { sites, roll, until } = await startSlotFleet(hub, 'secret', ['AB']);
  const [site] = sites;
  const put = (hash: string) =>
    site.apply({ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'login' }, stringData: { hash } });
  const preview = () => callAtHub(hub.admin, 'secret-1', 'upgrade', ['secret', true], () => {});
  await put('one');
  const files = { '/etc/login': { content: '{{ secrets.login.hash }}' } };
  await roll({ ...imageOf('v1', { files }), secrets: ['login'] });
  await until({ phase: 'Complete', sites: { done: 1 } });
  expect(await preview()).not.toHaveProperty('0.upgrades');

  const { upgrade } = site.spec();
  const volume = {
    kind: 'PersistentVolume',
    name: 'pv',
    node: 'node-1',
    of: 'shop/films',
    path: '/srv/films',
  };
  site.seeCluster([], [volume as never]);
  await put('two');
  await until({ notices: [notice('secret-1', 'outOfDate', '"pxelet upgrade" upgrades it in place')] });
  expect([site.spec().upgrade, site.nodes[0].files()['/etc/login']]).toEqual([upgrade, 'one']);
  const loses = ['the local volume of shop/films, which is outside image.keep'];
  expect(await preview()).toMatchObject([{ wipes: [], upgrades: [{ machine: 'node-1', loses }] }]);
});
