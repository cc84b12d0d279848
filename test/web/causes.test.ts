/** What the built agent's page says of a machine that does not get on, in headless Chromium. Each test has a PXE of its own. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { boxesOn } from '../daemon/admin/boxes.ts';
import { DESKTOP, openBrowser } from '../daemon/admin/browser.ts';
import { type Agent, startAgent } from '../lab/agent.ts';
import { eventually } from '../lab/eventually.ts';
import { createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { smallImage } from '../lab/small-image.ts';
import { standInInstaller } from '../site/installer/box.ts';
import { machine, macOf, pxe } from '../site/lone-agent.ts';

const boot = { kernel: { path: 'kernel' }, args: ['done={{ urls.done }}'] };

let agent: Agent, boxes: ReturnType<typeof boxesOn>, page;

const says = (selector: string, pattern: string | RegExp) =>
  eventually(async () =>
    expect(await page.locator(selector).textContent({ timeout: 5000 })).toMatch(pattern),
  );

beforeAll(async () => {
  const lan = await createLan();
  const config = { networks: [SERVER_NETWORK], installerDir: standInInstaller() };
  const [started, browser] = await Promise.all([
    startAgent({ host: lan.site, config }),
    openBrowser(lan.site),
  ]);
  [agent, boxes] = [started, boxesOn(lan, started)];
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  page = await browser.newPage({ viewport: DESKTOP });
  await page.goto(agent.adminUrl);
});

test('a wipe that waits for another machine, or for its window, is said to be asked for', async () => {
  const machines = [1, 2].map((n) => machine(n, { installed: true }));
  const queue = (install: object) =>
    pxe({ boot, machines, install: { maxUnavailable: 1, ...install } }, 'queue');
  await agent.apply(queue({}));
  for (const { name } of machines) await agent.cli(['reinstall', name]);
  await boxes.bootKernel(macOf(1));
  await says(
    '#machine-node-2 summary',
    /a wipe is asked for; waits: maxUnavailable is 1, and node-1[^]*a wipe waits/,
  );
  for (const entry of machines) Object.assign(entry, { reinstall: 1 });
  await agent.apply(queue({ window: { start: '0 0 29 2 *', duration: '1m' } }));
  await says('#headline', 'node-2 (a wipe is asked for, and waits: the install window is closed');
  await says('#headline h1', 'Changes are under way');
});

test('a machine that waits for a disk hint needs a person', async () => {
  await smallImage(join(agent.assetDir, 'disk.img'));
  await agent.apply(
    pxe({ boot: undefined, image: { source: { path: 'disk.img' } }, machines: [machine(3)] }, 'disks'),
  );
  await agent.serving();
  const second = { 'disk.sda.sectors': 1_000_215_216, 'disk.sda.sectorSize': 512, 'disk.sda.stamp': '' };
  await boxes.reportHardware(macOf(3), 'PC-3', second);
  await says('#headline', /needs attention[^]*1 machine waiting for a person: node-3 \(.*disk/);
});

test('a machine that is refused a boot needs a person', async () => {
  await agent.apply(pxe({ boot: { ...boot, arch: 'arm64' }, machines: [machine(4)] }, 'boards'));
  await boxes.askDhcp(macOf(4));
  await says(
    '#headline',
    '1 boot stalled: node-4 (it gets no image: it is amd64, and PXE boards is for arm64)',
  );
});

test('a listed machine whose PXE is not ready is no unknown box', async () => {
  const kernel = { url: 'http://127.0.0.1:1/kernel', sha256: '0'.repeat(64) };
  await agent.apply(pxe({ boot: { kernel }, machines: [machine(5)] }, 'late'));
  for (const n of [5, 99]) await boxes.askDhcp(macOf(n));
  await says('#discovered', macOf(99));
  expect(await page.locator('#discovered b').allTextContents()).toEqual([macOf(99)]);
  await says(
    '#machine-node-5 summary',
    /Pending[^]*it is listed, and is not served until PXE late and its image/,
  );
});

test('the cause of a failure outlasts a further boot, and a reinstall makes the machine Pending', async () => {
  await agent.apply(pxe({ boot, install: { attempts: 1 }, machines: [machine(6)] }, 'failing'));
  await boxes.post(`${await boxes.bootKernel(macOf(6))}failed`, 'No space left');
  await says('#machine-node-6 .badge', 'Failed');
  await boxes.askDhcp(macOf(6));
  await boxes.script(macOf(6));
  await says('#machine-node-6 .timeline li:last-child', 'its disk');
  await says('#machine-node-6 summary', /Failed[^]*No space left/);
  await says('#headline', /1 install failed: node-6 \(.*No space left/);
  await agent.cli(['reinstall', 'node-6']);
  await says('#machine-node-6 .badge', 'Pending');
});
