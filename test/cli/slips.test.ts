/** An operator's slips, none of which may leave a site without its agent. */
import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { createAgent, PXELET, startAgent } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { createNamespace } from '../lab/network.ts';
import { local } from '../lab/process.ts';
import { complaints, matching } from './doctor/doctor.ts';

test('after a typo the agent starts on its last good config, and says so', async () => {
  const agent = await startAgent();
  const good = readFileSync(agent.configFile, 'utf8');
  writeFileSync(agent.configFile, `${good}netwroks: []\n`);
  await agent.restart();
  expect(agent.process().output()).toMatch(/netwroks.*the last good one is used/);
  expect(await complaints(agent, 'config', 'agent')).toEqual(matching(/^fault: .*netwroks: unknown field/));

  writeFileSync(agent.configFile, `${good}\t- [`);
  expect(await agent.tryCli(['status'])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('The agent is running'),
    stderr: expect.stringContaining('the last good one is used'),
  });
});

test.each([
  ['is emptied, as by a power cut', () => '', /the file is empty/],
  ['is filled with zeros', (good: string) => '\0'.repeat(good.length), /config\.yaml/],
  ['has a typo in the key stateDir', (good: string) => good.replace('stateDir', 'statDir'), /statDir/],
  [
    'names a stateDir that cannot be made',
    (good: string) => good.replace('/state', '/config.yaml/state'),
    /ENOTDIR/,
  ],
])('the agent starts on its last good config when the file %s', async (_, slip, cause) => {
  // systemd names the unit's state directory so.
  const agent = await startAgent({ env: { STATE_DIRECTORY: tempDir('unit') } });
  writeFileSync(agent.configFile, slip(readFileSync(agent.configFile, 'utf8')));
  await agent.restart();
  const starts = agent.logs().filter(({ stateDir }) => stateDir);
  expect(starts.map(({ stateDir }) => stateDir)).toEqual([agent.stateDir, agent.stateDir]);
  expect(agent.process().output()).toMatch(new RegExp(`${cause.source}.*the last good one is used`));
  expect(await agent.admin('/')).toMatch(/the config is faulty|has not taken the config&#39;s new stateDir/);
});

test('a mistyped interface is a warning that lists the real ones, and can be taken out', async () => {
  const agent = await createAgent({ host: await createNamespace('site') });
  const setup = (...args: string[]) => agent.cli(['setup', '--no-start', '--no-cluster', ...args]);
  const said = await setup('--interface', 'eht1');
  expect(said).toMatch(/warning: there is no interface eht1. This host has: .*\blo\b/);
  expect(said).toContain('--remove-interface eht1');
  expect(await setup('--remove-interface', 'eht1', '--interface', 'lo')).not.toContain('warning');
  expect(parse(readFileSync(agent.configFile, 'utf8')).networks).toEqual([
    { interface: 'lo', dhcp: 'proxy' },
  ]);
});

test('a command that may not read the config says to use sudo', async () => {
  const { configFile } = await createAgent();
  chmodSync(configFile, 0);
  // In a user namespace of its own, a process is nobody.
  const { stderr } = await local.attempt(['unshare', '--user', ...PXELET, 'status', '--config', configFile]);
  expect(stderr).toContain('permission denied: try sudo');
});
