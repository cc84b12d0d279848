/** The commands and the doctor's check, with the built agent on a network of its own. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startAgent } from '../lab/agent.ts';
import { emptyChassis, loginSecret, startIpmi } from '../lab/bmc.ts';
import { createLan, PROXY_NETWORK } from '../lab/lan.ts';
import { eventually } from '../lab/eventually.ts';
import { pxeNamed } from '../lab/objects.ts';
import { listenForWake } from '../power/machine-ends.ts';

test('power wakes a machine, restart cycles one, and doctor names the one that cannot be switched', async () => {
  const lan = await createLan();
  const agent = await startAgent({ host: lan.site, config: { networks: [PROXY_NETWORK] } });
  const chassis = emptyChassis();
  const { power } = await startIpmi(chassis, lan.site);
  writeFileSync(join(agent.assetDir, 'linux'), 'a kernel');
  const machines = [
    { name: 'asleep', macs: ['52:54:00:00:00:01'], power: { address: 'wol://' } },
    { name: 'running', macs: ['52:54:00:00:00:02'], power, installed: true },
    { name: 'secretless', macs: ['52:54:00:00:00:03'], power: { ...power, secret: 'other' } },
    { name: 'plain', macs: ['52:54:00:00:00:04'] },
  ];
  const spec = { boot: { kernel: { path: 'linux' } }, machines };
  await agent.apply(loginSecret(), pxeNamed('tills', spec));

  const woken = await listenForWake(lan.switch);
  expect(await agent.cli(['power', 'on', 'asleep'])).toBe(
    'asleep was told to start\n  asleep will be wiped at its next network boot, on the disk that your installer picks\n',
  );
  await woken(machines[0].macs[0]);
  await expect(agent.cli(['power', 'off', 'asleep'])).rejects.toThrow('nothing can switch it off');

  await expect(agent.cli(['restart', 'running', 'plain'])).rejects.toThrow('plain has no power control');
  await agent.cli(['restart', 'running']);
  await eventually(() => expect(chassis.changes).toEqual(['off', 'on']));
  const { code, stdout } = await agent.tryCli(['doctor', 'power']);
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(/^FAULT +power +secretless: the Secret other is not on site\n.*\n\nFaults: 1/),
  ]);
});
