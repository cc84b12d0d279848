/** The agent serves the interface that it was given, and no other. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { startAgent } from '../lab/agent.ts';
import { eventually } from '../lab/eventually.ts';
import { AGENT_ADDRESS, SERVER_NETWORK } from '../lab/lan.ts';
import { connect, createNamespace } from '../lab/network.ts';
import { pxeNamed } from '../lab/objects.ts';

const MAC = '52:54:00:00:05:01';
const SCRIPT = `${MAC.replaceAll(':', '')}/boot.ipxe`;
const UPLINK_ADDRESS = '198.51.100.2';

let site, shop, uplink, agent;

const plugInShop = () =>
  connect(site, { name: 'eth1', address: `${AGENT_ADDRESS}/24` }, shop, {
    name: 'eth0',
    address: '192.0.2.11/24',
    mac: MAC,
  });

/** Which of the services answer a client. */
async function answers(client, address) {
  const succeeds = async (command) => (await client.attempt(command.split(' '))).code === 0;
  const [dhcp, tftp, http] = await Promise.all([
    succeeds('busybox udhcpc -i eth0 -f -q -n -t 3 -T 1 -s /bin/true'),
    succeeds(`curl -fs -m 3 --noproxy * tftp://${address}/${SCRIPT}`),
    succeeds(`curl -fs -m 3 --noproxy * http://${address}:${agent.httpPort}/${SCRIPT}`),
  ]);
  return { dhcp, tftp, http };
}

const shopIsServed = () =>
  eventually(async () =>
    expect(await answers(shop, AGENT_ADDRESS)).toEqual({ dhcp: true, tftp: true, http: true }),
  );

async function packetsSeenOnUplink() {
  return Number(/packets (\d+)/.exec(await uplink.run(['nft', 'list table netdev watch']))[1]);
}

beforeAll(async () => {
  [site, shop, uplink] = await Promise.all(['site', 'shop', 'uplink'].map(createNamespace));
  // The same MAC as the shop's machine: only the interface tells the two apart.
  await connect(site, { name: 'eth0', address: `${UPLINK_ADDRESS}/24` }, uplink, {
    name: 'eth0',
    address: '198.51.100.1/24',
    mac: MAC,
  });
  await site.ip('route add default via 198.51.100.1');
  await uplink.ip(`route add default via ${UPLINK_ADDRESS}`);
  // The kernel's refusals, which are ICMP and TCP resets, are not the agent's.
  const rules = 'ip protocol icmp accept; tcp flags & rst == rst accept; ether type ip counter;';
  await uplink.run([
    'nft',
    `table netdev watch { chain seen { type filter hook ingress device eth0 priority 0; ${rules} }; }`,
  ]);

  agent = await startAgent({ host: site, config: { networks: [SERVER_NETWORK] } });
  writeFileSync(join(agent.assetDir, 'linux'), 'a kernel');
  await agent.apply(
    pxeNamed('tills', {
      policy: 'Always',
      boot: { kernel: { path: 'linux' } },
      machines: [{ name: 'till', macs: [MAC], address: '192.0.2.11' }],
    }),
  );
});

test('it serves an interface that appears after it started', async () => {
  await plugInShop();
  await shopIsServed();
});

test('it serves an interface that is deleted and made again', async () => {
  await site.ip('link delete eth1');
  await plugInShop();
  await shopIsServed();
});

test('it answers nothing from the interface with the default route, at either address', async () => {
  for (const address of [UPLINK_ADDRESS, AGENT_ADDRESS]) {
    expect(await answers(uplink, address)).toEqual({ dhcp: false, tftp: false, http: false });
  }
});

test('all the while, it has sent nothing there', async () => {
  expect(await packetsSeenOnUplink()).toBe(0);

  await site.run(['bash', '-c', 'echo the counter counts >/dev/udp/198.51.100.1/9']);
  await eventually(async () => expect(await packetsSeenOnUplink()).toBe(1));
});
