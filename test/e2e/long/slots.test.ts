/** The layout AB with other firmware and images than in test/e2e/boot/, and its faults. No box has a BMC. */
import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import type { Agent } from '../../lab/agent.ts';
import { inRootOf } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import type { ImageName } from '../../lab/images.ts';
import { SERVER_NETWORK } from '../../lab/lan.ts';
import { BOOT_TIMEOUT_MS, type Disk, type Firmware } from '../../lab/qemu.ts';
import { copyOf, digestOf, startSite } from '../boot/image-site.ts';
import {
  addImage,
  change,
  halted,
  machineNamed,
  masked,
  PROBE_FILES,
  pxeOf,
  settled,
  slotBox,
} from '../boot/slot-site.ts';

const MAC = '52:54:00:00:21:02';

async function installed(image: ImageName, firmware: Firmware, files = {}, disks: Disk[] = []) {
  const { lan, agent } = await startSite(SERVER_NETWORK, image);
  const slotMib = image.startsWith('cloud') ? 768 : 256;
  const apply = (name: string, more = {}, spec = {}) =>
    change(
      agent,
      pxeOf(
        name,
        {
          arch: firmware === 'arm64' ? 'arm64' : 'amd64',
          slotSize: `${slotMib}Mi`,
          disk: { serial: 'DISK0' },
          files: { ...PROBE_FILES, ...more },
        },
        { machines: [{ name: 'till', macs: [MAC] }], ...spec },
      ),
    );
  for (const name of ['old', 'new']) await addImage(agent, image, name);
  await apply('old', files);
  const box = await slotBox(lan, { firmware, mac: MAC, disks }, (2 * slotMib + 512) * 2 ** 20);
  const { srv, ...first } = await box.started();
  await settled(agent, 'till');
  async function upgrade(...to: Parameters<typeof apply>) {
    await apply(...to);
    await agent.cli(['upgrade', 'nodes']);
  }
  return { agent, box, first, srv, upgrade };
}

const causeOf = async (agent: Agent) => (await halted(agent, 'till')).halted;

test('arm64 completes an upgrade', async () => {
  const { agent, box, first, upgrade } = await installed('systemd-arm64', 'arm64');
  await upgrade('new');
  expect(await box.started()).toMatchObject({ ...first, image: 'new' });
  await settled(agent, 'till');
});

test('BIOS: an image with a /boot of its own completes an upgrade, and one whose root is missing falls back', async () => {
  const { agent, box, first, upgrade } = await installed('cloud-boot', 'bios');
  await upgrade('new');
  const second = await box.started();
  expect(second).toMatchObject({ ...first, image: 'new' });
  await settled(agent, 'till');

  await inRootOf(await addImage(agent, 'cloud-boot', 'rootless'), 'ssv volume_name other');
  await upgrade('rootless');
  await box.sees(/cloudimg-rootfs does not exist|Gave up waiting for root/);
  expect(await box.started()).toEqual(second);
  expect(await causeOf(agent)).toMatch(/back on its old system: .*found no root file system/);
});

const AT_REST = `written() { awk '{ print $7 }' /sys/block/nvme0n1/stat; }
# The first use of each program writes its access time.
written; sleep 45; sync; sync
before=$(written); sleep 35; sync
sectors=$(($(written) - before))
kib=$(sed 's,.*,/proc/&/smaps_rollup,' /sys/fs/cgroup/system.slice/pxelet-node.service/cgroup.procs | xargs cat | awk '$1 == "Pss:" { sum += $2 } END { print sum }')
echo "guest: at rest: $kib KiB, $sectors sectors."
`;

test('beside a disk with the same image, the service rests in little memory, and emergency mode and a lack of network fall back', async () => {
  const twin = await copyOf('systemd');
  const untouched = await digestOf(twin);
  const { agent, box, first, srv, upgrade } = await installed(
    'systemd',
    'uefi',
    {
      '/etc/lab-more': { content: AT_REST },
    },
    [{ file: twin }],
  );
  const [, kib, sectors] = await box.sees(/at rest: (\d+) KiB, (\d+) sectors/);
  expect([Number(kib) < 10 * 1024, sectors], `${kib} KiB`).toEqual([true, '0']);

  await upgrade('new', {
    '/etc/systemd/system/disk.service': {
      content:
        '[Unit]\nDefaultDependencies=no\nBefore=local-fs.target\n[Service]\nType=oneshot\nExecStart=/bin/false\n',
    },
    '/etc/systemd/system/local-fs.target.requires/disk.service': { link: '../disk.service' },
  });
  await box.sees(/it goes back to its previous system/);
  expect(await box.started()).toEqual({ ...first, srv });
  expect(await halted(agent, 'till')).toMatchObject({
    halted: expect.stringContaining('went into emergency mode'),
    report: expect.stringContaining('disk.service'),
  });

  await upgrade('new', masked('lab-network.service'), { install: { joinTimeout: '1m' } });
  await box.sees(/it goes back to its previous system/);
  expect(await box.started()).toEqual({ ...first, srv });
  await eventually(async () => expect(await causeOf(agent)).toContain('had no network'), BOOT_TIMEOUT_MS);
  expect(await digestOf(twin)).toBe(untouched);
});

/** A line of the console, and the most milliseconds after it. The moment within them follows from the seed. */
const CUTS: [RegExp, number][] = [
  [/writing the image \(0%\)/, 0],
  [/writing the image \(40%\)/, 4000],
  [/growing the root file system/, 0],
  [/writing its files/, 5000],
  [/it restarts to try/, 0],
  [/Stopping pxelet-data/, 1500],
  [/reboot: Restarting system/, 0],
  [/pxelet-data: clean/, 3000],
  [/its new system is committed/, 0],
];

test('after a power cut at any step, the node starts one whole system with its data', async () => {
  const { agent, box, first, upgrade } = await installed('systemd', 'uefi');
  const seed = Number(process.env.PXELET_CUT_SEED ?? 1);
  let version = 1;
  const imageOf = (n: number) => (n % 2 ? 'old' : 'new');

  /** Makes sure that an upgrade is under way, whether the last one ended, halted or still runs. */
  async function goOn() {
    await agent.cli(['logs', 'till']);
    const status = await machineNamed(agent, 'till');
    if (status.halted) await halted(agent, 'till').then(() => agent.cli(['confirm', 'till']));
    else if (status.system.current.id === status.system.wanted.id)
      await upgrade(imageOf(++version), {}, { vars: { version: `${version}` } });
  }

  for (const [index, [line, mostMs]] of CUTS.entries()) {
    await eventually(goOn, BOOT_TIMEOUT_MS);
    if (index > 4) await box.sees(/it restarts to try/);
    await box.sees(line);
    await setTimeout(mostMs * (((seed + index) * 0.618) % 1));
    await box.cutPower();
    const now = await box.started();
    expect(now, `${line}`).toMatchObject({
      ...first,
      image: imageOf(Number(now.version)),
      version: expect.any(String),
    });
  }
  await settled(agent, 'till');
  expect(version).toBeGreaterThan(1);
});
