/** What the views are told of a machine, as typed data. The hub builds its verdict from the same status. */
import { expect, test } from 'vitest';
import { summaryOf } from '../../../agent/api/machine.ts';
import { machineConcerns, sentenceOf, standingOf, troubleOf } from '../../../agent/api/verdict.ts';
import { agentConcerns } from '../../../agent/daemon/concerns.ts';
import { machineReport } from '../../../agent/hub/reports.ts';
import { watchWarnings } from '../../../agent/site/operations/warnings.ts';
import { keepLogLine } from '../../../agent/lib/log-tail.ts';
import { sharedJournalOf } from '../../../agent/site/status/journal.ts';
import { eventually } from '../../lab/eventually.ts';
import { endingIn } from '../../lab/pki.ts';
import { FOR_SLOTS } from '../../lab/small-image.ts';
import { FIRMWARE, offer } from '../firmware.ts';
import { applyImage, boxOf, disk, exchange, startImageSite } from '../installer/box.ts';
import { machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';
import { MINUTE, openStore, server } from '../operations/store-site.ts';

const concernsOf = (site: TestSite) =>
  machineConcerns(
    site
      .ask()
      .machines()
      .map(({ metadata: { name }, status }) => ({ name, phase: status.phase, ...standingOf(status) })),
  ).map((concern) => `${concern.level}: ${sentenceOf(concern)}`);

const asksToBoot = (site: TestSite, arch: 'amd64' | 'arm64') =>
  offer(site, macOf(1), { ...FIRMWARE['UEFI PXE'], arch });

test('a wipe that waits for another machine, or for its window, is said to be asked for', async () => {
  const site = await openStore([machine(1), machine(2)], { install: { restart: false } });
  for (const name of ['node-1', 'node-2']) await site.ask().reinstall(name);
  await site.box(1).next();
  const queued = site.status('node-2');
  expect(queued).toMatchObject({
    armed: false,
    wipe: { disk: expect.stringMatching(/^\/dev\/sda \(93.1 GiB/) },
    nextBoot: 'boots from its disk, while a wipe is asked for and waits',
  });
  expect(summaryOf(queued)).toBe(
    'a wipe is asked for; waits: maxUnavailable is 1, and node-1 is not back yet',
  );
  await site.change({ install: { restart: false, window: { start: '0 0 29 2 *', duration: '1m' } } });
  expect(concernsOf(site).at(-1)).toMatch(
    /^notice: 1 machine held back: node-2 \(a wipe is asked for, and waits: the install window is closed/,
  );
  await site.ask().cancelReinstall('node-2');
  expect(site.status('node-2')).toMatchObject({ wipe: undefined, nextBoot: 'boots from its disk' });
});

test('a machine that is refused a boot needs a person, until it is offered one', async () => {
  const site = await startSite();
  await site.apply(pxe());
  expect(asksToBoot(site, 'arm64')).toBeUndefined();
  site.pass(1000);
  await site.restart();
  expect(concernsOf(site)[0]).toBe(
    'warning: 1 boot stalled: node-1 (it gets no image: it is arm64, and PXE workers is for amd64)',
  );
  expect(asksToBoot(site, 'amd64')).toBeDefined();
  expect(site.status().stall).toBeUndefined();

  await site.apply(pxe({ machines: [machine(1, { installed: true })] }));
  asksToBoot(site, 'arm64');
  expect(concernsOf(site)).toEqual([]);
});

test('a machine that waits for a disk hint needs a person', async () => {
  const site = await startImageSite();
  await applyImage(site);
  await boxOf(site, { sda: disk(), sdb: disk() }).next();
  expect(concernsOf(site)[0]).toMatch(/^warning: 1 machine waiting for a person: node-1 \(.*disk/);
});

test('a listed machine whose PXE is not ready is no unknown box', async () => {
  const site = await startSite();
  await site.receive(pxe({ boot: { kernel: { path: 'absent' } } }));
  asksToBoot(site, 'amd64');
  expect(site.ask().discovered()).toEqual([]);
  expect(site.status()).toMatchObject({
    phase: 'Pending',
    waiting: 'it is listed, and is not served until PXE workers and its image are ready',
  });
});

test('the cause of a failure outlasts further boots, and a reinstall makes the machine Pending', async () => {
  const site = await openStore(
    [machine(1)],
    { k3s: undefined, install: { attempts: 1, restart: false } },
    {},
  );
  await site.ask().reinstall('node-1');
  await site.box(1).next();
  await exchange(site, `${site.box(1).job().path}/failed`, ['writing the image', 'No space left']);
  const cause = site.status().install!.reason!;
  expect(cause).toMatch(/^the installer failed/);

  const { timeline } = site.site().machines;
  for (let n = 0; n < 120; n++) timeline.add('node-1', 'offered', `was offered loader ${n}`);
  asksToBoot(site, 'amd64');
  site.pass(MINUTE);
  await site.restart();
  const status = site.status();
  expect(status.stall).toMatch(/^it was offered a boot file but/);
  expect(troubleOf(status)).toEqual({ state: 'Failed', cause });
  expect(summaryOf(status)).toContain(cause);
  expect([status.steps![0].message, status.report]).toEqual([
    cause,
    expect.stringContaining('No space left'),
  ]);

  site.site().machines.stalls.clear('node-1');
  await site.ask().reinstall('node-1');
  expect([site.status().phase, troubleOf(site.status())]).toEqual(['Pending', undefined]);
});

test('the warning about a node that never joins says whether its node service has reported', async () => {
  const site = await openStore([machine(1)], { install: { restart: false } });
  await site.ask().reinstall('node-1');
  await site.install(1, false);
  site.pass(16 * MINUTE);
  const never = 'warning: 1 machine unhealthy: node-1 (it has no Ready Node 15m after its install';
  expect(concernsOf(site)).toEqual([`${never}; its system has never reported: look at its console)`]);
  await site.service(1).next();
  expect(concernsOf(site)).toEqual([`${never}; its system runs, so see "pxelet logs node-1")`]);
});

test("a node's full disk, wrong clock, ending certificates and pulled cable are each a concern", async () => {
  const site = await openStore([machine(1)], {
    install: { window: { start: '0 0 29 2 *', duration: '1m' } },
  });
  const changed = watchWarnings(site.site().machines.view);
  const report = async (...lines: string[]) => {
    await site.service(1).next(...lines);
    return [[...changed()], concernsOf(site).filter((text) => text.startsWith('warning'))];
  };
  const clock = (aheadMs: number) => `clock=${Math.round((site.site().clock.now() + aheadMs) / 1000)}`;
  const one = (text: unknown) => [['workers'], [text]];
  await report('free=50/100');
  expect(await report('free=51/100', clock(20_000), 'synced=0')).toEqual([[], []]);
  expect(await report('free=9/100')).toEqual(
    one("warning: 1 machine with a nearly full disk: node-1 (less than 10% of its data's disk is free)"),
  );
  const ahead = "warning: 1 machine with a wrong clock: node-1 (its clock is 6h ahead of the agent's";
  expect(await report(clock(360 * MINUTE), 'synced=0')).toEqual(one(`${ahead})`));
  expect(await report(clock(359.4 * MINUTE), 'synced=0')).toEqual([[], [`${ahead})`]]);
  expect(await report(clock(360 * MINUTE), 'synced=1')).toEqual(
    one(`${ahead}, and a time server keeps it, so the agent's is probably the wrong one)`),
  );
  expect(await report('certificate=garbage', `certificate=${await endingIn(20)}`)).toEqual(
    one(expect.stringMatching(/with k3s certificates near their end: node-1 \(.* valid until \d{4}-/)),
  );

  const silent = 'its node service is silent: check its power and its network cable';
  site.pass(36_000);
  expect([[...changed()], concernsOf(site)[0]]).toEqual([
    ['workers'],
    `warning: 1 machine silent: node-1 (${silent})`,
  ]);
  site.setNode('node-1', { ready: false, faults: [{ type: 'Ready', message: 'Kubelet stopped posting' }] });
  expect(concernsOf(site)).toEqual([
    `warning: 1 machine unhealthy: node-1 (its Node is not Ready: Kubelet stopped posting; ${silent})`,
  ]);
});

test('an upgrade that has fallen back is named with its cause, from the status that the hub gets', async () => {
  const site = await openStore([machine(1)], { k3s: undefined }, {}, FOR_SLOTS);
  const node = site.service(1);
  await node.next();
  site.runPower();
  await site.upgrade();
  await eventually(async () => expect(await node.next()).toBe('trial'));
  node.restart();
  node.restart('emergency');
  await eventually(async () => {
    await node.next();
    expect(machineConcerns(site.ask().machines().map(machineReport)).map(sentenceOf)).toContain(
      '1 restart halted: node-1 (it is back on its old system: its new system went into emergency mode)',
    );
  });
});

test('a lost quorum is named when k3s is unreachable and most of its servers are silent', async () => {
  const site = await openStore([server(1, { k3s: { 'cluster-init': true } }), server(2), server(3)]);
  async function summariesWith(...running: number[]) {
    site.pass(36_000);
    for (const n of running) await site.service(n).next();
    return agentConcerns(site.site(), []).flatMap(({ check, summary }) =>
      check === 'cluster' ? summary : [],
    );
  }
  expect(await summariesWith(1, 2, 3)).toEqual([]);
  expect(await summariesWith(1)).toEqual([]);
  site.site().machines.clusterLost();
  expect(await summariesWith(1, 2)).toEqual([]);
  expect(await summariesWith(1)).toEqual([
    'k3s has probably lost its quorum: 2 of its 3 servers are silent (node-2, node-3)',
  ]);
});

test('a server whose etcd member has been removed does not count towards a lost quorum', async () => {
  const site = await openStore([server(1, { k3s: { 'cluster-init': true } }), server(2), server(3)]);
  for (const n of [1, 2, 3]) await site.service(n).next();
  site.setNode('node-3', { member: 'removed' });
  site.site().machines.clusterLost();
  site.pass(36_000);
  for (const n of [1, 3]) await site.service(n).next();
  expect(agentConcerns(site.site(), []).map(({ summary }) => summary)).toContain(
    'k3s has probably lost its quorum: 1 of its 2 servers is silent (node-2)',
  );
});

test("no spelling of a Secret is left in a node's journal, even if it begins with another Secret", async () => {
  const site = await openStore([machine(1)], { install: { shareLogs: true } });
  // The PXE's own Secret has the value hunter2.
  const password = 'hunter2&<"tail">';
  site.site().store.secrets.saveLocal('db', { password: `${password}\n` });
  const node = site.service(1);
  await node.next();
  const journal = sharedJournalOf(site.site(), 'node-1', 20);
  const plain = [
    password,
    encodeURIComponent(password),
    JSON.stringify(JSON.stringify(password)).slice(3, -3),
    String.raw`hunter2\u0026\u003c\"tail\"\u003e`,
  ];
  const headers = ['ab', 'abc', 'abcd'].map((user) => btoa(`${user}:${password}`));
  const { mac, key, token } = node.settings();
  await exchange(site, `node/${mac}/logs`, [...plain, ...headers], { key, token });
  expect((await journal).split('\n').slice(1, -2)).toEqual([
    ...plain.map(() => '[secret]'),
    // What is left encodes the user, and at most a part of the first and of the last byte.
    ...[/^YWI6\[secret].?=*$/, /^YWJjOm\[secret].?=*$/, /^YWJjZDp\[secret].?=*$/].map((rest) =>
      expect.stringMatching(rest),
    ),
  ]);
});

test("the agent's log is shared only if every PXE allows it, and without any Secret of the site", async () => {
  const site = await startSite();
  const password = 'a "quoted" pass/word';
  site.site().store.secrets.saveLocal('bmc', { password });
  const token = `K10${'a'.repeat(64)}::server:unknown`;
  keepLogLine(`${JSON.stringify({ password })} ${encodeURIComponent(password)} ${btoa(password)} ${token}\n`);
  await site.apply(pxe({ install: { shareLogs: true } }));
  expect(await sharedJournalOf(site.site(), 'agent', 1)).toBe(
    '{"password":"[secret]"} [secret] [secret] [secret]\n',
  );
  await site.apply(pxe({ machines: [machine(2)] }, 'others'));
  for (const name of [undefined, 'node-2'])
    await expect(sharedJournalOf(site.site(), name, 1)).rejects.toThrow('shareLogs: set it in PXE others');
  await expect(sharedJournalOf(site.site(), 'node-9', 1)).rejects.toThrow('there is no machine node-9');
});
