/**
 * The built agent and three k3s servers, each with a real etcd member and API server. The tests run in order on one
 * site. The PXE's `k3s.server` names server-1, and the agent's kubeconfig names server-2.
 */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { agentGroup } from '../../agent/api/rbac.ts';
import { type Agent, startAgent } from '../lab/agent.ts';
import { pxeNamed, secretNamed } from '../lab/objects.ts';
import { smallImage } from '../lab/small-image.ts';
import { eventually } from '../lab/eventually.ts';
import { apiUrl, createK3sServers, type K3sServer, type K3sServers } from '../lab/k3s-servers.ts';
import { createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { enter } from '../lab/network.ts';
import { agentUser, ALL_ROLES, grantRoles } from '../lab/rbac.ts';
import { standInInstaller } from '../site/installer/box.ts';
import { HTTP_PORT, NODE, type ScriptedNode, scriptedNode } from './scripted-node.ts';

const NAMES = ['server-1', 'server-2', 'server-3'];
const ADDRESSES = ['192.0.2.11', '192.0.2.12', '192.0.2.13'];
/** Three installs in a row, on a busy machine. */
const UPGRADE_MS = 400_000;

let k3s: K3sServers;
let agent: Agent;
const boxes: Record<string, ScriptedNode> = {};
/** What happened to the boxes since the test began, with what the cluster then had of each. */
let story: string[] = [];

const serverOf = (name: string): K3sServer => k3s.servers[NAMES.indexOf(name)];
const nodeOf = (name: string) => k3s.ask((api) => api.get({ ...NODE, name }));
const json = async (...args: string[]) => JSON.parse(await agent.cli([...args, '-o', 'json']));
const statusOf = async (name: string) => (await json('get', 'machine', name)).status;

async function tell(name: string, event: string): Promise<void> {
  if (k3s.founders.length === 0) return;
  const left = [(await k3s.voters()).includes(name) && 'member', (await nodeOf(name)) && 'Node'].filter(
    Boolean,
  );
  story.push(`${name} ${event}${left.length ? ` with its ${left.join(' and ')}` : ''}`);
}

/** The story of one of three servers that the agent restarts. It leaves etcd while it waits in the installer. */
const reinstallOf = (name: string) => [
  `${name} goes down with its member and Node`,
  `${name} is wiped`,
  `${name} is up with its member and Node`,
];

function plugIn(name: string, mac: string): ScriptedNode {
  const server = serverOf(name);
  const box = scriptedNode(
    { mac },
    {
      down: () => tell(name, 'goes down').then(server.stop),
      wiping: () => tell(name, 'is wiped').then(server.wipe),
      async up() {
        await server.start(box.k3sConfig(), { bootID: box.bootId, systemUUID: box.uuid });
        await tell(name, 'is up');
      },
    },
  );
  return (boxes[name] = box);
}

async function cutPower(name: string): Promise<void> {
  await boxes[name].switchOff();
  await serverOf(name).stop();
}

async function edit(change: (spec) => unknown): Promise<void> {
  const { apiVersion, kind, spec } = await json('get', 'pxe', 'servers');
  change(spec);
  await agent.apply({ apiVersion, kind, metadata: { name: 'servers' }, spec });
  await agent.serving();
}

async function upgradeTo(image: string): Promise<void> {
  await smallImage(join(agent.assetDir, image));
  await edit((spec) => (spec.image.source.path = image));
  await agent.cli(['upgrade', 'servers']);
}

/** Each is a voter whose Node takes pods, and the agent has finished with it. */
const untilBack = (names: string[]) =>
  eventually(async () => {
    expect(await k3s.voters()).toEqual(expect.arrayContaining(names));
    for (const name of names) {
      const { phase, restart, conditions } = await statusOf(name);
      expect({ name, phase, restart }).toEqual({ name, phase: 'Ready' });
      expect(conditions).toContainEqual(expect.objectContaining({ type: 'Healthy', status: 'True' }));
      expect((await nodeOf(name))?.spec).not.toHaveProperty('unschedulable');
    }
  });

const untilNotReady = (name: string) =>
  eventually(async () =>
    expect((await statusOf(name)).conditions).toContainEqual(
      expect.objectContaining({ reason: 'NodeNotReady' }),
    ),
  );

const untilTold = (lines: number) =>
  eventually(() => expect(story.length, story.join('\n')).toBeGreaterThanOrEqual(lines), UPGRADE_MS);

beforeAll(async () => {
  const lan = await createLan();
  enter(lan.switch);
  k3s = await createK3sServers(lan, ADDRESSES);
  const kubeconfig = await serverOf('server-2').kubeconfigFor(agentUser(), [agentGroup('pxelet')]);
  agent = await startAgent({
    host: lan.site,
    config: {
      networks: [SERVER_NETWORK],
      http: { port: HTTP_PORT },
      installerDir: standInInstaller(),
      cluster: { kubeconfig },
    },
  });
  await smallImage(join(agent.assetDir, 'first.img'));
  writeFileSync(join(agent.assetDir, 'k3s'), 'k3s');
  const machines = NAMES.map((name, index) => ({
    name,
    macs: [plugIn(name, `52:54:00:00:03:0${index + 1}`).mac],
    address: ADDRESSES[index],
    role: 'server',
    ...(index === 0 && { k3s: { 'cluster-init': true } }),
  }));
  await agent.apply(
    secretNamed('k3s-server', { token: 'made-up' }),
    pxeNamed('servers', {
      image: { source: { path: 'first.img' } },
      k3s: { server: apiUrl(ADDRESSES[0]), serverTokenSecret: 'k3s-server', binary: { path: 'k3s' } },
      // So that only the rule for servers keeps them apart.
      install: { maxUnavailable: 3 },
      machines,
    }),
  );
  await agent.serving();
  await boxes['server-1'].boot();
  await grantRoles(serverOf('server-1'), 'pxelet', ALL_ROLES);
  await Promise.all([boxes['server-2'].boot(), boxes['server-3'].boot()]);
  await untilBack(NAMES);
  story = [];
});

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail')
    console.log(await agent.cli(['get', 'machines']), await agent.cli(['events']));
  story = [];
  expect([k3s.founders, k3s.quorumLosses]).toEqual([['server-1'], []]);
  expect(k3s.servers.map(({ refusals }) => refusals)).toEqual([0, 0, 0]);
});

test('the first server loses its member and Node before its disk is written, and then joins', async () => {
  await agent.cli(['reinstall', 'server-1']);
  await cutPower('server-1');
  await boxes['server-1'].boot();
  expect(story).toEqual(reinstallOf('server-1').slice(1));
  expect(boxes['server-1'].k3sConfig()).not.toHaveProperty('cluster-init');
  await untilBack(NAMES);
});

test("the server that the agent's kubeconfig names is restarted into its install, and rejoins", async () => {
  for (const name of NAMES) boxes[name].listen();
  await edit((spec) => (spec.install.restart = true));
  await agent.cli(['reinstall', 'server-2']);
  await untilTold(3);
  await untilBack(NAMES);
  expect(story).toEqual(reinstallOf('server-2'));
});

test('an upgrade takes the three one at a time', async () => {
  await upgradeTo('second.img');
  await untilTold(9);
  await untilBack(NAMES);
  const order = [0, 3, 6].map((line) => story[line].split(' ')[0]);
  expect(order.toSorted()).toEqual(NAMES);
  expect(story).toEqual(order.flatMap(reinstallOf));
});

test('a dead server is replaced, by an agent that starts while the server of its kubeconfig is dead', async () => {
  await agent.stop();
  await cutPower('server-2');
  await agent.start();
  await untilNotReady('server-2');
  const spare = plugIn('server-2', '52:54:00:00:03:04');
  await agent.cli(['replace', 'server-2', '--mac', spare.mac]);
  await spare.boot();
  spare.listen();
  expect(story).toEqual(reinstallOf('server-2').slice(1));
  await untilBack(NAMES);
});

test('a dead server is retired, and loses its member, its Node and its entry', async () => {
  await cutPower('server-3');
  await untilNotReady('server-3');
  await agent.cli(['retire', 'server-3']);
  await eventually(async () => expect(await agent.get('machines')).toHaveLength(2));
  await eventually(async () => expect(await nodeOf('server-3')).toBeUndefined());
  expect(await k3s.voters()).toEqual(['server-1', 'server-2']);
});

test('with two servers an upgrade is held, and after confirm the member is removed before the box goes down', async () => {
  const isHeld = (name: string) =>
    eventually(async () =>
      expect((await statusOf(name)).waiting).toMatch(/quorum.*2 members.*pxelet confirm/),
    );

  await upgradeTo('third.img');
  for (const name of ['server-1', 'server-2']) await isHeld(name);
  expect([story, await k3s.voters()]).toEqual([[], ['server-1', 'server-2']]);

  await agent.cli(['confirm', 'server-2']);
  await untilTold(3);
  await untilBack(['server-2']);
  await isHeld('server-1');
  expect(story).toEqual(['server-2 goes down', ...reinstallOf('server-2').slice(1)]);
});
