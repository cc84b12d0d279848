/** Three built agents lose power, and return with stores of different ages. The tests run in order on one site. */
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, statfsSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { EPOCH_ANNOTATION } from '../../../agent/api/lease.ts';
import { bindUdp } from '../../../agent/lib/linux/sockets.ts';
import { loadKubeconfig } from '../../../agent/kube/kubeconfig.ts';
import { credentialPath, writeCredential } from '../../../agent/peers/hub/credential-file.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, BRIDGE, createLan } from '../../lab/lan.ts';
import { enter } from '../../lab/network.ts';
import { secretNamed } from '../../lab/objects.ts';
import { issue } from '../../lab/pki.ts';
import { local } from '../../lab/process.ts';
import { agentKubeconfig, ALL_ROLES } from '../../lab/rbac.ts';
import { smallImage } from '../../lab/small-image.ts';
import { boxOf, disk } from '../../site/installer/box.ts';
import { macOf } from '../../site/lone-agent.ts';
import { smallDisk } from '../../site/store/small-disk.ts';
import { HTTP_PORT } from '../scripted-node.ts';
import {
  addHost,
  createMember,
  followingFetch,
  lease,
  type Member,
  printLogs,
  servingNow,
  settled,
} from './agents.ts';

const DISK = '2g';
const NAMES = ['written', 'cancelled'];
const [written, cancelled] = NAMES.map((_, at) =>
  boxOf(
    { address: AGENT_ADDRESS, port: HTTP_PORT, fetch: followingFetch('192.0.2.11') },
    { sda: disk() },
    macOf(at + 1),
  ),
);
const pxeOf = (name: string, spec: object) => ({
  ...{ apiVersion: 'pxelet.dev/v1alpha1', kind: 'PXE', metadata: { name, namespace: 'pxelet' } },
  spec,
});

let k3s: ApiServer;
let kubeconfig: string;
const members: Member[] = [];
/** Each can be downloaded once. */
const files = new Map<string, Buffer>();
let strangers = 0;
const newMac = () => macOf(100 + ++strangers);

function offered(name: string, bytes = Buffer.from(name)) {
  files.set(`/${name}`, bytes);
  return { url: `http://192.0.2.1:8080/${name}`, sha256: createHash('sha256').update(bytes).digest('hex') };
}

async function image(name: string, system = {}) {
  const file = `${tempDir('image')}/disk.img`;
  await smallImage(file, system);
  return { source: offered(name, readFileSync(file)) };
}

const answerTo = (box: typeof written) =>
  eventually(async () => (/^(job|restart)/.exec(await box.next()) ?? [false])[0]);
const untilServing = (member: Member) =>
  eventually(async () => expect(await servingNow()).toEqual([member.address]));
const cutPower = () => Promise.all([...members.map((member) => member.kill()), k3s.kill()]);

/** While one standby is off, an edit comes from k3s, and its image is downloaded. */
async function editWithout(stale: Member, active: Member, name: string) {
  const epoch = async () =>
    (await k3s.get('lease', 'pxelet', '-n', 'pxelet')).metadata.annotations[EPOCH_ANNOTATION];
  const before = await epoch();
  await stale.kill();
  await eventually(async () => (await epoch()) !== before);
  const spec = { image: await image(name, { files: { 'etc/release': name } }), machines: [] };
  await k3s.kubectl(['apply', '-f', '-'], JSON.stringify(pxeOf(name, spec)));
  await eventually(async () => expect(await active.cli(['get', 'pxe', name])).toMatch(/ True/));
}

beforeAll(async () => {
  const lan = await createLan();
  enter(lan.switch);
  k3s = await startApiServer({ address: '192.0.2.1' });
  const server = createServer(({ url = '' }, response) => {
    response.writeHead(files.has(url) ? 200 : 404).end(files.get(url));
    files.delete(url);
  });
  await once(server.listen(8080, '192.0.2.1'), 'listening');
  defer(() => void server.close());
  kubeconfig = await agentKubeconfig(k3s, 'pxelet', ALL_ROLES);
  for (const [at, name] of ['one', 'two', 'three'].entries()) {
    const address = `192.0.2.1${at + 1}`;
    const [host, stateDir] = [await addHost(lan, name, address), await smallDisk(DISK)];
    members.push({ ...(await createMember(name, { host, address }, kubeconfig, { stateDir })), stateDir });
  }
  await members[0].start();
  const machines = NAMES.map((name, at) => ({ name, macs: [macOf(at + 1)] }));
  await members[0].apply(
    pxeOf('nodes', { image: await image('first'), machines, install: { maxUnavailable: 2 } }),
  );
  await members[0].serving();
  for (const member of members.slice(1)) member.launch();
  await settled(members);
  for (const box of [written, cancelled]) await box.install();
});

afterEach(({ task }) => {
  if (task.result?.state === 'fail') printLogs(members);
});

test('a standby outlasts a claim that names no key of the site', async () => {
  const [active, standby, third] = await settled(members);
  const socket = await bindUdp({ interface: BRIDGE, port: 0 });
  await Promise.all([active, third].map((member) => member.kill()));
  const claim = JSON.stringify({ agent: 'x', namespace: 'pxelet', hasLease: true, pin: 'constructor' });
  await eventually(() => {
    socket.send(claim, 8071, standby.address);
    return standby.logs().some((line) => line.active === 'x' && /does not have/.test(String(line.error)));
  }).finally(() => socket.close());
  for (const member of [active, third]) member.launch();
});

test('an active agent whose disk is full hands over, and stands by once it has room', async () => {
  const [full] = await settled(members);
  const resize = (size: unknown) => local.run(['mount', '-o', `remount,size=${size}`, full.stateDir]);
  await eventually(() => {
    const { blocks, bfree, bsize } = statfsSync(full.stateDir);
    return resize((blocks - bfree) * bsize);
  });
  // The store's log has some room of its own, which the first edits may use up.
  const edit = (at: Member) =>
    at.apply(secretNamed('login', { password: randomBytes(100_000).toString('hex') }));
  try {
    const next = await eventually(async () => {
      await Promise.allSettled([edit(full)]);
      return members.find((member) => member !== full && member.isActive()) ?? false;
    });
    await eventually(() => edit(next as Member));
  } finally {
    await resize(DISK);
  }
  expect((await settled(members))[0]).not.toBe(full);
});

test.each([
  ['the active agent first', [[0], [1, 2]]],
  ['all at once', [[0, 1, 2]]],
])('with an install half done and another cancelled, they return %s', async (_, waves) => {
  const agents = await settled(members);
  for (const name of NAMES) await agents[0].cli(['reinstall', name]);
  expect(await answerTo(written)).toBe('job');
  await written.look();
  await agents[0].cli(['reinstall', 'cancelled', '--cancel']);
  const { address } = await lease(newMac());
  await cutPower();
  written.powerCycle();

  for (const wave of waves) {
    for (const at of wave) agents[at].launch();
    await eventually(async () => expect(await servingNow()).toHaveLength(1));
    expect((await lease(newMac(), address)).address).not.toBe(address);
    expect([await answerTo(written), await answerTo(cancelled)]).toEqual(['restart', 'restart']);
  }
  await k3s.start();
  await settled(members);
  expect([await answerTo(written), await answerTo(cancelled)]).toEqual(['restart', 'restart']);
});

test('with k3s down, a store that fell behind returns first, and gives way to a later one', async () => {
  const [active, ...standbys] = await settled(members);
  const [stale, third] = standbys;
  const known = newMac();
  const { address: knownAddress } = await lease(known);
  await editWithout(stale, active, 'later');
  const unseen = await lease(newMac());
  await cutPower();

  await stale.start();
  await stale.apply(pxeOf('nodes', { ...(await stale.get('pxes'))[0].spec, vars: { by: 'stale' } }));
  const { address } = await lease(newMac(), unseen.address);
  expect(address).not.toBe(unseen.address);
  expect((await lease(known)).address).toBe(knownAddress);
  active.launch();
  await untilServing(active);
  await eventually(stale.isInStep);
  expect(await active.cli(['get', 'pxe', 'later'])).toMatch(/ True/);
  expect(await active.cli(['get', 'pxe', 'nodes', '-o', 'yaml'])).toContain('by: stale');
  expect((await lease(newMac(), address)).address).not.toBe(address);

  await active.cli(['retire', 'written', '--no-wait']);
  await stale.kill();
  expect((await active.tryCli(['retire', 'written', '--cancel'])).stderr).toContain(
    'no standby has this edit',
  );
  for (const member of [stale, third]) member.launch();
  await k3s.start();
});

test("a store that fell behind takes the Lease, and gets the image and the hub's certificate from one that returns", async () => {
  const [active, stale, third] = await settled(members);
  await editWithout(stale, active, 'latest');
  const unseen = await lease(newMac());
  await Promise.all([active.kill(), third.kill()]);
  const { key, cert } = await issue(tempDir('pki'), 'site', '/CN=site');
  const [own, theirs] = [stale, active].map(({ stateDir }) => credentialPath(stateDir));
  const pair = { keyPem: readFileSync(key, 'utf8'), certPem: readFileSync(cert, 'utf8') };
  await writeCredential(theirs, await loadKubeconfig(kubeconfig), pair);
  writeFileSync(credentialPath(third.stateDir), 'damaged');

  stale.launch();
  await eventually(async () => expect(await stale.cli(['get', 'pxe', 'latest'])).toMatch(/ False/));
  expect(existsSync(own)).toBe(false);
  expect((await lease(newMac(), unseen.address)).address).not.toBe(unseen.address);
  active.launch();
  await settled([stale, active]);
  third.launch();
  await settled(members);
  await eventually(async () => expect(await stale.cli(['get', 'pxe', 'latest'])).toMatch(/ True/));
  expect(readFileSync(own, 'utf8')).toBe(readFileSync(theirs, 'utf8'));
});

test('two agents and k3s give one field three values while apart, and each is shown until one is chosen', async () => {
  const [first, second, third] = await settled(members);
  const withValue = async (agent: Member, by: string) => {
    const { spec } = (await agent.get('pxes')).find(({ metadata }) => metadata.name === 'nodes');
    return pxeOf('nodes', { ...spec, vars: { by } });
  };
  await Promise.all(members.map((member) => member.kill()));
  await k3s.kubectl([
    'patch',
    'pxe',
    'nodes',
    '-n',
    'pxelet',
    '--type=merge',
    '-p',
    '{"spec":{"vars":{"by":"k3s"}}}',
  ]);
  await k3s.kill();
  await first.start();
  await first.apply(await withValue(first, 'first'));
  await first.kill();
  await second.start();
  await second.apply(await withValue(second, 'second'));
  for (const member of [first, third]) member.launch();
  await eventually(first.isInStep);
  await k3s.start();

  const [active] = await settled(members);
  const values = async () =>
    (await active.get('conflicts')).map(({ siteValue, peerValue }) => [siteValue, peerValue].join());
  await eventually(async () => expect(await values()).toEqual(['"second","k3s"', '"second","first"']));
  for (let round = 0; round < 2; round++) await active.cli(['resolve', 'nodes', '--take', 'cluster']);
  await eventually(async () =>
    expect((await k3s.get('pxe', 'nodes', '-n', 'pxelet')).spec.vars).toEqual({ by: 'first' }),
  );
  expect(await values()).toEqual([]);
});
