/** The built agent's status page in headless Chromium, with markup in every string that someone else supplies. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { systemClock } from '../../../agent/lib/clock.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { startAgent } from '../../lab/agent.ts';
import { smallImage } from '../../lab/small-image.ts';
import { eventually } from '../../lab/eventually.ts';
import { BRIDGE, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { addBridge, connect, createNamespace } from '../../lab/network.ts';
import { imagePxe, standInInstaller } from '../../site/installer/box.ts';
import { machine, macOf, pxe } from '../../site/lone-agent.ts';
import { boxesOn } from './boxes.ts';
import { DESKTOP, openBrowser, PHONE } from './browser.ts';

/** Without a slash, so that it can be a file's name too. */
const marked = (where) => `"'><img src=x onerror=alert(1)><i class=injected>${where}&amp;`;
const INTERFACE = '<i>nic&amp;';
const boot = { kernel: { path: 'kernel' }, args: ['done={{ urls.done }}'] };

let lan, agent, browser;

const startInstall = (n) => boxesOn(lan, agent).bootKernel(macOf(n));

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
  const { curl, post } = boxesOn(lan, agent);
  await curl(`${base}files/${encodeURIComponent(marked('asked'))}`);
  await post(`${base}failed`, `${marked('log')}\n${marked('report')}`);

  // Only a peer or a damaged store could supply these values, so they are written directly.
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

describe('a site of 200 machines', () => {
  let site, boxes, page;
  const [STALLED, UNKNOWN] = [macOf(200), macOf(300)];
  const text = (selector) => page.locator(selector).textContent();
  const says = (selector, pattern) => eventually(async () => expect(await text(selector)).toMatch(pattern));
  async function search(typed) {
    await page.getByRole('searchbox').clear();
    await page.getByRole('searchbox').pressSequentially(typed);
  }
  const visit = (query = '') => page.goto(`${site.agent.adminUrl}/${query}`);

  beforeAll(async () => {
    // It shares the browser's namespace, and has a cable of its own.
    const box = await createNamespace('boxes');
    await addBridge(box, { name: BRIDGE, address: '198.51.100.1/24' });
    await connect(lan.site, { name: 'eth2', address: '198.51.100.2/24' }, box, {
      name: 'site',
      bridge: BRIDGE,
    });
    site = { box, agent: await startAgent({ host: lan.site, config: { installerDir: standInInstaller() } }) };
    boxes = boxesOn({ switch: box, site: lan.site }, site.agent, '198.51.100.2');
    page = await browser.newPage({ viewport: DESKTOP });
    return () => page.close();
  });

  test('on a new site, the page names each next step of the setup', async () => {
    await visit();
    await says('#headline', /Machines may not boot[^]*no network[^]*Run pxelet setup --interface NAME/);
    const { agent } = site;
    agent.configure({
      networks: [
        { interface: 'eth2', dhcp: 'server', range: '198.51.100.20-198.51.100.99', unknown: 'inspect' },
      ],
    });
    agent.process().signal('SIGHUP');
    await says('#headline', /needs attention[^]*no PXE[^]*pxelet apply -f FILE/);

    writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
    const machines = Array.from({ length: 200 }, (_, n) => machine(200 - n, { installed: true }));
    await agent.apply(pxe({ boot, machines }));
    await says('#headline', /All is well[^]*Serving 200 machines/);
    expect(await rows(page)).toHaveLength(15);
    // The test of stalls below expects this box to have stalled by then.
    await boxes.askDhcp(STALLED);
  });

  test('a row says what its next boot does, and the headline counts the pending wipes', async () => {
    await site.agent.cli(['reinstall', 'node-7']);
    await boxes.post(`${await boxes.bootKernel(macOf(7))}done`);
    await boxes.script(macOf(7));
    await search('node-7');
    await says('#machine-node-7 summary', /Installed[^]*was sent to its disk[^]*from its disk/);
    await site.agent.cli(['reinstall', 'node-7']);
    await says('#machine-node-7 summary', /Pending[^]*its install begins[^]*wipes its disk/);
    expect(await text('#headline')).toContain('1 machine to be wiped at the next network boot: node-7');
    expect(await page.title()).not.toContain('All is well');
  });

  test('an open row in a long list stays where it is while its machine installs', async () => {
    await visit('?all');
    const row = page.locator('#machine-node-90');
    await row.evaluate((element) => element.scrollIntoView({ block: 'center' }));
    await row.locator('summary').click();
    const top = async () => (await row.boundingBox()).y;
    const before = await top();
    let base;
    const phases = {
      Pending: () => site.agent.cli(['reinstall', 'node-90']),
      Installing: async () => (base = await boxes.bootKernel(macOf(90))),
      Installed: () => boxes.post(`${base}done`),
    };
    for (const [phase, cause] of Object.entries(phases)) {
      await cause();
      await says('#machine-node-90 .badge', phase);
      expect(Math.abs((await top()) - before), phase).toBeLessThan(3);
    }
  });

  test("the end of an installer's log is shown, with its last line in the row's summary", async () => {
    const log = Array.from({ length: 19 }, (_, n) => `line ${n}: ${'unpacking '.repeat(30)}`);
    const error = 'E: no space left on /target';
    await boxes.post(`${await boxes.bootKernel(macOf(7))}failed`, `${log.join('\n')}\n${error}\n`);
    await visit();
    await says('#machine-node-7 .latest', `the installer reported a failure: ${error}`);
    await page.locator('#machine-node-7 summary').click();
    expect(await page.locator('#machine-node-7 samp').innerText()).toMatch(/line 18: .*\nE: no space.*$/);
    // The peers get this status.
    const { status } = (await site.agent.get('machines')).find(({ metadata }) => metadata.name === 'node-7');
    expect([status.install.reason, status.report]).toEqual(
      Array(2).fill(expect.stringMatching(/on \/target$/)),
    );
  });

  test('it shows hardware, power, the progress of an install, and a waiting box', async () => {
    await smallImage(join(site.agent.assetDir, 'disk.img'));
    await site.agent.apply({
      ...imagePxe({ machines: [machine(201, { power: { address: 'wol://' } })] }),
      metadata: { name: 'imaged' },
    });
    await site.agent.serving();
    await boxes.post(
      `${await boxes.reportHardware(macOf(201), 'PC-201')}/progress`,
      'writing the image (60%)',
    );
    await boxes.askDhcp(UNKNOWN);
    await boxes.reportHardware(UNKNOWN, 'PC-300');
    await says('#discovered', /serial PC-300 · 476.9 GiB blank/);
    expect(await page.locator('#machine-node-201 progress').getAttribute('value')).toBe('60');
    expect(await text('#machine-node-201 .facts')).toMatch(/Wake-on-LAN.*serial PC-201.*12 cores.*nvme0n1/);
    expect(await text('#headline')).toMatch(/1 install running: node-201[^]*1 new box waits/);
  });

  test('a search updates while typing, and lists an exact match first', async () => {
    const finds = async (typed, first) => {
      await search(typed);
      await eventually(async () => expect((await rows(page))[0]).toBe(first));
    };
    const { address } = (await site.agent.get('leases')).find(({ mac }) => mac === STALLED);
    await finds('node-1', 'node-1');
    await finds(address, 'node-200');
    await finds('pc-201', 'node-201');
    await finds(UNKNOWN.replaceAll(':', '-').toUpperCase(), undefined);
    await says('#machines .hint', 'but a waiting box does');
    expect(await text('#discovered b')).toBe(UNKNOWN);
    // Where a router gives the leases, the agent knows the address that the machine fetched its script from.
    await boxes.script(macOf(33));
    await search('198.51.100.1');
    await eventually(async () => expect(await rows(page)).toContain('node-33'));
  });

  test('a search says what it has matched, and finds a MAC without its leading zeros', async () => {
    const { address } = (await site.agent.get('leases')).find(({ mac }) => mac === STALLED);
    await search(address.slice(0, -1));
    await says('#machine-node-200 .match', `Matches only a part of the address ${address}`);
    expect(await text('#inexact')).toContain('No machine matches exactly');
    await search(macOf(171).replace(/\b0/g, ''));
    await says('#rows', `Matches the MAC ${macOf(171)}`);
    expect([await rows(page), await page.locator('#inexact').count()]).toEqual([['node-171'], 0]);
  });

  test('a selected MAC stays selected when newly discovered boxes would push it off the card', async () => {
    await visit();
    await page.locator('#discovered b').selectText();
    for (let n = 301; n < 310; n++) await boxes.askDhcp(macOf(n));
    await says('#discovered li:first-child b', macOf(309));
    expect(await page.evaluate(() => getSelection().toString())).toBe(UNKNOWN);
    // It asks again, and so moves to the top.
    await boxes.askDhcp(UNKNOWN);
    await says('#discovered li:first-child b', UNKNOWN);
    expect(await page.evaluate(() => getSelection().toString())).toBe(UNKNOWN);
  });

  test('a link, Enter and "Show more" keep the scroll position and the focus', async () => {
    await page.setViewportSize({ ...DESKTOP, height: 500 });
    await visit();
    // The stall falls due about now, and would reorder the rows.
    await says('#machine-node-200 .badge', 'Stalled');
    await page.evaluate(() => Object.assign(window, { isSameDocument: true }));
    const place = () =>
      page.evaluate(() => [window.isSameDocument, scrollY, document.activeElement.closest('[id]')?.id]);
    async function pressEnterOn(selector) {
      await page.locator(selector).focus();
      const before = await place();
      await page.keyboard.press('Enter');
      return before;
    }
    const [, bottom] = await pressEnterOn('#more');
    await eventually(async () => expect(await rows(page)).toHaveLength(201));
    expect(bottom).toBeGreaterThan(0);
    expect(await place()).toEqual([true, bottom, `machine-${(await rows(page))[15]}`]);

    await page.evaluate(() => scrollTo(0, 120));
    const atTile = await pressEnterOn('#group-Failed');
    await eventually(async () => expect(await rows(page)).toEqual(['node-7']));
    expect(await place()).toEqual(atTile);
    await page.goBack();
    await eventually(async () => expect(await rows(page)).toHaveLength(201));

    await search('node-77');
    const atField = await pressEnterOn('[type=search]');
    await eventually(async () => expect(await rows(page)).toEqual(['node-77']));
    expect([await place(), atField[0]]).toEqual([atField, true]);
    await page.setViewportSize(DESKTOP);
  });

  test('it says when the cable is pulled, and when it is back', async () => {
    await site.box.ip('link set site down');
    await says('#headline', /Machines may not boot[^]*eth2 has no carrier[^]*Check its cable/);
    expect(await text('#links')).toContain('Not served');
    await site.box.ip('link set site up');
    await says('#headline h1', 'Serving');
  });

  test('a stall outlasts a further DHCP request and a restart', async () => {
    await visit('?q=node-200');
    await says('#machine-node-200 .badge', 'Stalled');
    await boxes.askDhcp(STALLED);
    await site.agent.restart();
    await visit('?q=node-200');
    expect(await text('#machine-node-200 .timeline li:last-child')).not.toContain('never followed up');
    expect(await text('#machine-node-200 summary')).toMatch(/Stalled[^]*never followed up/);
  });

  test('the title and the headline say when the agent does not answer, until it does', async () => {
    await visit('?all');
    await page.locator('footer').scrollIntoViewIfNeeded();
    await site.agent.kill();
    await says('#headline h1', 'The agent does not answer');
    const topOf = async (selector) => (await page.locator(selector).boundingBox()).y;
    expect([(await topOf('#headline')) < -DESKTOP.height, (await topOf('#pulse')) >= 0]).toEqual([
      true,
      true,
    ]);
    expect([await page.title(), await text('#pulse')]).toEqual([
      expect.stringMatching(/does not answer$/),
      'No answer',
    ]);
    await site.agent.start();
    await says('#headline h1', 'Serving');
    expect([await page.title(), await text('#pulse')]).toEqual([expect.stringContaining('Serving'), 'Live']);
    await site.agent.stop();
  });
});

test('input from users and machines is escaped, and the page loads nothing from other origins', async () => {
  const { page, response, complaints, requests, updated } = await open();
  await updated();
  const text = await page.locator('main').textContent();
  for (const where of [
    'hub',
    'key',
    'ours',
    'theirs',
    'asked',
    'log',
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
  expect(await page.locator('h1').first().textContent()).toBe('Machines may not boot');
  expect(await page.locator('#headline li > b').allTextContents()).toEqual([
    `there is no interface ${INTERFACE}`,
    'PXE broken is not Ready',
    'PXE invalid is not Ready',
    'PXE workers is in conflict',
    'no link to the hub',
    '1 install failed',
    '2 machines to be wiped at the next network boot',
    '2 machines held back',
  ]);
  const cell = (n, name) => page.locator(`#machine-node-${n} .${name}`).textContent();
  expect([await cell(4, 'next'), await cell(1, 'next'), await cell(1, 'latest')]).toEqual([
    'Next boot: wipes its disk',
    'Next boot: from its disk; a wipe waits',
    expect.stringMatching(/^(a wipe is asked for; )?waits: spec.vars.* is in conflict/),
  ]);
  expect((await rows(page))[0]).toBe('node-2');
  await page.getByRole('link', { name: '1 Failed' }).click();
  await eventually(async () => expect(await rows(page)).toEqual(['node-2']));
  await page.getByRole('link', { name: '2 machines to be wiped' }).click();
  await eventually(async () => expect(await rows(page)).toEqual(['node-4', 'node-5']));
  await page.close();
});

test('by keyboard: the focus, an open machine and half-typed text survive an update', async () => {
  const { page } = await open();
  const focused = () => page.evaluate(() => document.activeElement.closest('details')?.id);
  await page.getByRole('searchbox').focus();
  await page.keyboard.type('nod');
  for (let presses = 0; presses < 20 && (await focused()) !== 'machine-node-5'; presses++)
    await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');

  await startInstall(5);
  await page.locator('#machine-node-5 .timeline').getByText('boot.ipxe').waitFor();
  await page.locator('#machine-node-5 .badge').getByText('Installing').waitFor();
  expect(await focused()).toBe('machine-node-5');
  expect(await page.locator('details[open]').count()).toBe(1);
  expect(await page.getByRole('searchbox').inputValue()).toBe('nod');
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
  expect([listed.length, listed[0]]).toEqual([15, 'node-2']);
  expect((await response.body()).length).toBeLessThan(100_000);
  await page.getByRole('searchbox').fill(macOf(10_998).replaceAll(':', '-').toUpperCase());
  await eventually(async () => expect(await rows(page)).toEqual(['node-10998']));
  await page.close();
});
