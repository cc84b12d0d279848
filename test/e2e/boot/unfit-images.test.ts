/** Images that cannot work, on real firmware. One boot covers them all, because the waiting installer sees each edit. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startAgent } from '../../lab/agent.ts';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { installerDir } from '../../lab/installer.ts';
import { createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { type SmallImage, smallImage } from '../../lab/small-image.ts';

const MAC = '52:54:00:00:09:01';

test(
  'BIOS: nothing is written for a UEFI-only image, a root on LVM or a missing driver, until that is confirmed',
  async () => {
    const lan = await createLan();
    const agent = await startAgent({
      host: lan.site,
      config: { networks: [SERVER_NETWORK], installerDir: installerDir() },
    });
    writeFileSync(join(agent.assetDir, 'k3s'), 'k3s');
    async function apply(path: string, options: SmallImage, reason: string) {
      await smallImage(join(agent.assetDir, path), options);
      const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'k3s' } };
      const spec = { image: { source: { path } }, k3s, machines: [{ name: 'till', macs: [MAC] }] };
      await agent.apply(pxeNamed('nodes', spec));
      await eventually(async () =>
        expect((await agent.get('pxes'))[0].status.conditions[0]).toMatchObject({ reason }),
      );
    }
    const [file, old] = [blankDisk(), Buffer.alloc(128 * 2 ** 20, 'old')];
    writeFileSync(file, old);
    const box = await plugIn(lan, { firmware: 'bios', mac: MAC, disks: [{ file }] });

    await apply('uefi.img', { bios: false }, 'Serving');
    const qemu = box.powerOn();
    await qemu.waitFor(
      'its image starts only under UEFI, and the box has booted under BIOS',
      BOOT_TIMEOUT_MS,
    );
    await apply('lvm.img', { root: 'lvm' }, 'ImageUnusable');
    expect(await agent.cli(['describe', 'pxe', 'nodes'])).toMatch(
      /Ready +False .* its partitions are LVM, vfat/,
    );
    await apply('driverless.img', {}, 'Serving');
    await qemu.waitFor(
      /lacks the driver virtio_net .*for the NIC 52:54:00:00:09:01, and the driver nvme for the disk/,
      BOOT_TIMEOUT_MS,
    );
    expect(readFileSync(file).equals(old)).toBe(true);

    await agent.cli(['confirm', 'till']);
    await qemu.waitFor('pxelet: it is installed', BOOT_TIMEOUT_MS);
    await qemu.stop();
  },
  3 * BOOT_TIMEOUT_MS,
);
