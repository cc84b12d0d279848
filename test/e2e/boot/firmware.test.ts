import { expect, test } from 'vitest';
import { installerDir } from '../../lab/installer.ts';
import { SERVER_NETWORK } from '../../lab/lan.ts';
import { countFrames, drop } from '../../lab/network.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { createSite, expectNetboot, expectPhase, GRUB, guestPxe } from './boot-lan.ts';

const MAC = '52:54:00:00:03:01';
const machines = [{ name: 'till', macs: [MAC] }];

test('UEFI HTTP boot reaches Linux with no TFTP', async () => {
  const { lan, agent } = await createSite('server');
  await drop(lan.site, 'udp dport 69');
  await agent.start();
  await agent.apply(guestPxe({ policy: 'Always', machines }));

  const machine = await plugIn(lan, { firmware: 'uefi-http', mac: MAC });
  expectNetboot(await machine.boot(), 'till');
  await expectPhase(agent, 'till', 'Booted');
});

test('arm64 reaches Linux through shim and GRUB', async () => {
  const { lan, agent } = await createSite('server', { arch: 'arm64' });
  await agent.start();
  await agent.apply(guestPxe({ policy: 'Always', machines, boot: { arch: 'arm64', grub: GRUB } }));

  const machine = await plugIn(lan, { firmware: 'arm64', mac: MAC });
  const printed = await machine.boot();
  expectNetboot(printed, 'till');
  expect(printed[0]).toMatch(/^Linux .* on aarch64$/);
  await expectPhase(agent, 'till', 'Booted');
});

test('on a link with no IPv6 router, iPXE is told so, and no other host hears it', async () => {
  const { lan, agent } = await createSite('server', { ipv6Router: false });
  agent.configure({ networks: [{ ...SERVER_NETWORK, sayNoIpv6Router: true }] });
  await agent.start();
  await agent.apply(guestPxe({ machines: [{ ...machines[0], installed: true }] }));
  const solicited = await countFrames(lan.switch, `ether saddr ${MAC} icmpv6 type nd-router-solicit`);
  const overheard = await countFrames(lan.switch, `ether daddr != ${MAC} icmpv6 type nd-router-advert`);

  const qemu = (await plugIn(lan, { firmware: 'bios', mac: MAC })).powerOn();
  await qemu.waitFor('boot.ipxe', BOOT_TIMEOUT_MS);
  await qemu.stop();
  // With no answer, iPXE sends six solicitations.
  expect(await solicited()).toBeLessThan(6);
  expect(await overheard()).toBe(0);
});

test("the installer's iPXE goes on with the firmware's lease from a router, to the kernel or to the next boot entry", async () => {
  const { lan, agent } = await createSite('proxy', { ipv6Router: false });
  agent.configure({ installerDir: installerDir() });
  await agent.start();
  await agent.apply(guestPxe({ machines, script: 'post {{ urls.done }}' }));

  const machine = await plugIn(lan, { firmware: 'uefi', mac: MAC });
  for (const end of [/guest: powering off/, /BdsDxe: failed to start .*PXEv4/]) {
    const qemu = machine.powerOn();
    await qemu.waitFor(end, BOOT_TIMEOUT_MS);
    await qemu.stop();
    expect(qemu.output()).toContain('boot.ipxe');
    expect(qemu.output()).not.toContain('Configuring');
  }
  await expectPhase(agent, 'till', 'Installed');
});
