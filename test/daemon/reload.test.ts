import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../lab/eventually.ts';
import { pxeOf } from '../e2e/package/machine.ts';
import { createSite } from '../site/store/stopped-agent.ts';

let agent, boot;

/** Sends SIGHUP, and returns what the agent logs in response. */
async function hangUp() {
  const from = agent.process().output().length;
  agent.process().signal('SIGHUP');
  const said = () => agent.process().output().slice(from);
  await eventually(() => /reloaded the config|is refused/.test(said()));
  await eventually(() => agent.admin('/readyz'));
  return said();
}

beforeAll(async () => {
  ({ agent, boot } = await createSite({ networks: [] }));
  await agent.start();
  await agent.apply(pxeOf('tills', [1], { policy: 'Always' }));
});

test('a new network is served with no restart', async () => {
  agent.configure({ networks: [{ interface: 'eth1', dhcp: 'server' }] });
  expect(await hangUp()).not.toContain('"started"');
  expect(await boot(1)).toBe('image');
});

test('a config with a typo is refused by name, and the old one stays in use', async () => {
  writeFileSync(agent.configFile, `${readFileSync(agent.configFile, 'utf8')}netwroks: []\n`);
  expect(await hangUp()).toMatch(/netwroks.*is refused/);
  expect(await boot(1)).toBe('image');
});

test('a config that cannot start is refused, and the old one comes back', async () => {
  agent.configure({ stateDir: join(agent.configFile, 'state') });
  expect(await hangUp()).toContain('is refused');
  expect(await boot(1)).toBe('image');
});

test('any other change restarts the parts, in the same process', async () => {
  agent.configure({ stateDir: agent.stateDir, logLevel: 'debug' });
  expect(await hangUp()).toContain('"started"');
  expect(await boot(1)).toBe('image');
  expect((await agent.stop()).code).toBe(0);
});
