import { expect, test } from 'vitest';
import { drop } from '../../lab/network.ts';
import { plugIn } from '../../lab/qemu.ts';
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
