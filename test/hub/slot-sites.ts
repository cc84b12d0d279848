/** Sites of a hub whose machines pxelet's installer has written, and whose node services are played over real TLS. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { ROLLOUTS } from '../../agent/api/rollout.ts';
import { packAgent } from '../../agent/assets/agent-package.ts';
import { enrollSite } from '../../agent/hub/enroll.ts';
import { hubAdapter } from '../../agent/peers/hub/adapter.ts';
import { runPeer } from '../../agent/peers/peer.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { FOR_SLOTS, smallImage } from '../lab/small-image.ts';
import { boxOf, disk, GB, standInInstaller } from '../site/installer/box.ts';
import { nodeOf } from '../site/installer/node.ts';
import { machine, macOf, pxe, startSite } from '../site/lone-agent.ts';
import { CANARY, type LocalHub } from './sites-in-process.ts';

/** Two slots do not fit the smaller disk. */
const SECTORS = { AB: (100 * GB) / 512, Plain: (16 * GB) / 512 };
const HOST = { name: 'edge', machineId: 'f'.repeat(32) };

type Layout = keyof typeof SECTORS;

export const imageOf = (path: string, more = {}) => ({ image: { source: { path }, ...more } });

/** No two images that mkfs makes are equal, so all sites share these. */
let images: Promise<string> | undefined;

async function makeImages() {
  const folder = tempDir('images');
  for (const image of ['v1', 'v2']) await smallImage(join(folder, image), FOR_SLOTS);
  const k3s = join(folder, 'k3s');
  await writeFile(k3s, '#!/bin/sh\n');
  await writeFile(join(folder, 'agent.tar'), packAgent([['pxelet-installer/amd64/initrd', k3s]]));
  return folder;
}

/** A machine's node service reports and obeys by itself. `inTrial` is what its new system does. */
function playNode(...of: Parameters<typeof nodeOf>) {
  const node = Object.assign(nodeOf(...of), { inTrial: 'works' as 'works' | 'hangs' | 'fails' });
  const ending = new AbortController();
  async function run() {
    for (; !ending.signal.aborted; await sleep(200)) {
      const isTried = node.slots.state === 'undo';
      node.isUp = !isTried || node.inTrial === 'works';
      if (isTried && node.inTrial === 'fails') node.restart('emergency');
      const step = await node.next();
      if (step === 'trial') node.restart();
      if (step === 'fall_back') node.restart('cancelled');
    }
  }
  const running = run();
  onTestFinished(() => (ending.abort(), running));
  return node;
}

/** `own` is laid over the site's PXE. */
export async function addSlotSite(
  hub: LocalHub,
  name: string,
  fleet: string,
  ring: string,
  layouts: Layout[],
  own = {},
) {
  await enrollSite(hub.admin, name, { fleet, ring });
  const assetDirs = [await (images ??= makeImages())];
  const config = {
    assetDirs,
    installerDir: standInInstaller(),
    hub: { kubeconfig: hub.api.kubeconfig, site: name },
  };
  const agent = await startSite(config, async (site, power) => {
    const adapter = { ...hubAdapter(site), progressDelayMs: 0 };
    await Promise.all([runPeer(site, adapter, HOST), power.run].map((run) => run(site.signal, () => {})));
  });
  onTestFinished(agent.stop);
  const machines = layouts.map((_, index) => machine(index + 1));
  await agent.apply({ ...pxe({}, fleet), spec: { ...imageOf('v1'), machines, ...own } });
  await eventually(() => expect(agent.ready(fleet).status).toBe('True'));

  const reach = { port: agent.port, efi: true };
  const nodes = [];
  for (const [index, layout] of layouts.entries()) {
    const box = boxOf(reach, { sda: disk({ sectors: SECTORS[layout] }) }, macOf(index + 1));
    nodes.push(playNode(reach, await box.install()));
  }
  return { ...agent, name, nodes, spec: () => agent.site().store.pxes.get(fleet)!.spec };
}

/** Runs the controller for the rollout `name`, which `roll` creates. */
export function rolloutOf(hub: LocalHub, name: string) {
  const base = { sites: { matchLabels: { fleet: name } }, upgrade: true, waves: [CANARY, { percent: 100 }] };
  const roll = (template: object, more = {}) =>
    hub.admin.apply({ ...ROLLOUTS, metadata: { name }, spec: { ...base, template, ...more } });
  const until = (wanted: object) =>
    eventually(async () => {
      const { metadata, status } = (await hub.admin.get({ ...ROLLOUTS, name }))!;
      expect(status).toMatchObject({ observedGeneration: metadata.generation, ...wanted });
    });
  onTestFinished(async () => void (await hub.admin.delete({ ...ROLLOUTS, name })));
  hub.control();
  return { roll, until };
}

/** A site for each list of layouts, and their rollout, which is complete with the image v1. The first site is the canary. */
export async function startSlotFleet(hub: LocalHub, name: string, ...layouts: Layout[][]) {
  const sites = await Promise.all(
    layouts.map((ofSite, n) => addSlotSite(hub, `${name}-${n + 1}`, name, n ? 'rest' : 'canary', ofSite)),
  );
  const { roll, until } = rolloutOf(hub, name);
  await roll(imageOf('v1'));
  await until({ phase: 'Complete', sites: { done: sites.length } });
  return { sites, roll, until };
}
