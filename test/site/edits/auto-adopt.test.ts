/** Unknown boxes that report from the installer, over real HTTP. */
import { expect, test } from 'vitest';
import { loginSecret } from '../../lab/bmc.ts';
import { offer } from '../firmware.ts';
import { boxOf, disk, imagePxe, startImageSite } from '../installer/box.ts';
import { machine, macOf, type TestSite } from '../lone-agent.ts';

const MINUTE = 60_000;
const RULE = { match: { vendor: 'lenovo' }, name: 'till-{{ n }}', max: 2 };
const apply = (site: TestSite, spec: object) => site.apply(loginSecret(), imagePxe(spec));
const entries = (site: TestSite) => site.ask().pxes()[0].spec.machines;

async function inspectingSite(spec: object, config = {}) {
  const site = await startImageSite(config);
  site.setNetwork({ unknown: 'inspect' });
  await apply(site, spec);
  await site.untilReady();
  return site;
}

function plugIn(site: TestSite, n: number, sda = disk()) {
  offer(site, macOf(n));
  return boxOf(site, { sda }, macOf(n));
}

async function isAdopted(site: TestSite, box: ReturnType<typeof boxOf>, name: string) {
  expect(await box.next()).toBe(`wait it is being adopted as ${name}`);
  await site.site().planner.settled();
  expect((await box.install())['/etc/hostname']).toBe(`${name}\n`);
}

test('blank boxes that match are adopted and installed, up to max', async () => {
  const site = await inspectingSite({ machines: [], autoAdopt: { ...RULE, match: { vendor: 'Dell' } } });
  const [first, second, third] = [1, 2, 3].map((n) => plugIn(site, n));
  expect(await first.next()).toMatch(/^wait waiting to be adopted/);
  await apply(site, { machines: [], autoAdopt: RULE });
  expect(await plugIn(site, 4, disk({ PTTYPE: 'gpt' })).next()).toMatch(/^restart .*its own disk/);
  await isAdopted(site, first, 'till-1');
  await isAdopted(site, second, 'till-2');
  expect(await third.next()).toBe('wait PXE workers has its 2 machines');
  expect(entries(site)).toEqual([1, 2].map((n) => ({ name: `till-${n}`, macs: [macOf(n)] })));
});

test("overwrite takes a vendor's system, and never a disk with a stamp", async () => {
  const site = await inspectingSite({ machines: [], autoAdopt: { ...RULE, overwrite: true } });
  const box = plugIn(site, 1, disk({ PTTYPE: 'gpt' }));
  await isAdopted(site, box, 'till-1');
  expect(await plugIn(site, 2, box.disks.sda as never).next()).toMatch(/^restart .*its own disk/);
  expect(entries(site)).toHaveLength(1);

  await expect(apply(site, { autoAdopt: { max: 1, overwrite: true } })).rejects.toThrow('needs a match');
  await expect(apply(site, { autoAdopt: { max: 1, name: 'Till {{ n }}' } })).rejects.toThrow(
    'not a valid host name',
  );
});

test('a blank box replaces the one dead machine, and none while two are dead or k3s is unreachable', async () => {
  const power = { address: 'ipmi://192.0.2.50', secret: 'bmc' };
  const site = await inspectingSite(
    {
      machines: [machine(1, { installed: true, power, vars: { aisle: 7 } }), machine(2, { installed: true })],
      k3s: { server: 'https://192.0.2.2:6443' },
      autoAdopt: { ...RULE, max: 3, replace: true },
    },
    { cluster: { kubeconfig: 'unused' } },
  );
  const { machines, store } = site.site();
  const see = (...ready: boolean[]) => {
    site.seeCluster(ready.map((ready, n) => ({ name: `node-${n + 1}`, uid: `uid-${n + 1}`, ready })));
    site.pass(1000);
  };
  const box = plugIn(site, 9);
  see(true, true);
  see(false, true);
  expect(await box.next()).toContain('down for less than 5m');
  see(false, false);
  site.pass(5 * MINUTE);
  expect(await box.next()).toContain('2 machines are unhealthy');
  see(false, true);
  machines.clusterLost();
  expect(await box.next()).toMatch(/^wait .*k3s is unreachable/);
  expect(entries(site)).toMatchObject([{ macs: [macOf(1)] }, { macs: [macOf(2)] }]);

  see(false, true);
  await isAdopted(site, box, 'node-1');
  expect(entries(site)[0]).toEqual({
    name: 'node-1',
    macs: [macOf(9)],
    installed: true,
    reinstall: 1,
    vars: { aisle: 7 },
  });
  expect(store.removals.all()).toEqual([{ name: 'node-1', uid: 'uid-1' }]);
});
