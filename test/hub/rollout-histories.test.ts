/** Histories in which a rollout must not wipe a disk, pass a wave or wait for ever. The API server and the agents are real. */
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { ROLLOUTS, rolloutSpec } from '../../agent/api/rollout.ts';
import { createEffects } from '../../agent/daemon/effects.ts';
import { resumeRollout, undoRollout } from '../../agent/hub/rollout/actions.ts';
import { createSwitches } from '../../agent/power/switches.ts';
import { eventually } from '../lab/eventually.ts';
import { previousRelease } from '../lab/previous-release.ts';
import { local } from '../lab/process.ts';
import {
  bootOf,
  type LocalHub,
  type LocalSite,
  macOf,
  notice,
  putSecret,
  startFleet,
  startLocalHub,
} from './sites-in-process.ts';
import { changePxe, commandsOf } from '../site/commands.ts';

const HOUR_MS = 3_600_000;
const ONE_WAVE = { waves: [{ percent: 100 }] };
const NO_PROOF = 'waits for a machine that runs the new system and is healthy';

let hub: LocalHub;

beforeAll(async () => {
  hub = await startLocalHub();
});

const nodes = (count: number) =>
  Array.from({ length: count }, (_, i) => ({ name: `node-${i + 1}`, macs: [macOf(i + 1)] }));
const wipesAt = (sites: LocalSite[]) => sites.map(({ wipes }) => wipes.join());
const imagesAt = (sites: LocalSite[]) => sites.map((site) => site.stored().boot.kernel.path);
const edit = (site: LocalSite, pxe: string, fields: object) =>
  changePxe(site.agent.site, pxe, (spec) => ({ ...spec, ...fields }));
const undo = async (name: string) =>
  (await undoRollout(hub.admin, name, {})).wipes.map(({ machine }) => machine);

test('undo disarms the second wave at once, while the canary has yet to go back', async () => {
  const { sites, roll, until } = await startFleet(hub, 'disarm', 2);
  const [canary, later] = sites;
  hub.control();
  await roll('v1', { upgrade: false });
  await until({ phase: 'Complete' });
  await roll('v2');
  await until({ wave: 2 }, [canary]);
  await eventually(later.isAsked);

  expect(await undo('disarm')).toEqual([`${canary.name}/node-1`]);
  await eventually(() => canary.isAsked() && !later.isAsked());
  await until({ wave: 1, phase: 'Progressing' }, [later]);
  expect([imagesAt(sites), later.boot()]).toEqual([['v1', 'v1'], false]);
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect(wipesAt(sites)).toEqual(['v1,v2,v1', 'v1']);
});

test.each([
  ['client', []],
  ['server', ['--server-side', '--force-conflicts']],
])('after an undo, a %s-side "kubectl apply" keeps nothing that the file lacks', async (side, flags) => {
  const name = `${side}-side`;
  const { until } = await startFleet(hub, name, 1);
  const sites = { matchLabels: { fleet: name } };
  const apply = (spec: object) =>
    hub.api.kubectl(
      ['apply', ...flags, '-f', '-'],
      JSON.stringify({ ...ROLLOUTS, metadata: { name }, spec: { sites, ...spec } }),
    );
  const stored = async () => (await hub.admin.get({ ...ROLLOUTS, name }))!.spec;
  const fromUrl = (digit: string) => ({
    template: { boot: { kernel: { url: 'http://127.0.0.1:1/kernel', sha256: digit.repeat(64) } } },
  });
  const first = {
    template: { boot: bootOf('v1'), vars: { colour: 'red' } },
    overrides: [{ sites, spec: { vars: { size: 'large' } } }],
    upgrade: true,
  };
  const stop = hub.control();
  await apply(first);
  await until({ phase: 'Complete' });
  await stop();

  await apply(fromUrl('2'));
  await undo(name);
  expect(await stored()).toMatchObject(first);
  await apply(fromUrl('3'));
  expect(rolloutSpec.parse(await stored())).toEqual(rolloutSpec.parse({ sites, ...fromUrl('3') }));
});

test('a halt and another image disarm every site, also one that has left the selector, and resume asks again', async () => {
  const { sites, roll, until } = await startFleet(hub, 'cancel', 3, ONE_WAVE);
  const [broken, armed, leaving] = sites;
  hub.control();
  await roll('v2');
  await eventually(() => sites.every((site) => site.isAsked()));
  const counters = sites.map((site) => site.stored().upgrade);
  await roll('v2', {}, { vars: { colour: 'red' } });
  await eventually(() => sites.every((site) => site.stored().vars.colour === 'red'));
  expect(sites.map((site) => site.isAsked() && site.stored().upgrade)).toEqual(counters);
  await roll('v1', { paused: true });
  await eventually(() => sites.every((site) => !site.isAsked()));

  await roll('v2');
  await eventually(() => sites.every((site) => site.isAsked()));
  await hub.api.kubectl(['label', 'namespace', leaving.name, 'fleet-']);
  await eventually(() => broken.boot(1, 'no disk'));
  await until({ phase: 'Halted' }, []);
  await eventually(() => sites.every((site) => !site.isAsked()));

  await commandsOf(broken.agent.site).reinstall('node-1');
  await until({ phase: 'Halted', sites: { failing: 0 } });
  expect(armed.wipes).toEqual(['v1']);
  const { wipes } = await resumeRollout(hub.admin, 'cancel');
  expect(wipes.map(({ machine }) => machine)).toEqual([`${armed.name}/node-1`]);
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect(wipesAt(sites)).toEqual(['v1,v2,v2', 'v1,v2', 'v1']);
});

test('a canary whose machines were found installed is named, and its wave waits', async () => {
  const found = { machines: [{ ...nodes(1)[0], installed: true }] };
  const { sites, roll, until } = await startFleet(hub, 'found', 2, {}, found);
  hub.control();
  await roll('v2');
  await until({
    message: `wave 1 of 2 ${NO_PROOF}`,
    sites: { done: 0, outOfDate: 1, waiting: 1 },
    notices: [notice(sites[0].name, 'outOfDate', 'node-1 was not installed by pxelet')],
  });
  expect(imagesAt(sites)).toEqual(['v2', 'v1']);
  await commandsOf(sites[0].agent.site).reinstall('node-1');
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect(wipesAt(sites)).toEqual(['v2', 'v1,v2']);
});

test('setting upgrade during the soak is a new revision, which begins at the canary', async () => {
  const { sites, roll, until, status } = await startFleet(hub, 'flip', 2, { soak: '1h' });
  hub.control();
  await roll('v2', { upgrade: false });
  await until({ message: 'wave 1 of 2 is healthy, and waits for spec.soak to pass' });
  const { revision } = await status();
  await roll('v2', { soak: '1s' });
  await until(
    { wave: 1, revision: expect.not.stringMatching(revision), sites: { updating: 1, waiting: 1 } },
    [],
  );
  await eventually(sites[0].isAsked);
  expect(sites[1].isAsked()).toBe(false);
  await until({ phase: 'Complete' });
  expect(wipesAt(sites)).toEqual(['v1,v2', 'v1,v2']);
});

test('a site whose machine cannot be restarted fails after two hours, and one whose window is closed does not', async () => {
  const closed = { install: { window: { start: '0 0 29 2 *', duration: '1m' } } };
  const { sites, roll, until } = await startFleet(hub, 'stuck', 2, ONE_WAVE, {}, closed);
  const [stuck, waiting] = sites;
  const { site } = stuck.agent;
  const effects = createEffects(site, createSwitches(site, site.machines.services), () => undefined);
  let stop = hub.control();
  await roll('v2', {}, { install: { restart: true } });
  await eventually(
    () => (effects.look(), site.machines.view.signsOf(site.store.boxes.all()[0]).obstacle !== undefined),
  );
  const cause = 'node-1 waits: it is not restarted: ';
  const notices = [
    notice(stuck.name, 'updating', cause),
    notice(waiting.name, 'updating', 'the install window is closed'),
  ];
  await until(
    {
      notices: expect.arrayContaining(notices),
      stalls: expect.arrayContaining([expect.objectContaining({ site: stuck.name, reached: 2 })]),
    },
    [],
  );

  // The clock outlasts the process that started it.
  await stop();
  stop = hub.control(2 * HOUR_MS);
  await until(
    {
      phase: 'Halted',
      halted: expect.stringContaining(
        `1 site is failing, and maxFailures is 0. ${stuck.name}: no progress for 2h: ${cause}`,
      ),
    },
    [],
  );
  await eventually(() => sites.every((site) => !site.isAsked()));
  await until({ sites: { waiting: 1 }, notices: [notice(stuck.name, 'failing', cause)] }, []);
  await stop();
});

test('a revision that only silent sites kept from being complete is the one that undo goes back to', async () => {
  const { sites, roll, until, status } = await startFleet(hub, 'silent', 2);
  const mend = await sites[1].vanish();
  hub.control();
  await roll('v2');
  await until({ message: 'wave 2 of 2 has no site that can take the revision' });
  const { revision } = await status();
  await roll('bad');
  await until({ phase: 'Halted' });
  // The silent site has yet to get that revision.
  expect((await undo('silent')).sort()).toEqual(sites.map(({ name }) => `${name}/node-1`).sort());
  await until({ revision, phase: 'Complete', sites: { done: 1, silent: 1 } });
  await mend();
  await until({ sites: { done: 2 } });
  expect(wipesAt(sites)).toEqual(['v1,v2,bad,v2', 'v1,v2']);
});

test('after the rollout was recreated, undo gives each site what it had before two failed revisions', async () => {
  const { sites, roll, until } = await startFleet(hub, 'again', 2, ONE_WAVE);
  const [plain, own] = sites;
  hub.control();
  await roll('v1', {}, { vars: { kept: 'old' } });
  await until({ phase: 'Complete' });
  await edit(own, 'again', { boot: bootOf('v2') });
  await commandsOf(own.agent.site).upgrade('again');
  await until({ sites: { leftOut: 1 } });
  await eventually(() => own.wipes.length === 2 || own.boot());
  await own.agent.settle();
  const before = sites.map((site) => ({ ...site.stored(), upgrade: expect.any(Number) }));

  await hub.api.kubectl(['delete', 'pxerollout', 'again']);
  await roll('bad', {}, { vars: { added: 'first' } });
  await eventually(() => sites.every((site) => site.isAsked()));
  await until({ phase: 'Halted' }, [plain]);
  await roll('bad', { upgrade: false, maxFailures: 2 }, { vars: { added: 'second' } });
  await eventually(() => sites.every((site) => site.stored().vars.added === 'second'));

  expect((await hub.cli(['hub', 'rollout', 'undo', 'again'])).stdout).toMatch(
    new RegExp(`is undone: each site gets what it had before\n.*\n  ${plain.name}/node-1 will be wiped.*\n$`),
  );
  await until({ phase: 'Undone' });
  expect(sites.map((site) => site.stored())).toEqual(before);
  expect(wipesAt(sites)).toEqual(['v1,bad,v1', 'v1,v2']);
  await expect(undo('again')).rejects.toThrow('no earlier revision');
});

test("a site's own image outlasts a revision that changes a var, and gives way to one with another image", async () => {
  const { sites, roll, until } = await startFleet(hub, 'hotfix', 2);
  const own = sites[1];
  hub.control();
  await roll('v1');
  await until({ phase: 'Complete' });
  await edit(own, 'hotfix', { boot: bootOf('v2') });
  await commandsOf(own.agent.site).upgrade('hotfix');
  await eventually(() => own.boot());
  await own.agent.settle();
  const counters = sites.map((site) => site.stored().upgrade);

  await roll('v1', {}, { vars: { colour: 'red' } });
  await eventually(() => own.stored().vars.colour === 'red');
  await until({ notices: [notice(own.name, 'leftOut', 'spec.boot.kernel was changed at the site')] });
  expect([wipesAt(sites), imagesAt(sites)]).toEqual([
    ['v1', 'v1,v2'],
    ['v1', 'v2'],
  ]);
  expect(sites.map((site) => site.stored().upgrade)).toEqual(counters);

  await roll('kernel');
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect([wipesAt(sites), own.stored().vars]).toEqual([['v1,kernel', 'v1,v2,kernel'], { own: own.name }]);
});

test('a revision that adds a file wipes nothing, names the machines that lack it, and is not complete', async () => {
  const { sites, roll, until } = await startFleet(hub, 'file', 1, ONE_WAVE);
  hub.control();
  await roll('v1', {}, { files: { authorized_keys: 'ssh-ed25519 AAAA' } });
  await until({
    phase: 'Progressing',
    message: `wave 1 of 1 ${NO_PROOF}`,
    notices: [notice(sites[0].name, 'outOfDate', 'node-1 has other files, keys or k3s settings')],
  });
  expect(sites[0].wipes).toEqual(['v1']);
  await commandsOf(sites[0].agent.site).reinstall('node-1');
  await until({ phase: 'Complete', sites: { done: 1 } });
});

test('a site that is enrolled during a halt gets the last complete revision', async () => {
  const { roll, until } = await startFleet(hub, 'late', 1);
  hub.control();
  await roll('v2');
  await until({ phase: 'Complete' });
  await roll('bad');
  await until({ phase: 'Halted' });
  const late = await hub.addSite('late', { fleet: 'late' }, { machines: null });
  onTestFinished(late.agent.stop);
  await eventually(() => expect(late.stored()).toEqual({ boot: bootOf('v2') }));
  await late.agent.settle();
  await undo('late');
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect(late.images()).toEqual(['v2']);
});

test('a site whose counter was set to the Unix time goes on, before and after it is lowered', async () => {
  const { sites, roll, until } = await startFleet(hub, 'unix', 2);
  const [canary, odd] = sites;
  const seconds = Math.floor(Date.now() / 1000);
  hub.control();
  await edit(odd, 'unix', { upgrade: seconds });
  await odd.agent.settle();
  await roll('v2');
  await until({ phase: 'Complete', sites: { done: 2 } });
  await edit(odd, 'unix', { upgrade: 1 });
  await odd.agent.settle();
  await roll('v1');
  await until({ phase: 'Complete', sites: { done: 2 } });
  expect(wipesAt(sites)).toEqual(['v1,v2,v1', 'v1,v2,v1']);
  expect(canary.stored().upgrade).toBeLessThan(seconds / 30);
});

test("a Secret goes only to the sites whose PXE names it, and a site cannot name another site's", async () => {
  const secrets = ['vault', 'bmc'].map((name) => ({ namespace: 'default', name }));
  const overrides = [{ sites: { matchLabels: { ring: 'canary' } }, spec: { secrets: ['vault'] } }];
  const { sites, roll, until } = await startFleet(hub, 'secret', 2, { secrets, overrides });
  const held = () =>
    Promise.all(
      sites.map(async ({ peer }) => (await peer.list('Secret')).map(({ metadata }) => metadata.name)),
    );
  for (const { name } of secrets) await putSecret(hub, name, name);
  hub.control();
  await roll('v1');
  await until({ phase: 'Complete' });
  expect(await held()).toEqual([['vault'], []]);
  await edit(sites[1], 'secret', { secrets: ['bmc', 'vault'] });
  await until({ notices: [notice(sites[1].name, 'updating', 'vault')] });
  expect(await held()).toEqual([['vault'], ['bmc']]);
});

test('a store of three boxes that could not tell a dead image from a good one is not wiped, and is named', async () => {
  const store = { machines: nodes(3), k3s: { server: 'https://192.0.2.1:6443' }, isBlind: true };
  const { sites, roll, until } = await startFleet(hub, 'blind', 2, {}, {}, store);
  await eventually(async () => (await sites[1].peer.list('PXEMachine')).length === 3);
  hub.control();
  await roll('v2');
  await until({
    message: 'wave 2 of 2 has no site that can take the revision',
    notices: [notice(sites[1].name, 'leftOut', "cannot see the cluster's Nodes")],
  });
  expect(wipesAt(sites)).toEqual(['v1,v2', 'v1,v1,v1']);
});

test('an image that is installed and never comes up wipes one of three boxes, and halts the rollout', async () => {
  const store = { machines: nodes(3), k3s: { server: 'https://192.0.2.1:6443' } };
  const { sites, roll, until } = await startFleet(hub, 'dead', 1, ONE_WAVE, store);
  const status = { conditions: [{ type: 'Ready', status: 'True' }] };
  for (const { name } of nodes(3))
    await hub.admin.create({ apiVersion: 'v1', kind: 'Node', metadata: { name }, status });
  await eventually(async () =>
    expect((await sites[0].peer.get('dead'))!.status).toMatchObject({ machines: { ready: 3 } }),
  );
  hub.control();
  await roll('v2', {}, { install: { joinTimeout: '1s' } });
  await until({
    phase: 'Halted',
    halted: expect.stringContaining('node-1 is unhealthy: it has no Ready Node'),
  });
  await eventually(() => !sites[0].isAsked());
  expect(wipesAt(sites)).toEqual(['v1,v1,v1,v2']);
});

test('a site that falls silent with a machine down fails, and is not passed over', async () => {
  const { sites, roll, until } = await startFleet(hub, 'lost', 2, ONE_WAVE, {}, { machines: nodes(3) });
  const [well, lost] = sites;
  const stop = hub.control();
  await roll('v2');
  await eventually(() => lost.boot(1, null));
  await until({ sites: { done: 1, updating: 1 } }, [well]);
  await eventually(async () => (await lost.peer.list('PXEMachine'))[0].status.phase === 'Installing');
  await lost.vanish();
  await until(
    {
      phase: 'Progressing',
      notices: [notice(lost.name, 'updating', 'it fell silent while a machine was down')],
    },
    [],
  );
  await stop();
  hub.control(2 * HOUR_MS);
  await until(
    { phase: 'Halted', notices: [notice(lost.name, 'failing', 'no progress for 2h: it fell silent')] },
    [],
  );
});

test('what "hub run" of the previous release left is taken over without a write to any site', async () => {
  const [midway, flipped, halted] = await Promise.all(
    ['midway', 'flipped', 'halted'].map((name) => startFleet(hub, name, 2)),
  );
  const released = local.start([
    ...(await previousRelease()),
    'hub',
    'run',
    '--kubeconfig',
    hub.controllerKubeconfig,
  ]);
  onTestFinished(async () => void (await released.stop()));
  await Promise.all([
    midway.roll('v2').then(() => midway.until({ wave: 2, sites: { updating: 1 } }, [midway.sites[0]])),
    // There, `upgrade` took effect only with the next revision.
    flipped.roll('v2', { upgrade: false }).then(async () => {
      await flipped.until({ phase: 'Complete' });
      await flipped.roll('v2');
      await flipped.until({ phase: 'Complete' });
    }),
    halted.roll('v1').then(async () => {
      await halted.until({ phase: 'Complete' });
      await halted.roll('bad');
      await halted.until({ phase: 'Halted' });
    }),
  ]);
  await released.stop();
  const fleets = [midway, flipped, halted];
  const specs = () => fleets.flatMap(({ sites }) => sites.map((site) => site.stored()));
  await Promise.all(fleets.flatMap(({ sites }) => sites.map(({ agent }) => agent.settle())));
  const [before, statuses] = [specs(), await Promise.all(fleets.map(({ status }) => status()))];

  hub.control();
  for (const [index, { revision, phase, wave }] of statuses.entries())
    await fleets[index].until({ upgrades: true, revision, phase, wave }, []);
  await midway.until({ phase: 'Complete', sites: { done: 2 } });
  await flipped.until({ phase: 'Complete', sites: { done: 2 } });
  expect(specs()).toEqual(before);

  await midway.roll('v2', {}, { vars: { colour: 'red' } });
  await midway.until({ phase: 'Complete', sites: { done: 2 } });
  expect(midway.sites.map((site) => site.stored().upgrade)).toEqual(
    before.slice(0, 2).map((spec) => spec.upgrade),
  );
  expect(await undo('halted')).toEqual([`${halted.sites[0].name}/node-1`]);
  await halted.until({ phase: 'Complete', sites: { done: 2 } });
  expect(fleets.map(({ sites }) => wipesAt(sites))).toEqual([
    ['v1,v2', 'v1,v2'],
    ['v1', 'v1'],
    ['v1,bad,v1', 'v1'],
  ]);
});
