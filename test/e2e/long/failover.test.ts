/**
 * Three built agents that share one API server, and a hub. The tests run in order on one site.
 * ../failover/servers.test.ts has agents that go down together with their etcd members.
 */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { fileWith, type Hub, startHub } from '../../hub/fleet.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, BRIDGE, createLan, type Lan } from '../../lab/lan.ts';
import { connect, cut, enter } from '../../lab/network.ts';
import { pxeNamed, secretNamed } from '../../lab/objects.ts';
import { agentKubeconfig, ALL_ROLES } from '../../lab/rbac.ts';
import { FOR_SLOTS, smallImage } from '../../lab/small-image.ts';
import { boxOf, disk } from '../../site/installer/box.ts';
import { nodeOf } from '../../site/installer/node.ts';
import { macOf, SSH_KEY } from '../../site/lone-agent.ts';
import {
  addHost,
  broadcast,
  createMember,
  followingFetch,
  lease,
  type Member,
  printLogs,
  servingNow,
  settled,
} from '../failover/agents.ts';
import { HTTP_PORT } from '../scripted-node.ts';

const INSTALLS = ['asked', 'has-job', 'written', 'cancelled'];
const UPGRADES = ['wanted', 'staged', 'told', 'on-trial'];
const NAMES = [...INSTALLS, ...UPGRADES, 'blank'];

let [lan, k3s, hub] = [] as unknown as [Lan, ApiServer, Hub];
let members: Member[];
let source: { url: string; sha256: string };
let downloads = 0;

/** Each is the only machine of a PXE of its name, so that all can be at a step at once. */
const boxes = Object.fromEntries(
  NAMES.map((name, at) => {
    const reach = { address: AGENT_ADDRESS, port: HTTP_PORT, efi: true, fetch: followingFetch() };
    const installer = boxOf(reach, { sda: disk() }, macOf(at + 1));
    const box = {
      installer,
      mac: macOf(at + 1),
      /** How often its image has been written. */
      wipes: 0,
      node: undefined as unknown as ReturnType<typeof nodeOf>,
      gets: (answer: RegExp) => eventually(async () => expect(await installer.next()).toMatch(answer)),
      write: async () => void (box.wipes++, await eventually(() => installer.look())),
      /** Follows the agent's answers until it is told to restart from its disk. */
      async finish() {
        await eventually(async () => {
          const answer = await installer.next();
          if (answer.startsWith('job')) await box.write();
          expect(answer).toMatch(/^restart/);
        });
        installer.powerCycle();
        box.node = nodeOf(reach, installer.files);
      },
      isTold: (step: string) => eventually(async () => expect(await box.node.next()).toBe(step)),
    };
    return [name, box];
  }),
);

const pxeOf = (name: string, image: object = {}, spec: object = {}) =>
  pxeNamed(name, { image: { source, ...image }, machines: [{ name, macs: [boxes[name].mac] }], ...spec });
const specOf = async (agent: Member, name: string) =>
  (await agent.get('pxes')).find(({ metadata }) => metadata.name === name);
const leaseAtHub = async () => hub.get('lease', 'pxelet', '-n', 'store');
const others = (gone: Member) => members.filter((member) => member !== gone);

async function serveImage() {
  const file = join(tempDir('www'), 'disk.img');
  await smallImage(file, FOR_SLOTS);
  const bytes = readFileSync(file);
  const server = createServer((request, response) =>
    request.url === '/disk.img' ? (downloads++, response.end(bytes)) : response.writeHead(404).end(),
  );
  await once(server.listen(8080, '192.0.2.1'), 'listening');
  defer(() => void server.close());
  return { url: 'http://192.0.2.1:8080/disk.img', sha256: createHash('sha256').update(bytes).digest('hex') };
}

beforeAll(async () => {
  lan = await createLan();
  enter(lan.switch);
  await lan.switch.ip(`route add 224.0.0.1 dev ${BRIDGE}`);
  [k3s, hub, source] = await Promise.all([
    startApiServer({ address: '192.0.2.1' }),
    startHub(),
    serveImage(),
  ]);
  const kubeconfig = await agentKubeconfig(k3s, 'pxelet', ALL_ROLES);
  const [controller, bootstrap] = [await hub.run(), fileWith(await hub.cli('enroll', 'store'))];
  members = [];
  for (const [at, name] of ['one', 'two', 'three'].entries()) {
    const address = `192.0.2.1${at + 1}`;
    const host = await addHost(lan, name, address);
    await connect(host, { name: 'wan', address: `198.51.100.1${at}/24` }, hub.host, { name, bridge: 'wan' });
    const config = at === 0 ? { hub: { kubeconfig: bootstrap, site: 'store' } } : {};
    members.push(await createMember(name, { host, address }, kubeconfig, config));
  }
  await members[0].start();
  await members[0].apply(...NAMES.map((name) => pxeOf(name)));
  await members[0].serving();
  for (const name of [...INSTALLS, ...UPGRADES]) await boxes[name].finish();
  await eventually(leaseAtHub);
  // With the controller stopped, the standbys cannot get certificates of their own.
  await controller.stop();
  for (const member of members.slice(1)) member.launch();
});

afterEach(({ task }) => {
  if (task.result?.state === 'fail') printLogs(members);
  expect(downloads).toBe(1);
});

test('one agent serves, and a command on a standby reaches it', async () => {
  const [active, standby] = await settled(members);
  expect([active.name, await eventually(async () => (await servingNow())[0] ?? false)]).toEqual([
    'one',
    active.address,
  ]);
  expect(await servingNow()).toEqual([active.address]);
  const { stdout, stderr } = await standby.tryCli(['get', 'machines']);
  expect(stdout).toContain('on-trial');
  expect(stderr).toBe('this agent is a standby of the one on one (192.0.2.11)\n');
  expect(await standby.cli(['doctor', 'dhcp'])).toContain('no other DHCP or PXE server');
  writeFileSync(join(standby.assetDir, 'extra'), 'extra');
  await standby.cli(['assets', 'import', join(standby.assetDir, 'extra')]);
  expect(await active.cli(['get', 'assets'])).toContain('extra');
  await expect(
    lan.switch.run(['curl', '-ksS', '--noproxy', '*', `https://${active.address}:8071/control/backup`]),
  ).rejects.toThrow(/handshake/);
});

const FAULTS: Record<string, (agent: Member) => Promise<() => unknown>> = {
  killed: async (agent) => (await agent.kill(), () => agent.launch()),
  frozen: async (agent) => (agent.process().signal('SIGSTOP'), () => agent.process().signal('SIGCONT')),
  'cut off from k3s': (agent) => cut(agent.host, k3s.port),
};

test.each(Object.keys(FAULTS))(
  'the active agent is %s at each step of an install and an upgrade',
  async (fault) => {
    const [active] = await settled(members);
    const round = Object.keys(FAULTS).indexOf(fault);
    const [wipes, tried] = [
      INSTALLS.map((name) => boxes[name].wipes),
      UPGRADES.map((name) => boxes[name].node.tried.length),
    ];
    const sshKeys = [`${SSH_KEY} ${round}`];
    await active.apply(...UPGRADES.map((name) => pxeOf(name, { sshKeys }, { upgrade: round + 1 })));
    for (const name of UPGRADES.slice(1)) await boxes[name].isTold('stage');
    for (const name of UPGRADES.slice(2)) await boxes[name].isTold('trial');
    boxes['on-trial'].node.restart();
    for (const name of INSTALLS) await active.cli(['reinstall', name]);
    for (const name of ['has-job', 'written']) await boxes[name].gets(/^job/);
    await boxes.written.write();
    const leased = await lease(`02:00:00:00:01:0${round}`);
    await active.cli(['reinstall', 'cancelled', '--cancel']);

    const mend = await FAULTS[fault](active);
    const [next] = await settled(others(active));
    // A frozen agent reads these requests from its socket when it resumes.
    const rival = await lease(`02:00:00:00:02:0${round}`, leased.address);
    const late = broadcast('discover', `02:00:00:00:03:0${round}`, {}, 4000);
    await mend();
    expect((await late).map(({ server }) => server)).toEqual([next.address]);
    expect(rival.address).not.toBe(leased.address);
    expect(await lease(`02:00:00:00:01:0${round}`)).toEqual({ ...leased, server: next.address });

    for (const name of INSTALLS) await boxes[name].finish();
    for (const name of UPGRADES.slice(0, 2)) await boxes[name].isTold('trial');
    for (const name of UPGRADES.slice(0, 3)) boxes[name].node.restart();
    for (const name of UPGRADES) await boxes[name].isTold('commit');
    for (const name of UPGRADES) await boxes[name].node.next();
    expect(INSTALLS.map((name, at) => boxes[name].wipes - wipes[at])).toEqual([1, 1, 1, 0]);
    expect(UPGRADES.map((name, at) => boxes[name].node.tried.length - tried[at])).toEqual([1, 1, 1, 1]);

    // As installer/node.sh looks for its agent.
    const { key } = boxes.wanted.node.settings();
    const found = await lan.switch.run([
      'busybox',
      'tftp',
      '-g',
      '-r',
      `agent/${key}`,
      '-l',
      '-',
      '224.0.0.1',
    ]);
    expect(found).toBe(`${next.address}:${HTTP_PORT}\n`);
    await eventually(async () =>
      expect((await hub.at('store').machine('asked')).status.install.reinstall).toBe(round + 1),
    );
    expect((await settled(members))[0]).toBe(next);
  },
);

test('after a power cut with k3s down, whichever agent returns serves blank disks only, and their edits are merged', async () => {
  const [first, second, third] = await settled(members);
  await Promise.all([...members.map((member) => member.kill()), k3s.kill()]);
  const secret = (value: string) => secretNamed('login', { value });

  await first.start();
  const edited = await first.tryCli(
    ['apply', '-f', '-'],
    JSON.stringify(pxeOf('blank', {}, { vars: { a: 'first', both: 'first' } })),
  );
  expect(edited.stderr).toContain('no standby has this edit');
  await first.apply(secret('only here'));
  writeFileSync(join(first.assetDir, 'kernel'), 'on one host only');
  const spec = { boot: { kernel: { path: 'kernel' } }, machines: [] };
  await first.apply({ ...pxeOf('blank'), metadata: { name: 'added' }, spec });
  await first.cli(['reinstall', 'cancelled']);
  await first.kill();

  await third.start();
  await third.apply(pxeOf('blank', {}, { vars: { b: 'third', both: 'third' } }));
  await third.cli(['reinstall', 'asked']);
  await third.cli(['restart', 'wanted']);
  await boxes.blank.finish();
  const wipes = boxes.asked.wipes;
  await boxes.asked.finish();
  expect([boxes.blank.wipes, boxes.asked.wipes, await eventually(() => boxes.wanted.node.next())]).toEqual([
    1,
    wipes,
    undefined,
  ]);
  await eventually(async () =>
    expect(JSON.stringify(await leaseAtHub())).toContain('k3s has lost its quorum'),
  );
  await third.cli(['confirm', 'asked']);
  await boxes.asked.finish();
  expect(boxes.asked.wipes).toBe(wipes + 1);

  await Promise.all([first.start(), second.start()]);
  expect(await eventually(async () => (await servingNow())[0] ?? false)).toBe(third.address);
  await k3s.start();
  expect((await settled(members))[0]).toBe(third);
  await boxes.wanted.isTold('reboot');
  expect((await specOf(third, 'blank')).spec.vars).toEqual({ a: 'first', b: 'third', both: 'third' });
  await eventually(async () =>
    expect((await k3s.get('pxe', 'blank', '-n', 'pxelet')).status.conflicts).toMatchObject([
      { field: 'spec.vars.both', siteValue: '"third"', peerValue: '"first"' },
    ]),
  );
  expect(await third.cli(['get', 'conflicts'])).toMatch(/vars\.both.*third.*first/);
  expect(await third.cli(['get', 'secrets'])).toContain('login');
  await eventually(async () => expect(await third.cli(['get', 'pxe', 'added'])).toMatch(/added +True/));
  // The reinstall may have been cancelled since, so it waits for `pxelet confirm`.
  expect(await third.cli(['get', 'machines'])).toMatch(/cancelled .*the old store asks/);
});

test('a standby that was away takes over behind a fence, so that a cancelled reinstall does not run', async () => {
  const [active, stale, third] = await settled(members);
  await active.cli(['reinstall', 'written']);
  await Promise.all([stale.kill(), third.kill()]);
  const mend = await cut(active.host, hub.port);
  await active.cli(['reinstall', 'written', '--cancel']);
  await active.kill();

  stale.launch();
  await settled([stale]);
  const wipes = boxes.written.wipes;
  await boxes.written.finish();
  expect(boxes.written.wipes).toBe(wipes);
  await mend();
  for (const member of [active, third]) member.launch();
  await settled(members);
  expect(
    (await stale.get('machines')).find(({ metadata }) => metadata.name === 'written').status.order,
  ).toBeUndefined();
});

test('an agent that is stopped hands over', async () => {
  const [active] = await settled(members);
  await active.stop();
  expect((await k3s.get('lease', 'pxelet', '-n', 'pxelet')).spec?.holderIdentity ?? '').not.toMatch(
    `${active.name}/`,
  );
  await settled(others(active));
});
