/** The present build opens what the first release left, finds all of it, and goes on from there. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type Agent, startAgent } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { createLan, type Lan } from '../../lab/lan.ts';
import { plugInStandIn, type StandIn } from '../../lab/stand-in.ts';
import { createSiteAgent, putStore, readFixture, SEEN, unpack } from './released-site.ts';
import { byName, expectAll, pathOf, putClusterBack, schemaOf } from './releases.ts';

const IMAGE = [readFixture('srv/kernel'), readFixture('srv/initrd')];

let lan: Lan;
let server: ApiServer;
let agent: Agent;
const boxes: Record<string, StandIn> = {};

/** A machine that was running at the kill still has its address. */
async function plugIn([name, mac]: [string, string]): Promise<void> {
  boxes[name] = await plugInStandIn(lan, mac);
  const lease = SEEN.get.leases.find((each) => each.mac === mac);
  if (lease) await boxes[name].host.ip(`address add ${lease.address}/24 dev eth0`);
}

beforeAll(async () => {
  lan = await createLan();
  [server] = await Promise.all([
    startApiServer({ host: lan.site }),
    ...Object.entries<string>(SEEN.macs).map(plugIn),
  ]);
  await server.kubectl(['create', 'namespace', 'pxelet']);
  await server.kubectl(['create', '-f', pathOf('../../../manifests/crds')]);
});

const json = async (...args: string[]) => JSON.parse(await agent.cli([...args, '-o', 'json']));
const statuses = async () => byName(await agent.get('machines'), ({ status }) => status);
const beside = (done: string, path: string) => done.replace(/done$/, path);
const fetchText = async (name: string, url: string) => String(await boxes[name].download(url));

async function expectDisk(...names: string[]): Promise<void> {
  await Promise.all(names.map(async (name) => expect((await boxes[name].boot()).image, name).toEqual([])));
}

async function expectOneInstall(name: string): Promise<void> {
  const { image, done } = await boxes[name].boot();
  expect(image, name).toEqual(IMAGE);
  expect(await fetchText(name, beside(done, 'files/answers'))).toContain(
    `host=${name}\nedition=second\npassword=made-up-password\n`,
  );
  await expectDisk(name);
  await boxes[name].report(done);
  await expectDisk(name);
}

function findsEverything(): void {
  test('has the PXEs, and their history', async () => {
    const kept = ({ metadata, spec, status }) => ({ metadata, spec, image: status.image });
    // The agent is ready before it has planned, and after a restore it must first import each asset.
    await eventually(async () =>
      expect(byName(await agent.get('pxes'), kept)).toMatchObject(byName(SEEN.get.pxes, kept)),
    );
    for (const [name, revisions] of Object.entries(SEEN.history))
      expect((await json('history', name)).items, name).toMatchObject(revisions);
  });

  test('has the machines, with their phases and install records', async () => {
    const kept = ({ spec, status: { phase, install } }) => ({ spec, phase, install });
    expect(byName(await agent.get('machines'), kept)).toMatchObject(byName(SEEN.get.machines, kept));
  });

  test.each(['leases', 'conflicts', 'discovered', 'inventory', 'assets'])('has the %s', (kind) =>
    // An asset's row names its source once the folder has been looked at.
    eventually(async () => expectAll(await agent.get(kind), SEEN.get[kind])),
  );

  test('has the timeline', async () => {
    const lines = (await agent.cli(['events', '-o', 'json'])).trim().split('\n');
    expectAll(
      lines.map((line) => JSON.parse(line)),
      SEEN.events,
    );
  });

  test("renders a running install's file as it began: old vars, Secret and join token", async () =>
    expect(await fetchText('installing', beside(SEEN.done.installing, 'files/answers'))).toBe(SEEN.answers));
}

/** `doubted` are the machines whose install waits for a person. */
function goesOn(...doubted: string[]): void {
  test('sends to its disk each machine that is not owed an installer', () =>
    expectDisk('installed', 'installing', 'reinstalling', 'till-held', 'till-failed'));

  test('boots the diskless machine', async () => expect((await boxes.kiosk.boot()).image).toEqual(IMAGE));

  test('serves running installs at their old URLs, and takes their reports', async () => {
    const { done } = SEEN;
    expect(await fetchText('installing', beside(done.installing, 'assets/mirror/pool/package'))).toBe(
      String(readFixture('srv/mirror/pool/package')),
    );
    for (const name of ['installing', 'reinstalling']) await boxes[name].report(done[name]);
    expect(await statuses()).toMatchObject({
      installing: { phase: 'Installed', install: { reinstall: 0, attempts: 1 } },
      reinstalling: { phase: 'Installed', install: { reinstall: 1, attempts: 1 } },
    });
    await expectDisk('installing', 'reinstalling');
  });

  test('holds back what it cannot be sure of, until that is confirmed', async () => {
    for (const name of doubted) expect((await statuses())[name].waiting).toContain(`pxelet confirm ${name}`);
    await agent.cli(['confirm', ...doubted]);
  });

  test('counts the install of a machine that had fetched only its kernel', async () => {
    expect(await boxes.halfway.download(SEEN.halfwayInitrd)).toEqual(IMAGE[1]);
    await expectDisk('halfway');
    await boxes.halfway.report(SEEN.done.halfway);
  });

  test('gives the pending reinstall its installer, once', () => expectOneInstall('pending'));

  test('installs the new machine, once', () => expectOneInstall('new'));

  test('gives each machine the address that it had', async () => {
    const leases = SEEN.get.leases.map(({ address, mac }) => ({ address, mac }));
    expectAll(await agent.get('leases'), leases);
  });
}

function meetsItsCluster(): void {
  test('merges with its cluster against the old bases, and deletes the old Node', async () => {
    await agent.stop();
    await putClusterBack(lan, server, readFixture('cluster.json.gz'));
    // Without a base, both this edit and the site's raised counters would be conflicts.
    const patch = ['patch', 'pxe', 'live', '-n', 'pxelet', '--type=merge', '-p'];
    await eventually(() => server.kubectl([...patch, '{"spec":{"boot":{"args":["quiet"]}}}']));
    agent.configure({ cluster: { kubeconfig: server.kubeconfig } });
    await agent.start();
    await eventually(async () => {
      const { machines } = (await server.get('pxe', 'workers', '-n', 'pxelet')).spec;
      expect(machines.find(({ name }) => name === 'pending').reinstall).toBe(1);
      expect((await json('get', 'pxe', 'live')).spec.boot.args).toEqual(['quiet']);
      expect(await server.kubectl(['get', 'nodes', '-o', 'name'])).not.toContain('node/reinstalling');
    });
    expect(await agent.get('conflicts')).toMatchObject(SEEN.get.conflicts);
  });
}

function endsSettled(isInDoubt = false): void {
  test('owes no installer after a restart, but the one that the conflict held back', async () => {
    await agent.restart('SIGKILL');
    await expectDisk('installed', 'installing', 'reinstalling', 'pending', 'new', 'halfway', 'till-held');
    expect(await statuses()).toMatchObject({
      pending: { phase: 'Installed', install: { reinstall: 1, attempts: 1 } },
      new: { phase: 'Installed', install: { reinstall: 0, attempts: 1 } },
      halfway: { phase: 'Installed', install: { reinstall: 0, attempts: 1 } },
    });
    await agent.cli(['resolve', 'tills', '--take', 'cluster']);
    expect((await json('get', 'pxe', 'tills')).spec.vars).toEqual({ disk: '/dev/vda' });
    if (isInDoubt) {
      await expectDisk('till-held');
      await agent.cli(['confirm', 'till-held']);
    }
    expect((await boxes['till-held'].boot()).image).toEqual(IMAGE);
    await expectDisk('till-held');
  });
}

describe('a store of format 6 that SIGKILL left', () => {
  beforeAll(async () => {
    agent = await createSiteAgent(lan);
    putStore(agent);
    await agent.start();
  });
  afterAll(() => agent.stop());

  test('is not set aside', () => expect(readdirSync(agent.stateDir).join()).not.toContain('damaged'));

  // An edit to a released migration reaches new stores only, so the two would differ.
  test('ends with the schema of a new store', async () => {
    const fresh = await startAgent({ host: lan.switch });
    expect(await schemaOf(agent)).toEqual(await schemaOf(fresh));
    await fresh.stop();
  });

  findsEverything();
  // Format 6 knew nothing of volumes, and the cluster is down.
  goesOn('pending');
  meetsItsCluster();
  endsSettled();
});

describe('a backup of format 6, restored to an empty disk', () => {
  beforeAll(async () => {
    agent = await createSiteAgent(lan);
    const file = join(tempDir('backup'), 'backup.db');
    unpack('backup.db', file);
    await agent.cli(['restore', file]);
    await agent.start();
  });
  afterAll(() => agent.stop());

  findsEverything();
  test('starts no install before it has heard its cluster', () => expectDisk('pending', 'new'));
  meetsItsCluster();
  goesOn('pending', 'new', 'halfway');
  endsSettled(true);
});
