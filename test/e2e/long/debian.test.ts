import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { startAgent } from '../../lab/agent.ts';
import { consoleArgs, netbootFile } from '../../lab/guest.ts';
import { createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { expectPhase } from '../boot/boot-lan.ts';

test("Debian's own installer fetches the example's preseed and calls back, with two NICs and no name server", async () => {
  const lan = await createLan();
  const agent = await startAgent({
    host: lan.site,
    config: { networks: [SERVER_NETWORK] },
  });
  const pxe = parse(readFileSync('manifests/examples/debian-preseed.yaml', 'utf8'));
  const { boot, assets, k3s, files, machines } = pxe.spec;

  // There is no mirror here, so the installer reports as soon as it has read the preseed, and stops.
  for (const path of [`${assets.mirror.path}README`, k3s.binary.path, k3s.images[0].path]) {
    mkdirSync(dirname(join(agent.assetDir, path)), { recursive: true });
    writeFileSync(join(agent.assetDir, path), 'not fetched');
  }
  for (const name of ['linux', 'initrd.gz']) {
    copyFileSync(netbootFile('amd64', name), join(agent.assetDir, 'debian', name));
  }
  boot.args.push(...consoleArgs('amd64'));
  files['preseed.cfg'] +=
    "d-i preseed/early_command string wget -qO- --post-data= '{{ urls.done }}'; " +
    'echo "guest: disk $(debconf-get partman-auto/disk)" >/dev/console; sleep 600\n';
  machines[0].vars = { disk: '/dev/nvme7n1' };
  const secret = secretNamed('site', { passwordHash: '!' });
  await agent.apply(secret, pxe);

  const machine = await plugIn(lan, {
    firmware: 'bios',
    mac: machines[0].macs[0],
    memoryMiB: 1024,
    idleNic: true,
  });
  const qemu = machine.powerOn();
  await qemu.waitFor(/guest: disk .*\n/, 1.5 * BOOT_TIMEOUT_MS);
  expect(qemu.output()).toContain('guest: disk /dev/nvme7n1');
  await expectPhase(agent, machines[0].name, 'Installed');
});
