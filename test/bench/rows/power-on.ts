import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findSystemIpxe } from '../../../agent/assets/system-ipxe.ts';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { buildGuest } from '../../lab/guest.ts';
import { installerDir } from '../../lab/installer.ts';
import { AGENT_ADDRESS, createLan, type Lan, SERVER_NETWORK } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { DEMO_PACKAGES } from '../../lab/tools.ts';
import { startDnsmasq, startNginx } from '../peers.ts';
import { type Row, takeTurns } from '../row.ts';

const MAC = '52:54:00:00:00:01';
const ARGS = 'console=ttyS0 earlyprintk=ttyS0';

function powerOn(name: string, firmware: 'bios' | 'uefi', ipv6Router: boolean): Row {
  async function timer(lan: Lan) {
    const machine = await plugIn(lan, { firmware, mac: MAC });
    return async () => {
      const start = performance.now();
      const qemu = machine.powerOn();
      await qemu.waitFor('Linux version', BOOT_TIMEOUT_MS);
      const value = (performance.now() - start) / 1000;
      await qemu.stop('SIGKILL');
      return { value };
    };
  }

  return {
    name,
    title: `Power-on to the kernel's first line in QEMU, ${firmware.toUpperCase()}, with ${ipv6Router ? 'an' : 'no'} IPv6 router`,
    unit: 's',
    target: ipv6Router ? 0.8 : 0.5,
    packages: { ...DEMO_PACKAGES, 'nginx-light': 'nginx' },
    async measure(rounds) {
      const [ours, theirs] = [await createLan({ ipv6Router }), await createLan({ ipv6Router })];
      const installer = installerDir();
      const network = { ...SERVER_NETWORK, sayNoIpv6Router: firmware === 'bios' && !ipv6Router };
      const agent = await startAgent({
        host: ours.site,
        config: { networks: [network], installerDir: installer },
      });
      const folder = agent.assetDir;
      await buildGuest(folder);
      const boot = { kernel: { path: 'linux' }, initrds: [{ path: 'initrd.gz' }], args: [ARGS] };
      const spec = { policy: 'Always', boot, machines: [{ name: 'node', macs: [MAC] }] };
      await agent.apply(pxeNamed('bench', spec));

      // The same loader, kernel and initrd, chainloaded in the way that iPXE's manual gives.
      copyFileSync((await findSystemIpxe('amd64', 'uefi', installer))!, join(folder, 'snponly.efi'));
      writeFileSync(
        join(folder, 'boot.ipxe'),
        `#!ipxe\nkernel linux initrd=initrd.gz ${ARGS}\ninitrd initrd.gz\nboot\n`,
      );
      await startNginx(theirs.site, folder);
      await startDnsmasq(theirs.site, 67, [
        '--no-ping',
        `--dhcp-range=${SERVER_NETWORK.range.replace('-', ',')}`,
        `--dhcp-leasefile=${join(tempDir('dnsmasq'), 'leases')}`,
        '--dhcp-match=set:ipxe,175',
        '--dhcp-option=tag:ipxe,encap:175,176,1b',
        '--dhcp-boot=tag:!ipxe,snponly.efi',
        `--dhcp-boot=tag:ipxe,http://${AGENT_ADDRESS}/boot.ipxe`,
        '--enable-tftp',
        `--tftp-root=${folder}`,
      ]);
      return takeTurns(Math.min(rounds, 3), { pxelet: await timer(ours), dnsmasq: await timer(theirs) });
    },
  };
}

export const powerOnRows = (['bios', 'uefi'] as const).flatMap((firmware) => [
  powerOn(`power-on-${firmware}`, firmware, true),
  powerOn(`power-on-${firmware}-ipv4`, firmware, false),
]);
