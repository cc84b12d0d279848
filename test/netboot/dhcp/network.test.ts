import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { Mac } from '../../../agent/lib/mac.ts';
import { probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import { decodeMessage, encodeMessage } from '../../../agent/netboot/dhcp/codec.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { leaseStore } from '../../../agent/site/store/leases.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { connect, createNamespace, type Namespace } from '../../lab/network.ts';
import { script } from '../../lab/process.ts';
import { tool } from '../../lab/tools.ts';
import { CAPTURED_MAC, capturedBytes } from './captures.ts';

const SERVED = { interface: 'lan', dhcp: 'server', range: '192.0.2.100-192.0.2.200', router: '192.0.2.254' };
const NODE = { name: 'node-1', macs: [CAPTURED_MAC] };
const AS_UEFI = ['-V', 'PXEClient:Arch:00007:UNDI:003000'];

function plug(server: Namespace, client: Namespace, address?: string) {
  const end = { name: 'eth', mac: CAPTURED_MAC, address };
  return connect(server, { name: 'lan', address: '192.0.2.1/24' }, client, end);
}

async function pair(clientAddress?: string) {
  const [server, client] = await Promise.all([createNamespace('dhcp'), createNamespace('client')]);
  await plug(server, client, clientAddress);
  return { server, client };
}

function launch(host: Namespace, networks: object[], machines: object[] = [], stateDir = tempDir('dhcp')) {
  const config = JSON.stringify({ stateDir, networks, machines });
  return host.start(script(new URL('serve.ts', import.meta.url), config));
}

async function serve(...args: Parameters<typeof launch>) {
  const service = launch(...args);
  await service.waitFor(/^ready$/m);
  return service;
}

/** Stands in for a client's own script, which would rewrite the host's resolv.conf. */
function hook(body: string) {
  const path = join(tempDir('hook'), 'hook');
  writeFileSync(path, `#!/bin/sh\n${body}\nexit 0\n`);
  chmodSync(path, 0o755);
  return path;
}

function udhcpc(name: string, ...args: string[]) {
  const report = hook(
    'case $1 in bound|renew) echo "$1 $ip $subnet $router $hostname $siaddr $boot_file";; esac',
  );
  return [tool('busybox'), 'udhcpc', '-f', '-n', '-T', '1', '-t', '30', '-i', name, '-s', report, ...args];
}

async function takeLease(client: Namespace, ...args: string[]) {
  return (await client.run(udhcpc('eth', '-q', ...args))).trim().split(/\s+/).slice(1);
}

async function ask(host: Namespace, name: string, from: number, to: string, ...packets: Buffer[]) {
  const args = [name, String(from), ...to.split(':'), ...packets.map((packet) => packet.toString('hex'))];
  return decodeMessage(
    Buffer.from(await host.run(script(new URL('ask.ts', import.meta.url), ...args)), 'hex'),
  );
}

function storedLeases(stateDir: string) {
  const db = openDatabase(stateDir);
  const leases = leaseStore(db).list();
  db.close();
  return leases;
}

describe.concurrent('on a network', () => {
  test('udhcpc and dhclient take one lease, which outlives a kill', async () => {
    const { server, client } = await pair();
    const stateDir = tempDir('dhcp');
    const first = await serve(server, [SERVED], [NODE], stateDir);
    expect(await takeLease(client, '-r', '192.0.2.123', ...AS_UEFI)).toEqual([
      ...['192.0.2.123', '255.255.255.0', '192.0.2.254'],
      ...['node-1', '192.0.2.1', 'amd64-uefi-pxe'],
    ]);
    await first.stop('SIGKILL');
    expect(storedLeases(stateDir)).toMatchObject([{ address: '192.0.2.123', mac: CAPTURED_MAC }]);

    const second = await serve(server, [SERVED], [NODE], stateDir);
    const dir = tempDir('dhclient');
    const report = hook('echo "$reason $new_ip_address $new_host_name $new_dhcp_lease_time"');
    const files = ['-sf', report, '-cf', '/dev/null', '-lf', join(dir, 'leases'), '-pf', join(dir, 'pid')];
    for (const reason of ['BOUND', 'REBOOT']) {
      const dhclient = client.start([tool('dhclient'), '-d', ...files, 'eth']);
      await dhclient.waitFor(`${reason} 192.0.2.123 node-1 43200`);
      await dhclient.waitFor('bound to');
      await dhclient.stop();
    }
    expect((await second.stop()).code).toBe(0);
  });

  test('a client behind dhcrelay gets its lease and loader, and renews without the relay', async () => {
    const server = await createNamespace('dhcp');
    const router = await createNamespace('router');
    const client = await createNamespace('client');
    await connect(server, { name: 'lan', address: '192.0.2.1/24' }, router, {
      name: 'north',
      address: '192.0.2.2/24',
    });
    await connect(router, { name: 'south', address: '198.51.100.1/24' }, client, {
      name: 'eth',
      mac: CAPTURED_MAC,
    });
    await server.ip('route add 198.51.100.0/24 via 192.0.2.2');
    await router.run(['sh', '-c', 'echo 1 > /proc/sys/net/ipv4/ip_forward']);
    const far = {
      ...SERVED,
      subnet: '198.51.100.0/24',
      range: '198.51.100.50-198.51.100.50',
      router: '198.51.100.1',
    };
    await serve(server, [SERVED, far], [NODE]);
    // With -a and -D it adds option 82, and drops replies that do not echo it.
    const relayArgs = ['-d', '--no-pid', '-a', '-D', '-id', 'south', '-iu', 'north', '192.0.2.1'];
    const relay = router.start([tool('dhcrelay'), ...relayArgs]);

    const dhcp = client.start(udhcpc('eth', ...AS_UEFI));
    await dhcp.waitFor('bound 198.51.100.50 255.255.255.0 198.51.100.1 node-1 192.0.2.1 amd64-uefi-pxe');
    await relay.stop();
    await client.ip('address add 198.51.100.50/24 dev eth', 'route add default via 198.51.100.1');
    dhcp.signal('SIGUSR1');
    await dhcp.waitFor('renew 198.51.100.50');
  });

  test('nothing is sent or answered on the interface with the default route', async () => {
    const { server, client } = await pair();
    const uplink = await createNamespace('uplink');
    await connect(server, { name: 'wan', address: '203.0.113.2/24' }, uplink, {
      name: 'eth',
      address: '203.0.113.1/24',
    });
    await server.ip('route add default via 203.0.113.1');
    const rules = 'type filter hook prerouting priority 0; ip saddr { 203.0.113.2, 192.0.2.1 } counter;';
    await uplink.run(['nft', `table ip watch { chain arriving { ${rules} }; }`]);
    const service = await serve(server, [SERVED]);

    const stranger = await uplink.attempt(udhcpc('eth', '-q', '-t', '2'));
    expect(stranger.stderr).toContain('no lease');
    expect(service.output()).not.toContain('outcome');
    expect((await takeLease(client))[0]).toMatch(/^192\.0\.2\./);
    expect(await uplink.run(['nft', 'list table ip watch'])).toContain('packets 0 ');
  });

  test('an interface is served when it appears late, and again when it is made anew', async () => {
    const [server, client] = await Promise.all([createNamespace('dhcp'), createNamespace('client')]);
    const service = await serve(server, [SERVED]);
    expect(service.output()).toContain('there is no interface lan');
    await plug(server, client);
    const [address] = await takeLease(client);
    await server.ip('link delete lan');
    await plug(server, client);
    expect((await takeLease(client))[0]).toBe(address);
  });

  test('a proxy survives junk, offers by broadcast, and answers port 4011 at the source port', async () => {
    const { server, client } = await pair('192.0.2.111/24');
    const service = await serve(server, [{ interface: 'lan' }], [NODE]);
    const discover = capturedBytes('ovmf-firmware-discover');
    const offer = await ask(client, 'eth', 68, '255.255.255.255:67', Buffer.of(1), discover);
    expect(offer).toMatchObject({ type: 'offer', yiaddr: '0.0.0.0', file: 'amd64-uefi-pxe' });
    await service.waitFor('"outcome":"malformed"');
    const request = capturedBytes('ovmf-proxy-firmware-request-4011');
    const ack = await ask(client, 'eth', 4011, '192.0.2.1:4011', request);
    expect(ack).toMatchObject({ type: 'ack', siaddr: '192.0.2.1', file: 'amd64-uefi-pxe' });
  });

  test("a probe from the agent's own host is answered; a second server is told that the port is taken", async () => {
    const { server } = await pair();
    await serve(server, [SERVED], [NODE]);
    const probe = probeDiscover(
      { mac: CAPTURED_MAC as Mac, arch: 'amd64', firmware: 'bios', stage: 'pxe' },
      7,
    );
    const offer = await ask(server, 'lan', 0, '255.255.255.255:67', encodeMessage(probe));
    expect(offer).toMatchObject({ type: 'offer', xid: 7, file: 'amd64-bios-pxe' });

    const { stderr } = await launch(server, [SERVED]).exited;
    expect(stderr).toContain('cannot listen on UDP port 67 of lan: another program has the port');
    await serve(server, [{ interface: 'lan', dhcp: 'none' }]);
  });
});
