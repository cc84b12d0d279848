/** The built agent and a stand-in for a node. An agent that dies is started again, as systemd would. */
import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test, type TestContext } from 'vitest';
import { machineReport } from '../../../agent/hub/reports.ts';
import { loginSecret } from '../../lab/bmc.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { sleepingPod } from '../../lab/nodes.ts';
import { ALL_ROLES } from '../../lab/rbac.ts';
import { startRedfish } from '../../lab/redfish.ts';
import { type Cluster, createSite, machine, pxe, startCluster } from './cluster-agent.ts';

const PRELOAD = new URL('../faults/die-at-step.js', import.meta.url);

let cluster: Cluster;
beforeAll(async () => void (cluster = await startCluster()));

/** One installed machine, whose Ready Node runs a pod. */
async function startSite(name: string, { onTestFinished }: TestContext, die?: 'before' | 'after') {
  let isOver = false;
  const site = await createSite(cluster, name, { roles: ALL_ROLES });
  const { agent } = site;
  const deathsFile = join(tempDir('deaths'), 'deaths');
  const find = (what: string) => site.list(what).then((all) => all.find((one) => one.metadata.name === name));

  async function supervise() {
    const env = { NODE_OPTIONS: `--import ${PRELOAD}`, DIE: die, DEATHS: deathsFile };
    while (!isOver) await agent.launch([], env).exited;
  }

  async function passMinutes(isEnough: () => boolean) {
    await eventually(async () => {
      const run = agent.process();
      await site.link('connected');
      run.signal('SIGUSR2');
      return isEnough();
    });
  }

  const report = (status: string, nodeInfo = {}) =>
    site.patch(`node/${name}/status`, { status: { conditions: [{ type: 'Ready', status }], nodeInfo } });

  /** What the machine went through. */
  const seen: string[] = [];
  const hooks = { onOff() {}, onInstall() {} };
  let [on, work] = [false, Promise.resolve()];

  async function goDown() {
    const [node, pod] = [await find('node'), await find('pod')];
    seen.push(node.spec.unschedulable && !pod ? 'off, drained' : 'off');
    await report('False');
  }

  async function boot() {
    seen.push('on');
    if (await find('node')) {
      // Firmware takes minutes, in which the agent must not ask again.
      const asked = bmc.requests.length;
      await passMinutes(() => bmc.requests.length >= asked + 3);
    }
    // A boot that the agent's death cuts short starts over, as firmware does.
    const { kernel, image } = await eventually(async () => {
      const url = /^kernel (\S+)/m.exec(await site.script(1))?.[1];
      return { kernel: url, image: url && (await site.curl(url)) };
    });
    if (kernel) {
      seen.push(`wiped for ${image}`);
      hooks.onInstall();
      await eventually(() => site.curl('-d', '', kernel.replace(/boot\/\w+\/kernel$/, 'done')));
      await eventually(async () => !(await find('node')));
      await site.create({ apiVersion: 'v1', kind: 'Node', metadata: { name } });
    }
    await report('True', { bootID: randomUUID() });
  }

  function turn(to: boolean) {
    if (!(on = to)) hooks.onOff();
    work = work.then(to ? boot : goDown);
  }
  const bmc = await startRedfish({ isOn: () => on, turn }, site.network);

  for (const kernel of ['old', 'new']) writeFileSync(join(agent.assetDir, kernel), kernel);
  const apply = (kernel: string, upgrade = 0, restart = 0) =>
    site.apply(
      pxe({
        boot: { kernel: { path: kernel } },
        upgrade,
        k3s: { server: cluster.url },
        install: { restart: true, joinTimeout: '24h', drain: { force: true } },
        machines: [machine(1, { name, power: bmc.power, restart })],
      }),
    );

  async function settled(boots: number) {
    await eventually(() => expect(seen.filter((event) => event === 'on')).toHaveLength(boots));
    await work;
    await eventually(async () => {
      const { phase, armed, restart, halted } = (await site.get(`pxemachine/${name}`)).status;
      expect({ phase, armed, restart, halted }).toEqual({ phase: 'Ready', armed: false });
    });
    expect([(await find('node')).spec.unschedulable, on]).toEqual([undefined, true]);
  }

  void supervise();
  onTestFinished(async () => {
    isOver = true;
    await agent.kill();
  });
  await site.link('connected');
  await site.create({ ...loginSecret(), metadata: { name: 'bmc', namespace: name } });
  await apply('old');
  await settled(1);
  await site.create({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default' } });
  const { spec, ...pod } = sleepingPod(name, name);
  await site.create({ ...pod, metadata: { name }, spec: { ...spec, terminationGracePeriodSeconds: 0 } });
  if (die) writeFileSync(deathsFile, '');

  return Object.assign(hooks, {
    ...site,
    bmc,
    seen,
    passMinutes,
    settled,
    upgrade: () => apply('new', 1),
    restart: () => apply('old', 0, 1),
    deaths: () => readFileSync(deathsFile, 'utf8').trim(),
  });
}

const FIRST_INSTALL = ['on', 'wiped for old'];
const KINDS = {
  upgrade: {
    steps: 'drain drained sent taken install join done',
    seen: ['off, drained', 'on', 'wiped for new'],
  },
  restart: { steps: 'drain drained sent taken uncordon done', seen: ['off, drained', 'on'] },
};

test.concurrent.for([
  ['before', 'upgrade'],
  ['after', 'upgrade'],
  ['before', 'restart'],
  ['after', 'restart'],
] as const)('the agent is killed %s each step of one %s', async ([when, kind], context) => {
  const site = await startSite(`${when}-${kind}`, context, when);
  await site[kind]();
  for (const step of KINDS[kind].steps.split(' ')) {
    // It has stored that it asks the BMC, and has died before asking. It must first see that the Node stays up.
    const wait = when === 'after' && step === 'taken' ? site.passMinutes : eventually;
    await wait(() => site.deaths().split(' ').includes(step));
  }
  await site.settled(2);
  expect(site.deaths()).toBe(KINDS[kind].steps);
  expect(site.seen).toEqual([...FIRST_INSTALL, ...KINDS[kind].seen]);
});

test.concurrent(
  'it is killed during the drain, between "off" and "on", and during the install',
  async (context) => {
    const site = await startSite('amid', context);
    const kill = () => void site.agent.kill();
    Object.assign(site, { onOff: kill, onInstall: kill });
    site.bmc.resetTypes = ['On', 'ForceOff'];
    await site.patch('pod/amid', { metadata: { finalizers: ['lab.test/stopping'] } });
    await site.upgrade();
    await eventually(async () =>
      expect((await site.get('pod/amid')).metadata).toHaveProperty('deletionTimestamp'),
    );
    await site.agent.kill();
    await site.patch('pod/amid', { metadata: { finalizers: null } });
    await site.settled(2);
    expect(site.seen).toEqual([...FIRST_INSTALL, ...KINDS.upgrade.seen]);
  },
);

test.concurrent('a machine whose Node is deleted is unhealthy in every view', async (context) => {
  const site = await startSite('gone', context);
  const { cli, admin } = site.agent;
  await site.delete('node/gone');
  await site.kubectl(['wait', 'pxemachine/gone', '--for=condition=Healthy=false', '--timeout=100s']);
  expect(await cli(['get', 'machines'])).toContain('its Node is gone');
  expect(await cli(['status'])).toContain('1 unhealthy');
  await eventually(async () => expect(await admin('/')).toContain('its Node is gone'));
  await eventually(async () => expect(await admin('/metrics')).toMatch(/^pxelet_machines_unhealthy 1$/m));
  await eventually(async () => (await site.list('event')).some(({ reason }) => reason === 'Unhealthy'));
  // What the hub makes of the same object.
  expect(machineReport(await site.get('pxemachine/gone')).failure).toBe(
    'gone is unhealthy: its Node is gone',
  );
});
