/** pxelet's own installer on real firmware. A boot is slow, so each guest goes through several cases. */
import { randomBytes } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { blankDisk, imageWithoutRoot, inRootOf } from '../../lab/disk.ts';
import { startedFromDisk } from '../../lab/images.ts';
import { PROXY_NETWORK, SERVER_NETWORK } from '../../lab/lan.ts';
import { local } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS, guestLines, plugIn } from '../../lab/qemu.ts';
import { kernelFiles, ROOT_OFFSET, smallImage } from '../../lab/small-image.ts';
import { tool } from '../../lab/tools.ts';
import { apply, digestOf, startSite, statusOf } from './image-site.ts';

const MAC = '52:54:00:00:08:01';
const MIB = 2 ** 20;
const SLOW = 3 * BOOT_TIMEOUT_MS;
const WRITING = 'pxelet: writing the image';

test(
  'BIOS: an unknown box is adopted, gets through every fault, and outlives the store',
  async () => {
    const { lan, agent } = await startSite({ ...SERVER_NETWORK, unknown: 'inspect' });
    const [target, other] = [blankDisk(), blankDisk()];
    // What the image leaves empty must read as zeros afterwards, whatever the disk held.
    writeFileSync(target, Buffer.alloc(96 * MIB, 'old'));
    writeFileSync(other, Buffer.alloc(8 * MIB, 'other'));
    const otherDigest = await digestOf(other);
    const box = await plugIn(lan, {
      firmware: 'bios',
      mac: MAC,
      system: { manufacturer: 'LENOVO', product: 'M75q', serial: 'PC-1' },
      disks: [
        { file: target, serial: 'FAST' },
        { file: other, serial: 'SMALL', bus: 'sata' },
      ],
    });
    const files = {
      '/etc/a b/$(motd)': { content: '{{ vars.aisle }} {{ machine.hardware.serial }}', mode: '0640' },
    };
    // An old host key, a stand-in for ssh-keygen, and a link that would lead out of the image.
    const keygen = join(agent.assetDir, 'keygen');
    writeFileSync(keygen, '#!/bin/sh\necho "$1" >/etc/ssh/ssh_host_new_key\n', { mode: 0o755 });
    await inRootOf(
      join(agent.assetDir, 'tiny.img'),
      ...['cd /usr/bin', `write ${keygen} ssh-keygen`, 'cd /etc', 'symlink "a b" /var', 'mkdir ssh'],
      ...['cd ssh', `write ${keygen} ssh_host_old_key`],
    );
    const entry = (serial: string) => [{ name: 'till', macs: [MAC], vars: { aisle: '7' }, disk: { serial } }];

    let qemu = box.powerOn();
    await qemu.waitFor('waiting to be adopted', BOOT_TIMEOUT_MS);
    const [{ hardware }] = await agent.get('discovered');
    expect(hardware).toMatchObject({
      vendor: 'LENOVO',
      product: 'M75q',
      serial: 'PC-1',
      nics: [{ mac: MAC }],
    });
    expect(hardware.memoryBytes).toBeGreaterThan(400 * MIB);
    expect(hardware.disks).toMatchObject([
      { path: '/dev/nvme0n1', serial: 'FAST', sizeBytes: 96 * MIB, rotational: false, contents: [] },
      { path: '/dev/sda', serial: 'SMALL', model: 'QEMU HARDDISK', removable: false, contents: [] },
    ]);

    await apply(agent, 'tiny.img', { files }, []);
    await agent.cli(['adopt', MAC, '--name', 'till', '--var', 'aisle=7']);
    await qemu.waitFor('2 disks could be meant', BOOT_TIMEOUT_MS);
    expect((await statusOf(agent)).waiting).toMatch(/serial FAST.*serial SMALL/);
    await apply(agent, 'tiny.img', { files }, entry('SMALL'));
    await qemu.waitFor('its disk is too small', BOOT_TIMEOUT_MS);
    expect(await statusOf(agent)).toMatchObject({
      phase: 'Failed',
      waiting: expect.stringContaining('too small'),
    });
    expect(await statusOf(agent)).not.toHaveProperty('install');
    expect(readFileSync(target).equals(Buffer.alloc(96 * MIB, 'old'))).toBe(true);

    const rootless = await imageWithoutRoot(join(agent.assetDir, 'rootless.img'));
    await apply(agent, 'rootless.img', {}, entry('SMALL'));
    await qemu.waitFor(/too small for the image's 40\.0 MiB/, BOOT_TIMEOUT_MS);
    await apply(agent, 'rootless.img', {}, entry('FAST'));
    await qemu.waitFor('pxelet: it is installed', BOOT_TIMEOUT_MS);
    await qemu.stop();
    const [written, wanted] = [readFileSync(target), readFileSync(rootless)];
    expect(written.subarray(MIB, wanted.length).equals(wanted.subarray(MIB))).toBe(true);

    // A prepared piece is corrupted on the agent's disk.
    const { spec } = (await agent.get('machines'))[0];
    const listing = `SELECT sha256 FROM asset_entries WHERE folder = ? AND subpath = '1'`;
    const { default: Sqlite } = await import('better-sqlite3');
    await agent.stop();
    const db = new Sqlite(join(agent.stateDir, 'pxelet.db'));
    const piece = join(
      agent.stateDir,
      'assets/sha256',
      db.prepare(listing).pluck().get(spec.assets['image.pieces']) as string,
    );
    db.close();
    const spoilt = readFileSync(piece);
    randomBytes(16).copy(spoilt, spoilt.length >> 1);
    writeFileSync(piece, spoilt);
    await agent.start();
    await agent.cli(['reinstall', 'till']);
    qemu = box.powerOn();
    await qemu.waitFor(/its install failed: .*the image is corrupt at 1 MiB/, BOOT_TIMEOUT_MS);

    await apply(agent, 'tiny.img', { files }, entry('FAST'));
    const before = qemu.output().length;
    const cut = new Promise((resolve) =>
      qemu.onOutput(() => qemu.output().includes(WRITING, before) && resolve(qemu.stop('SIGKILL'))),
    );
    await agent.cli(['reinstall', 'till']);
    await cut;
    expect((await statusOf(agent)).phase).toBe('Installing');

    qemu = box.powerOn({ restarts: true });
    await qemu.waitFor(WRITING, BOOT_TIMEOUT_MS);
    await agent.kill();
    await qemu.waitFor('waiting for the agent', BOOT_TIMEOUT_MS);
    await agent.start();
    await qemu.waitFor('guest: powering off', BOOT_TIMEOUT_MS);
    await qemu.stop();
    expect(guestLines(qemu.output())).toContain(startedFromDisk('till'));
    expect(Number(/root file system has (\d+) MiB/.exec(qemu.output())?.[1])).toBeGreaterThan(60);
    expect(await statusOf(agent)).toMatchObject({ phase: 'Installed', install: { attempts: 2 } });
    expect(await inRootOf(target, 'cat "/var/$(motd)"')).toContain('7 PC-1');
    expect(await inRootOf(target, 'stat "/var/$(motd)"')).toMatch(/Mode: +0640/);
    expect((await inRootOf(target, 'ls /etc/ssh')).match(/ssh_host\w+/g)).toEqual(['ssh_host_new_key']);
    expect(await inRootOf(target, 'cat /etc/machine-id')).toMatch(/^[0-9a-f]{32}$/m);

    await agent.stop();
    rmSync(agent.stateDir, { recursive: true });
    await agent.start();
    expect(await box.boot({ restarts: true })).toContain(startedFromDisk('till'));
    expect((await agent.get('discovered'))[0].hardware.disks[0].contents).toContain('the install of till');

    const installed = await digestOf(target);
    await apply(agent, 'tiny.img', { files }, entry('FAST'));
    expect(await agent.cli(['probe', MAC])).toContain('installer/initrd0');
    qemu = box.powerOn();
    await qemu.waitFor('its disk holds its install already', BOOT_TIMEOUT_MS);
    await qemu.stop();
    expect(await statusOf(agent)).toMatchObject({ phase: 'Installed', armed: false });
    expect([await digestOf(target), await digestOf(other)]).toEqual([installed, otherDigest]);
  },
  2 * SLOW,
);

test(
  'Secure Boot beside a router: a qcow2 image starts, and a reinstall needs nobody at the firmware',
  async () => {
    const { lan, agent } = await startSite(PROXY_NETWORK);
    await local.run([tool('qemu-img'), 'convert', '-c', '-O', 'qcow2', 'tiny.img', 'tiny.qcow2'], {
      cwd: agent.assetDir,
    });
    await apply(agent, 'tiny.qcow2', {}, [{ name: 'till', macs: [MAC] }]);
    const disk = blankDisk(1024 * MIB);
    // A USB stick does not count as a second disk to install.
    const disks = [{ file: disk }, { file: blankDisk(1024 * MIB), bus: 'usb' as const }];
    const box = await plugIn(lan, { firmware: 'secure-boot', mac: MAC, disks });
    const printed = await box.boot({ restarts: true });
    expect(printed).toEqual(expect.arrayContaining([startedFromDisk('till'), 'Secure Boot is enabled']));
    expect(await box.boot()).toContain(startedFromDisk('till'));

    await smallImage(join(agent.assetDir, 'xfs.img'), {
      root: 'xfs',
      files: kernelFiles(['virtio_net', 'virtio_pci', 'nvme']),
    });
    await apply(agent, 'xfs.img', {}, [{ name: 'till', macs: [MAC], reinstall: 1 }]);
    const qemu = box.powerOn();
    await qemu.waitFor('pxelet: it is installed', BOOT_TIMEOUT_MS);
    await qemu.stop();
    expect(await statusOf(agent)).toMatchObject({ phase: 'Installed', install: { reinstall: 1 } });
    const probed = await local.run([
      tool('blkid'),
      '--probe',
      '--offset',
      String(ROOT_OFFSET),
      '--output',
      'export',
      disk,
    ]);
    expect(probed).toContain('TYPE=xfs');
    // The superblock's count of 4 KiB blocks.
    const blocks = await local.run([
      'od',
      '-An',
      '-tu8',
      '--endian=big',
      '-j',
      String(ROOT_OFFSET + 8),
      '-N8',
      disk,
    ]);
    expect(Number(blocks) * 4096).toBeGreaterThan(1000 * MIB);
  },
  SLOW,
);

test(
  'arm64 is installed over an old system, and starts from its disk',
  async () => {
    const { lan, agent } = await startSite(SERVER_NETWORK, 'tiny-arm64');
    await apply(agent, 'tiny-arm64.img', { arch: 'arm64' }, [{ name: 'till', macs: [MAC] }]);
    // An old system's swap lies beyond the image, where the new file system writes nothing.
    const [disk, swap] = [blankDisk(128 * MIB), blankDisk(MIB)];
    const signature = [tool('blkid'), '--probe', '--offset', String(120 * MIB), disk];
    await local.run([tool('mkswap'), swap]);
    await local.run(['dd', `if=${swap}`, `of=${disk}`, 'bs=1M', 'seek=120', 'conv=notrunc']);
    await local.run([tool('sfdisk'), disk], { stdin: 'start=120MiB' });
    expect(await local.run(signature)).toContain('swap');
    const box = await plugIn(lan, { firmware: 'arm64', mac: MAC, disks: [{ file: disk }] });
    const printed = await box.boot({ restarts: true });
    expect(printed).toContain(startedFromDisk('till'));
    expect(printed).toContainEqual(expect.stringMatching(/ on aarch64$/));
    expect((await local.attempt(signature)).stdout).toBe('');
  },
  SLOW,
);
