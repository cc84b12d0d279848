/** `spec.network` on a real system, beside a router that leases other addresses. */
import { expect, test } from 'vitest';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { BRIDGE, PROXY_NETWORK } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { asking, startSite } from '../boot/image-site.ts';

const MAC = '52:54:00:00:0a:01';
const DHCP_ON_ALL = 'network: {version: 2, ethernets: {all: {match: {name: "e*"}, dhcp4: true}}}';

test.each([
  [
    "networkd, over the image's own netplan",
    { files: { '/etc/netplan/90-default.yaml': { content: DHCP_ON_ALL } } },
  ],
  ['cloud-init', { cloudInit: '#cloud-config\nssh_genkeytypes: [ed25519]' }],
])('a static address works by %s', async (_, { files = {}, ...image }: { files?: object }) => {
  const { lan, agent } = await startSite(PROXY_NETWORK, 'cloud');
  // The router's leases name 192.0.2.1.
  await lan.switch.ip(`address add 192.0.2.254/24 dev ${BRIDGE}`);
  const questions = asking({
    route: 'ip -4 route show default | cut -d" " -f3 | xargs',
    dns: 'cat /run/systemd/netif/links/* | grep ^DNS=. | xargs',
    agent: `bash -c 'exec 3<>/dev/tcp/192.0.2.2/${agent.httpPort}' && echo answers`,
  });
  await agent.apply(
    pxeNamed('nodes', {
      image: { source: { path: 'cloud.img' }, ...image, files: { ...files, ...questions } },
      vars: { net: '192.0.2' },
      network: { subnet: '{{ vars.net }}.0/24', router: '{{ vars.net }}.254', dns: ['{{ vars.net }}.253'] },
      machines: [{ name: 'till', macs: [MAC], address: '192.0.2.11' }],
    }),
  );
  await eventually(
    async () => (await agent.get('pxes'))[0].status.conditions[0].status === 'True',
    BOOT_TIMEOUT_MS,
  );

  const box = await plugIn(lan, { firmware: 'bios', mac: MAC, disks: [{ file: blankDisk(2 ** 30) }] });
  const printed = await box.boot({ restarts: true });
  expect(printed.filter((line) => line.startsWith('address '))).toEqual([
    expect.stringMatching(/^address 192\.0\.2\.11\/24 on /),
  ]);
  expect(printed).toEqual(
    expect.arrayContaining(['route: 192.0.2.254', 'dns: DNS=192.0.2.253', 'agent: answers']),
  );
});
