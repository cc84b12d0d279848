/** Finding a cause, and who asked for a wipe, from the hub alone: a built agent, a real API server, and a played box. */
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { userOf } from '../../agent/api/enrolment.ts';
import { leaseRef } from '../../agent/api/lease.ts';
import { enrollSite, installHub } from '../../agent/hub/enroll.ts';
import { openBrowser } from '../daemon/admin/browser.ts';
import { NODE, scriptedNode, HTTP_PORT, registerNode } from '../e2e/scripted-node.ts';
import { type Agent, PXELET, startAgent } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { enter } from '../lab/network.ts';
import { local } from '../lab/process.ts';
import { smallImage } from '../lab/small-image.ts';
import { fetchUnchecked } from '../lab/tls.ts';
import { type Server, startServer } from '../peers/sync/peers.ts';
import { imagePxe, standInInstaller } from '../site/installer/box.ts';
import { nodeOf } from '../site/installer/node.ts';
import { machine, macOf } from '../site/lone-agent.ts';

const A_MINUTE = 60_000;
const SITE = 'store-1';
const PASSWORD = 'correct-horse-battery';

let server: Server, agent: Agent, shiftFile: string, browser: Awaited<ReturnType<typeof openBrowser>>;
const users: Record<string, string> = {};
const box = scriptedNode({ mac: macOf(1) }, { up: (isNew) => registerNode(server.admin, box, isNew) });

const as = (user: string, line: string) =>
  local.attempt([...PXELET, ...line.split(' '), '--site', SITE, '--kubeconfig', users[user]]);

async function at(line: string, user = 'alice') {
  const { code, stdout, stderr } = await as(user, line);
  expect(code, stderr).toBe(0);
  return stdout;
}

/** It reads the hub's objects, so that waiting costs no process. */
const untilHub = (kind: string, name: string, pattern: RegExp, timeoutMs?: number) =>
  eventually(async () => {
    const apiVersion = kind === 'Lease' ? leaseRef('').apiVersion : 'pxelet.dev/v1alpha1';
    const { metadata, status } = (await server.admin.get({ apiVersion, kind, name, namespace: SITE }))!;
    expect(JSON.stringify([metadata.annotations, status])).toMatch(pattern);
  }, timeoutMs);

const setConditions = (...conditions: object[]) =>
  server.admin.mergePatch({ ...NODE, name: 'node-1' }, { status: { conditions } }, 'status');

function shiftClock(ms: number) {
  writeFileSync(shiftFile, String(ms));
  process.kill(agent.process().pid, 'SIGUSR2');
}

const workers = (install: object = {}) =>
  imagePxe({
    k3s: { server: 'https://192.0.2.2:6443', binary: { path: 'k3s' } },
    install: { restart: false, ...install },
    machines: [machine(1)],
  });

beforeAll(async () => {
  const lan = await createLan();
  enter(lan.site);
  [server, browser] = await Promise.all([startServer(), openBrowser(lan.site)]);
  const { api, admin } = server;
  await installHub(admin);
  await api.kubectl([
    'create',
    'clusterrolebinding',
    'staff',
    '--clusterrole=cluster-admin',
    '--group=staff',
  ]);
  for (const name of ['alice', 'bob']) users[name] = await api.kubeconfigFor(name, ['staff']);
  writeFileSync((shiftFile = join(tempDir('clock'), 'shift')), '0');
  agent = await startAgent({
    config: {
      ...{ networks: [SERVER_NETWORK], http: { port: HTTP_PORT }, installerDir: standInInstaller() },
      cluster: { kubeconfig: api.kubeconfig, namespace: 'k3s-side' },
      hub: { kubeconfig: await api.kubeconfigFor(userOf(await enrollSite(admin, SITE, {}))), site: SITE },
    },
    env: {
      CLOCK_SHIFT: shiftFile,
      NODE_OPTIONS: `--import=${new URL('../e2e/faults/shift-clock.js', import.meta.url)}`,
    },
  });
  await smallImage(join(agent.assetDir, 'disk.img'), {});
  writeFileSync(join(agent.assetDir, 'k3s'), 'k3s');
  const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'db' }, stringData: { PASSWORD } };
  await agent.apply(secret, workers());
  await agent.serving();
  await box.boot();
  box.listen();
  await untilHub('PXEMachine', 'node-1', /"phase":"Ready"/);
});

test("a Node's own message, its disk pressure and the agent's slow clock are named", async () => {
  expect(await at('status')).toMatch(/^All is well\.\n\nThe agent is connected/);
  const controller = local.start([...PXELET, 'hub', 'run', '--kubeconfig', users.alice]);
  await controller.waitFor('connected');
  const page = await browser.newPage();
  await page.goto('http://127.0.0.1:8071/');
  const onFleetPage = (text: string) =>
    eventually(
      async () => expect(await page.locator(`#site-${SITE}`).textContent()).toContain(text),
      A_MINUTE,
    );
  const ready = { type: 'Ready', status: 'True' };
  await setConditions(ready, { type: 'DiskPressure', status: 'True', message: 'kubelet has disk pressure' });
  await onFleetPage('DiskPressure: kubelet has disk pressure');
  expect(await at('status')).toContain(
    '1 machine unhealthy: node-1 (its Node reports a fault: DiskPressure: kubelet has disk pressure)',
  );

  await setConditions({ ...ready, status: 'False', reason: 'KubeletNotReady', message: 'runtime is down' });
  shiftClock(-6 * 3_600_000);
  const causes = [
    'node-1 (its Node is not Ready: KubeletNotReady: runtime is down',
    "the agent's clock is 6h behind the hub's",
  ];
  await Promise.all(causes.map(onFleetPage));
  await page.locator(`#site-${SITE}`).click();
  const sitePage = await page.locator('#headline', { hasText: 'Serving' }).innerText();
  const doctor = await as('alice', 'doctor');
  const sites = await local.run([...PXELET, 'hub', 'sites', '-o', 'json', '--kubeconfig', users.alice]);
  for (const text of [await at('status'), doctor.stdout, sites, sitePage, await agent.cli(['status'])])
    for (const cause of causes) expect(text).toContain(cause);
  // Its phase is still Ready.
  for (const view of ['get machines', 'describe machine node-1', 'describe pxe workers', 'status'])
    await eventually(async () => {
      const text = await at(view);
      expect(text).toMatch(/ Unhealthy\b|1 installed, 1 unhealthy/);
      expect(text).not.toMatch(/(node-1 .*|State:) {2}Ready\b|1 ready/);
    });
  expect(doctor).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^FAULT +clock .*\n +-> set the clock/m),
  });
  shiftClock(0);
  await setConditions(ready);
  await Promise.all([page.close(), controller.stop()]);
});

test("a node's pulled cable, and then its full disk, are each named within a minute", async () => {
  box.switchOff();
  await untilHub('PXEMachine', 'node-1', /"about":"Silent"/, A_MINUTE);
  expect(await at('status')).toContain(
    '1 machine silent: node-1 (its node service is silent: check its power and its network cable)',
  );
  await nodeOf({ address: AGENT_ADDRESS, port: HTTP_PORT }, box.files).ask('free=3/100');
  await untilHub('PXEMachine', 'node-1', /"about":"Disk"/, A_MINUTE);
  expect(await at('status')).toContain('1 machine with a nearly full disk: node-1');
  box.listen();
});

test('logs leave the site only with shareLogs, and without its Secrets', async () => {
  expect((await as('alice', 'logs node-1')).stderr).toContain('only with install.shareLogs');
  await agent.apply(workers({ shareLogs: true }));
  box.switchOff();
  const service = nodeOf({ address: AGENT_ADDRESS, port: HTTP_PORT }, box.files);
  const logs = at('logs node-1 -n 7');
  await eventually(async () => expect(await service.ask()).toContainEqual(['logs', '7']));
  const { mac, key, token } = service.settings();
  const post = { method: 'POST', headers: { authorization: `Bearer ${token}` }, body: `db: ${PASSWORD}\n` };
  await fetchUnchecked(`https://${AGENT_ADDRESS}:${HTTP_PORT}/node/${mac}/logs`, post, key);
  expect(await logs).toBe('db: [secret]\n');
  box.listen();

  expect(await at('logs agent')).toContain('"msg":"boot step"');
  expect((await server.api.get('pxequestions', '-n', SITE)).items).toEqual([]);
});

test('events and history come from the site, also for a user who may not write to a PXE', async () => {
  const { api } = server;
  expect(await at('history workers')).toMatch(/^1 .* site +created\n2 .* site +spec\.install\.shareLogs$/m);
  expect(await at('history workers --revision 2')).toContain('shareLogs: true');

  await api.kubectl(['apply', '-f', 'manifests/rbac/hub-run.yaml']);
  await api.kubectl([
    'create',
    'clusterrolebinding',
    'reader',
    '--clusterrole=pxelet-viewer',
    '--user=carol',
  ]);
  users.carol = await api.kubeconfigFor('carol');
  const kubeconfig = await api.kubeconfigForServiceAccount('kube-system', 'pxelet-hub');
  const controller = local.start([...PXELET, 'hub', 'run', '--kubeconfig', kubeconfig]);
  await controller.waitFor('connected');
  expect(await at('events node-1', 'carol')).toMatch(/installing +began to write \/dev\/sda[^]* ready /);
  await controller.stop();
});

test('get operations says who asked for each wipe, also after the store is lost', async () => {
  await at('reinstall node-1');
  await untilHub('PXEOperationLog', 'node-1', /alice/);
  await box.boot();
  await untilHub('PXEOperationLog', 'node-1', /("outcome":"Done".*){2}/);
  await at('reinstall node-1', 'bob');
  await untilHub('PXEOperationLog', 'node-1', /bob/);
  await agent.stop();
  for (const name of ['pxelet.db', 'pxelet.db-wal', 'pxelet.db-shm'])
    rmSync(join(agent.stateDir, name), { force: true });
  const done = [
    /^node-1 +Install \(NewEntry\) +site .*\/dev\/sda \(93.1 GiB, blank\) +Done$/m,
    /^node-1 +Install \(Reinstall\) +alice \(hub\) .*\/dev\/sda \(93.1 GiB, the install of node-1.* Done$/m,
  ];
  const withoutSite = await at('get operations');
  for (const line of done) expect(withoutSite).toMatch(line);

  await agent.start();
  // A new store cannot know that nobody has cancelled it since.
  await untilHub('PXEMachine', 'node-1', /"id":"inherited"/);
  await at('confirm node-1', 'bob');
  await eventually(async () => (await box.boot(), expect(box.wipes).toHaveLength(3)));
  await untilHub('PXEOperationLog', 'node-1', /("outcome":"Done".*){3}/);
  for (const text of [await at('get operations node-1'), await agent.cli(['get', 'operations'])]) {
    for (const line of [...done, /Install \(Reinstall\) +bob \(hub\) .* Done$/m]) expect(text).toMatch(line);
    expect(text.trimEnd().split('\n')).toHaveLength(4);
  }
});

test('a site that is away says so at once, and retires a machine when it returns', async () => {
  await agent.stop();
  // The API server dates a Lease by its last write.
  await server.admin.delete(leaseRef(SITE), { uid: (await server.admin.get(leaseRef(SITE)))!.metadata.uid! });
  for (const line of ['logs node-1', 'history workers'])
    expect(await as('alice', line)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('it is not connected to the hub'),
    });
  expect(await as('alice', 'events')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('node-1'),
    stderr: expect.stringContaining(
      'it is not connected to the hub. These are the steps that it last reported',
    ),
  });
  expect(await at('status')).toMatch(/^The agent does not answer/);

  await at('retire node-1 --erase');
  await at('retire node-1 --cancel');
  expect(await at('retire node-1', 'bob')).toContain('node-1 is retired, and its disks stay as they are');
  await agent.start();
  await untilHub('PXEOperationLog', 'node-1', /it was retired/);
  const operations = await at('get operations');
  expect(operations).toMatch(/^node-1 +Retire +bob \(hub\) .* Done: it was retired/m);
  expect(operations).not.toContain('Erase');
});

test('a revoked site adopts no further box, and the hub keeps its operations', async () => {
  await local.run([...PXELET, 'hub', 'revoke', SITE, '--kubeconfig', users.alice]);
  await agent.restart();
  await eventually(async () =>
    expect(await agent.cli(['status'])).toContain('the hub has revoked this site'),
  );
  expect((await agent.tryCli(['adopt', macOf(2)])).stderr).toContain('adopts no further box');
  expect(await at('get operations')).toContain('alice (hub)');
});
