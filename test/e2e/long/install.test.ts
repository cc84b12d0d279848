/** A blank disk and the network first in the boot order, beside a router that gives the leases. */
import { expect, test } from 'vitest';
import { blankDisk, buildDiskImage, FROM_DISK } from '../../lab/disk.ts';
import { plugIn } from '../../lab/qemu.ts';
import { createSite, expectNetboot, expectPhase, GRUB, guestPxe } from '../boot/boot-lan.ts';

const MAC = '52:54:00:00:02:01';
const INSTALL =
  'find_disk; wget -q -O /dev/sda {{ urls.assets.disk }} && sync && post {{ urls.done }} && restart';

test.each([
  { firmware: 'bios', boot: {} },
  { firmware: 'uefi', boot: {} },
  { firmware: 'secure-boot', boot: { grub: GRUB } },
] as const)(
  '$firmware installs once, starts from its disk, and installs again when asked',
  async ({ firmware, boot }) => {
    // Debian 12's GRUB ignores a proxy offer, and asks the lease's next server for its config.
    const { lan, agent } = await createSite('proxy', { routerNamesAgent: 'grub' in boot });
    await buildDiskImage(agent.assetDir);
    await agent.start();
    // GRUB asks for one fixed config, and must not get the neighbour's.
    const machines = [
      { name: 'neighbour', macs: ['52:54:00:00:02:00'] },
      { name: 'till', macs: [MAC] },
    ];
    await agent.apply(guestPxe({ boot, machines, script: INSTALL, assets: { disk: { path: 'disk.img' } } }));
    await expectPhase(agent, 'till', 'Pending');
    const machine = await plugIn(lan, { firmware, mac: MAC, disks: [{ file: blankDisk(), bus: 'usb' }] });

    async function expectInstall() {
      const printed = await machine.boot();
      expectNetboot(printed, 'till');
      expect(printed).toContainEqual(expect.stringMatching(/^address 192\.0\.2\.[5-9]\d\/24$/));
      expect(printed.includes('Secure Boot is enabled')).toBe(firmware === 'secure-boot');
      expect(printed.at(-1)).toBe('restarting');
      await expectPhase(agent, 'till', 'Installed');
    }

    await expectInstall();

    await agent.restart('SIGKILL');
    expect(await machine.boot()).toContainEqual(expect.stringContaining(FROM_DISK));

    await agent.cli(['reinstall', 'till']);
    await expectInstall();
    await expectPhase(agent, 'neighbour', 'Pending');
  },
);
