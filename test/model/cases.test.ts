/** One short history for each kind of fault that the model has found. The oracle judges these too. */
import { expect, onTestFinished, test } from 'vitest';
import { RULES } from '../../agent/site/operations/gate.ts';
import { foundsCluster } from '../../agent/site/operations/servers.ts';
import { waitsOf } from '../../agent/site/operations/waits.ts';
import { runDaemon } from './effects.ts';
import { FAULTS } from './faults.ts';
import { createWorld, open } from './history.ts';
import { settleCluster } from './k3s.ts';
import {
  apply,
  applyLastFile,
  cancelRetirement,
  change,
  confirm,
  reboot,
  reinstall,
  retire,
  upgrade,
  withPxe,
} from './people.ts';
import { askAgent, serve } from './service.ts';
import { pass } from './time.ts';
import {
  type Box,
  DUMMY_UUID,
  entriesIn,
  HOUR,
  type Image,
  MINUTE,
  newBox,
  newDisk,
  type Setup,
  systemOn,
} from './world.ts';

const PLAIN: Setup = {
  ...{ installer: 'image', slots: false, k3s: 'seen', servers: 0, workers: 1, hub: false, bmcs: 'all' },
  ...{ restart: false, window: false, repair: false, maxUnavailable: 1 },
};

/** A site where nothing happens by chance. It is 08:00, and the window is open. */
function siteWith(setup: Partial<Setup>, rounds = 3) {
  const events: string[] = [];
  const dice = { chance: () => false, between: (least: number) => least, pick: (items) => items[1] };
  const world = createWorld(dice, (_, kind) => events.push(kind), false, { ...PLAIN, ...setup });
  const { agent } = world;
  const entry = (name: string) => entriesIn(agent.pxes).find((one) => one.name === name)!;
  const site = {
    ...{ world, agent, events, entry, boxes: world.boxes },
    run(count = 4) {
      for (let round = 0; round < count; round++) pass(world, MINUTE);
    },
    edit: (name: string, fields?: object) => change(world, entry(name), fields),
    add(name: string, mac: string, more = {}) {
      const [pxe] = agent.pxes;
      const machines = [...pxe.machines, { name, macs: [mac], reinstall: 0, restart: 0, ...more }];
      apply(world, withPxe(world, pxe, { machines }));
    },
    waits: (name: string) =>
      waitsOf(agent.core!.view, agent.seatOf(name)!)
        .map(({ message }) => message)
        .join('; '),
    loseStore() {
      agent.loseStore();
      agent.start();
      for (const peer of agent.peers) agent.sync(peer);
    },
    /** The agent dies once it has committed to a restart, and before it asks the BMC for anything. */
    dieBeforeRestart() {
      const { id } = agent.seatOf('a')!.box;
      const { request } = agent.core!.dispatch(id, { is: 'tick' }) as { request: string };
      agent.core!.probed(id, request, undefined);
      agent.stop();
    },
    installs: (box: Box) => systemOn(box)?.key,
  };
  open(world);
  site.run(rounds);
  events.length = 0;
  return site;
}

test('a box that comes back by another NIC is known, and is not restarted for a first install', () => {
  const site = siteWith({ restart: true });
  site.edit('a');
  site.add('b', site.boxes[0].macs[1]);
  site.run();
  expect(site.events).not.toContain('the agent switches a box');
});

test("a new store knows the site's stamp on a machine that has been renamed", () => {
  const site = siteWith({ k3s: 'none' });
  site.loseStore();
  applyLastFile(site.world);
  site.edit('a', { name: 'b' });
  reboot(site.world, site.boxes[0]);
  site.run();
  expect([site.waits('b'), site.boxes[0].state]).toEqual(['', 'running']);
});

test.each(['image', 'boot'] as const)(
  "under %s, a peer's open first install waits for confirm",
  (installer) => {
    const site = siteWith({ installer, k3s: 'none', hub: true }, 0);
    site.agent.sync('hub');
    site.run();
    site.loseStore();
    if (installer === 'image') site.boxes[0].disks = [newDisk(site.world, 'data')];
    reboot(site.world, site.boxes[0]);
    expect(site.waits('a')).toContain('may have been cancelled or carried out');
  },
);

test('a restart that a restored store learns from a peer waits for confirm', () => {
  const site = siteWith({ hub: true, k3s: 'none' });
  site.agent.backUp();
  site.edit('a', { restart: 1 });
  site.agent.sync('hub');
  site.run();
  site.agent.restore(false);
  site.agent.start();
  site.run();
  expect(site.waits('a')).toContain('may have been done or cancelled since');
});

test('a box whose UUID was that of an installed server names what it would lose', () => {
  const site = siteWith({ installer: 'boot', servers: 1, workers: 0 });
  const other = newBox(site.world);
  site.edit('a', { macs: [other.macs[0]] });
  reboot(site.world, other);
  site.add('b', site.boxes[0].macs[1]);
  reboot(site.world, site.boxes[0]);
  expect(site.waits('b')).toMatch(/has the UUID of a.*only k3s server/);
});

test('a server whose installer never reported still counts as the only k3s server', () => {
  const site = siteWith({ installer: 'boot', k3s: 'unseen', servers: 1, workers: 0 }, 1);
  site.agent.stop();
  site.run(2);
  site.agent.start();
  reinstall(site.world, site.entry('a'));
  expect(site.waits('a')).toContain('only k3s server');
});

test('a server without a known Node counts toward the quorum while k3s is unreachable', () => {
  const site = siteWith({ servers: 1, workers: 0 });
  const box = newBox(site.world);
  site.add('b', box.macs[0], { role: 'server' });
  reboot(site.world, box);
  site.world.cut.cluster = true;
  site.run();
  reinstall(site.world, site.entry('b'));
  expect(site.waits('b')).toContain("etcd's quorum");
});

test("the only server's place is not given to a former worker without confirm", () => {
  const site = siteWith({ k3s: 'unseen', servers: 1 });
  site.edit('b');
  site.edit('a', { macs: [site.boxes[1].macs[0]], reinstall: 1 });
  expect(site.waits('a')).toContain('only k3s server');
});

test('cluster-init creates no second cluster beside a server whose entry was removed', () => {
  const site = siteWith({ k3s: 'unseen', servers: 1, workers: 0 });
  const box = newBox(site.world);
  site.edit('a');
  site.add('b', box.macs[0], { role: 'server', k3s: { 'cluster-init': true } });
  reboot(site.world, box);
  site.run();
  expect(site.events).toContain('a server joins');
});

test('a replaced box that is listed again in time keeps its Node', () => {
  const site = siteWith({});
  const other = newBox(site.world);
  site.world.cut.cluster = true;
  site.run(1);
  site.edit('a', { macs: [other.macs[0]], reinstall: 1 });
  reboot(site.world, other);
  site.edit('a', { macs: [site.boxes[0].macs[0]], reinstall: 0 });
  site.world.cut.cluster = false;
  site.run();
  expect(site.events).not.toContain('a Node is deleted');
});

test('a restart that was begun and not sent waits if the window has closed since', () => {
  const site = siteWith({ k3s: 'none', restart: true, window: true });
  reinstall(site.world, site.entry('a'));
  site.dieBeforeRestart();
  pass(site.world, 8 * HOUR);
  site.agent.start();
  site.run();
  expect(site.waits('a')).toContain('window is closed');
});

test('a Node that comes up after the operation began is drained', () => {
  const site = siteWith({ restart: true }, 2);
  site.edit('a', { restart: 1 });
  site.dieBeforeRestart();
  site.run(1);
  site.agent.start();
  site.run();
  expect(site.events).toContain('the agent switches a box');
});

test('a member that joins again after it has left is removed again', () => {
  const site = siteWith({ installer: 'boot', servers: 3, workers: 0 });
  const before = site.installs(site.boxes[0]);
  reinstall(site.world, site.entry('a'));
  confirm(site.world, site.entry('a'));
  site.run();
  site.agent.stop();
  reboot(site.world, site.boxes[0]);
  settleCluster(site.world);
  site.agent.start();
  site.run();
  reboot(site.world, site.boxes[0]);
  expect(site.installs(site.boxes[0])).not.toBe(before);
});

test('a box that waits in the installer is not restarted, and its reason stays in view', () => {
  const site = siteWith({ restart: true }, 0);
  site.boxes[0].disks[0].bytes = 1;
  site.run(25);
  expect(site.events).not.toContain('the agent switches a box');
  expect(site.waits('a')).toMatch(/^its disk is too small/);
});

test("a blank box does not take a live server's place for a request that only a peer knows", () => {
  const site = siteWith({ servers: 3, workers: 0 });
  const other = newBox(site.world);
  site.edit('c', { macs: [other.macs[0]], reinstall: 1 });
  site.agent.sync('cluster');
  site.loseStore();
  site.run(1);
  reboot(site.world, other);
  site.run();
  expect(site.events).not.toContain('a member is removed');
});

const upgradeTo = (site: ReturnType<typeof siteWith>, image: Image) =>
  upgrade(site.world, site.entry('a'), () => ({ image }));

/** An upgrade by reinstall is granted, but its job never reaches the installer. Gives the untouched disk. */
function loseUpgradeJob(site: ReturnType<typeof siteWith>) {
  const [box] = site.boxes;
  const disk = { ...box.disks[0] };
  upgradeTo(site, 'patched');
  reboot(site.world, box);
  Object.assign(box, { disks: [disk], state: 'installer' });
  return disk;
}

test('a box that freezes in its trial is power-cycled, and starts its old system', () => {
  const site = siteWith({ slots: true });
  upgradeTo(site, 'offline');
  site.run();
  FAULTS['a box hangs'][1](site.world, Object.assign(site.boxes[0], { state: 'running' }));
  site.run(30);
  expect(site.events).toContain('a frozen trial is power-cycled');
  expect(site.waits('a')).toContain('it is back on its old system');
});

test("a peer's open upgrade waits for confirm, and its failure is remembered", () => {
  const site = siteWith({ slots: true });
  upgradeTo(site, 'broken');
  site.agent.sync('cluster');
  site.run(8);
  site.loseStore();
  site.run();
  expect(site.waits('a')).toMatch(/may have been done or cancelled since.*its upgrade is halted/);
});

test('a repair that is held back does not hide an upgrade', () => {
  const site = siteWith({ slots: true, repair: true });
  site.boxes[0].hasK3sCrashed = true;
  site.run(15);
  upgradeTo(site, 'patched');
  site.run();
  expect(site.events).toContain('an upgrade in place is committed: image');
});

test('a cancelled upgrade by reinstall does not start over', () => {
  const site = siteWith({ k3s: 'none' });
  const before = loseUpgradeJob(site);
  apply(site.world, withPxe(site.world, site.agent.pxes[0], { upgrade: 0 }));
  site.run();
  expect(site.installs(site.boxes[0])).toBe(before.system!.key);
});

test('an upgrade does not wipe the image that it goes back to, if the last job never arrived', () => {
  const site = siteWith({ k3s: 'none' });
  loseUpgradeJob(site);
  upgradeTo(site, 'first');
  site.run();
  expect(site.waits('a')).toContain('its disk still has this image');
});

test('lifting the wait for another server does not accept the loss of the quorum', () => {
  const site = siteWith({ slots: true, servers: 3, workers: 0 });
  upgradeTo(site, 'offline');
  site.run();
  confirm(site.world, site.entry('b'));
  expect(site.waits('b')).toContain('etcd would lose its quorum');
});

test('a lowered counter does not cancel a retirement', () => {
  const site = siteWith({});
  site.edit('a', { reinstall: 1 });
  retire(site.world, site.entry('a'), true);
  site.edit('a', { reinstall: 0 });
  site.run();
  expect(site.events).toEqual(
    expect.arrayContaining(['a system is erased', 'a retired machine is unlisted']),
  );
});

test.each([false, true])('an upgrade spares a retired box that is listed again (slots: %s)', (slots) => {
  const site = siteWith({ slots, restart: true });
  const [box] = site.boxes;
  const before = site.installs(box);
  retire(site.world, site.entry('a'), false);
  site.run();
  site.add('a', box.macs[0]);
  upgradeTo(site, 'patched');
  reboot(site.world, box);
  site.run();
  expect(site.installs(box)).toBe(before);
  reinstall(site.world, site.entry('a'));
  site.run(30);
  expect(site.installs(box)).not.toBe(before);
});

test('a Node that may run on either of two listed boxes is not drained for a wipe without confirm', () => {
  const site = siteWith({ installer: 'boot', restart: true }, 0);
  const [old, other] = [site.boxes[0], newBox(site.world)];
  old.uuid = other.uuid = DUMMY_UUID;
  site.run();
  FAULTS['a box dies'][1](site.world, old);
  site.run();
  site.edit('a', { macs: [other.macs[0]], reinstall: 1 });
  reboot(site.world, other);
  // Its installer is cut off, which looks the same as a lost report.
  reboot(site.world, other);
  site.run();
  site.add('b', old.macs[0]);
  reboot(site.world, Object.assign(old, { isDead: false }));
  site.run();
  reinstall(site.world, site.entry('a'));
  site.run();
  expect(site.waits('a')).toContain('its Node may run on the box of b');
});

test('a founder that has yet to start is not replaced without confirm', () => {
  const site = siteWith({ servers: 1, workers: 0 }, 2);
  const [old, other] = [site.boxes[0], newBox(site.world)];
  old.state = 'off';
  site.edit('a', { macs: [other.macs[0]], reinstall: 1 });
  expect(site.waits('a')).toContain('only k3s server');
  confirm(site.world, site.entry('a'));
  for (const box of [other, old]) {
    reboot(site.world, box);
    site.run();
  }
  expect(site.events).toEqual(expect.arrayContaining(['a cluster is founded', 'a cluster is founded anew']));
});

test('a retirement that is cancelled just before the node reports does not switch it off', () => {
  const site = siteWith({});
  retire(site.world, site.entry('a'), false);
  runDaemon(site.world);
  cancelRetirement(site.world, site.entry('a'));
  askAgent(site.world, site.boxes[0]);
  expect(site.boxes[0].state).toBe('running');
});

test('a machine that is removed during its trial is not power-cycled while the plan lags', () => {
  const site = siteWith({ slots: true });
  upgradeTo(site, 'offline');
  site.run();
  FAULTS['a box hangs'][1](site.world, Object.assign(site.boxes[0], { state: 'running' }));
  site.agent.save(withPxe(site.world, site.agent.pxes[0], { machines: [] }), 'edit', true);
  site.run(30);
  expect(site.events).not.toContain('the agent switches a box');
});

test("a peer's open first install waits for confirm, also if its files have a higher counter", () => {
  const site = siteWith({ installer: 'boot', k3s: 'none', hub: true }, 0);
  site.agent.sync('hub');
  site.edit('a', { reinstall: 1 });
  site.agent.sendFiles();
  site.run();
  site.loseStore();
  expect(site.waits('a')).toContain('may have been cancelled or carried out');
});

test('a new store does not install a blank box whose retirement was pending', () => {
  const site = siteWith({ installer: 'boot' }, 0);
  retire(site.world, site.entry('a'), false);
  site.agent.sync('cluster');
  site.loseStore();
  site.run();
  expect(site.installs(site.boxes[0])).toBeUndefined();
});

test('a retired machine that is listed again and comes back gets its upgrade in place', () => {
  const site = siteWith({ slots: true });
  const [box] = site.boxes;
  FAULTS['a box hangs'][1](site.world, box);
  retire(site.world, site.entry('a'), false);
  site.run();
  site.add('a', box.macs[0]);
  upgradeTo(site, 'patched');
  reboot(site.world, box);
  site.run(8);
  expect(site.events).toContain('an upgrade in place is committed: image');
});

test('a box that the installer has sent back to its disk counts as down until its node service reports', () => {
  const site = siteWith({ k3s: 'unseen', workers: 2 });
  site.boxes[0].disks[0].bytes = 1;
  reinstall(site.world, site.entry('a'));
  confirm(site.world, site.entry('a'));
  site.world.elapsedMs += 1000;
  reboot(site.world, site.boxes[0]);
  site.edit('b', { restart: 1 });
  expect(site.waits('b')).toContain('a is not back yet');
  site.run();
  expect(site.events).toContain('the agent switches a box');
});

test('a machine that has left for its trial is waited for, though its PXE was deleted and applied again', () => {
  const site = siteWith({ slots: true, k3s: 'none', workers: 2 });
  upgradeTo(site, 'offline');
  site.run();
  apply(site.world, []);
  site.run(1);
  applyLastFile(site.world);
  retire(site.world, site.entry('b'), false);
  expect(site.waits('b')).toContain('a is not back yet');
});

test('a history fails without the rule unseenData', () => {
  function play() {
    const site = siteWith({});
    site.agent.backUp();
    FAULTS['a local volume is bound'][1](site.world, site.boxes[0]);
    site.world.cut.cluster = true;
    site.agent.restore(false);
    site.agent.start();
    reinstall(site.world, site.entry('a'));
    reboot(site.world, site.boxes[0]);
  }
  expect(play).not.toThrow();
  const { unseenData } = RULES;
  onTestFinished(() => void (RULES.unseenData = unseenData));
  RULES.unseenData = () => undefined;
  expect(play).toThrow('loses the volume');
});

const systemOf = (site: ReturnType<typeof siteWith>, name: string) => site.agent.seatOf(name)!.box.system!;

test('a standby that missed a reinstall does not resume its own unfinished install over it', () => {
  const site = siteWith({ failover: true, hub: true }, 1);
  const { agent, world, boxes } = site;
  agent.backUp();
  site.run();
  reinstall(world, site.entry('a'));
  reboot(world, boxes[0]);
  site.run();
  const installed = site.installs(boxes[0]);
  agent.failOverBehind();
  // Its store is of before the Lease, so the box is told to come back to the installer.
  world.cut.cluster = true;
  reboot(world, boxes[0]);
  site.run();
  expect([site.installs(boxes[0]), boxes[0].state]).toEqual([installed, 'running']);
  expect(systemOf(site, 'a')).toMatchObject({ phase: expect.stringMatching(/Installed|Ready/), serial: 2 });
});

test('a box whose failed install never wrote goes back to its old system, and then waits for its turn', () => {
  const site = siteWith({ k3s: 'none', workers: 2 });
  const { agent, world, boxes } = site;
  reinstall(world, site.entry('a'));
  const { id } = agent.seatOf('a')!.box;
  const target = { boot: 'lost', path: '/dev/sda', identity: 'lost' };
  agent.core!.dispatch(id, { is: 'install', seed: 'lost', token: 'lost', target, stampedSerial: 1 });
  agent.core!.dispatch(id, { is: 'failed', failure: 'its job was lost' });
  boxes[0].state = 'installer';
  site.run();
  expect(boxes[0].state).toBe('running');

  reinstall(world, site.entry('b'));
  confirm(world, site.entry('b'));
  reboot(world, boxes[1]);
  reinstall(world, site.entry('a'));
  expect(site.waits('a')).toContain('b is not back yet');
});

test('under spec.boot, a box whose entry was given another box is still known by its UUID after that install', () => {
  const site = siteWith({ installer: 'boot', k3s: 'none' });
  const { world } = site;
  const [old, other] = [site.boxes[0], newBox(world)];
  site.edit('a', { macs: [other.macs[0]] });
  reinstall(world, site.entry('a'));
  reboot(world, other);
  site.run();
  site.add('b', old.macs[1]);
  reboot(world, old);
  expect(site.waits('b')).toContain('its box has the UUID of a');
});

test("an inherited request for a machine's old box ends when its new box is asked for", () => {
  const site = siteWith({ hub: true }, 0);
  const { agent, world } = site;
  agent.sync('hub');
  world.cut.cluster = true;
  site.boxes[0].state = 'off';
  site.loseStore();
  const spare = newBox(world);
  change(world, site.entry('a'), { macs: [spare.macs[0]], reinstall: 1 }, 'command');
  reboot(world, spare);
  site.run();
  expect([site.waits('a'), spare.state]).toEqual(['', 'running']);
});

test('confirm ends an inherited request that no file asks for, though a peer stays unread', () => {
  const site = siteWith({ hub: true });
  const { agent, world } = site;
  reinstall(world, site.entry('a'));
  agent.sync('hub');
  world.cut.cluster = true;
  site.loseStore();
  site.edit('a', { reinstall: 0 });
  expect(site.waits('a')).toContain('still unread');
  confirm(world, site.entry('a'));
  expect(site.waits('a')).toBe('');
});

test.each([true, false])(
  'an upgrade that is asked after a restore happens, though a peer has used its counter (slots: %s)',
  (slots) => {
    const site = siteWith({ slots, restart: true });
    const { agent, world } = site;
    agent.backUp();
    upgradeTo(site, 'first');
    agent.sync('cluster');
    agent.restore(false);
    agent.start();
    upgradeTo(site, 'patched');
    site.run(10);
    expect(systemOn(world.boxes[0])!.image).toBe('patched');
  },
);

test('an upgrade in place outlasts the cancellation of a reinstall that was pending when it was asked', () => {
  const site = siteWith({ slots: true });
  reinstall(site.world, site.entry('a'));
  upgradeTo(site, 'patched');
  site.edit('a', { reinstall: 0 });
  site.run(8);
  expect(site.events).toContain('an upgrade in place is committed: image');
});

test("a worker that has a server's old name is not upgraded ahead of that server", () => {
  const site = siteWith({ slots: true, servers: 1 });
  site.edit('a');
  site.edit('b', { name: 'a' });
  upgradeTo(site, 'next minor');
  site.run();
  expect(site.waits('a')).toContain('is ahead of the servers');
});

test("a server that gets its retired founder's name joins the others", () => {
  const site = siteWith({ k3s: 'unseen', servers: 3, workers: 0 });
  const { agent, world } = site;
  retire(world, site.entry('a'), false);
  confirm(world, site.entry('a'));
  site.run();
  site.edit('b', { name: 'a', k3s: { 'cluster-init': true } });
  expect(foundsCluster(agent.core!.view, agent.seatOf('a')!)).toBe(false);
});

test("a founder's replacement waits if another server is installed and no record has a cluster", () => {
  const site = siteWith({ k3s: 'unseen', servers: 2, workers: 0 }, 0);
  site.boxes[0].state = 'off';
  site.run();
  change(site.world, site.entry('a'), { macs: [newBox(site.world).macs[0]], reinstall: 1 }, 'command');
  expect(site.waits('a')).toContain('it would found a new cluster, but the server b is installed');
});

test("a peer's record does not undo a retirement", () => {
  const site = siteWith({ hub: true });
  const { agent, world } = site;
  agent.sync('hub');
  agent.backUp();
  world.cut.hub = true;
  agent.restore(false);
  agent.start();
  agent.sync('cluster');
  retire(world, site.entry('a'), false);
  site.run(1);
  world.cut.hub = false;
  agent.sync('hub');
  expect(agent.store.ledger.boxes.all()[0].system!.reason).toContain('it was retired');
});

test('a retirement that began while k3s was away drains the Node that it finds then', () => {
  const site = siteWith({ workers: 0, servers: 1 });
  const { world } = site;
  const box = newBox(world);
  world.cut.cluster = true;
  site.add('b', box.macs[0]);
  reboot(world, box);
  site.run();
  retire(world, site.entry('b'), false);
  confirm(world, site.entry('b'));
  runDaemon(world);
  world.cut.cluster = false;
  site.run();
  expect(site.events).toContain('a system is retired');
});

test("a Node that a replaced box has taken back is not the new box's, though their UUIDs are dummies", () => {
  const site = siteWith({}, 0);
  const { world } = site;
  const [old, spare] = [site.boxes[0], newBox(world)];
  old.uuid = spare.uuid = DUMMY_UUID;
  site.run();
  change(world, site.entry('a'), { macs: [spare.macs[0]], reinstall: 1 }, 'command');
  reboot(world, spare);
  site.run(1);
  spare.state = 'off';
  reboot(world, old);
  site.run(1);
  expect(site.agent.seatOf('a')!.box.node).toBeUndefined();
  expect(site.agent.store.ledger.boxes.with(old.macs[0])[0].node).toMatchObject({ name: 'a' });
});

test('a reinstall that never wrote has failed, though the old system joins again', () => {
  const site = siteWith({});
  const { agent, world, boxes } = site;
  reinstall(world, site.entry('a'));
  const target = { boot: 'lost', path: '/dev/sda', identity: 'lost' };
  agent.core!.dispatch(agent.seatOf('a')!.box.id, { is: 'install', seed: 'lost', token: 'lost', target });
  boxes[0].state = 'off';
  site.run(1);
  agent.stop();
  reboot(world, boxes[0]);
  agent.start();
  site.run();
  expect(systemOf(site, 'a')).toMatchObject({
    phase: 'Failed',
    reason: expect.stringContaining('old system'),
  });
});

test('a standby without the Lease warns of a volume that it may not know', () => {
  const site = siteWith({ failover: true });
  const { agent, world } = site;
  agent.backUp();
  FAULTS['a local volume is bound'][1](world, site.boxes[0]);
  world.cut.cluster = true;
  agent.failOverBehind();
  reinstall(world, site.entry('a'));
  expect(site.waits('a')).toContain('A volume may have been bound since');
});

test('a standby does not repeat an install that was confirmed to another agent without the Lease', () => {
  const site = siteWith({ failover: true, installer: 'boot' });
  const { agent, world, boxes } = site;
  world.cut.cluster = true;
  agent.watch();
  reinstall(world, site.entry('a'));
  confirm(world, site.entry('a'));
  agent.backUp();
  reboot(world, boxes[0]);
  site.run();
  const installed = site.installs(boxes[0]);
  agent.failOverBehind();
  reboot(world, boxes[0]);
  expect(site.installs(boxes[0])).toBe(installed);
  expect(site.waits('a')).toContain('has no Lease');
});

test('a standby without the Lease does not finish an erasure, since the box may have been given new data', () => {
  const site = siteWith({ failover: true });
  const { agent, world, boxes } = site;
  retire(world, site.entry('a'), true);
  while (!site.events.includes('a system is erased')) site.run(1);
  agent.backUp();
  site.run();
  boxes[0].disks = [newDisk(world, 'data')];
  world.cut.cluster = true;
  agent.failOverBehind();
  reboot(world, boxes[0]);
  expect([boxes[0].disks[0].holds, boxes[0].state]).toEqual(['data', 'installer']);
});

/** Retires the first of three servers. Its order is lost, and the third server hangs. */
function loseRetirement(name: string) {
  const site = siteWith({ servers: 3, workers: 0 });
  const { agent, world, boxes } = site;
  site.edit('a', { name });
  retire(world, site.entry(name), false);
  runDaemon(world);
  agent.core!.dispatch(agent.seatOf(name)!.box.id, { is: 'service ready', boot: `box01 ${boxes[0].boots}` });
  expect(agent.store.ledger.operations.all()).toMatchObject([{ step: 'unlist' }]);
  FAULTS['a box hangs'][1](world, boxes[2]);
  agent.watch();
  return site;
}

test('a retirement whose member cannot go halts, and ends when it is repeated', () => {
  const site = loseRetirement('a');
  const { agent, world, boxes } = site;
  site.run(20);
  expect(agent.store.ledger.operations.all()).toMatchObject([
    { halt: { reason: expect.stringContaining('run "pxelet retire a" again') } },
  ]);
  reboot(world, boxes[2]);
  site.run();
  expect([boxes[0].state, world.cluster!.members.length]).toEqual(['running', 3]);
  retire(world, site.entry('a'), false);
  site.run();
  expect([site.entry('a'), boxes[0].state, world.cluster!.members.length]).toEqual([undefined, 'off', 2]);
});

test.each(['a', 'renamed'])(
  'the retired server %s, which has missed its order, stays in etcd for as long as another server is down',
  (name) => {
    const site = loseRetirement(name);
    const { world, boxes } = site;
    site.run();
    expect([boxes[0].state, world.cluster!.members.length]).toEqual(['running', 3]);
    reboot(world, boxes[2]);
    site.run();
    expect([boxes[0].state, world.cluster!.members.length]).toEqual(['off', 2]);
  },
);

test("to retire a worker that has an unlisted server's name leaves that server in etcd", () => {
  const site = siteWith({ installer: 'boot', servers: 3 });
  site.edit('c');
  site.edit('d', { name: 'c' });
  retire(site.world, site.entry('c'), false);
  site.run();
  expect([...site.world.cluster!.nodes.keys()]).toEqual(['a', 'b', 'c']);
  expect(site.world.cluster!.members).toHaveLength(3);
});

test('an order to try a system that has not arrived is not repeated while the other servers cannot be seen', () => {
  const site = siteWith({ slots: true, servers: 3, workers: 0 });
  const { agent, world, boxes } = site;
  upgradeTo(site, 'patched');
  askAgent(world, boxes[0]);
  serve(world, boxes[0]);
  runDaemon(world);
  agent.core!.dispatch(agent.seatOf('a')!.box.id, { is: 'service ready', boot: `box01 ${boxes[0].boots}` });
  expect(agent.store.ledger.operations.all()).toMatchObject([{ step: 'trial', taken: true }]);
  world.cut.cluster = true;
  FAULTS['a box dies'][1](world, boxes[2]);
  site.run(1);
  expect(systemOn(boxes[0])!.slots!.state).toBe('ok');
});

test.each(['upgraded', 'restarted'])(
  'a server that may have joined unseen is not %s while k3s is away',
  (how) => {
    const site = siteWith({ slots: true, servers: 3, workers: 0 }, 0);
    const { world, boxes } = site;
    boxes[2].state = 'off';
    site.run();
    world.cut.cluster = true;
    reboot(world, boxes[2]);
    site.run();
    if (how === 'upgraded') upgradeTo(site, 'patched');
    else site.edit('c', { restart: 1 });
    expect(site.waits('c')).toContain("cannot see whether the others keep etcd's quorum");
  },
);

test('a box whose install is held back after each restart is restarted three times at most', () => {
  const site = siteWith({ restart: true });
  const { agent, world, boxes } = site;
  const { boots } = boxes[0];
  const suspend = (suspend: boolean) => apply(world, withPxe(world, agent.pxes[0], { suspend }));
  reinstall(world, site.entry('a'));
  for (let round = 0; round < 5; round++) {
    site.run(1);
    suspend(true);
    site.run();
    suspend(false);
  }
  expect(boxes[0].boots - boots).toBe(3);
  expect(site.waits('a')).toContain('it was restarted 3 times');
});

test('to confirm that one server is away does not accept that another is', () => {
  const site = siteWith({ servers: 5, workers: 0, maxUnavailable: 3 });
  const { world, boxes } = site;
  reinstall(world, site.entry('a'));
  reboot(world, boxes[0]);
  boxes[0].state = 'off';
  for (const name of 'bc') {
    site.edit(name, { restart: 1 });
    confirm(world, site.entry(name));
  }
  runDaemon(world);
  expect(site.waits('c')).toContain('the k3s server b is not back yet');
});

test('a halted restart is shown before a counter that asks for nothing', () => {
  const site = siteWith({});
  const { world, boxes } = site;
  reinstall(world, site.entry('a'));
  reboot(world, boxes[0]);
  site.run();
  site.edit('a', { reinstall: 0 });
  FAULTS['a disruption budget is set'][1](world, boxes[0]);
  site.edit('a', { reinstall: 1, restart: 1 });
  site.run(15);
  expect(site.waits('a')).toMatch(/^its restart is halted.*must exceed 1/);
});

test('a lone server is drained for its trial after all, if a second Node has joined meanwhile', () => {
  const site = siteWith({ slots: true, servers: 1, workers: 0 });
  const { agent, world, boxes } = site;
  const second = newBox(world);
  site.add('b', second.macs[0]);
  upgradeTo(site, 'patched');
  reboot(world, second);
  site.run(1);
  serve(world, boxes[0]);
  runDaemon(world);
  expect([agent.store.ledger.operations.get(agent.seatOf('a')!.box.id)?.step, second.state]).toEqual([
    'trial',
    'firmware',
  ]);
  site.run();
  expect(site.events).toContain('an upgrade in place is committed: image');
});

test('the power cycle of a frozen trial is also the restart that was asked for', () => {
  const site = siteWith({ slots: true });
  const { world, boxes } = site;
  upgradeTo(site, 'offline');
  site.run();
  FAULTS['a box hangs'][1](world, Object.assign(boxes[0], { state: 'running' }));
  site.edit('a', { restart: 1 });
  site.run(30);
  expect(site.events).toContain('a frozen trial is power-cycled');
  expect(site.agent.store.ledger.requests.all()).toMatchObject([{ kind: 'Upgrade' }]);
});

test('a restart stays halted when another request of its machine is cancelled', () => {
  const site = siteWith({ k3s: 'none' });
  const { agent, world } = site;
  site.edit('a', { restart: 1 });
  site.dieBeforeRestart();
  agent.start();
  const { id } = agent.seatOf('a')!.box;
  agent.core!.dispatch(id, { is: 'prepared', isOn: true, byService: false });
  reinstall(world, site.entry('a'));
  site.run(20);
  site.edit('a', { reinstall: 0 });
  site.run();
  expect(agent.store.ledger.operations.get(id)?.halt?.reason).toContain('did not confirm the restart');
});

test.each([
  ['k3s has been away since its install', { k3s: 'seen' }],
  ['its installer never reported', { k3s: 'none', installer: 'boot' }],
] as const)('a restart waits for the window though %s', (_, setup) => {
  const site = siteWith({ ...setup, window: true }, 0);
  const { agent, world, boxes } = site;
  site.run(1);
  world.cut.cluster = true;
  if (setup.k3s === 'none') agent.stop();
  site.run();
  if (!agent.core) agent.start();
  pass(world, 7 * HOUR);
  site.edit('a', { restart: 1 });
  expect([site.waits('a'), boxes[0].state]).toEqual([expect.stringContaining('window is closed'), 'running']);
});

test('a worker that was reinstalled while k3s was away is not upgraded before the servers', () => {
  const site = siteWith({ servers: 1 });
  const { world, boxes } = site;
  world.cut.cluster = true;
  reinstall(world, site.entry('b'));
  reboot(world, boxes[1]);
  site.run();
  upgradeTo(site, 'patched');
  expect(site.waits('b')).toContain('servers are upgraded first');
});

test('an install that never wrote has failed, also if a later request sends its box back to the old system', () => {
  const site = siteWith({ workers: 2 });
  const { agent, world, boxes } = site;
  reinstall(world, site.entry('a'));
  const target = { boot: 'lost', path: '/dev/sda', identity: 'lost' };
  const install = { is: 'install', seed: 'lost', token: 'lost', target, stampedSerial: 1 } as const;
  agent.core!.dispatch(agent.seatOf('a')!.box.id, install);
  boxes[0].state = 'installer';
  apply(world, withPxe(world, agent.pxes[0], { suspend: true }));
  site.run();
  expect([boxes[0].state, systemOf(site, 'a').phase]).toEqual(['running', 'Failed']);
});

test('a new install does not take the Node that its box had under another name', () => {
  const site = siteWith({ installer: 'boot' });
  const { agent, world, boxes } = site;
  agent.loseStore();
  agent.start();
  world.cut.cluster = true;
  apply(world, [{ name: 'main', image: 'first', settings: 0, upgrade: 0, suspend: false, machines: [] }]);
  site.add('b', boxes[0].macs[0]);
  world.cut.cluster = false;
  agent.watch();
  reboot(world, boxes[0]);
  site.run(1);
  boxes[0].state = 'off';
  pass(world, 2 * HOUR);
  agent.serve();
  reboot(world, boxes[0]);
  site.run();
  expect(agent.seatOf('b')!.box.node).toMatchObject({ name: 'b' });
});

test('a server whose member is removed does not count, though its Node is left', () => {
  const site = siteWith({ servers: 2, workers: 0, restart: true });
  const { world } = site;
  reinstall(world, site.entry('b'));
  confirm(world, site.entry('b'));
  runDaemon(world);
  site.edit('b');
  site.run();
  reinstall(world, site.entry('a'));
  expect([world.cluster!.nodes.size, site.waits('a')]).toEqual([
    2,
    expect.stringContaining('only k3s server'),
  ]);
});

test("a request that is left with an entry's old box asks for no confirmation", () => {
  const site = siteWith({ workers: 2, failover: true });
  const { agent, world, boxes } = site;
  site.edit('b');
  reinstall(world, site.entry('a'));
  site.edit('a', { macs: [boxes[1].macs[0]] });
  world.cut.cluster = true;
  agent.watch();
  expect(site.waits('a')).toMatch(/^its install was asked for the box [^;]*$/);
});

test('a halted reinstall stays halted when a restart of its machine is cancelled', () => {
  const site = siteWith({ restart: true });
  const { world, boxes } = site;
  FAULTS['a disruption budget is set'][1](world, boxes[0]);
  reinstall(world, site.entry('a'));
  site.edit('a', { restart: 1 });
  site.run(15);
  site.edit('a', { restart: 0 });
  site.run(1);
  expect(site.waits('a')).toMatch(/^its restart is halted/);
});

test('an install that had written nothing at the time of a backup does not start after a restore', () => {
  const site = siteWith({});
  const { agent, boxes } = site;
  const { system } = loseUpgradeJob(site);
  agent.backUp();
  agent.restore(false);
  agent.start();
  site.run();
  expect([systemOn(boxes[0]), boxes[0].state]).toEqual([system, 'running']);
  expect(systemOf(site, 'a').reason).toContain('may have been cancelled');
});

/** The agent commits to a restart, and dies before the box is told. */
function loseRestart(site: ReturnType<typeof siteWith>, byService: boolean) {
  const { agent } = site;
  site.dieBeforeRestart();
  agent.start();
  const { id } = agent.seatOf('a')!.box;
  askAgent(site.world, site.boxes[0]);
  agent.core!.dispatch(id, { is: 'drained', staying: [] });
  agent.core!.dispatch(id, { is: 'prepared', isOn: true, byService });
  expect(agent.store.ledger.operations.get(id)).toMatchObject({ step: 'restart', sent: 1 });
}

test.each([
  ['restart', 'its BMC'],
  ['restart', 'its node service'],
  ['reinstall', 'its BMC'],
  ['reinstall', 'its node service'],
])('a %s that is cancelled before its order has reached %s does not happen', (counter, control) => {
  const site = siteWith({ restart: true, bmcs: control === 'its BMC' ? 'all' : 'none' });
  site.edit('a', { [counter]: 1 });
  loseRestart(site, control !== 'its BMC');
  site.edit('a', { [counter]: 0 });
  site.run();
  expect(site.events).not.toContain('the agent switches a box');
  expect(site.agent.store.ledger.operations.all()).toEqual([]);
});

test('a Node that comes up before the order to restart has arrived is drained', () => {
  const site = siteWith({ bmcs: 'none' }, 1);
  const { world } = site;
  world.cut.cluster = true;
  site.run();
  site.edit('a', { restart: 1 });
  loseRestart(site, true);
  world.cut.cluster = false;
  site.run();
  expect(site.events.filter((event) => event === 'the agent switches a box')).toHaveLength(1);
  expect(site.agent.store.ledger.operations.all()).toEqual([]);
});
