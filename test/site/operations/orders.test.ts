/** What can happen between the agent's order to restart and the node service's next report. */
import { expect, test } from 'vitest';
import { logOperations } from '../../../agent/site/operations/operation-log.ts';
import { eventually } from '../../lab/eventually.ts';
import { FOR_SLOTS } from '../../lab/small-image.ts';
import { machine } from '../lone-agent.ts';
import { MINUTE, openStore, uuidOf } from './store-site.ts';

async function orderRestart() {
  const site = await openStore([machine(1)], { k3s: undefined }, {}, FOR_SLOTS);
  const { store, machines, signal } = site.site();
  const node = site.service(1);
  await node.next();
  site.pass(1000);
  logOperations(site.site(), signal);
  await site.ask().restart(['node-1']);
  const [{ id, macs }] = store.boxes.all();
  const { request } = machines.dispatch(id, { is: 'tick' });
  machines.probed(id, request, undefined);
  machines.dispatch(id, { is: 'prepared', isOn: true, byService: true });
  /** As the power driver does, for an operation and for a person alike. */
  const call = () => {
    const driver = machines.services.driverOf({ name: 'node-1', macs }, true)!;
    void driver.cycle(signal).catch(() => undefined);
  };
  call();
  return Object.assign(site, {
    node,
    call,
    steps: () => store.operations.all().map(({ step }) => step),
    outcomes: () =>
      site
        .ask()
        .operations()
        .map(({ outcome }) => outcome),
    /** The node service reports for a while, and is never told to restart. */
    async staysUp(ms: number) {
      for (let left = ms; left > 0; left -= 10_000) {
        site.pass(0);
        expect(await node.next()).not.toBe('reboot');
        site.pass(10_000);
      }
    },
  });
}

test('the node service is told to restart', async () => {
  const site = await orderRestart();
  expect(await site.node.next()).toBe('reboot');
});

test.each([
  ['its counter is lowered', [machine(1)]],
  ['its machine is removed', []],
])('a restart does not happen if %s first', async (_, machines) => {
  const site = await orderRestart();
  await site.change({ machines });
  await site.staysUp(3 * MINUTE);
  expect([site.steps(), site.outcomes()]).toEqual([[], ['Cancelled']]);
});

test('a restart that is asked for again does not bring back the one that was cancelled', async () => {
  const site = await orderRestart();
  await site.change({ machines: [machine(1)] });
  site.pass(1000);
  await site.ask().restart(['node-1']);
  await site.staysUp(3 * MINUTE);
  site.runPower();
  await eventually(async () => expect(await site.node.next()).toBe('reboot'));
  site.node.restart();
  await eventually(async () => {
    expect(await site.node.next()).not.toBe('reboot');
    site.pass(0);
    expect(site.outcomes()).toEqual(['Cancelled', 'Done']);
  });
});

test('a person can restart the box by hand after a cancellation', async () => {
  const site = await orderRestart();
  await site.change({ machines: [machine(1)] });
  site.call();
  expect(await site.node.next()).toBe('reboot');
});

test('a Node that joins first is drained, and the restart can still be cancelled', async () => {
  const site = await orderRestart();
  site.setNode('node-1', { bootId: site.node.boot, uuid: uuidOf(1) });
  await site.staysUp(10_000);
  expect(site.steps()).toEqual(['drain']);
  await site.change({ machines: [machine(1)] });
  await site.staysUp(3 * MINUTE);
  expect([site.steps(), site.outcomes()]).toEqual([['uncordon'], ['Cancelled']]);
});
