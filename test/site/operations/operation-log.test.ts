/** What `get operations` says of each kind of request. */
import { expect, test } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import { logOperations, nameUser } from '../../../agent/site/operations/operation-log.ts';
import { eventually } from '../../lab/eventually.ts';
import { FOR_SLOTS } from '../../lab/small-image.ts';
import { exchange } from '../installer/box.ts';
import { machine, pxe, startSite } from '../lone-agent.ts';
import { openStore, type Store } from './store-site.ts';

async function loggingStore(spec: object = {}) {
  const site = await openStore([machine(1)], { k3s: undefined, ...spec }, {}, FOR_SLOTS);
  await site.service(1).next();
  site.pass(1000);
  logOperations(site.site(), site.site().signal);
  return site;
}

const told = (site: Store) =>
  site
    .ask()
    .operations()
    .map(({ request, outcome }) => `${request} ${outcome}`);

test('an install is followed from its request to its end, over a failure and a restart of the agent', async () => {
  const site = await loggingStore({ install: { restart: false, attempts: 2 } });
  await site.ask().reinstall('node-1');
  await site.ask().cancelReinstall('node-1');
  await site.ask().reinstall('node-1');
  expect(told(site)).toEqual(['Install Cancelled', 'Install Waiting']);
  await site.box(1).next();
  await exchange(site, `${site.box(1).job().path}/failed`, ['writing the image', 'No space left']);
  expect(site.ask().operations()[1]).toMatchObject({
    outcome: 'Failed',
    reason: site.status().install!.reason,
  });

  site.site().store.operationLog.flush();
  await site.restart();
  logOperations(site.site(), site.site().signal);
  site.box(1).powerCycle();
  await site.install(1);
  expect(site.ask().operations().slice(1)).toEqual([
    expect.objectContaining({
      ...{ machine: 'node-1', request: 'Install', cause: 'Reinstall', by: 'site', outcome: 'Done' },
      disk: expect.stringMatching(/^\/dev\/sda \(93.1 GiB, the install of node-1/),
      startedAt: site.status().install!.startedAt,
      reason: undefined,
    }),
  ]);
});

test('an upgrade that falls back, one that is committed, a restart and an erasure', async () => {
  const site = await loggingStore();
  const node = site.service(1);
  const until = (step: string) => eventually(async () => expect(await node.next()).toBe(step));
  const settles = (...expected: string[]) =>
    eventually(async () => (await node.next(), site.pass(0), expect(told(site)).toEqual(expected)));
  site.runPower();
  await site.upgrade();
  await until('trial');
  node.restart();
  node.restart('emergency');
  await settles('Upgrade Failed');
  expect(site.ask().operations()[0].reason).toContain('its new system went into emergency mode');

  await site.upgrade();
  await until('trial');
  node.restart();
  await settles('Upgrade Failed', 'Upgrade Done');
  await site.ask().restart(['node-1']);
  await until('reboot');
  node.restart();
  await settles('Upgrade Failed', 'Upgrade Done', 'Restart Done');

  await site.ask().retire('node-1', true);
  await until('reboot');
  await eventually(async () => (await site.box(1).next(), site.ask().machines().length === 0));
  expect(site.ask().operations().at(-1)).toMatchObject({
    ...{ request: 'Erase', outcome: 'Done' },
    disk: expect.stringMatching(/^\/dev\/sda/),
    reason: expect.stringContaining('reads back as zeros'),
  });
});

test('an upgrade that has nothing to bring says so', async () => {
  const site = await loggingStore();
  await site.change({ upgrade: 7 });
  expect(site.ask().operations()).toMatchObject([
    { request: 'Upgrade', outcome: 'Cancelled', reason: 'the machine has this system already' },
  ]);
});

test('an upgrade that gives way to a reinstall does not claim that the machine has its system', async () => {
  const site = await loggingStore({ install: { restart: false } });
  await site.upgrade();
  await site.ask().reinstall('node-1');
  await site.box(1).next();
  expect(site.ask().operations()).toMatchObject([
    { request: 'Upgrade', outcome: 'Cancelled', reason: undefined },
    { request: 'Install', outcome: 'Running' },
  ]);
});

test('restarts do not push a wipe out of the log', async () => {
  const site = await loggingStore({ install: { window: { start: '0 0 29 2 *', duration: '1m' } } });
  await site.ask().reinstall('node-1');
  for (let n = 0; n <= LIMITS.loggedOperations; n++) await site.ask().restart(['node-1']);
  expect(told(site)).toHaveLength(LIMITS.loggedOperations + 1);
  expect(told(site)[0]).toBe('Install Waiting');
});

test('a request that a new store has only inferred is logged once someone is known to have asked', async () => {
  const site = await startSite({ hub: { kubeconfig: 'unused', site: 'store-1' } });
  logOperations(site.site(), site.site().signal);
  await site.receive(pxe({ machines: [machine(1), machine(2)] }));
  nameUser(site.site(), 'workers', 'alice', ['Install node-2 0']);
  expect(site.ask().operations()).toMatchObject([{ machine: 'node-2', user: 'alice', outcome: 'Waiting' }]);
});
