/** The present build opens what commit 286d709 left in mid-work, finds all of it, and goes on from there. */
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { connect, type KubeClient } from '../../../agent/kube/client.ts';
import { type Agent, startAgent } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, type Lan } from '../../lab/lan.ts';
import { enter } from '../../lab/network.ts';
import { disk } from '../../site/installer/box.ts';
import { NODE, registerNode, type ScriptedNode, scriptedNode } from '../scripted-node.ts';
import { createSiteAgent, putStore, readBoxes, readFixture, SEEN, SERVER_SECRET } from './format-12-site.ts';
import { byName, expectAll, pathOf, putClusterBack, schemaOf } from './releases.ts';

/** Boxes of which no install was asked. */
const SPARED = [
  ...['server', 'installed', 'restarting', 'renamed', 'replaced'],
  ...['replaced-old', 'replacing-old', 'unknown'],
];

/** What a person does about a machine. */
type Action = (name: string) => Promise<unknown>;

let lan: Lan;
let server: ApiServer;
let api: KubeClient;
let agent: Agent;
let boxes: Record<string, ScriptedNode>;
let isClusterUp: boolean;

beforeAll(async () => {
  lan = await createLan();
  enter(lan.switch);
  server = await startApiServer({ host: lan.site, address: AGENT_ADDRESS });
  await server.kubectl(['create', 'namespace', 'pxelet']);
  await server.kubectl(['create', '-f', pathOf('../../../manifests/crds')]);
  const done = new AbortController();
  defer(() => done.abort());
  api = await connect(server.kubeconfig, done.signal);
});

/** Gives each `describe` the boxes as they were at the kill, and an agent whose cluster is down. */
function startsFrom(prepare: () => Promise<unknown>): void {
  beforeAll(async () => {
    isClusterUp = false;
    boxes = {};
    for (const [name, hardware] of Object.entries(readBoxes())) {
      const hasNode = () => isClusterUp && name !== 'unknown' && !name.endsWith('-old');
      const up = async (isNew: boolean) => hasNode() && registerNode(api, boxes[name], isNew);
      boxes[name] = scriptedNode(hardware, { up });
    }
    agent = await createSiteAgent(lan);
    await prepare();
    await agent.start();
  });
  afterAll(async () => {
    await Promise.all([agent.stop(), ...Object.values(boxes).map((box) => box.switchOff())]);
    await server.kubectl(['delete', 'nodes', '--all']);
  });
}

const json = async (...args: string[]) => JSON.parse(await agent.cli([...args, '-o', 'json']));
const statusOf = async (name: string) => (await json('get', 'machine', name)).status;
const isCordoned = async (name: string) => (await server.get('node', name)).spec.unschedulable === true;
const endPod = (name: string) => server.kubectl(['delete', 'pod', name, '--force']);

/** The boxes that have been wiped, or restarted by their unit, and how often. */
const tally = (count: (box: ScriptedNode) => number) =>
  Object.fromEntries(
    Object.entries(boxes).flatMap(([name, box]) => (count(box) ? [[name, count(box)]] : [])),
  );
const wipes = () => tally((box) => box.wipes.length);
const restarts = () => tally((box) => box.restarts);

async function expectNoWipe(...names: string[]): Promise<void> {
  const before = wipes();
  for (const name of names) await boxes[name].boot();
  expect(wipes()).toEqual(before);
}

const untilBack = (name: string) =>
  eventually(async () => {
    const { phase, restart } = await statusOf(name);
    expect({ name, phase, restart }).toEqual({ name, phase: 'Ready' });
  });

/** A request that may have ended since goes ahead only when the installer has found the disks blank. */
const LOOKED_AT = { armed: false, boot: 'inspect' };

async function expectOneInstall(name: string, before: object = { armed: true }): Promise<void> {
  await eventually(async () => expect(await statusOf(name)).toMatchObject(before));
  await boxes[name].boot();
  expect(boxes[name].wipes).toEqual(['sda']);
  await untilBack(name);
  await expectNoWipe(name);
}

async function expectInstallByUnit(name: string): Promise<void> {
  await eventually(() => expect(boxes[name].wipes).toEqual(['sda']));
  await untilBack(name);
  expect([boxes[name].restarts, await isCordoned(name)]).toEqual([1, false]);
}

async function meetCluster(): Promise<void> {
  await agent.stop();
  await putClusterBack(lan, server, readFixture('cluster.json.gz'));
  agent.configure({ cluster: { kubeconfig: server.kubeconfig } });
  await agent.start();
  isClusterUp = true;
  await eventually(async () => (await agent.admin('/metrics')).includes('pxelet_peer_up{peer="cluster"} 1'));
}

const recordOf = ({ spec: { pxe, macs }, status: { install } }) => ({
  pxe,
  macs,
  ...(install && { install }),
});

function findsEverything(): void {
  test('has the PXEs, and their history', async () => {
    const kept = ({ metadata, spec }) => ({ metadata, spec });
    expect(byName(await agent.get('pxes'), kept)).toMatchObject(byName(SEEN.get.pxes, kept));
    for (const [name, revisions] of Object.entries(SEEN.history))
      expect((await json('history', name)).items, name).toMatchObject(revisions as object);
  });

  test('has the machines, with their phases, hardware and install records', () =>
    eventually(async () => {
      const kept = (item) => ({
        ...recordOf(item),
        phase: item.status.phase,
        hardware: item.status.hardware,
      });
      expect(byName(await agent.get('machines'), kept)).toMatchObject(byName(SEEN.get.machines, kept));
    }));

  test.each(['leases', 'conflicts', 'discovered'])('has the %s', async (kind) =>
    expect(await agent.get(kind)).toMatchObject(SEEN.get[kind]),
  );

  test('has the inventory', async () => expectAll(await agent.get('inventory'), SEEN.get.inventory));

  test('has the timeline', async () => {
    const lines = (await agent.cli(['events', '-o', 'json'])).trim().split('\n');
    expectAll(
      lines.map((line) => JSON.parse(line)),
      SEEN.events,
    );
  });

  test('has the halt', async () =>
    expect((await statusOf('halted')).halted).toContain('not drained within 5s'));

  // Format 12 knew nothing of volumes, so any node may hold one.
  test('wipes no node while its cluster is down', () =>
    expectNoWipe(...SPARED, 'till-held', 'pending', 'upgrading', 'draining', 'halted'));
}

function finishesTheHalfWrittenDisk(): void {
  test('finishes the install that was half written, on the disk that it began on', async () => {
    // After a restore the image is unpacked again, and until then the box would be sent to its disk.
    await eventually(async () =>
      expect((await json('get', 'pxe', 'workers')).status.image.cached).toBeDefined(),
    );
    const box = boxes['half-written'];
    Object.assign(box.disks, { sdb: box.disks.sda, sda: disk({ serial: 'ADDED' }) });
    await box.boot();
    expect(box.wipes).toEqual(['sdb']);
    await untilBack('half-written');
    await expectNoWipe('half-written');
  });
}

/** `allow` is what a person must do before a request that the release left goes ahead. */
function carriesOutEachInstallOnce(allow: Action, ofBlankBox?: object): void {
  test('carries out the upgrade, once, with the new image', async () => {
    await allow('upgrading');
    await expectOneInstall('upgrading');
    const { spec, status } = await json('get', 'machine', 'upgrading');
    expect(status.install.image).toBe(spec.image);
  });

  test('installs the replacement, once, and never the box that it replaces', async () => {
    await expectOneInstall('replacing', ofBlankBox);
    await expectNoWipe('replacing-old');
  });

  test('goes on with the drain, and then restarts the node into its install through its old unit', async () => {
    boxes.draining.listen();
    await allow('draining');
    await eventually(async () =>
      expect((await statusOf('draining')).restart).toMatchObject({ step: 'drain' }),
    );
    await eventually(() => isCordoned('draining'));
    expect(boxes.draining.restarts).toBe(0);
    await expectNoWipe('draining');
    await endPod('draining');
    await expectInstallByUnit('draining');
  });
}

function reinstallsOnTheOldStamp(): void {
  test('reinstalls a node on the disk with its old stamp, and not on a blank one beside it', async () => {
    Object.assign(boxes.installed.disks, { nvme0n1: disk({ serial: 'ADDED' }) });
    await agent.cli(['reinstall', 'installed']);
    await expectOneInstall('installed');
  });
}

function restartsThroughTheOldUnit(): void {
  test('restarts a node through its old unit', async () => {
    boxes.installed.listen();
    await agent.cli(['restart', 'installed']);
    await eventually(() => boxes.installed.restarts === 1);
    await untilBack('installed');
    expect(boxes.installed.wipes).toEqual([]);
  });
}

function keepsTheHaltAndTheConflict(askAgain: Action, allow: Action): void {
  test('keeps the halt until someone asks again', async () => {
    boxes.halted.listen();
    await endPod('halted');
    expect((await statusOf('halted')).halted).toContain('not drained');
    await expectNoWipe('halted');
    await askAgain('halted');
    await expectInstallByUnit('halted');
  });

  test('holds a reinstall back until its conflict is resolved', async () => {
    await expectNoWipe('till-held');
    await agent.cli(['resolve', 'tills', '--take', 'cluster']);
    expect((await json('get', 'pxe', 'tills')).spec.vars).toEqual({ edition: 'cluster' });
    await allow('till-held');
    await expectOneInstall('till-held');
  });
}

const once = (...names: string[]) => Object.fromEntries(names.map((name) => [name, 1]));

function endsSettled(wiped: string[], restarted: string[]): void {
  test('repeats nothing after SIGKILL', async () => {
    await agent.restart('SIGKILL');
    await expectNoWipe(...Object.keys(boxes).filter((name) => [...SPARED, ...wiped].includes(name)));
    for (const name of [...wiped, ...restarted]) await untilBack(name);
    expect([wipes(), restarts()]).toEqual([once(...wiped), once(...restarted)]);
    for (const name of ['server', 'old-name', 'replaced'])
      expect(await api.get({ ...NODE, name }), name).toBeDefined();
  });
}

const ASKED = ['half-written', 'pending', 'upgrading', 'replacing', 'draining', 'halted', 'till-held'];
const nothing = async () => {};

/** A wipe that only a backup or a peer asks for may have been cancelled since. */
async function confirm(name: string): Promise<void> {
  await eventually(async () => expect((await statusOf(name)).waiting).toContain(`pxelet confirm ${name}`));
  await expectNoWipe(name);
  await agent.cli(['confirm', name]);
}

describe('a store of format 12 that SIGKILL left', () => {
  startsFrom(() => putStore(agent));

  test('is not set aside, and ends with the schema of a new store', async () => {
    expect(readdirSync(agent.stateDir).join()).not.toContain('damaged');
    const fresh = await startAgent();
    expect(await schemaOf(agent)).toEqual(await schemaOf(fresh));
    await fresh.stop();
  });

  findsEverything();

  test('carries out the restart once its cluster is back', async () => {
    boxes.restarting.listen();
    await meetCluster();
    await eventually(() => boxes.restarting.restarts === 1);
    await untilBack('restarting');
  });

  finishesTheHalfWrittenDisk();
  test('carries out the reinstall, once', () => expectOneInstall('pending'));
  carriesOutEachInstallOnce(nothing);
  keepsTheHaltAndTheConflict((name) => agent.cli(['restart', name]), nothing);
  restartsThroughTheOldUnit();
  reinstallsOnTheOldStamp();
  endsSettled([...ASKED, 'installed'], ['restarting', 'draining', 'halted', 'installed']);
});

describe('a backup of format 12, restored to an empty disk', () => {
  startsFrom(async () => {
    const file = join(tempDir('backup'), 'backup.db');
    writeFileSync(file, gunzipSync(readFixture('backup.db.gz')));
    await agent.cli(['restore', file]);
  });

  findsEverything();

  test('finds its cluster again', async () => {
    await meetCluster();
    await untilBack('renamed');
  });

  finishesTheHalfWrittenDisk();

  test('carries out the reinstall that only the backup has, once', async () => {
    await confirm('pending');
    await expectOneInstall('pending');
  });

  carriesOutEachInstallOnce(confirm, LOOKED_AT);
  keepsTheHaltAndTheConflict((name) => confirm(name).then(() => agent.cli(['restart', name])), confirm);
  restartsThroughTheOldUnit();
  endsSettled(ASKED, ['draining', 'halted', 'installed']);
});

describe('a lost store, with a cluster that format 12 wrote', () => {
  startsFrom(nothing);

  test('refills from the PXEs and PXEMachines', async () => {
    await agent.apply(SERVER_SECRET);
    await meetCluster();
    await eventually(async () =>
      expect(byName(await agent.get('machines'), recordOf)).toMatchObject(
        byName(SEEN.get.machines, recordOf),
      ),
    );
  });

  test('wipes no box unasked', () => expectNoWipe(...SPARED, 'pending'));

  test('carries out the upgrade, once, when it is confirmed', async () => {
    await confirm('upgrading');
    await expectOneInstall('upgrading');
  });

  test('installs the replacement, whose disk is blank, once', () => expectOneInstall('replacing', LOOKED_AT));

  reinstallsOnTheOldStamp();
  endsSettled(['upgrading', 'replacing', 'installed'], []);
});
