/** What the agent tells the installer, over real HTTP and with no guest. */
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { LIMITS } from '../../../agent/api/limits.ts';
import type { Mac } from '../../../agent/lib/mac.ts';
import { discoveredObjects } from '../../../agent/peers/machines.ts';
import { importLoaders } from '../../../agent/site/periodic-tasks.ts';
import { storePath } from '../../../agent/site/store/files.ts';
import { eventually } from '../../lab/eventually.ts';
import { fetchUnchecked } from '../../lab/tls.ts';
import { bootsInstaller, download, FIRMWARE, offer, post } from '../firmware.ts';
import { BOOT, machine, macOf, secret, SSH_KEY, type TestSite } from '../lone-agent.ts';
import { applyImage, boxOf, disk, GB, imagePxe, ROOT, startImageSite } from './box.ts';

async function started(spec?: object, image?: object) {
  const site = await startImageSite();
  await applyImage(site, spec, image);
  return site;
}

const loseStore = (site: TestSite) => site.restart(() => rmSync(site.stateDir, { recursive: true }));

test.each(Object.entries(FIRMWARE))('%s gets the installer, which spends no attempt', async (_, firmware) => {
  const site = await started();
  await importLoaders(site.site());
  const first = offer(site, macOf(1), firmware);
  expect(first).toMatch(
    firmware.stage === 'pxe' && firmware.firmware === 'uefi' ? /shimx64/ : /undionly|snponly|ipxe/,
  );
  const script = first!.includes('shim') ? first!.replace('shimx64.efi', 'grub.cfg') : offer(site, macOf(1))!;
  const files = (await download(site, script))!.match(/[^\s=]+\/installer\/(kernel|initrd0)/g)!;
  expect(await Promise.all(files.map((file) => download(site, file)))).toEqual(['kernel', 'initrd']);
  expect(site.status()).toMatchObject({ phase: 'Pending', armed: true, install: undefined });
});

test('the record of an install that is under way outlives a damaged store', async () => {
  const site = await started();
  await boxOf(site).next();
  const path = storePath(site.stateDir);
  await site.restart(() => writeFileSync(path, readFileSync(path).fill(0xff, 0, 4096)));
  await applyImage(site);
  expect(site.status()).toMatchObject({ armed: false, install: { attempts: 1 } });
});

test('an installer that never reports is a stall', async () => {
  const site = await started();
  await download(site, `${macOf(1)}/installer/initrd0`);
  site.pass(300_000);
  expect(site.status().stall).toContain('no driver for this NIC');
  await boxOf(site).next();
  expect(site.status().stall).toBeUndefined();
});

describe('the disk', () => {
  const DISKS = {
    nvme0n1: disk({ serial: 'S1', wwn: 'eui.0025', model: 'Fast One', sectors: (250 * GB) / 512 }),
    sda: disk({ serial: ' S2 ', wwn: 'naa.5000C5', rotational: 1, sectors: (2000 * GB) / 512 }),
    sdb: disk({ serial: 'STICK', bus: '../devices/pci0000:00/usb1/1-1/block/sdb', sectors: (64 * GB) / 512 }),
    sdc: disk({ sectors: 0 }),
  };
  test.each([
    [
      undefined,
      /^wait 2 disks could be meant: .*nvme0n1 \(Fast One, serial S1, 232.8 GiB, blank\); \/dev\/sda/,
    ],
    [{ serial: 's2' }, /^job sda$/],
    [{ wwn: '0x5000c5' }, /^job sda$/],
    [{ model: 'Fast_One' }, /^job nvme0n1$/],
    [{ rotational: false }, /^job nvme0n1$/],
    [{ minSize: '1TB' }, /^job sda$/],
    [{ maxSize: '250G' }, /^job nvme0n1$/],
    [{ maxSize: '100Gi' }, /^wait no disk matches its hints: .*sdb \(serial STICK, 59.6 GiB, removable/],
    [{ path: '/dev/sdb' }, /^job sdb$/],
    [{ serial: 'S1', rotational: true }, /^wait no disk matches/],
    [{ minSize: '1GB' }, /^wait 2 disks match its hints/],
  ])('with the hints %j', async (hints, answer) => {
    const site = await started({ machines: [machine(1, { disk: hints })] });
    const given = await boxOf(site, structuredClone(DISKS)).next();
    expect(given).toMatch(answer);
    const waits = given.startsWith('wait');
    expect(site.status()).toMatchObject({
      phase: waits ? 'Pending' : 'Installing',
      waiting: waits ? given.slice(5) : undefined,
    });
  });

  test('a changed hint spares the old disk at once, though its revision cannot be planned', async () => {
    const site = await started({}, { disk: { serial: 'S2' } });
    await site.receive(imagePxe({}, { source: { path: 'missing' }, disk: { serial: 'S1' } }));
    expect(await boxOf(site, structuredClone(DISKS)).next()).toContain('its disk hints have changed');
  });

  test('one that cannot take the image spends no attempt', async () => {
    const site = await started();
    for (const [faulty, cause] of [
      [{ sectors: 2048 }, "too small for the image's 14.0 MiB"],
      [{ sectorSize: 4096 }, 'sectors of 4096 bytes'],
      [{ readOnly: 1 }, 'read-only'],
      [{ stamp: undefined }, 'cannot be read'],
      [{ card: 'SD' }, 'no fixed disk'],
      [{ sectors: 0 }, 'finds no disk'],
    ] as const) {
      expect(await boxOf(site, { sda: disk(faulty) }).next()).toContain(cause);
      expect(site.status()).toMatchObject({
        phase: /no (fixed )?disk/.test(cause) ? 'Pending' : 'Failed',
        waiting: expect.stringContaining(cause),
      });
    }
    expect(site.status().install).toBeUndefined();
  });

  test('a reinstall finds its stamp among several, and the old Node goes before the first byte', async () => {
    const site = await started();
    const box = boxOf(site);
    await box.install();
    site.site().machines.nodesListed([{ name: 'node-1', uid: 'old', ready: true }]);
    box.disks.nvme0n1 = disk();
    await site.ask().reinstall('node-1');
    expect(await bootsInstaller(site, macOf(1))).toBe(true);
    expect(site.site().store.removals.all()).toEqual([]);
    expect(await box.next()).toBe('job sda');
    expect(site.site().store.removals.all()).toMatchObject([{ uid: 'old' }]);
  });
});

describe('the stamp', () => {
  test.each([0, 3])('restores a lost record, with reinstall at %i', async (reinstall) => {
    const site = await started();
    const box = boxOf(site);
    await box.install();
    const { image, startedAt } = site.status().install!;
    await loseStore(site);
    await applyImage(site, { machines: [machine(1, { reinstall })] });
    // Confirming a lost store's installs is no request to wipe a machine's own.
    await site.ask().confirm(['node-1']);
    expect(await box.next()).toBe('restart its disk holds its install already');
    await site.restart();
    expect(site.status()).toMatchObject({ phase: 'Installed', armed: false, install: { image, startedAt } });
    expect(await bootsInstaller(site, macOf(1))).toBe(false);
    await site.ask().reinstall('node-1');
    expect(await box.next()).toBe('job sda');
  });

  test('of this box is recognised under another name', async () => {
    const site = await started();
    const { disks, install } = boxOf(site);
    await install();
    await loseStore(site);
    await applyImage(site, { machines: [{ name: 'node-2', macs: [macOf(1)] }] });
    expect(await boxOf(site, disks).next()).toBe('restart its disk holds its install already');
    expect(site.status('node-2').phase).toBe('Installed');
  });

  test('of another box with the same name waits for confirm', async () => {
    const [name, mac] = ['node-1', macOf(2)];
    const site = await started();
    const { disks, install } = boxOf(site);
    await install();
    await loseStore(site);
    await applyImage(site, { machines: [{ name, macs: [mac] }] });
    const box = boxOf(site, disks, mac);
    expect(await box.next()).toMatch(`the install of node-1 + gpt): "pxelet confirm ${name}"`);
    expect(site.status(name)).toMatchObject({
      phase: 'Pending',
      waiting: expect.stringContaining('confirm'),
    });
    await site.ask().confirm([name]);
    expect(site.status(name).waiting).toBeUndefined();
    expect(await box.next()).toBe('job sda');
  });

  test('of a later version needs confirm, and one on an erased disk does not', async () => {
    const site = await started();
    expect(await boxOf(site, { sda: disk({ stamp: 'pxelet v9', PTTYPE: 'gpt' }) }).next()).toContain(
      'confirm',
    );
    const box = boxOf(site);
    await box.install();
    await loseStore(site);
    await applyImage(site);
    Object.assign(box.disks.sda, { PTTYPE: undefined });
    expect(await box.next()).toBe('job sda');
  });
});

describe('faults', () => {
  test('an install that is cut off returns three times, and then has failed', async () => {
    const site = await started();
    const box = boxOf(site);
    for (let attempts = 1; attempts <= 4; attempts++) {
      expect(await bootsInstaller(site, macOf(1))).toBe(true);
      expect(await box.next()).toBe('job sda');
      expect(await post(`${box.job().url}/done`)).toBe(404);
      box.powerCycle();
      // The same cut takes the agent down, for a week.
      await site.restart(() => (site.skew.wall += 7 * 86_400_000));
      expect(site.status()).toMatchObject({ phase: 'Installing', install: { attempts } });
    }
    expect(await box.next()).toContain('cut off 4 times');
    expect(site.status().phase).toBe('Failed');
    expect(await bootsInstaller(site, macOf(1))).toBe(false);
  });

  test('a lost answer costs no attempt, and a lost last report no second install', async () => {
    const site = await started();
    const box = boxOf(site);
    const lost = await box.ask();
    expect(await box.ask()).toEqual(lost);
    // As if the agent had been killed between its commit and that answer.
    await site.restart();
    expect(await box.ask()).toEqual(lost);
    await box.next();
    await box.look();
    box.powerCycle();
    expect(site.status().phase).toBe('Installing');
    expect(await box.next()).toBe('restart it is installed');
    expect(site.status()).toMatchObject({ phase: 'Installed', install: { attempts: 1 } });
  });

  test('an install never returns to another disk', async () => {
    const site = await started();
    const box = boxOf(site);
    await box.next();
    box.powerCycle();
    box.disks.sda = disk({ serial: 'OTHER' });
    expect(await box.next()).toBe('wait the disk that its install began on cannot be found again');
  });

  test('progress is bounded', async () => {
    const site = await started();
    const box = boxOf(site);
    await box.next();
    await post(`${box.job().url}/progress`, `writing \x1b[2J${'x'.repeat(9000)}`);
    expect(site.status()).toMatchObject({
      armed: false,
      lastStep: { message: expect.stringMatching(/^writing [ -~]{192}$/) },
    });
  });

  test('progress and failures hold no Secret in any encoding, and use up the attempts', async () => {
    const site = await startImageSite();
    await applyImage(site, { secrets: ['s'], install: { attempts: 2 } }, {}, secret('s', { key: 'hunter2' }));
    const box = boxOf(site);
    await box.next();
    const hex = Buffer.from('hunter2').toString('hex');
    await post(`${box.job().url}/progress`, hex);
    await fetchUnchecked(`${box.job().url}/files/${hex}`);
    await post(`${box.job().url}/failed`, `writing its files\nhunter2\n\x1b[2J${hex}: No space left\n`);
    expect(site.status().install?.reason).toMatch(
      /^the installer failed while writing its files: No space left; .* on site/,
    );
    expect(site.status().steps).toContainEqual(expect.objectContaining({ kind: 'missing' }));
    expect(JSON.stringify(site.status())).not.toMatch(new RegExp(`hunter2|${hex}`));
    expect(site.site().machines.timeline.last('node-1')?.message).toMatch(
      new RegExp(`\\n\\[secret]\\n[ -~]*${hex}: No space left$`),
    );
    expect(await box.next()).toBe('job sda');
    await post(`${box.job().url}/failed`, 'erasing\nI/O error');
    expect(await box.next()).toMatch(/^wait its install failed: .*I\/O error.*pxelet reinstall/);
  });

  test('a piece that is corrupt on the agent is rebuilt', async () => {
    const site = await started();
    const box = boxOf(site);
    await box.next();
    const { assets, machines } = site.site();
    const { path } = assets.file(machines.index().byName.get('node-1')!.plan.assets['image.pieces'], '1')!;
    const good = readFileSync(path);
    writeFileSync(path, Buffer.alloc(good.length));
    await post(`${box.job().url}/failed`, 'writing the image (0%)\nthe image is corrupt at 1 MiB');
    await eventually(() => readFileSync(path).equals(good));
  });

  test('a cancelled order writes nothing, though the box is in the installer already', async () => {
    const site = await started();
    const box = boxOf(site);
    await box.install();
    await site.ask().reinstall('node-1');
    expect(await bootsInstaller(site, macOf(1))).toBe(true);
    await site.ask().cancelReinstall('node-1');
    expect(await box.next()).toBe('restart it is installed');
  });

  test('a report that is cut short, too long or of another version starts nothing', async () => {
    const site = await started();
    const url = `https://127.0.0.1:${site.port}/${macOf(1).replaceAll(':', '')}/installer/hardware`;
    const answer = async (body: string) => (await fetchUnchecked(url, { method: 'POST', body })).text();
    expect(await answer('protocol=2\nend=1')).toMatch(/^wait\t.*another version/);
    expect(await answer('protocol=1\ndisk.sda.sectors=9999999')).toMatch(/^wait\t.*cut short/);
    expect((await boxOf(site).ask(`product=${'x'.repeat(LIMITS.reportBytes)}`))[0][1]).toContain(
      'longer than',
    );
    const many = Object.fromEntries(Array.from({ length: 65 }, (_, index) => [`sd${index}`, disk()]));
    expect(await boxOf(site, many).next()).toContain('more than 64 disks');
    expect(site.status()).toMatchObject({ phase: 'Pending', hardware: undefined });

    await boxOf(site, { 'sda;reboot': disk(), '../sdb': disk() }).ask(
      `product=\x07é${'x'.repeat(500)}`,
      'cores=1e99',
    );
    expect(site.status().hardware).toMatchObject({ product: 'x'.repeat(128), cores: 0, disks: [] });
  });
});

describe('the root file system', () => {
  const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'live' } };
  const KEY = `${SSH_KEY} me@home`;

  test('gets its name, files, keys, seed and k3s', async () => {
    const site = await started(
      {
        k3s: { ...k3s, config: { 'node-label': ['box={{ machine.hardware.serial }}'], debug: true } },
        machines: [machine(1, { k3s: { debug: false } })],
      },
      {
        files: { '/etc/motd': { content: '{{ machine.name }}\t$(x)\n' } },
        sshKeys: [KEY],
        cloudInit: '#!/bin/echo {{ machine.name }}',
      },
    );
    const files = await boxOf(site).install();
    expect(files).toMatchObject({
      '/etc/hostname': 'node-1\n',
      '/etc/motd': 'node-1\t$(x)\n',
      '/root/.ssh/authorized_keys': `${KEY}\n`,
      '/var/lib/cloud/seed/nocloud/user-data': '#!/bin/echo node-1',
      '/usr/local/bin/k3s': expect.stringMatching(/^0755 k3s\/k3s.binary [0-9a-f]{64}$/),
      '/etc/systemd/system/k3s-agent.service': expect.stringContaining('k3s agent'),
    });
    const [{ id, secret }] = site
      .site()
      .machines.joinTokens(site.site().machines.index().byName.get('node-1')!)!;
    expect(parse(files['/etc/rancher/k3s/config.yaml'])).toEqual({
      server: k3s.server,
      token: `${id}.${secret}`,
      'node-name': 'node-1',
      'node-label': ['box=PC-1'],
      debug: false,
    });
  });

  test('a server takes its token from a Secret, and only the first starts a cluster', async () => {
    const site = await startImageSite();
    const machines = [
      machine(1, { role: 'server', k3s: { 'cluster-init': true } }),
      machine(2, { role: 'server' }),
    ];
    const token = secret('k3s', { token: 'shared\n' });
    await applyImage(site, { k3s: { ...k3s, serverTokenSecret: 'k3s' }, machines }, {}, token);
    const [first, second] = [await boxOf(site).install(), await boxOf(site, undefined, macOf(2)).install()];
    expect([first, second].map((files) => parse(files['/etc/rancher/k3s/config.yaml']))).toEqual([
      { token: 'shared', 'node-name': 'node-1', 'cluster-init': true },
      { token: 'shared', 'node-name': 'node-2', server: k3s.server },
    ]);
    expect(first['/etc/systemd/system/k3s.service']).toContain('ExecStart=/usr/local/bin/k3s server');
    expect(first['/etc/machine-id']).not.toBe(second['/etc/machine-id']);
  });

  test('gets DHCP only if the image sets up no network itself', async () => {
    const site = await started({ machines: [machine(1), machine(2)] });
    const [networkd, config] = [
      '/usr/lib/systemd/systemd-networkd',
      '/etc/systemd/network/90-pxelet.network',
    ];
    expect((await boxOf(site).install([...ROOT, networkd]))[config]).toContain(`MACAddress=${macOf(1)}`);
    expect(
      await boxOf(site, undefined, macOf(2)).install([...ROOT, networkd, '/etc/netplan/a.yaml']),
    ).not.toHaveProperty([config]);
  });

  test.each([
    [{}, {}, [[]], /^flush stamp$/],
    [{}, { sshKeys: [KEY] }, [[]], /no root file system/],
    [{}, { sshKeys: [KEY] }, [ROOT, ROOT], /more than one root file system/],
    [{ k3s }, {}, [['/etc/passwd']], /no systemd/],
  ])('for %j and %j, with the partitions %j', async (spec, image, partitions, outcome) => {
    const site = await started(spec, image);
    const box = boxOf(site);
    await box.next();
    const steps = await box.look(partitions);
    expect(site.status().install?.reason ?? steps.map(([name]) => name).join(' ')).toMatch(outcome);
  });

  test("the firmware is given the distribution's shim, which leaves the boot order alone", async () => {
    const box = boxOf(await started());
    await box.next();
    const loaders = ['/EFI/BOOT/grubx64.efi', '/EFI/BOOT/BOOTX64.EFI', '/EFI/debian/shimx64.efi'];
    expect(await box.look([ROOT, loaders])).toContainEqual(['boot_entry', '2', '\\EFI\\debian\\shimx64.efi']);
  });
});

describe('an unknown box', () => {
  async function inspecting() {
    const site = await started({ machines: [] });
    expect(offer(site, macOf(1))).toBeUndefined();
    expect(await boxOf(site).next()).toBe('restart it is in no PXE');
    site.setNetwork({ unknown: 'inspect' });
    expect(await bootsInstaller(site, macOf(1))).toBe(true);
    return site;
  }

  test('waits if it is blank, and installs once it is adopted', async () => {
    const site = await inspecting();
    const box = boxOf(site);
    expect(await box.next()).toMatch(/^wait waiting to be adopted/);
    expect(JSON.stringify(discoveredObjects(site.site(), 'store-1'))).toContain('PC-1');
    expect(await bootsInstaller(site, macOf(1))).toBe(true);
    await site.ask().adopt(macOf(1) as Mac, { name: 'node-1' });
    await site.site().planner.settled();
    expect(await box.next()).toBe('job sda');
  });

  test('goes on to its own system, and is not inspected again through any NIC', async () => {
    const site = await inspecting();
    const box = boxOf(site, { sda: disk({ PTTYPE: 'gpt', 'partition.sda1.TYPE': 'ntfs' }) });
    expect((await box.ask(`nic.eth1.mac=${macOf(2)}`))[0][0]).toBe('restart');
    site.pass(1000);
    await site.restart();
    expect([offer(site, macOf(1)), offer(site, macOf(2))]).toEqual([undefined, undefined]);
    expect(site.ask().discovered().at(-1)?.hardware?.disks[0].contents).toEqual(['gpt', 'ntfs']);
  });
});

test('a field that would have no effect, or a value that could be misread, is refused', async () => {
  const site = await startImageSite();
  const k3s = { server: 'https://192.0.2.2:6443', binary: { path: 'live' } };
  for (const [spec, image, message] of [
    [{ boot: BOOT }, {}, 'either boot or image'],
    [{ image: undefined }, {}, 'unless image is given'],
    [{ policy: 'Always' }, {}, 'must be Once'],
    [
      { image: undefined, boot: BOOT, machines: [machine(1, { disk: { serial: 'a' } })] },
      {},
      'needs spec.image',
    ],
    [
      { k3s: { ...k3s, server: undefined }, machines: [machine(1, { role: 'server' })] },
      {},
      'address: is required for a server',
    ],
    [{ machines: [machine(1, { k3s: { debug: true } })] }, {}, 'needs k3s.binary'],
    [{ k3s: { ...k3s, config: { 'cluster-init': true } } }, {}, 'one machine'],
    [{}, { disk: { minSize: '100' } }, 'is not a size'],
    [{}, { files: { '/etc/../motd': { content: '' } } }, 'absolute path'],
    [{}, { files: { '/etc/motd': { content: '', mode: 420 } } }, 'in quotes'],
    [{}, { files: { '/etc/motd': { content: '{{ vars.nope }}' } } }, 'undefined variable'],
    [{}, { sshKeys: ['~/.ssh/id.pub'] }, 'one public key'],
    [{}, { arch: 'arm64' }, 'no installer for arm64'],
  ] as const) {
    await expect(applyImage(site, spec, image), message).rejects.toThrow(message);
  }
});

test("a confirmed install over another machine's stamp of release 0.1.0 is repeated if its job is lost", async () => {
  const site = await started();
  const old = { machine: 'till', macs: [macOf(1)], reinstall: 0, image: 'old', uid: 'old', serial: 4 };
  const stamp = `pxelet ${JSON.stringify({ ...old, startedAt: '2026-01-01T00:00:00.000Z', finished: true })}`;
  const box = boxOf(site, { sda: disk({ stamp, PTTYPE: 'gpt' }) });
  expect(await box.next()).toContain("not known as this machine's");
  await site.ask().confirm(['node-1']);
  expect((await box.ask())[0][0]).toBe('job');
  expect(await box.next()).toBe('job sda');
});
