/** Each check that needs no peer, with its fault caused. */
import { closeSync, copyFileSync, openSync, readFileSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { createAgent } from '../../lab/agent.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, BRIDGE, createLan, PROXY_NETWORK, SERVER_NETWORK } from '../../lab/lan.ts';
import { addBridge, connect } from '../../lab/network.ts';
import { hostBehind, local } from '../../lab/process.ts';
import { debianKernel, tool } from '../../lab/tools.ts';
import { machine, pxe } from '../../site/lone-agent.ts';
import { complaints, matching, skewedClock } from './doctor.ts';

const boot = { kernel: { path: 'kernel' } };

async function createSite(network, { routerLeases = false } = {}) {
  const lan = await createLan({ routerLeases });
  const agent = await createAgent({ host: lan.site, config: { networks: [network] } });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  return { lan, agent };
}

async function dnsmasq(host, ...flags) {
  const leases = `--dhcp-leasefile=${join(tempDir('dnsmasq'), 'leases')}`;
  const server = host.start([
    tool('dnsmasq'),
    '--no-daemon',
    '--port=0',
    '--conf-file=/dev/null',
    '--no-ping',
    leases,
    ...flags,
  ]);
  await server.waitFor('started');
  return { ...server, leases: () => readFileSync(leases.split('=')[1], 'utf8') };
}

test.concurrent('a sound site has no fault, and a stopped agent is the only one', async () => {
  const { agent } = await createSite(PROXY_NETWORK, { routerLeases: true });
  copyFileSync(debianKernel(), join(agent.assetDir, 'kernel'));
  await agent.start();
  await agent.apply(pxe({ boot }));
  await agent.serving();
  const report = await agent.cli(['doctor']);
  expect(report).toMatch(/^ok +dhcp +192\.0\.2\.1 gives the leases on eth1/m);
  expect(report).toContain('Faults: 0. Warnings: 0. Not checked: 0.\nChanges are under way.');
  await agent.stop();
  expect(await complaints(agent)).toEqual(
    matching(/^fault: the agent is not running -> .*systemctl start/, /^skipped: only a running agent/),
  );
});

test.concurrent('agent: behind its config, and hung', async () => {
  const { agent } = await createSite(PROXY_NETWORK);
  await agent.start();
  agent.configure({ networks: [SERVER_NETWORK] });
  expect(await complaints(agent, 'agent')).toEqual(
    matching(/^fault: the agent has not taken the config's new networks -> .*reload/),
  );
  agent.process().signal('SIGSTOP');
  expect(await complaints(agent, 'agent', 'ports', 'disk')).toEqual(
    matching(/^fault: the agent gave no answer/, /^skipped: the agent may hold its ports/),
  );
  await agent.kill();
});

test.concurrent('interfaces: none, missing, a range outside, no carrier, no address, down', async () => {
  const { lan, agent } = await createSite(SERVER_NETWORK);
  const finds = async (pattern) => expect(await complaints(agent, 'interfaces')).toEqual(matching(pattern));
  agent.configure({ networks: [] });
  await finds(/^fault: the config has no network.* -> .*setup --interface/);
  agent.configure({ networks: [{ interface: 'eth9' }] });
  await finds(/^fault: there is no interface eth9 -> check the name/);
  agent.configure({ networks: [{ ...SERVER_NETWORK, range: '192.0.2.100-192.0.3.9' }] });
  await finds(/^fault: the range .* reaches outside .* -> correct the range/);
  agent.configure({ networks: [SERVER_NETWORK] });
  await lan.switch.ip('link set site down');
  await finds(/^fault: eth1 has no carrier -> check its cable/);
  await lan.site.ip('address flush dev eth1');
  await finds(/^fault: eth1 has no IPv4 address -> give it a static one/);
  await lan.site.ip('link set eth1 down');
  await finds(/^fault: eth1 is down -> run "ip link set eth1 up"/);
});

test.concurrent('ports: each that another program has, with the agent stopped and running', async () => {
  const { lan, agent } = await createSite(PROXY_NETWORK);
  await dnsmasq(
    lan.site,
    '--dhcp-range=192.0.2.0,proxy',
    '--pxe-service=x86PC,other,other',
    `--enable-tftp`,
    `--tftp-root=${agent.assetDir}`,
  );
  const adminPort = new URL(agent.adminUrl).port;
  const listen = `Promise.all([${agent.httpPort}, ${adminPort}].map((port) => events.once(net.createServer().listen(port, '0.0.0.0'), 'listening'))).then(() => console.log('up'))`;
  await lan.site.start([process.execPath, '-e', listen]).waitFor('up');
  const ports = [
    'UDP port 67',
    'UDP port 4011',
    'UDP port 69',
    `TCP port ${agent.httpPort}`,
    `TCP port ${adminPort}`,
  ];
  const taken = matching(
    ...ports.map((port) => new RegExp(`^fault: another program has ${port}.* -> find it with "ss `)),
  );
  expect(await complaints(agent, 'ports')).toEqual(taken);
  await agent.launch().waitFor('"started"');
  expect(await complaints(agent, 'ports')).toEqual(taken);
  expect(await complaints(agent, 'agent')).toContainEqual(
    expect.stringMatching(/^fault: tftp fails: cannot listen/),
  );
});

test.concurrent("dhcp: another server of leases, heard beside the host's own DHCP client", async () => {
  const { lan, agent } = await createSite(SERVER_NETWORK, { routerLeases: true });
  const client = `dgram.createSocket({ type: 'udp4', reuseAddr: true }).bind(68, () => console.log('up'))`;
  await Promise.all([agent.start(), lan.site.start([process.execPath, '-e', client]).waitFor('up')]);
  expect(await complaints(agent, 'dhcp')).toEqual(
    matching(/^fault: another DHCP server gives leases on eth1: 192\.0\.2\.1 -> .*dhcp: proxy/),
  );
  expect([await agent.get('leases'), await agent.get('discovered')]).toEqual([[], []]);
});

test.concurrent('dhcp: another PXE server, from which it takes no lease', async () => {
  const { lan, agent } = await createSite(PROXY_NETWORK);
  const router = await dnsmasq(
    lan.switch,
    `--interface=${BRIDGE}`,
    '--dhcp-range=192.0.2.50,192.0.2.99',
    '--dhcp-boot=other.efi',
  );
  expect(await complaints(agent, 'dhcp')).toEqual(
    matching(/^fault: another PXE server answers on eth1: 192\.0\.2\.1 -> turn off/),
  );
  expect(router.leases()).toBe('');
});

test.concurrent('dhcp: proxy mode with nobody to give leases', async () => {
  const { agent } = await createSite(PROXY_NETWORK);
  expect(await complaints(agent, 'dhcp')).toEqual(
    matching(/^warning: no DHCP server offered an address on eth1.* -> .*dhcp: server/),
  );
});

test.concurrent('pxes, reservations and loaders, with the agent running and stopped', async () => {
  const { lan, agent } = await createSite(PROXY_NETWORK);
  await agent.start();
  expect(await complaints(agent, 'pxes')).toEqual(matching(/^warning: there is no PXE/));
  const machines = [machine(1, { address: AGENT_ADDRESS }), machine(2, { address: '198.51.100.7' })];
  await agent.apply(
    pxe({ boot, machines }),
    pxe(
      { boot: { kernel: { url: 'http://127.0.0.1:9/kernel', sha256: '0'.repeat(64) } }, machines: [] },
      'late',
    ),
  );
  const refused = matching(
    /PXE late is not Ready: spec.boot.kernel: .*(ECONNREFUSED|refused).* -> see "pxelet describe/,
  );
  await eventually(async () => expect(await complaints(agent, 'pxes')).toEqual(refused));

  const homeless = /^warning: no network that is served holds the address of node-2 \(198\.51\.100\.7\)/;
  const unenforced = matching(
    /^warning: .*cannot enforce the address of node-1 .* -> make the same reservations/,
    homeless,
  );
  expect(await complaints(agent, 'reservations', 'loaders')).toEqual(unenforced);
  await agent.kill();
  expect(await complaints(agent, 'reservations', 'loaders')).toEqual(unenforced);
  agent.configure({ networks: [SERVER_NETWORK] });
  expect(await complaints(agent, 'reservations')).toEqual(
    matching(homeless, /^fault: the address of node-1 .* is the agent's/),
  );

  // `ip netns exec` gives each command mounts of its own.
  const hideIpxe =
    'for d in /usr/lib/ipxe /usr/share/ipxe; do [ ! -d $d ] || mount -t tmpfs none $d; done; exec "$@"';
  const host = hostBehind(['ip', 'netns', 'exec', lan.site.name, 'sh', '-c', hideIpxe, 'sh']);
  const withoutIpxe = await createAgent({
    host,
    config: { stateDir: agent.stateDir, installerDir: '/nowhere' },
  });
  expect(await complaints(withoutIpxe, 'loaders')).toEqual(
    expect.arrayContaining(
      matching(
        /^fault: PXE workers has no loader for amd64 UEFI.* -> install the package pxelet-installer or the iPXE package/,
        /^warning: PXE workers .* BIOS/,
      ),
    ),
  );
});

test.concurrent('k3s: a server that the machines cannot reach, and leases with no router', async () => {
  const { lan, agent } = await createSite(SERVER_NETWORK);
  await addBridge(lan.site, { name: 'uplink', address: '198.51.100.2/24' });
  await connect(lan.site, { name: 'port', bridge: 'uplink' }, lan.switch, { name: 'modem' });
  await agent.start();
  const hosts = {
    good: AGENT_ADDRESS,
    routed: '203.0.113.7',
    loop: '127.0.0.1',
    named: 'k3s.test',
    up: '198.51.100.2',
  };
  await agent.apply(
    ...Object.entries(hosts).map(([name, host]) =>
      pxe({ boot, machines: [], k3s: { server: `https://${host}:6443` } }, name),
    ),
  );
  const unreachable = [
    /^fault: .*PXE loop is 127\.0\.0\.1, which on a machine is that machine itself/,
    /^warning: .*PXE named is k3s\.test, and the leases on eth1 name no DNS server/,
    /^warning: .*PXE up is 198\.51\.100\.2, this host's address on uplink.* -> set spec\.k3s\.server/,
  ];
  expect(await complaints(agent, 'k3s')).toEqual(matching(...unreachable));
  agent.configure({ networks: [{ ...SERVER_NETWORK, router: undefined }] });
  expect(await complaints(agent, 'k3s')).toEqual(
    matching(...unreachable, /^warning: .* without a default route/),
  );
});

test.concurrent('disk: full', async () => {
  const stateDir = tempDir('small');
  await local.run(['mount', '-t', 'tmpfs', '-o', 'size=1m', 'tmpfs', stateDir]);
  defer(() => local.run(['umount', stateDir]));
  const agent = await createAgent({ config: { stateDir } });
  expect(await complaints(agent, 'disk')).toEqual([]);
  writeFileSync(join(stateDir, 'filler'), Buffer.alloc(1010 * 1024));
  expect(await complaints(agent, 'disk')).toEqual(
    matching(/^fault: the disk is full: only .* is free for .* -> free some space/),
  );
});

test.concurrent('store: damaged under a running agent and a stopped one, and then set aside', async () => {
  const agent = await createAgent();
  await agent.start();
  await agent.restart();
  const path = join(agent.stateDir, 'pxelet.db');
  const file = openSync(path, 'r+');
  writeSync(file, Buffer.alloc(8 * 4096, 0x5a), 0, undefined, 4096);
  closeSync(file);
  const damaged = matching(/^fault: the store is damaged: .* -> .*pxelet restore/);
  expect(await complaints(agent, 'store')).toEqual(damaged);
  await agent.kill();
  const before = readFileSync(path);
  expect(await complaints(agent, 'store')).toEqual(damaged);
  expect(readFileSync(path).equals(before)).toBe(true);
  await agent.start();
  expect(await complaints(agent, 'store')).toEqual(matching(/^warning: a damaged store was set aside in /));
});

test.concurrent('store: read-only, and from a newer version', async () => {
  const stateDir = tempDir('disk');
  await local.run(['mount', '-t', 'tmpfs', 'tmpfs', stateDir]);
  defer(() => local.run(['umount', stateDir]));
  const agent = await createAgent({ config: { stateDir } });
  await agent.start();
  await agent.stop();
  await local.run(['mount', '-o', 'remount,ro', stateDir]);
  await agent.start();
  expect(await complaints(agent, 'store')).toEqual(matching(/^fault: the store cannot be written/));
  await agent.stop();

  await local.run(['mount', '-o', 'remount,rw', stateDir]);
  new Database(join(stateDir, 'pxelet.db')).exec('PRAGMA user_version = 999').close();
  expect(await complaints(agent, 'store')).toEqual(
    matching(/^fault: .*has format 999.* -> install the version/),
  );
});

test.concurrent('clock: gone back', async () => {
  const agent = await createAgent({ env: skewedClock(-400 * 86_400_000) });
  expect(await complaints(agent, 'clock')).toEqual(
    matching(/^fault: the clock says .* (399|400)d before .* -> set the clock/),
  );
});
