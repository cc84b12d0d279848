/** What the installer is told to do with a written image, over real HTTP and with no guest. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { LIMITS } from '../../../agent/api/limits.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';
import { download } from '../firmware.ts';
import { machine, macOf } from '../lone-agent.ts';
import { applyImage, boxOf, ROOT, startImageSite } from './box.ts';

const MIB = 2048;
const NETWORKD = '/usr/lib/systemd/systemd-networkd';
const CONFIG = '/etc/systemd/network/90-pxelet.network';
const uuid = (number: number, digit = 'a') =>
  `${digit.repeat(8)}-0000-4000-8000-${String(number).padStart(12, '0')}`;

/** The report lines of a 100 MiB partition, with blkid's tags. The partitions lie in the order of their numbers. */
function partition(number: number, more: object = {}) {
  const { has, texts, shared, ...tags } = { has: [], texts: {}, shared: [], ...more };
  const all = {
    ...{ number, TYPE: 'ext4', UUID: uuid(number), PART_ENTRY_UUID: uuid(number, 'b') },
    ...{ PART_ENTRY_OFFSET: number * 100 * MIB, PART_ENTRY_SIZE: 100 * MIB, ...tags },
  };
  return [
    ...Object.entries(all).map(([key, value]) => `${key}=${value}`),
    ...has.map((path) => `has=${path}`),
    ...shared.map((key) => `shared=${key}`),
    ...Object.entries<string>(texts).map(
      ([path, text]) => `text=${gzipSync(Buffer.from(text, 'latin1')).toString('base64')} ${path}`,
    ),
  ].map((line) => `partition.sda${number}.${line}`);
}

const root = (texts = {}, more = {}) => partition(1, { has: ROOT, texts, ...more });

async function finish(
  lines: (string | string[])[],
  { image = {}, spec = {}, skewMs = 0, diskMib = 1000 } = {},
) {
  const site = await startImageSite();
  await applyImage(site, spec, image);
  const box = boxOf(site);
  await box.next();
  site.skew.wall += skewMs;
  const steps = await box.look([], ...lines.flat(), `sectors=${diskMib * MIB}`);
  const named = (...names: string[]) => steps.filter(([name]) => names.includes(name));
  const decoded = (base64 = '') => Buffer.from(base64, 'base64').toString('latin1');
  return {
    ...{ site, box, steps, named },
    files: Object.fromEntries(named('write').map(([, path, , text]) => [path, decoded(text)])),
    edits: Object.fromEntries(named('put').map(([, , , path, text]) => [path, decoded(text)])),
    notes: (site.status().install?.notes ?? []).join('\n'),
  };
}

describe('beside a disk with the same image', () => {
  const shared = ['UUID', 'PART_ENTRY_UUID'];

  test('the partitions get new UUIDs, in every file that names them', async () => {
    const texts = {
      '/etc/fstab': `# d\xe9j\xe0\nPARTUUID=${uuid(1, 'B')} / ext4\nUUID=AB12-CD34 /boot/efi vfat\n`,
      '/boot/grub/grub.cfg': `search --fs-uuid --set=root ${uuid(1)}\nlinux /vmlinuz root=UUID=${uuid(1)} ro\n`,
      '/etc/default/grub': 'GRUB_TIMEOUT=0\n',
    };
    const files = { '/etc/default/grub.d/own.cfg': { content: `GRUB_FORCE_PARTUUID=${uuid(1, 'b')}` } };
    const done = await finish(
      [root(texts, { shared }), partition(2, { TYPE: 'vfat', UUID: 'AB12-CD34', shared })],
      {
        image: { files },
      },
    );
    const [fs, fat] = done.named('volume_id').map((step) => step[3]);
    const [[, , part]] = done.named('partition_id');
    expect([fs, fat, part].join()).not.toMatch(/aaaaaaaa|bbbbbbbb|AB12-CD34/);
    expect(done.edits).toEqual({
      '/etc/fstab': `# d\xe9j\xe0\nPARTUUID=${part} / ext4\nUUID=${fat} /boot/efi vfat\n`,
      '/boot/grub/grub.cfg': `search --fs-uuid --set=root ${fs}\nlinux /vmlinuz root=UUID=${fs} ro\n`,
    });
    expect(done.files['/etc/default/grub.d/own.cfg']).toBe(`GRUB_FORCE_PARTUUID=${part}`);
  });

  test.each([
    ['root=LABEL=r.t ro', `root=UUID=${uuid(1)} ro`],
    ['LABEL="r.t"\t/ ext4', `UUID=${uuid(1)}\t/ ext4`],
    ['/dev/disk/by-label/r.t / ext4', `UUID=${uuid(1)} / ext4`],
    ['ARGS="root=PARTLABEL=p"', `ARGS="root=PARTUUID=${uuid(1, 'b')}"`],
    ['  search --no-floppy --label --set=root r.t', `  search --no-floppy --fs-uuid --set=root ${uuid(1)}`],
    ['search --label r.t --set boot', `search --fs-uuid ${uuid(1)} --set boot`],
    ['search.fs_label r.t root', `search.fs_uuid ${uuid(1)} root`],
    ['LABEL=r.t2 LABEL=rot PARTLABEL=r.t echo r.t', undefined],
  ])('of another version, which shares only labels: %s', async (line, now) => {
    const tags = { LABEL: 'r.t', PART_ENTRY_NAME: 'p', shared: ['LABEL', 'PART_ENTRY_NAME'] };
    const { edits, named } = await finish([root({ '/boot/grub/grub.cfg': line }, tags)]);
    expect(edits['/boot/grub/grub.cfg']).toBe(now);
    expect(named('volume_id', 'partition_id', 'disk_id')).toEqual([]);
  });

  test("GRUB's environment block keeps its length", async () => {
    const block = '# GRUB Environment Block\nkernelopts=root=LABEL=root ro\n'.padEnd(1024, '#');
    const { edits } = await finish([
      root({ '/boot/grub2/grubenv': block }, { LABEL: 'root', shared: ['LABEL'] }),
    ]);
    expect(edits['/boot/grub2/grubenv']).toMatch(/root=UUID=\S+ ro\n#+$/);
    expect(edits['/boot/grub2/grubenv']).toHaveLength(1024);
  });

  test('an image whose UUIDs cannot be changed fails, and gets no finished stamp', async () => {
    const { site, named } = await finish([partition(1, { TYPE: 'btrfs', shared })]);
    expect(site.status()).toMatchObject({
      phase: 'Failed',
      install: { reason: expect.stringContaining('same UUIDs') },
    });
    expect(named('stamp')).toEqual([]);
  });

  test("the network's loaders look for this install's own disk", async () => {
    const esp = partition(2, { TYPE: 'vfat', PART_ENTRY_TYPE: '0xef', has: ['/EFI/debian/shimx64.efi'] });
    const { site, box, edits } = await finish([root(), esp]);
    await box.next();
    const [mark] = Object.keys(edits);
    expect(await download(site, `${macOf(1)}/grub.cfg`)).toContain(
      `if search --no-floppy --file --set=root ${mark};`,
    );
    const ipxe = await download(site, `${macOf(1)}/boot.ipxe`);
    expect(ipxe).toContain('chain disk.0');
    expect(ipxe).toContain(`--extra ${mark} --filename /EFI/debian/shimx64.efi`.replaceAll('/', '\\'));
    const { startedAt } = JSON.parse((box.disks.sda as { stamp: string }).stamp.replace(/^\w+/, ''));
    expect(await download(site, `${macOf(1)}/disk.0`)).toContain(startedAt);
  });
});

test("device names such as /dev/sda1 are replaced, unless they mean another of the box's disks", async () => {
  const others = '/dev/sdb2 /data ext4\n/dev/sda1 /old ext4\n/dev/sda2 /srv xfs\n';
  const texts = {
    '/etc/fstab': `/dev/vda1 / ext4 defaults\n/dev/nvme0n1p2 /var auto\n${others}`,
    '/boot/grub/grub.cfg':
      'linux /a root=/dev/xvda1 ro\nlinux /b root=/dev/mapper/loop0p1\nlinux /c root=/dev/sda11',
  };
  const { edits } = await finish([root(texts), partition(2)]);
  const part = `root=PARTUUID=${uuid(1, 'b')}`;
  expect(edits).toEqual({
    '/etc/fstab': `UUID=${uuid(1)} / ext4 defaults\nUUID=${uuid(2)} /var auto\n${others}`,
    '/boot/grub/grub.cfg': `linux /a ${part} ro\nlinux /b ${part}\nlinux /c root=/dev/sda11`,
  });
});

test('a GRUB config that names only the first disk searches for its root', async () => {
  const entry = (search: string) => `menuentry a {\n\tset root='(hd0,gpt1)'\n${search}\tlinux /a\n}\n`;
  const searching = entry(`\tsearch --no-floppy --fs-uuid --set=root ${uuid(1)}\n`);
  const editOf = async (text: string) =>
    (await finish([root({ '/boot/grub/grub.cfg': text })])).edits['/boot/grub/grub.cfg'];
  expect([await editOf(entry('')), await editOf(searching)]).toEqual([searching, undefined]);
});

describe("the image's mounts", () => {
  test.each([
    `UUID=${uuid(2, 'A')}`,
    'LABEL=my\\040var',
    'PARTLABEL="var"',
    `/dev/disk/by-partuuid/${uuid(2, 'b')}`,
  ])('files go onto the /var that fstab names as %s, which also grows', async (source) => {
    const fstab = `\xef\xbb\xbf# /var\r\n  ${source}\t/var/  ext4 defaults 0 2\r\n#LABEL=x /usr ext4\r\n`;
    const tags = { LABEL: 'my\\ var', PART_ENTRY_NAME: 'var', has: ['/lib/dbus/machine-id'] };
    const { named, notes } = await finish([root({ '/etc/fstab': fstab }), partition(2, tags)]);
    expect(named('grow', 'mount', 'mount_at').map((step) => step.join(' '))).toEqual([
      ...['grow 1', 'grow 2'],
      ...['mount sda1 ext4', 'mount_at sda2 ext4 /var'],
    ]);
    expect(named('link')).toContainEqual(['link', '/var/lib/dbus/machine-id', '/etc/machine-id']);
    expect(notes).toContain('its / file system stays at 100.0 MiB, since partition 2 (ext4) lies behind it');
  });

  test("the PXE's own fstab counts, and a file under a mount that cannot be written is named", async () => {
    const files = {
      '/etc/fstab': { content: `UUID=${uuid(2)} /srv ext4\ntmpfs /tmp tmpfs\nproc /proc proc` },
      '/tmp/x': { content: '' },
    };
    const { named, notes } = await finish([root({ '/etc/fstab': '' }), partition(2)], { image: { files } });
    expect(named('mount_at')).toEqual([['mount_at', 'sda2', 'ext4', '/srv']]);
    expect(notes.match(/.*hidden.*/g)).toEqual([
      '/tmp/x will be hidden, since the image mounts something else on /tmp',
    ]);
  });

  test('swap behind the root moves to the end, if there is room', async () => {
    const lines = [root(), partition(2, { TYPE: 'swap', LABEL: 'sw' })];
    expect((await finish(lines)).named('partition', 'volume_id', 'grow')).toEqual([
      ['partition', '2', `start=${899 * MIB}, size=${100 * MIB}`],
      ['volume_id', 'sda2', 'swap', uuid(2), 'sw'],
      ['grow', '1'],
    ]);
    const full = await finish(lines, { diskMib: 301 });
    expect([full.named('partition'), full.notes.includes('stays')]).toEqual([[], false]);
  });

  test("an MBR's limit is kept, and named", async () => {
    const lines = [
      root({}, { PART_ENTRY_UUID: '1234abcd-01' }),
      partition(2, { TYPE: 'swap', PART_ENTRY_UUID: '1234abcd-02' }),
    ];
    const { named, notes } = await finish(lines, { diskMib: 3 * 2 ** 20 });
    expect(named('partition')[0][2]).toContain(`start=${2 ** 32 - 100 * MIB},`);
    expect(notes).toContain('only the first 2 TiB');
  });

  test('too many files, or one that is too long, fail the install with that cause', async () => {
    const many = Object.fromEntries(Array.from({ length: LIMITS.imageTexts + 1 }, (_, n) => [`/${n}`, '']));
    expect((await finish([root(many)])).site.status().install?.reason).toContain('more than 64 files');
    const long = { '/etc/fstab': '#'.repeat(LIMITS.imageTextBytes + 1) };
    expect((await finish([root(long)])).site.status().install?.reason).toContain('/etc/fstab cannot be read');
  });
});

test.each([
  [{}, [], '127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\tnode-1\n'],
  [{ '/etc/hosts': '127.0.1.1 packer\n192.0.2.9 nas' }, [], '192.0.2.9 nas\n127.0.1.1\tnode-1\n'],
  [{ '/etc/hosts': '' }, [], '127.0.1.1\tnode-1\n'],
  [{}, ['/etc/hosts'], undefined],
])('the host name is in /etc/hosts: %j, %j', async (texts, unread, hosts) => {
  const { files } = await finish([root(texts, { has: [...ROOT, ...unread] })]);
  expect(files['/etc/hosts']).toBe(hosts);
});

describe('the network', () => {
  const networkd = root({}, { has: [...ROOT, NETWORKD] });
  const nics = [1, 2, 3].map((n) => `nic.eth${n}.mac=${macOf(n)}`);

  test("the PXE's files for networkd add to pxelet's, and come before it", async () => {
    const withFile = async (name: string) =>
      (await finish([networkd], { image: { files: { [`/etc/systemd/network/${name}`]: { content: '' } } } }))
        .files;
    expect((await withFile('20-vlan.network'))[CONFIG]).toContain(`MACAddress=${macOf(1)}\n`);
    const late = Object.keys(await withFile('99-static.network')).filter((path) =>
      path.startsWith('/etc/systemd/network/'),
    );
    expect(late.sort().map((path) => path.split('/').at(-1))).toEqual([
      '99-static.network',
      'zz-pxelet.network',
    ]);
  });

  test('cloud-init gets the listed NICs that the box has, and waits only for the one that reached the agent', async () => {
    const spec = { machines: [machine(1, { macs: [macOf(1), macOf(2), macOf(9)] })] };
    const { files } = await finish([networkd, nics, `uplink.mac=${macOf(2)}`], {
      spec,
      image: { cloudInit: '' },
    });
    expect(parse(files['/etc/cloud/cloud.cfg.d/99_pxelet.cfg'])).toEqual({ datasource_list: ['NoCloud'] });
    const dhcp = { dhcp4: true, 'dhcp-identifier': 'mac' };
    expect(parse(files['/var/lib/cloud/seed/nocloud/network-config'], { version: '1.1' })).toEqual({
      version: 2,
      ethernets: {
        nic0: { match: { macaddress: macOf(2) }, ...dhcp },
        nic1: { match: { macaddress: macOf(1) }, ...dhcp, optional: true },
      },
    });
  });

  test('the NIC and the VLAN on which the installer reached the agent are kept', async () => {
    const { files } = await finish([networkd, nics.slice(1), `uplink.mac=${macOf(3)}`, 'uplink.vlan=20']);
    expect(files[CONFIG]).toContain(`MACAddress=${macOf(3)}\n`);
    expect(files[CONFIG]).toMatch(/\[Network]\nVLAN=vlan20\n$/);
    expect(files['/etc/systemd/network/90-pxelet-vlan.netdev']).toContain('Id=20');
  });

  test("the installer is told the VLAN of the agent's own interface", async () => {
    const site = await startImageSite();
    await applyImage(site);
    site.links.current()[0].vlan = 20;
    expect(await download(site, `${macOf(1)}/boot.ipxe`)).toContain(' pxelet.vlan=20 ');
  });
});

describe('the clock', () => {
  const YEAR_MS = 365 * 86_400_000;
  const at = (ms: number) => [root(), `clock=${Math.round(ms / 1000)}`];

  test.each([-15 * YEAR_MS, 8 * 3_600_000])(
    'is set before anything is mounted, if it is %i ms off',
    async (offMs) => {
      const began = Date.now();
      const { steps, notes } = await finish(at(began + offMs));
      expect(steps[0][0]).toBe('clock');
      expect(Number(steps[0][1]) * 1000).toBeGreaterThan(began - 1000);
      expect(Number(steps[0][1]) * 1000).toBeLessThan(Date.now() + 1000);
      expect(notes).toContain('its clock said');
    },
  );

  test.each([-15 * YEAR_MS, -2 * 86_400_000, 70 * YEAR_MS])(
    'is not set by an agent that is %i ms off',
    async (skewMs) => {
      const { named, notes } = await finish(at(Date.now()), { skewMs });
      expect(named('clock')).toEqual([]);
      expect(notes).toContain("the agent's own is wrong");
    },
  );
});

test('files can be links, and one that is neither a file nor a link is refused', async () => {
  const withFile = (file: object) => finish([root()], { image: { files: { '/etc/localtime': file } } });
  expect((await withFile({ link: '-a $(b)' })).named('link')).toContainEqual([
    'link',
    '/etc/localtime',
    '-a $(b)',
  ]);
  for (const [file, message] of [
    [{}, 'either content or link'],
    [{ content: '', link: 'a' }, 'either content or link'],
    [{ link: 'a', mode: '0600' }, 'a link has no mode'],
    [{ link: 'a\tb' }, 'the path that the link leads to'],
    [{ link: '' }, 'the path that the link leads to'],
  ] as const)
    await expect(withFile(file), message).rejects.toThrow(message);
});

test("unattended-upgrades leaves shim alone, and keeps the image's own list", async () => {
  const PATH = '/etc/apt/apt.conf.d/99pxelet';
  expect((await finish([root()])).files).not.toHaveProperty([PATH]);
  const { files } = await finish([root({}, { has: [...ROOT, '/usr/bin/unattended-upgrade'] })]);
  const config = join(tempDir('apt'), 'apt.conf');
  const LIST = 'Unattended-Upgrade::Package-Blacklist';
  writeFileSync(config, `#clear ${LIST};\n${LIST} { "linux-"; };\n${files[PATH]}`);
  const values = await local.run(['apt-config', '-c', config, 'dump', '--no-empty', '--format=%v ', LIST]);
  expect(values).toBe('linux- shim ');
});
