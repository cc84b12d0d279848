/** The built agent's status page in headless Chromium, with markup in every string that someone else supplies. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { systemClock } from '../../../agent/lib/clock.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { startAgent } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { machine, macOf, pxe } from '../../site/lone-agent.ts';
import { DESKTOP, openBrowser, PHONE } from './browser.ts';

/** Without a slash, so that it can be a file's name too. */
const marked = (where) => `"'><img src=x onerror=alert(1)><i class=injected>${where}&amp;`;
const INTERFACE = '<i>nic&amp;';
const boot = { kernel: { path: 'kernel' }, args: ['done={{ urls.done }}'] };

let lan, agent, browser;

const curl = (...args) => lan.switch.attempt(['curl', '-fsS', '--noproxy', '*', '-m', '20', ...args]);

async function startInstall(n) {
  const { stdout } = await curl(`http://${AGENT_ADDRESS}:${agent.httpPort}/${macOf(n)}/boot.ipxe`);
  await curl(/kernel (\S+)/.exec(stdout)[1]);
  return /done=(\S+)done/.exec(stdout)[1];
}

async function open(options = {}, query = '') {
  const page = await browser.newPage({ viewport: DESKTOP, ...options });
  const [complaints, requests] = [[], []];
  page.on('console', (message) => complaints.push(message.text()));
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('dialog', (dialog) => complaints.push(dialog.message()));
  page.on('request', (request) => requests.push(request.url()));
  const response = await page.goto(`${agent.adminUrl}/${query}`);
  const updated = async () => {
    await page.waitForResponse((each) => each.request().resourceType() === 'fetch');
    await page.waitForRequest((each) => each.resourceType() === 'fetch');
  };
  return { page, response, complaints, requests, updated };
}

const rows = (page) => page.locator('summary > b').allTextContents();

beforeAll(async () => {
  lan = await createLan();
  const hub = { site: 'store-0042', kubeconfig: `/nonexistent/${marked('hub')}` };
  const networks = [SERVER_NETWORK, { interface: INTERFACE }];
  [agent, browser] = await Promise.all([
    startAgent({ host: lan.site, config: { networks, hub } }),
    openBrowser(lan.site),
  ]);
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  await agent.apply(
    pxe({ boot, vars: { [marked('key')]: marked('ours') }, machines: [1, 2, 3].map((n) => machine(n)) }),
  );
  const base = await startInstall(2);
  await curl(`${base}files/${encodeURIComponent(marked('asked'))}`);
  await curl('--data-binary', marked('report'), `${base}failed`);

  // What only a peer, or a damaged store, could bring in.
  await agent.stop();
  const db = openDatabase(agent.stateDir);
  const store = createStore(db, systemClock);
  store.sync.hub.updateState('workers', {
    disagreements: [{ path: ['vars', marked('key')], theirs: marked('theirs') }],
  });
  store.pxes.save('broken', { boot: { kernel: { path: marked('path') } } }, 'hub');
  store.pxes.save('invalid', { boot, [marked('field')]: 1 }, 'hub');
  const seen = {
    arch: marked('arch'),
    firmware: 'uefi',
    interface: marked('interface'),
    firstSeen: 0,
    lastSeen: Date.now(),
  };
  store.discovered.update([{ mac: macOf(99), ...seen }], []);
  db.close();
  await agent.start();
  await agent.apply(pxe({ boot, machines: [machine(4), machine(5)] }, 'more'));
});

test('all that users and machines wrote stays text, and nothing comes from outside', async () => {
  const { page, response, complaints, requests, updated } = await open();
  await updated();
  const text = await page.locator('main').textContent();
  for (const where of [
    'hub',
    'key',
    'ours',
    'theirs',
    'asked',
    'report',
    'path',
    'field',
    'arch',
    'interface',
  ])
    expect(text).toContain(`<img src=x onerror=alert(1)><i class=injected>${where}&amp;`);
  expect(text).toContain(INTERFACE);
  expect(await page.content()).not.toMatch(/[0-9a-f]{32}/);

  await page.getByRole('searchbox').fill(marked('search'));
  expect(await page.locator('main i, main img').count()).toBe(0);
  await page.goto(
    `${agent.adminUrl}/?${new URLSearchParams({ q: marked('search'), state: marked('state') })}`,
  );
  expect(await page.getByRole('searchbox').inputValue()).toBe(marked('search'));
  expect(await page.locator('main i, main img').count()).toBe(0);

  expect(complaints).toEqual([]);
  expect(requests.filter((url) => !url.startsWith(agent.adminUrl))).toEqual([]);
  expect(response.headers()['content-security-policy']).toMatch(/^default-src 'none'(?!.*unsafe)/);
  await page.close();
});

test('it names what is wrong, and lists the problems first, without scripts too', async () => {
  const { page } = await open({ javaScriptEnabled: false });
  expect(await page.locator('#headline li').allTextContents()).toEqual([
    '1 network not served',
    '1 machine failed',
    '2 PXEs not ready',
    '1 asset failed',
    '1 field in conflict',
    'no link to the hub',
    '2 machines to be wiped at the next network boot',
    '2 machines held back',
  ]);
  const latest = (n) => page.locator(`#machine-node-${n} .latest`).textContent();
  expect([await latest(4), await latest(1)]).toEqual([
    'will be wiped at its next network boot',
    expect.stringMatching(/^waits: spec.vars.* is in conflict/),
  ]);
  expect((await rows(page))[0]).toBe('node-2');
  await page.getByRole('link', { name: '1 Failed' }).click();
  await eventually(async () => expect(await rows(page)).toEqual(['node-2']));
  await page.close();
});

test('by keyboard: the focus, an open machine and half-typed text survive an update that moves the row', async () => {
  const { page } = await open();
  const focused = () => page.evaluate(() => document.activeElement.closest('details')?.id);
  await page.keyboard.press('Tab');
  await page.keyboard.type('half');
  for (let presses = 0; presses < 20 && (await focused()) !== 'machine-node-5'; presses++)
    await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');

  await startInstall(5);
  await page.locator('#machine-node-5 .timeline').getByText('boot.ipxe').waitFor();
  await eventually(async () => expect((await rows(page))[1]).toBe('node-5'));
  expect(await focused()).toBe('machine-node-5');
  expect(await page.locator('details[open]').count()).toBe(1);
  expect(await page.getByRole('searchbox').inputValue()).toBe('half');
  await page.close();
});

test('it fits a phone, in light and in dark', async () => {
  const backgrounds = new Set();
  for (const colorScheme of ['light', 'dark']) {
    const { page } = await open({ viewport: PHONE, colorScheme });
    await page.locator('#machine-node-2 summary').click();
    const rightmost = await page
      .locator('body *')
      .evaluateAll((all) => Math.max(...all.map((each) => each.getBoundingClientRect().right)));
    expect(rightmost).toBeLessThanOrEqual(PHONE.width);
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    await page.close();
  }
  expect(backgrounds.size).toBe(2);
});

test('with nearly 10,000 machines it stays small, and a search finds any of them', async () => {
  const group = (g) =>
    pxe(
      {
        boot: { kernel: boot.kernel },
        machines: Array.from({ length: 999 }, (_, n) => machine(1000 * (g + 1) + n)),
      },
      `bulk-${g}`,
    );
  await agent.apply(...Array.from({ length: 10 }, (_, g) => group(g)));
  const { page, response } = await open();
  await page.getByRole('link', { name: '9,995 All' }).waitFor();
  const listed = await rows(page);
  expect([listed.length, listed[0]]).toEqual([50, 'node-2']);
  expect((await response.body()).length).toBeLessThan(100_000);
  await page.getByRole('searchbox').fill(macOf(10_998).replaceAll(':', '-').toUpperCase());
  await page.keyboard.press('Enter');
  await eventually(async () => expect(await rows(page)).toEqual(['node-10998']));
  await page.close();
}, 180_000);

test('it says when the agent has stopped answering', async () => {
  const { page } = await open();
  await page.getByRole('status').getByText('Live').waitFor();
  await agent.kill();
  await eventually(async () =>
    expect(await page.getByRole('status').textContent()).toMatch(/^No answer from the agent since/),
  );
});
