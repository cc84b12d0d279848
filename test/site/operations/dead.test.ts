/** Which boxes count as dead, so that a spare may replace them. */
import { expect, test } from 'vitest';
import { emptyChassis, loginSecret } from '../../lab/bmc.ts';
import { eventually } from '../../lab/eventually.ts';
import { startRedfish } from '../../lab/redfish.ts';
import { offer } from '../firmware.ts';
import { machine, macOf } from '../lone-agent.ts';
import { MINUTE, openStore } from './store-site.ts';

const AUTO_ADOPT = { max: 3, replace: true };

/** node-1's Node is not Ready, and a blank spare waits in the installer. */
async function withSpare(machines: object[], spec: object = {}) {
  const site = await openStore(machines, { autoAdopt: AUTO_ADOPT, ...spec });
  site.setNetwork({ unknown: 'inspect' });
  await site.site().planner.settled();
  site.setNode('node-1', { ready: false });
  offer(site, macOf(9));
  return site;
}

test('a box whose node service reports is not replaced, though its Node is not Ready', async () => {
  const site = await withSpare([machine(1), machine(2)]);
  site.pass(30 * MINUTE);
  await site.poll(1);
  expect(await site.box(9).next()).toContain('its node service still reports');
  site.pass(MINUTE);
  expect(await site.box(9).next()).toBe('wait it is being adopted as node-1');
});

test.each([
  [{ cordonedByHand: true }, 'someone has cordoned its Node'],
  [{ own: true }, "the agent's own host"],
])('a box is not replaced if its Node has %j', async (fields, reason) => {
  const site = await withSpare([machine(1), machine(2)]);
  site.setNode('node-1', fields);
  site.pass(30 * MINUTE);
  expect(await site.box(9).next()).toContain(reason);
});

test('with default timeouts, a dead box is power-cycled twice before it is replaced', async () => {
  const bmc = await startRedfish(emptyChassis());
  const site = await withSpare([machine(1, { power: bmc.power }), machine(2)], { repair: {} });
  await site.apply(loginSecret());
  site.runPower();
  site.pass(6 * MINUTE);
  for (const repairs of [1, 2]) {
    expect(await site.box(9).next()).toMatch(/^wait it does not replace node-1 now/);
    site.pass(10 * MINUTE);
    await eventually(() => bmc.requests.filter((line) => line.startsWith('Reset')).length === repairs);
    await eventually(() => site.status().restart?.step === 'join');
  }
  site.pass(10 * MINUTE);
  expect(await site.box(9).next()).toBe('wait it is being adopted as node-1');
});
