/** `spec.network`: what the installer writes, what is refused, and what the PXE says of its servers' addresses. */
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { pxeSpec } from '../../../../agent/api/pxe.ts';
import { pxeConcerns } from '../../../../agent/api/verdict.ts';
import { digest } from '../../../../agent/lib/json.ts';
import { rootFiles } from '../../../../agent/site/plan/render/root-files.ts';
import { PLACEHOLDER_FACTS } from '../../../../agent/site/plan/render/facts.ts';
import { settingsId } from '../../../../agent/site/plan/settings.ts';
import { BOOT, machine, macOf } from '../../lone-agent.ts';
import { K3S, NETWORK, NETWORKD, templateSite } from '../../template-site.ts';

const ADDRESS = '198.51.100.11';
const STATIC = `Address=${ADDRESS}/24\nGateway=198.51.100.1\nDNS=198.51.100.2\n`;
const MACS = [macOf(1), macOf(2)];

function subjectOf(fields: object, image = {}, entry = {}) {
  const machines = [machine(1, { macs: MACS, address: ADDRESS, ...entry })];
  const spec = pxeSpec.parse({
    image: { source: { path: 'disk.img' }, ...image },
    vars: { net: '198.51.100' },
    machines,
    ...fields,
  });
  const plan = { name: 'nodes', namespace: 'pxelet', spec, assets: {}, secrets: {} };
  return { plan, machine: spec.machines[0], facts: PLACEHOLDER_FACTS };
}

/** The box has booted from its second NIC. Gives the texts by path, and networkd's also by name. */
function written(
  network: object,
  { image = {}, entry = {}, has = [] as string[], vlan = undefined as number | undefined } = {},
) {
  const found = { has: [NETWORKD, ...has], macs: MACS, uplink: { mac: macOf(2), vlan } };
  const texts = rootFiles(subjectOf({ network }, image, entry), found as never).flatMap((file) =>
    'text' in file ? file : [],
  );
  const within = (folder: string) =>
    Object.fromEntries(
      texts.flatMap(({ path, text }) => (path.startsWith(folder) ? [[path.slice(folder.length), text]] : [])),
    );
  const seed = within('/var/lib/cloud/seed/nocloud/')['network-config'];
  return { all: within(''), networkd: within('/etc/systemd/network/'), seed: seed && parse(seed) };
}

test('networkd: the NIC that booted gets the address, and the others DHCP that nothing waits for', () => {
  const { networkd } = written(NETWORK);
  expect(Object.keys(networkd)).toEqual(['90-pxelet.network', '90-pxelet-spare.network']);
  expect(networkd['90-pxelet.network']).toBe(
    `[Match]\nMACAddress=${macOf(2)}\nType=ether\nKind=!*\n\n[Network]\n${STATIC}`,
  );
  expect(networkd['90-pxelet-spare.network']).toMatch(
    /MACAddress=\S+01\n[^]*RequiredForOnline=no[^]*RouteMetric=2048[^]*DHCP=yes/,
  );
  expect(written(NETWORK, { entry: { address: undefined } }).networkd).toEqual({
    '90-pxelet.network': expect.stringMatching(/MACAddress=\S+02 \S+01\n[^]*DHCP=yes/),
  });
});

test('with a VLAN, the network that the installer used keeps DHCP unless it is that VLAN', () => {
  const network = { ...NETWORK, vlan: 20 };
  const untagged = written(network).networkd;
  expect(untagged['90-pxelet.network']).toMatch(/RouteMetric=2048[^]*DHCP=yes\nVLAN=vlan20\n$/);
  expect(untagged['90-pxelet-vlan.network']).toBe(`[Match]\nName=vlan20\n\n[Network]\n${STATIC}`);
  expect(Object.values(written(network, { vlan: 20 }).networkd).join()).not.toContain('DHCP');
  expect(written(network, { vlan: 10 }).networkd).toMatchObject({
    '90-pxelet.network': expect.stringMatching(/\[Network\]\nVLAN=vlan20\nVLAN=vlan10\n$/),
    '90-pxelet-spare-vlan.network': expect.stringMatching(/Name=vlan10[^]*DHCP=yes/),
  });
});

test("cloud-init gets the static address, and an image's own config does not win", () => {
  const image = { cloudInit: '#cloud-config' };
  const { seed, networkd } = written(NETWORK, { image });
  expect(networkd).toEqual({});
  expect(seed.ethernets.nic0).toEqual({
    match: { macaddress: macOf(2) },
    addresses: [`${ADDRESS}/24`],
    routes: [{ to: '0.0.0.0/0', via: '198.51.100.1' }],
    nameservers: { addresses: ['198.51.100.2'] },
  });
  expect(seed.ethernets.nic1).toMatchObject({ dhcp4: true, optional: true });
  const has = ['/etc/netplan/90-default.yaml'];
  for (const options of [{ has }, { has, image }])
    expect(written(NETWORK, options).networkd['05-pxelet.network']).toContain(STATIC);
  expect(written({ ntp: ['ntp.example'] }, { has }).networkd).toEqual({});
});

test('ntp goes to the service that the image has', () => {
  const network = { ntp: ['{{ vars.net }}.1', 'ntp.example'] };
  expect(written(network).all['/etc/systemd/timesyncd.conf.d/pxelet.conf']).toBe(
    '[Time]\nNTP=198.51.100.1 ntp.example\n',
  );
  expect(written(network, { has: ['/etc/chrony.conf'] }).all['/etc/chrony.conf']).toMatch(
    /^server 198.51.100.1 iburst\nserver ntp.example iburst\n/,
  );
});

test('the settings cover the network, its vars and the address, and are as before without one', () => {
  const idOf = (fields: object, entry = {}) => {
    const { plan, machine } = subjectOf(fields, {}, entry);
    return settingsId(plan, machine);
  };
  const before = digest([digest([{}, [], undefined, undefined]), undefined, undefined, {}]).slice(0, 12);
  const elsewhere = { address: '198.51.100.12' };
  expect([idOf({}), idOf({}, elsewhere)]).toEqual([before, before]);
  const network = NETWORK;
  const ids = [
    ...[before, idOf({ network }), idOf({ network }, elsewhere)],
    ...[idOf({ network, vars: { net: '192.0.2' } }), idOf({ network: { ...network, vlan: 20 } })],
  ];
  expect(new Set(ids).size).toBe(5);
});

test('what would leave a machine without its network is refused before any install', async () => {
  const site = await templateSite({}, []);
  const give = (network: object, more = {}, image = {}) =>
    site.give({ k3s: undefined, network, machines: [machine(1, { address: ADDRESS })], ...more }, image);
  for (const [network, message, more] of [
    [{ subnet: '198.51.100.0' }, 'expected a subnet'],
    [{ router: '198.51.100.1' }, 'needs subnet'],
    [{ vlan: 4095 }, 'vlan'],
    [{ ntp: ['a\nb'] }, 'expected a host name'],
    [{ ntp: ['{{ vars.x }}'] }, 'which is not a host name', { vars: { x: 'a\n[Service]' } }],
    [NETWORK, 'is not a host address in 192.0.2.0/24 (for machine node-1)', { vars: { net: '192.0.2' } }],
    [{ subnet: '198.51.100.8/30' }, 'is not a host address in'],
    [{ ...NETWORK, router: '192.0.2.1' }, 'router: 192.0.2.1 is not a host address'],
    [{ ...NETWORK, router: ADDRESS }, "is also a machine's address"],
    [{ subnet: NETWORK.subnet }, 'k3s does not start without a default route', { k3s: K3S }],
    [NETWORK, 'needs spec.image', { image: undefined, boot: BOOT }],
  ] as const)
    await expect(give(network, more)).rejects.toThrow(message);
  expect((await give(NETWORK)).message).toContain('does not leave its network to systemd-networkd');
  expect((await give({ ntp: ['ntp.example'] })).message).toContain('neither systemd-timesyncd nor chrony');
  expect((await give(NETWORK, {}, { cloudInit: '#cloud-config' })).status).toBe('True');
});

test('the PXE says whether its servers keep their addresses', async () => {
  const site = await templateSite({}, [NETWORKD, '/etc/chrony.conf']);
  const machines = [machine(1, { role: 'server', address: ADDRESS })];
  async function verdict(spec: object) {
    await site.give({ machines, ...spec });
    const { conditions } = site.ask().pxes()[0].status;
    const { reason, message } = conditions.find(({ type }) => type === 'AddressesKept')!;
    return { reason, message, warns: pxeConcerns([{ name: 'workers', conditions }]).length > 0 };
  }
  expect(await verdict({})).toEqual({
    ...{ reason: 'MayChange', warns: true },
    message: expect.stringContaining(`node-1 gets ${ADDRESS} only if the router reserves it`),
  });
  expect(await verdict({ k3s: { ...K3S, server: `https://${ADDRESS}:6443` } })).toMatchObject({
    reason: 'LeftToRouter',
    warns: false,
  });
  expect(await verdict({ network: { ...NETWORK, ntp: ['ntp.example'] } })).toMatchObject({
    reason: 'Kept',
    warns: false,
  });
  const [link] = site.links.current();
  site.links.set({
    ...link,
    subnet: { address: '198.51.100.0', prefix: 24 },
    network: { ...link.network, dhcp: 'server' },
  });
  expect(await verdict({})).toMatchObject({ reason: 'Kept' });
});
