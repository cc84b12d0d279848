/** What a large PXE costs the uplink. The kernel counts the IP bytes of the site's link, in both directions. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { conditionOf, createSite, MAC, startHub, workers } from '../../hub/fleet.ts';
import { INSTALLER, siteWithLan } from '../../peers/hub/site-with-lan.ts';
import { CLUSTER_PARTS } from '../cluster.ts';
import type { Row } from '../row.ts';
import { macOf } from '../wire.ts';
import { eventually } from '../../lab/eventually.ts';
import { countWanBytes } from '../uplink.ts';

/** Longer than the agent gathers a machine's steps, so that each phase is written. */
const QUIET_MS = 7000;

/** 1,000 machines, each with a random var that no compression shrinks below three quarters. */
function pxeOf(kB: number) {
  const machines = Array.from({ length: 1000 }, (_, n) => ({
    name: `node-${n}`,
    macs: [n === 1 ? MAC : macOf(n)],
    vars: {
      key: randomBytes(kB)
        .toString('base64')
        .slice(0, kB - 68),
    },
  }));
  return workers({ ...INSTALLER, machines });
}

/**
 * The PXE is applied at the hub, which makes its metadata large too: it has the owner of every field, and
 * without `--server-side` a copy of the spec. That copy fits only up to 256 KiB.
 */
async function siteWith(kB: number) {
  const hub = await startHub();
  const controller = await hub.run();
  const lan = await siteWithLan(hub);
  const site = await createSite(hub, 'store', lan.options);
  const counted = await countWanBytes(site.host);

  const pxe = pxeOf(kB);
  await hub.kubectl(['apply', `--server-side=${kB > 250}`, '-n', 'store', '-f', '-'], JSON.stringify(pxe));
  await site.start();
  const atHub = () => sleep(1000).then(() => site.atHub.pxe());
  await eventually(async () => conditionOf(await atHub(), 'Ready')?.status === 'True');
  await controller.stop();
  await sleep(QUIET_MS);

  return {
    pxe,
    lan,
    site,
    atHub,
    async kBFor(work: () => Promise<unknown>): Promise<number> {
      const before = await counted();
      await work();
      await sleep(QUIET_MS);
      return ((await counted()) - before) / 1000;
    },
    close: () => site.stop().then(hub.kill),
  };
}

async function install(kB: number): Promise<number> {
  const { lan, site, atHub, kBFor, close } = await siteWith(kB);
  const used = await kBFor(async () => {
    const script = await lan.bootScript(site);
    await lan.fetch(/^kernel .*?(http:\S+)/m.exec(script)![1]);
    await eventually(async () => (await atHub()).status.machines.installing === 1);
    await lan.fetch('-X', 'POST', /done=(\S+)/.exec(script)![1]);
    await eventually(async () => (await atHub()).status.machines.installed === 1);
  });
  await close();
  return used;
}

const PARTS = { ...CLUSTER_PARTS, packages: { ...CLUSTER_PARTS.packages, nftables: 'nft' }, unit: 'kB' };

export const hubInstall: Row = {
  ...PARTS,
  name: 'hub-install',
  title: 'Bytes to and from the hub for one install, the worse of a PXE of 200 kB and one of 850 kB',
  target: 30,
  async measure() {
    const [small, large] = [await install(200), await install(850)];
    return { pxelet: [{ value: Math.max(small, large), 'with 200 kB': small, 'with 850 kB': large }] };
  },
};

export const hubEdit: Row = {
  ...PARTS,
  name: 'hub-edit',
  title: 'Bytes to and from the hub for an edit of one field on site, in a PXE of 850 kB',
  target: 50,
  async measure(rounds) {
    const { pxe, site, atHub, kBFor } = await siteWith(850);
    const samples = [];
    for (let round = 0; round < Math.min(rounds, 3); round++) {
      Object.assign(pxe.spec.machines[500 + round], { vars: { key: 'edited' } });
      const value = await kBFor(async () => {
        await site.apply(pxe);
        await eventually(async () => (await atHub()).status.observedGeneration === round + 2);
      });
      samples.push({ value });
    }
    return { pxelet: samples };
  },
};
