/** A store is opened from a stick, in QEMU. k3s is a stand-in that only prints its config, so no API server runs. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { beforeAll, describe, expect, onTestFailed, test } from 'vitest';
import { type Hub, startHub } from '../../hub/fleet.ts';
import { PXELET } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { installerDir } from '../../lab/installer.ts';
import { createLan, type Lan } from '../../lab/lan.ts';
import { connect } from '../../lab/network.ts';
import { local } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS, type Firmware, plugIn } from '../../lab/qemu.ts';
import { copyOf, digestOf } from '../boot/image-site.ts';
import { masked } from '../boot/slot-site.ts';

const SITE = 'store-42';
const K3S = `#!/bin/sh
config=/etc/rancher/k3s/config.yaml
role=$(sed -n 's/^cluster-init: true/founds/p; s/^server: */joins /p' $config | tr -d '"')
printf '\\nguest: %s %s with the token %s.\\n' "$(hostname)" "$role" "$(grep ^token: $config | md5sum | cut -c1-8)" >/dev/console
systemd-notify --ready
journalctl -f -n 99 -o cat -u pxelet | sed -u 's/^/agent: /' >/dev/console
`;

const files = tempDir('files');
const TEMPLATE = {
  image: {
    source: { path: 'cloud.img' },
    slotSize: '1280Mi',
    files: {
      ...masked('lab-report.service'),
      // It would wait for an API server, and take the emulated processor at each try.
      ...masked('pxelet-cluster.service'),
    },
  },
  k3s: { binary: { path: 'k3s' } },
  agent: {},
  network: { subnet: '{{ vars.net }}.0/24', router: '{{ vars.net }}.1' },
  autoAdopt: {
    max: 3,
    servers: 3,
    address: '{{ vars.net }}.1{{ n }}',
    match: { serials: '{{ vars.serials }}' },
  },
};

let hub: Hub;
let lan: Lan;
let made: string;

const roll = (vars: object) =>
  hub.kubectl(
    ['apply', '-f', '-'],
    JSON.stringify({
      ...{ apiVersion: 'pxelet.dev/v1alpha1', kind: 'PXERollout', metadata: { name: 'nodes' } },
      spec: { sites: { matchLabels: { chain: 'north' } }, template: { ...TEMPLATE, vars } },
    }),
  );

beforeAll(async () => {
  [hub, lan] = await Promise.all([startHub(), createLan({ routerLeases: true })]);
  await hub.cli(
    'enroll',
    SITE,
    '--label',
    'chain=north',
    '--var',
    'net=192.0.2',
    '--var',
    'serials=PC1,PC2,PC3',
  );
  await roll({ aisle: '1' });
  await hub.run();
  await eventually(() => hub.at(SITE).pxe('nodes'));

  await copyOf('cloud', join(files, 'cloud.img'));
  writeFileSync(join(files, 'k3s'), K3S);
  writeFileSync(
    join(files, 'config.yaml'),
    JSON.stringify({ assetDirs: ['.'], installerDir: installerDir() }),
  );
  made = join(files, 'stick.img');
  await hub.host.run(
    [...PXELET, 'media', '--site', SITE, '-o', made, '--config', join(files, 'config.yaml')],
    {
      env: { KUBECONFIG: hub.kubeconfig },
    },
  );
});

async function newStick(): Promise<string> {
  const stick = blankDisk();
  await local.run(['cp', '--sparse=always', made, stick]);
  return stick;
}

const onStick = (stick: string, program: string, path: string) =>
  local.run([program, '-i', `${stick}@@1M`, `::${path}`]);

let boxes = 0;

/** Plugs a box in and switches it on. Its firmware tries the stick first. */
async function box(firmware: Firmware, serial: string, stick: string, disk = blankDisk(4 * 2 ** 30)) {
  const machine = await plugIn(lan, {
    ...{ firmware, stick, memoryMiB: 1536, mac: `52:54:00:00:00:0${++boxes}` },
    ...{ system: { serial }, disks: [{ file: disk }] },
  });
  let [text, read] = ['', 0];
  const start = () => {
    const started = machine.powerOn({ restarts: true });
    started.onOutput((more) => {
      text += more;
      if (process.env.PXELET_CONSOLE) process.stderr.write(stripVTControlCharacters(more));
    });
    return started;
  };
  let qemu = start();
  return {
    disk,
    /** Waits for the next text like this, after the last that was waited for. */
    async sees(pattern: RegExp) {
      onTestFailed(() => console.error(stripVTControlCharacters(text).slice(-4000)));
      const either = new RegExp(`${pattern.source}|pxelet: (failed while|the agent has ended).*\\n`);
      const match = await eventually(
        // GRUB moves the cursor in the middle of a line.
        () =>
          either.exec(stripVTControlCharacters(text).slice(read)) ??
          Promise.reject(new Error(`no ${pattern}`)),
        2 * BOOT_TIMEOUT_MS,
      );
      expect(match[0]).toMatch(pattern);
      read += match.index + match[0].length;
      return match;
    },
    switchOff: () => qemu.stop('SIGKILL'),
    switchOn: () => void (qemu = start()),
  };
}

describe('a stick writes nothing', () => {
  test('into a box that holds a system, under Secure Boot', async () => {
    const [stick, disk] = [await newStick(), await copyOf('tiny')];
    const before = await digestOf(disk);
    const used = await box('secure-boot', 'PC1', stick, disk);
    await used.sees(/This box is not empty/);
    await used.sees(/its disks: .* in use/);
    await used.switchOff();
    expect(await digestOf(disk)).toBe(before);
    expect(await onStick(stick, 'mtype', 'stickenv')).toContain('state=new');
  });

  test('into a box whose serial the site does not list, under UEFI', async () => {
    const stranger = await box('uefi', 'OTHER', await newStick());
    await stranger.sees(/Please call your helpdesk/);
    await stranger.sees(/this site lists no box .* the serial "OTHER"/);
    await stranger.switchOff();
    expect(readFileSync(await headOf(stranger.disk)).some(Boolean)).toBe(false);
  });
});

test('after a power cut, a stick clears the disk that it had begun, unless its system has run, under Secure Boot', async () => {
  const stick = await newStick();
  const cut = await box('secure-boot', 'PC1', stick);
  await cut.sees(/writing the image \(20%\)/);
  await cut.switchOff();
  const begun = join(tempDir('stick'), 'stickenv');
  writeFileSync(begun, await onStick(stick, 'mtype', 'stickenv'));
  cut.switchOn();
  await cut.sees(/was cut off, and starts again/);
  await cut.sees(/This box is ready/);
  const [founding] = await cut.sees(/guest: store-42-1 founds with the token \w+\./);
  await cut.switchOff();

  // As if the power had been cut just before the stick was marked as used, and the box had started without it.
  await local.run(['mcopy', '-o', '-i', `${stick}@@1M`, begun, '::stickenv']);
  await local.run(['dd', `of=${cut.disk}`, 'bs=4096', 'seek=255', 'conv=sync,notrunc'], {
    stdin: await onStick(stick, 'mtype', 'begun'),
  });
  cut.switchOn();
  await cut.sees(/This USB stick has done its work/);
  await cut.sees(new RegExp(founding));
  await cut.switchOff();
});

async function headOf(disk: string): Promise<string> {
  const head = blankDisk();
  await local.run(['dd', `if=${disk}`, `of=${head}`, 'bs=1M', 'count=2']);
  return head;
}

test('with no uplink, a stick makes a blank box the first server, which installs the second and later reaches the hub', async () => {
  // The rollout changes at the hub after the stick was made.
  await roll({ aisle: '2' });
  const stick = await newStick();
  const first = await box('bios', 'PC1', stick);
  await first.sees(/Setting up this box/);
  await first.sees(/This box is ready/);

  // The stick is left in.
  const [, token] = await first.sees(/guest: store-42-1 founds with the token (\w+)\./);
  expect(await onStick(stick, 'mtype', 'stickenv')).toContain('state=used');
  expect(await onStick(stick, 'mdir', 'state')).not.toMatch(/pxelet +db|hub\.kubeconfig/);
  await first.sees(/agent: .*this agent is active/);

  // A second copy of the stick, which has never been used, is left in the second box.
  const second = await box('bios', 'PC2', await newStick());
  await second.sees(/Another box is set up here already/);
  await second.sees(/the installer has started/);
  await second.sees(new RegExp(`guest: store-42-2 joins https://192.0.2.11:6443 with the token ${token}\\.`));
  await second.switchOff();

  await connect(lan.switch, { name: 'wan', address: '198.51.100.2/24' }, hub.host, {
    name: 'store',
    bridge: 'wan',
  });
  await lan.switch.run(['sysctl', '-w', 'net.ipv4.ip_forward=1']);
  await hub.host.ip('route add 192.0.2.0/24 via 198.51.100.2');
  await eventually(async () => {
    for (const name of ['store-42-1', 'store-42-2'])
      expect((await hub.at(SITE).machine(name)).status.phase).toBe('Installed');
    const { spec, status } = await hub.at(SITE).pxe('nodes');
    expect([spec.vars.aisle, spec.machines.length, status.conflicts ?? []]).toEqual(['2', 2, []]);
  }, BOOT_TIMEOUT_MS);
  expect(await hub.cli('sites')).toContain(SITE);
  await first.switchOff();

  // With the first box off, nothing answers. The used stick still does not start a new cluster.
  const third = await box('bios', 'PC3', stick);
  await third.sees(/This USB stick has done its work/);
  await third.sees(/iPXE/);
  await third.switchOff();
  expect(readFileSync(await headOf(third.disk)).some(Boolean)).toBe(false);
});
