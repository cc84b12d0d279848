/** `spec.agent`: what a server is given, and what counts as another system. */
import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { packAgent } from '../../../agent/assets/agent-package.ts';
import { parseConfig } from '../../../agent/daemon/config.ts';
import { changesSettings } from '../../../agent/hub/rollout/settings.ts';
import { withAgentConfig } from '../../../agent/site/plan/agent-config.ts';
import { imagePxe } from '../installer/box.ts';
import { machine } from '../lone-agent.ts';
import { K3S, NETWORK, RULE, templateSite } from '../template-site.ts';

const MACHINES = [machine(1, { role: 'server', address: '198.51.100.11' }), machine(2)];

/** It holds no program: only its installer, and `text`. */
async function writePackage(file: string, text = '1', arch = 'amd64') {
  writeFileSync(`${file}.txt`, text);
  await writeFile(file, packAgent([[`pxelet-installer/${arch}/initrd`, `${file}.txt`]]));
}

async function siteWith(agent: object) {
  const site = await templateSite();
  await writePackage(join(site.assetDir, 'agent.tar'));
  expect(await site.give({ machines: MACHINES, agent })).toMatchObject({ status: 'True' });
  return site;
}

test('a server gets the agent, serving its network as this one does, and a worker does not', async () => {
  const site = await siteWith({ package: { path: 'agent.tar' } });
  const [server, worker] = [await site.plugIn(1).install(), await site.plugIn(2).install()];
  expect(parseConfig(server['/etc/pxelet/config.yaml'], 'config.yaml')).toMatchObject({
    networks: [{ interface: expect.stringMatching(/^127\.0\.0\.0\//), dhcp: 'proxy', unknown: 'inspect' }],
    cluster: { kubeconfig: '/etc/pxelet/kubeconfig', namespace: 'pxelet' },
  });
  expect(Object.keys(server)).toContain('/etc/systemd/system/multi-user.target.wants/pxelet.service');
  expect(Object.keys(worker).filter((path) => /etc\/pxelet|pxelet\.service/.test(path))).toEqual([]);
});

test('a new package changes the wanted system of the servers only, and a new config changes no system', async () => {
  const site = await siteWith({ package: { path: 'agent.tar' } });
  for (const n of [1, 2]) await site.plugIn(n).install();
  const wanted = () => MACHINES.map(({ name }) => site.status(name).system.wanted.id);
  const before = wanted();
  const config = { downloads: { bytesPerSecond: 300_000 } };
  await site.give({ machines: MACHINES, agent: { package: { path: 'agent.tar' }, config } });
  expect(wanted()).toEqual(before);
  const { store, config: own } = site.site();
  expect(withAgentConfig(own(), store).downloads).toEqual(config.downloads);

  await writePackage(join(site.assetDir, 'agent-2.tar'), '2');
  await site.give({ machines: MACHINES, agent: { package: { path: 'agent-2.tar' } } });
  expect(wanted().map((id, at) => id === before[at])).toEqual([false, true]);
  expect(withAgentConfig(own(), store).downloads).toEqual({});

  const specOf = (digit: string) =>
    imagePxe({
      ...{ machines: MACHINES, k3s: K3S },
      agent: { package: { url: 'https://files.example/agent.tar', sha256: digit.repeat(64) } },
    }).spec;
  expect([changesSettings(specOf('1'), specOf('1')), changesSettings(specOf('1'), specOf('2'))]).toEqual([
    false,
    true,
  ]);
});

test.each([
  ['a .deb', (file: string) => writeFileSync(file, '!<arch>\n'.repeat(200)), 'is not the file pxelet-agent'],
  ['an empty file', (file: string) => writeFileSync(file, ''), 'is not the file pxelet-agent'],
  ['a compressed one', (file: string) => writeFileSync(file, gzipSync(readFileSync(file))), 'is compressed'],
  ['one that is cut short', (file: string) => truncateSync(file, 3000), 'is cut short'],
  ['one without its installer', (file: string) => writePackage(file, '1', 'arm64'), 'no installer for amd64'],
])('%s is refused as a package', async (_, spoil, message) => {
  const site = await templateSite();
  await writePackage(join(site.assetDir, 'agent.tar'), 'x'.repeat(4000));
  await spoil(join(site.assetDir, 'agent.tar'));
  expect(await site.give({ machines: MACHINES, agent: { package: { path: 'agent.tar' } } })).toMatchObject({
    status: 'False',
    message: expect.stringContaining(message),
  });
});

test('where pxelet gives the leases, a server that runs it needs a static address', async () => {
  const site = await templateSite();
  site.setNetwork({ dhcp: 'server' });
  await writePackage(join(site.assetDir, 'agent.tar'));
  const agent = { package: { path: 'agent.tar' } };
  for (const spec of [{ machines: MACHINES }, { machines: [], autoAdopt: RULE }]) {
    expect((await site.give({ ...spec, agent })).message).toContain('spec.agent: needs network.subnet');
    expect(await site.give({ ...spec, agent, network: NETWORK })).toMatchObject({ status: 'True' });
  }
});

test.each(['power', 'hub', 'cluster', 'stateDir', 'installerDir'])(
  'agent.config takes no %s',
  async (key) => {
    const site = await templateSite();
    await expect(site.give({ agent: { config: { [key]: {} } } })).rejects.toThrow(`spec.agent.config.${key}`);
  },
);
