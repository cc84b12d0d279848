import { expect, test } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import { dhcpBoot } from '../../../agent/netboot/offers.ts';
import { explainStall } from '../../../agent/site/boxes/stalls.ts';
import { download, FIRMWARE, install, offer, powerOn } from '../firmware.ts';
import { BOOT, GRUB, machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

const MAC = macOf(1);
const UEFI = FIRMWARE['UEFI PXE'];
const kinds = (site: TestSite) =>
  site
    .ask()
    .steps('node-1')
    .map(({ kind }) => kind);

test('the timeline of a boot spans protocols, and survives a restart', async () => {
  const site = await startSite();
  await site.apply(pxe({ boot: { ...BOOT, grub: GRUB } }));
  await download(site, '525400000001/revocations_sbat.efi');
  await powerOn(site, MAC, UEFI);
  site.pass(600_000);
  await site.restart();
  expect(kinds(site)).toEqual(['loader', 'loader', 'script', 'installing']);
});

test.each([
  ['no lease from the router', () => {}],
  [
    'lease from 192.0.2.9 .* another PXE server',
    (site: TestSite) =>
      dhcpBoot(site.site()).saw(
        MAC as never,
        { kind: 'leased-elsewhere', address: '192.0.2.50', server: '192.0.2.9' } as never,
      ),
  ],
  ['never ran: is Secure Boot on', (site: TestSite) => download(site, offer(site, MAC, UEFI)!)],
  ['never asked for the kernel', (site: TestSite) => download(site, offer(site, MAC)!)],
])('a stall is named: %s', async (cause, next) => {
  const site = await startSite();
  await site.apply(pxe());
  offer(site, MAC, UEFI);
  await next(site);
  site.pass(10_000);
  expect(site.status().stall).toBeUndefined();
  site.pass(90_000);
  offer(site, MAC, UEFI);
  expect(site.status().stall).toMatch(new RegExp(cause));
  await install(site, MAC);
  site.pass(600_000);
  expect(site.status().stall).toBeUndefined();
});

test('where the agent gives the leases, an offer with no further request points at the network', async () => {
  const site = await startSite();
  site.links.current()[0].network.dhcp = 'server';
  await site.apply(pxe());
  offer(site, MAC, UEFI);
  site.pass(60_000);
  expect(site.status().stall).toMatch(/offered a boot file but never followed up/);
});

test("a GRUB that never asks for its config points at the router's next-server", () => {
  expect(explainStall({ after: 'loader', uefi: true, secureBootCapable: true })).toContain('next-server');
  expect(explainStall({ after: 'loader', uefi: true, secureBootCapable: false })).not.toContain(
    'next-server',
  );
});

test('a machine of the wrong architecture gets nothing, and a step says why', async () => {
  const site = await startSite();
  await site.apply(pxe());
  expect(offer(site, MAC, { ...UEFI, arch: 'arm64' })).toBeUndefined();
  expect(site.status().lastStep?.message).toBe('gets no image: it is arm64, and PXE workers is for amd64');
});

test('any NIC boots the machine, and no-offer keeps silent once it is installed', async () => {
  const site = await startSite();
  await site.apply(pxe({ machines: [machine(1, { macs: [MAC, macOf(2)], localBoot: 'no-offer' })] }));
  await install(site, macOf(2));
  expect(offer(site, MAC)).toBeUndefined();
  expect(site.status().lastStep?.kind).toBe('disk');
});

test('a timeline is bounded', async () => {
  const site = await startSite();
  await site.apply(pxe());
  for (let n = 0; n < 150; n++) await download(site, `http://127.0.0.1:${site.port}/525400000001/file-${n}`);
  site.pass(0);
  expect(site.db().prepare('SELECT count(*) FROM steps').pluck().get()).toBe(LIMITS.stepsPerMachine);
  expect(site.status().lastStep?.message).toContain('file-149');
});

test('unknown machines are discovered within a bound, cost no write by asking again, and can be adopted', async () => {
  const site = await startSite();
  site.skew.wall = Date.parse('2030-07-01T12:00:00Z') - Date.now();
  await site.apply(pxe());
  for (let n = 2; n < 1500; n++) expect(offer(site, macOf(n), { uuid: `uuid-${n}` })).toBeUndefined();
  site.pass(1000);
  const writes = () => site.db().prepare('SELECT total_changes()').pluck().get();
  const before = writes();
  offer(site, macOf(1499));
  site.pass(1000);
  expect(writes()).toBe(before);

  await site.restart();
  expect(site.ask().discovered()).toHaveLength(LIMITS.discoveredMachines);
  expect(site.ask().discovered()[0]).toMatchObject({ mac: macOf(1499), uuid: 'uuid-1499', arch: 'amd64' });
  const [{ wipes }] = await site.ask().adopt(macOf(1499) as never, {});
  expect(wipes).toEqual([{ machine: 'node-0005db', why: 'install' }]);
  expect(site.ask().discovered()).toHaveLength(LIMITS.discoveredMachines - 1);
  expect((await powerOn(site, macOf(1499))).booted).toBe('kernel');
});
