/** The whole path, as one story: kubectl, a real API server, the agent, real firmware. */
import { beforeAll, expect, test } from 'vitest';
import { startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { createSite, expectNetboot, guestPxe } from './boot-lan.ts';

const BIOS = { name: 'bios', macs: ['52:54:00:00:01:01'], address: '192.0.2.11' };
const UEFI = { name: 'uefi', macs: ['52:54:00:00:01:02'] };

let agent, server, bios, uefi;

const applyMachines = (...machines) =>
  server.kubectl(['apply', '-f', '-'], JSON.stringify(guestPxe({ policy: 'Always', machines })));

const expectObjects = (...names) =>
  eventually(async () => {
    const { items } = await server.get('pxemachines,secrets', '-n', 'pxelet', '-l', 'pxelet.dev/pxe=guests');
    expect(items.map(({ kind, metadata }) => `${kind}/${metadata.name}`)).toEqual(names);
  });

beforeAll(async () => {
  const site = await createSite('server');
  server = await startApiServer({ host: site.lan.site });
  await server.kubectl(['apply', '-f', 'manifests/crds']);
  await server.kubectl(['wait', '--for=condition=Established', '--timeout=60s', 'crd', '--all']);
  await server.kubectl(['apply', '-f', 'manifests/rbac/agent.yaml']);
  agent = site.agent;
  agent.configure({
    cluster: { kubeconfig: await server.kubeconfigForServiceAccount('kube-system', 'pxelet-pxelet') },
  });
  await agent.start();
  bios = await plugIn(site.lan, { firmware: 'bios', mac: BIOS.macs[0] });
  uefi = await plugIn(site.lan, { firmware: 'uefi', mac: UEFI.macs[0] });
});

test('a PXE made with kubectl becomes Ready, with its boot manifests', async () => {
  await applyMachines(BIOS, UEFI);
  await server.kubectl(['wait', '--for=condition=Ready', '--timeout=120s', '-n', 'pxelet', 'pxe/guests']);
  await expectObjects('PXEMachine/bios', 'PXEMachine/uefi', 'Secret/bios-boot', 'Secret/uefi-boot');
});

test('SeaBIOS boots it, at its reserved address', async () => {
  const printed = await bios.boot();
  expectNetboot(printed, 'bios');
  expect(printed).toContain('address 192.0.2.11/24');
});

test('OVMF boots it through its own PXE stack, and the cluster hears of it', async () => {
  expectNetboot(await uefi.boot(), 'uefi');
  await server.kubectl(['wait', '--for=jsonpath={.status.phase}=Booted', '-n', 'pxelet', 'pxemachine/uefi']);
});

test('a removed machine loses its objects, and no longer boots', async () => {
  await applyMachines(UEFI);
  await expectObjects('PXEMachine/uefi', 'Secret/uefi-boot');

  const qemu = bios.powerOn();
  await qemu.waitFor('No bootable device', BOOT_TIMEOUT_MS);
  await qemu.stop();
  expect(qemu.output()).toContain('Nothing to boot');
});

test('with the API server gone and the agent killed and started again, a machine still boots', async () => {
  await server.kill();
  await agent.restart('SIGKILL');
  expectNetboot(await uefi.boot(), 'uefi');
});
