/** Running a site from the hub alone: the built command, a real API server, and real agents. */
import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { UNREPORTED } from '../../agent/api/hardware.ts';
import { VERSION } from '../../agent/api/version.ts';
import { renderFile } from '../../agent/site/plan/render/machine.ts';
import { PLACEHOLDER_FACTS } from '../../agent/site/plan/render/facts.ts';
import { setField } from '../../agent/site/merge/fields.ts';
import { PXELET } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { freePort, local } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';
import { conditionOf } from './fleet.ts';
import { bootOf, type LocalHub, type LocalSite, macOf, startLocalHub } from './sites-in-process.ts';
import { changePxe } from '../site/commands.ts';

let hub: LocalHub;
let site: LocalSite;

beforeAll(async () => {
  hub = await startLocalHub();
  site = await hub.addSite('nodes');
});

async function at(line: string, stdin?: object | string, env = {}) {
  const { code, stdout, stderr } = await hub.cli([...line.split(' '), '--site', site.name], stdin, env);
  expect(stderr).toMatch(new RegExp(`^site/${site.name} was last heard of \\w+ ago\n$`));
  expect(code).toBe(line.startsWith('diff') ? 1 : 0);
  return stdout;
}
const statusOf = async (name: string) =>
  (await site.peer.list('PXEMachine')).find(({ metadata }) => metadata.name === name)?.status;
const pxe = (spec: object) => ({
  apiVersion: 'pxelet.dev/v1alpha1',
  kind: 'PXE',
  metadata: { name: 'nodes' },
  spec: { boot: bootOf('v1'), ...spec },
});
const secret = (hash: string) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name: 'login' },
  stringData: { hash },
});

test('--site may stand before the command, as -n may for kubectl', async () => {
  const behind = await hub.cli(['get', 'pxes', '--site', site.name]);
  expect(behind.stdout).toContain('nodes');
  for (const leading of [
    ['--site', site.name],
    [`--site=${site.name}`, '--config', 'unread.yaml'],
  ])
    expect(await hub.cli([...leading, 'get', 'pxes'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('nodes'),
    });
  // A command that cannot work from the hub must not act on this host instead.
  expect((await hub.cli(['--site', site.name, 'delete', 'pxe', 'nodes'])).stderr).toContain(
    "unknown option '--site'",
  );
});

test('hub sites lists a site with no PXE too, and enrolling again says what becomes of the old box', async () => {
  const { machines } = site.agent.site;
  machines.discovery.saw(
    { mac: macOf(2), arch: 'amd64', firmware: 'uefi', stage: 'pxe', probe: false } as never,
    'eth1',
  );
  machines.tick();
  const user = async () => (await hub.api.get('rolebinding', 'pxelet-site', '-n', 'empty')).subjects[0].name;
  await hub.cli(['hub', 'enroll', 'empty', '--label', 'ring=canary']);
  const first = await user();
  expect((await hub.cli(['hub', 'enroll', 'empty'])).stderr).toContain(
    'keeps its access: --replace ends that',
  );
  expect((await hub.cli(['hub', 'enroll', 'empty', '--replace'])).stderr).toContain('no longer work');
  expect(await user()).not.toBe(first);
  expect((await hub.api.get('namespace', 'empty')).metadata.labels.ring).toBe('canary');

  await eventually(async () => expect(await statusOf('discovered-525400000002')).toBeDefined());
  const { stdout } = await hub.cli(['hub', 'sites']);
  expect(stdout).toMatch(/^empty +- +never +- +- +0 +0 +0 +0 +The agent does not answer$/m);
  expect(stdout).toMatch(
    new RegExp(`^${site.name} +${VERSION} +\\w+ ago +- +[\\d.]+ \\w+ +1 +0 +0 +1 +\\w[\\w ,]+$`, 'm'),
  );
});

test('one of two "hub run" acts, and hub status fails when none does', async () => {
  const ports = [await freePort(), await freePort()];
  const run = (port: number) =>
    local.start([
      ...PXELET,
      'hub',
      'run',
      '--kubeconfig',
      hub.controllerKubeconfig,
      '--listen',
      `127.0.0.1:${port}`,
    ]);
  const ask = async (port: number, path: string) => (await fetch(`http://127.0.0.1:${port}${path}`)).text();
  const first = run(ports[0]);
  await first.waitFor('connected');
  const second = run(ports[1]);
  await second.waitFor('standing by');
  expect(await ask(ports[0], '/metrics')).toMatch(
    /^pxelet_hub_active 1$[^]*^pxelet_hub_sites\{state="connected"\} 1$/m,
  );
  expect(await ask(ports[1], '/metrics')).toMatch(/^pxelet_hub_active 0$/m);
  for (const name of readFileSync('docs/hub.md', 'utf8').match(/pxelet_hub_\w+/g)!)
    expect(await ask(ports[0], '/metrics')).toContain(`# TYPE ${name} `);
  expect(await ask(ports[1], '/readyz')).toBe('ok\n');
  expect(await hub.cli(['hub', 'status'])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(macOf(2)),
  });
  await first.stop();
  await second.waitFor('connected');
  await second.stop();
  expect(await hub.cli(['hub', 'status'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('this data is stale'),
  });
});

test('a discovered box is adopted, and a dead one is replaced', async () => {
  expect(await at('get discovered')).toContain(macOf(2));
  expect(await at(`adopt ${macOf(2)} --name node-2`)).toBe(
    'pxe/nodes configured\n  node-2 will be wiped at its next network boot, and installed, on the disk that your installer picks\n',
  );
  await eventually(() => site.boot(2));
  await eventually(async () => (await statusOf('node-2')).phase === 'Installed');
  expect(await at(`replace node-2 --mac ${macOf(3)}`)).toBe(
    'pxe/nodes configured\n  node-2 will be wiped at its next network boot, and reinstalled, on the disk that your installer picks\n',
  );
  await eventually(() => site.boot(3));
  expect([site.boot(1), site.boot(2), site.boot(3)]).toEqual([false, false, false]);
  await eventually(async () =>
    expect((await statusOf('node-2')).install).toMatchObject({ phase: 'Installed', reinstall: 1 }),
  );
});

test("a Secret is delivered and rotated, and the site's own wins", async () => {
  const rendered = () => {
    const { plan, machine } = site.agent.site.machines.index().byName.get('node-1')!;
    return renderFile({ plan, machine, facts: PLACEHOLDER_FACTS }, 'id');
  };
  const items = [
    secret('first-hash'),
    pxe({ secrets: ['login'], files: { id: '{{ site }} {{ secrets.login.hash }}' } }),
  ];
  expect(await at('apply -f -', { apiVersion: 'v1', kind: 'List', items })).toBe(
    'secret/login created\npxe/nodes configured\n',
  );
  await eventually(() => rendered() === `${site.name} first-hash`);
  await at('apply -f -', secret('second-hash'));
  await eventually(() => rendered() === `${site.name} second-hash`);
  const [{ metadata }] = await site.peer.list('Secret');
  await eventually(async () =>
    expect((await site.peer.get('nodes'))!.status).toMatchObject({
      secrets: [{ version: metadata.resourceVersion }],
    }),
  );
  expect(await at('get secrets')).toMatch(new RegExp(`^login +hub +${metadata.resourceVersion}$`, 'm'));

  site.agent.site.store.secrets.saveLocal('login', { hash: 'own-hash' });
  await eventually(() => rendered() === `${site.name} own-hash`);
  await eventually(async () =>
    expect((await site.peer.get('nodes'))!.status).toMatchObject({ secrets: [{ source: 'site' }] }),
  );
});

test('a failed install is diagnosed, and its log leaves the site only with shareLogs', async () => {
  expect(await at('reinstall node-1')).toBe(
    'pxe/nodes configured\n  node-1 will be wiped at its next network boot, and reinstalled, on the disk that your installer picks\n',
  );
  await eventually(() => site.boot(1, 'setting own-hash\nmkfs: no space'));
  await eventually(async () => (await statusOf('node-1')).phase === 'Failed');
  expect(JSON.stringify(await site.peer.list('PXEMachine'))).not.toMatch(/mkfs|own-hash/);
  await site.peer.edit('nodes', (spec) => ({ ...spec, install: { shareLogs: true } }));
  await eventually(async () => expect((await statusOf('node-1')).report).toBeDefined());
  expect(await at('describe machine node-1')).toMatch(
    /Healthy: +False[^]*received the installer[^]*setting \[secret\]\n +mkfs: no space/,
  );
});

test.each(['site', 'hub'])('a conflict is resolved for the %s', async (take) => {
  const edit = (side: string) => (spec: object) => ({ ...spec, vars: { disk: `${side}'s, for ${take}` } });
  const mend = await site.cut();
  await changePxe(site.agent.site, 'nodes', edit('site'));
  await site.peer.edit('nodes', edit('hub'));
  await mend();
  await site.agent.settle();
  await at(`resolve nodes --take ${take} --field vars.disk`);
  await eventually(async () => {
    const { spec, status, metadata } = await site.peer.get('nodes');
    expect([spec.vars, site.stored().vars, status.conflicts]).toEqual([
      edit(take)({}).vars,
      edit(take)({}).vars,
      [],
    ]);
    expect(metadata.annotations).not.toHaveProperty(['pxelet.dev/requests']);
  });
});

test('edit runs the editor on the PXE, and keeps an edit that arrives meanwhile', async () => {
  const patch = JSON.stringify({ spec: { vars: { meanwhile: 'kept' } } });
  const kubectl = `${tool('kubectl')} --cache-dir ${tempDir('kubectl')} -n ${site.name}`;
  const VISUAL = `${kubectl} patch pxe nodes --type merge -p '${patch}' >/dev/null && sed -i 's/disk: .*/disk: edited/'`;
  expect(await at('edit pxe nodes', undefined, { VISUAL })).toBe('pxe/nodes configured\n');
  await eventually(() => expect(site.stored().vars).toEqual({ disk: 'edited', meanwhile: 'kept' }));
});

test("a template's error reaches the hub without what it may quote of a Secret", async () => {
  const { files } = site.stored();
  async function errorOf(id: string, shareLogs = false) {
    const { metadata } = await site.peer.edit('nodes', (spec) => ({
      ...spec,
      files: { id },
      install: { shareLogs },
    }));
    return eventually(async () => {
      const ready = conditionOf(await site.peer.get('nodes'), 'Ready');
      expect(ready).toMatchObject({ reason: 'RenderFailed', observedGeneration: metadata.generation });
      return ready.message;
    });
  }
  const quoting = '{% assign key = secrets.login.hash | upcase %}{{ vars[key] }}';
  expect(await errorOf(quoting)).toMatch(/^spec\.files\.id: line 1: the cause may quote a Secret/);
  expect(await errorOf(quoting, true)).toContain('OWN-HASH');
  expect(await errorOf('{{ secrets.login.hsah }}')).toContain('undefined variable: secrets.login.hsah');
  await site.peer.edit('nodes', (spec) => ({ ...spec, files }));
  await site.agent.settle();
});

test('an upgrade names only the machines with another image, and confirm lifts a wait', async () => {
  expect(await at('upgrade nodes --dry-run')).toContain('no machine that pxelet installed has another image');
  const exported = JSON.parse(await at('get pxe nodes -o json'));
  const next = { ...exported, spec: { ...exported.spec, boot: bootOf('v2'), upgrade: 1 } };
  expect(await at('diff -f -', next)).toMatch(/\+ +path: v2[^]*node-1 will be wiped[^]*node-2 will be wiped/);
  expect((await site.peer.get('nodes'))!.spec).toMatchObject({ boot: bootOf('v1') });

  site.agent.site.machines.fences.raise('takeOver');
  await at(`adopt ${macOf(4)} --name node-4`);
  await eventually(async () => expect((await statusOf('node-4')).waiting).toContain('pxelet confirm node-4'));
  expect(await at('confirm node-4')).toContain('node-4 will be wiped');
  await eventually(() => site.boot(4));
});

test('each command that wipes names the disk, with no installer at the hub', async () => {
  const disk = (path: string, sizeBytes: number) => ({ ...UNREPORTED.disks[0], path, sizeBytes });
  const { machines } = site.agent.site;
  machines.sawHardware([macOf(1)] as never, {
    ...UNREPORTED,
    disks: [disk('/dev/sda', 2 ** 30), disk('/dev/sdb', 2 ** 40)],
  });
  await eventually(async () => expect((await statusOf('node-1')).hardware).toBeDefined());
  const image = { source: { path: 'disk.raw' }, disk: { minSize: '100GB' } };
  const preview = await at('apply --dry-run -f -', pxe({ boot: undefined, image, upgrade: 1 }));
  expect(preview).toContain(
    'node-1 will be wiped at its next network boot, and reinstalled, on /dev/sdb (1.0 TiB, blank)\n',
  );
  expect(preview).toContain(
    'node-2 will be wiped at its next network boot, and reinstalled, on the disk that matches minSize 93.1 GiB (the box has not reported its disks)\n',
  );

  const wipe =
    '  node-1 will be wiped at its next network boot, and reinstalled, on the disk that your installer picks from /dev/sda (1.0 GiB, blank); /dev/sdb (1.0 TiB, blank)\n';
  expect(await at('reinstall node-1')).toBe(`pxe/nodes configured\n${wipe}`);
  await eventually(async () => expect((await statusOf('node-1')).order).toBeDefined());
  expect(await at('reinstall node-1')).toContain(`pending already\n${wipe}`);
  const mend = await site.cut();
  await changePxe(site.agent.site, 'nodes', (spec) =>
    setField(spec, ['machines', 'node-1', 'power'], { address: 'wol://' }),
  );
  await site.peer.edit('nodes', (spec) =>
    setField(spec, ['machines', 'node-1', 'power'], { address: 'command://pdu/1' }),
  );
  await mend();
  await site.agent.settle();
  expect(await at('resolve nodes --take site')).toContain(wipe);
  await eventually(async () => expect((await site.peer.get('nodes')).status.conflicts).toEqual([]));
  expect(await at('restart node-1')).toContain(wipe);
});

test('reinstall raises the counter of an install that is held at its disk, so that it is tried again', async () => {
  await eventually(() =>
    expect(site.agent.site.machines.index().byName.get('node-1')?.machine.restart).toBe(1),
  );
  await site.agent.settle();
  const { machines, store } = site.agent.site;
  const { machine, planId } = machines.index().byName.get('node-1')!;
  const [request] = store.requests.with('node-1').filter(({ kind }) => kind === 'Install');
  const hold = { rule: 'Disk', message: 'its disk is too small', passing: false } as const;
  store.transaction(() =>
    store.requests.put({ ...request, found: { hold, plan: planId, isWhole: true } } as never),
  );
  machines.tick();
  await eventually(async () => expect((await statusOf('node-1')).holds).toContainEqual(hold));
  expect(await at('reinstall node-1')).toContain('pxe/nodes configured');
  await eventually(async () =>
    expect((await statusOf('node-1')).order.reinstall).toBe(machine.reinstall + 1),
  );
  expect((await statusOf('node-1')).holds ?? []).not.toContainEqual(hold);
});

test("a list's passwords reach the site as Secrets, and its machine is restarted", async () => {
  await at(
    'import - --pxe nodes --installed',
    `name,mac,bmc address,bmc user,bmc password\nnode-5,${macOf(5)},ipmi://192.0.2.50,admin,bmc-word\n`,
  );
  const { store } = site.agent.site;
  await eventually(
    () => store.secrets.get(site.stored().machines.at(-1).power.secret)?.password === 'bmc-word',
  );
  await at('restart node-5');
  await eventually(() => site.stored().machines.at(-1).restart === 1);
});

test('what the hub cannot do is said', async () => {
  expect((await hub.cli(['get', 'leases', '--site', site.name])).stderr).toContain('run the command on site');
  expect((await hub.cli(['get', 'pxes', '--site', 'nowhere'])).stderr).toContain(
    'the hub has no site nowhere',
  );
});

test("the cluster's refusal of a manifest reaches the hub without what it quotes of a Secret", async () => {
  const { agent, peer } = await hub.addSite('maps', {}, { k3s: { server: 'https://192.0.2.1:6443' } });
  agent.site.store.secrets.saveLocal('login', { hash: 'own hash' });
  const metadata = { name: 'map', labels: { hash: '{{ secrets.login.hash | upcase }}' } };
  const manifests = [JSON.stringify({ apiVersion: 'v1', kind: 'ConfigMap', metadata })];
  await changePxe(agent.site, 'maps', (spec) => ({ ...spec, secrets: ['login'], manifests }));
  await eventually(async () => conditionOf(await peer.get('maps'), 'Ready').reason === 'ApplyFailed');
  expect(agent.site.peers.get('cluster').applyErrors.get('maps').join()).toContain('OWN HASH');
  expect(JSON.stringify(await peer.get('maps'))).not.toMatch(/own hash/i);
});
