/** The fleet's how-tos, with a dozen built agents that enrol at one hub, each over a link that nftables can cut. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { beforeAll, expect, test } from 'vitest';
import { createSite, fileWith, type Hub, MAC, startHub, workers } from '../../hub/fleet.ts';
import { PXELET } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import type { Process } from '../../lab/process.ts';
import { siteWithLan } from '../../peers/hub/site-with-lan.ts';

let hub: Hub;
let controller: Process;
let stores: Awaited<ReturnType<typeof openStore>>[];

const soon = <T>(check: () => T | Promise<T>) => eventually(check, 400_000);
const bootOf = (path: string) => ({ kernel: { path }, args: ['done={{ urls.done }}'] });
const pxelet = (line: string, stdin?: string) =>
  hub.host.attempt([...PXELET, ...line.split(' ')], { env: { KUBECONFIG: hub.kubeconfig }, stdin });
const kubectl = (line: string) => hub.kubectl(line.split(' '));

/** The box of the last store is dead, and its successor is plugged in. */
async function openStore(number: number) {
  const lan = await siteWithLan(hub);
  const site = await createSite(hub, `store-${String(number).padStart(2, '0')}`, lan.options);
  for (const image of ['v1', 'v2', 'bad']) writeFileSync(join(site.assetDir, image), image);
  await site.start();
  const box = number === 12 ? { macs: ['52:54:00:00:de:ad'], installed: true } : { macs: [MAC] };
  await site.apply(
    workers({ boot: bootOf('v1'), vars: { own: site.name }, machines: [{ name: 'node-1', ...box }] }),
  );
  const wipes: string[] = [];

  /** One network boot. The image `bad` fails. */
  async function boot() {
    const script = await lan.bootScript(site).catch(() => '');
    const [, kernel, done] = /^kernel .*?(http:\S+).*done=(\S+)/m.exec(script) ?? [];
    if (!kernel) return false;
    wipes.push(await lan.fetch(kernel));
    await lan.fetch('-d', 'no disk', wipes.at(-1) === 'bad' ? done.replace(/done$/, 'failed') : done);
    return true;
  }
  if (number < 12) await soon(boot);
  await soon(() => site.atHub.machine());
  return { ...site, lan, boot, wipes };
}

function roll(image: string) {
  const spec = {
    sites: { matchLabels: { chain: 'north' } },
    template: { boot: bootOf(image), secrets: ['login'] },
    secrets: [{ namespace: 'fleet', name: 'login' }],
    upgrade: true,
    waves: [{ sites: { matchLabels: { ring: 'canary' } } }, { percent: 25 }, { percent: 100 }],
  };
  return hub.kubectl(['apply', '-f', '-'], JSON.stringify({ ...workers(), kind: 'PXERollout', spec }));
}

/** Boots every box again and again, until `rollout status --watch` ends. Gives the order of the installs too. */
async function follow() {
  const installed: string[] = [];
  let result: Awaited<ReturnType<typeof pxelet>> | undefined;
  void pxelet('hub rollout status workers --watch').then((ended) => (result = ended));
  await soon(async () => {
    for (const store of stores) if (await store.boot()) installed.push(store.name);
    return result !== undefined;
  });
  return { ...result!, installed };
}

const secretWith = (hash: string, more = '') =>
  kubectl(`create secret generic login --from-file=hash=${fileWith(hash)} --dry-run=client -o yaml${more}`);

beforeAll(async () => {
  hub = await startHub();
  await hub.cli('enroll', 'store-01');
  controller = await hub.run();
  const limit = pLimit(3);
  stores = await Promise.all(Array.from({ length: 12 }, (_, index) => limit(() => openStore(index + 1))));
}, 900_000);

test('replace a box', async () => {
  const store = stores[11];
  const firmware = store.lan.askToBoot();
  await soon(async () => expect(await store.atHub.names('pxemachines')).toHaveLength(2));
  await firmware.stop();
  expect((await pxelet('hub status')).stdout).toMatch(new RegExp(`^store-12 +${MAC}$`, 'm'));
  expect((await pxelet('get discovered --site store-12')).stdout).toContain(MAC);
  expect((await pxelet(`replace node-1 --mac ${MAC} --site store-12`)).stdout).toContain(
    'node-1 will be wiped',
  );
  await soon(store.boot);
  await soon(async () => (await store.atHub.machine()).status.install.attempts === 1);
  expect((await pxelet('describe machine node-1 --site store-12')).stdout).toMatch(/State: +Installed/);
});

test('upgrade a fleet', async () => {
  const [canary, away] = stores;
  await kubectl(`label namespace ${stores.map(({ name }) => name).join(' ')} chain=north`);
  await kubectl('label namespace store-01 store-02 ring=canary');
  await kubectl('create namespace fleet');
  await hub.kubectl(['apply', '-f', '-'], await secretWith('one', ' -n fleet'));
  await roll('v1');
  const [, remedy] = /kubectl (.*)/.exec((await follow()).stdout)!;
  await kubectl(remedy);
  await soon(async () => (await hub.get('pxerollout', 'workers')).status.phase !== 'Invalid');
  expect(await follow()).toMatchObject({ code: 0, installed: [] });

  const mend = await away.cut();
  await roll('bad');
  expect(await follow()).toMatchObject({ code: 1, installed: [canary.name] });
  expect((await pxelet('describe machine node-1 --site store-01')).stdout).toMatch(/Healthy: +False/);
  await soon(async () => (await away.atHub.pxe()).spec.boot.kernel.path === 'v1');
  await mend();
  expect((await pxelet('hub rollout undo workers')).stdout).toContain('store-01/node-1 will be wiped');
  expect(await follow()).toMatchObject({ code: 0, installed: [canary.name] });

  // The controller is killed during this rollout. The next one waits until the Lease expires.
  await roll('v2');
  await soon(canary.boot);
  await controller.stop('SIGKILL');
  controller = await hub.run();
  await controller.waitFor(/standing by[^]*connected/);
  const { code, installed } = await follow();
  expect([code, installed.slice(0, 2), installed.length]).toEqual([0, ['store-02', 'store-03'], 11]);
  for (const store of stores) {
    expect(store.wipes).toEqual(store === canary ? ['v1', 'bad', 'v1', 'v2'] : ['v1', 'v2']);
    expect(await store.spec()).toMatchObject({ vars: { own: store.name }, machines: [{ macs: [MAC] }] });
  }
});

test('rotate a Secret', async () => {
  async function expectDelivered(site: string, hash: string) {
    const { metadata, data } = await hub.get('secret', 'login', '-n', site);
    expect(atob(data.hash)).toBe(hash);
    const { stdout } = await pxelet(`get secrets --site ${site}`);
    expect(stdout).toMatch(new RegExp(`^login +hub +${metadata.resourceVersion}$`, 'm'));
  }
  expect((await pxelet('apply -f - --site store-05', await secretWith('own'))).stdout).toBe(
    'secret/login configured\n',
  );
  await hub.kubectl(['apply', '-f', '-'], await secretWith('two', ' -n fleet'));
  for (const { name } of stores) await soon(() => expectDelivered(name, name === 'store-05' ? 'own' : 'two'));
});
