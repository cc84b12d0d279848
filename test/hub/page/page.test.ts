/** The fleet page and the roles of a helpdesk. test/e2e/long/fleet-page.test.ts tells the same story with 2,000 sites. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { ACTIONS } from '../../../agent/api/action.ts';
import { ROLLOUTS } from '../../../agent/api/rollout.ts';
import { DESKTOP, PHONE } from '../../daemon/admin/browser.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS } from '../../lab/lan.ts';
import { issue } from '../../lab/pki.ts';
import { freePort, local } from '../../lab/process.ts';
import { fileWith } from '../fleet.ts';
import { BROKEN, CANARY, macOf } from './helpdesk.ts';
import { helpdeskStory, MARKUP, press, says } from './story.ts';

const world = helpdeskStory(20);

const entry = async (name: string) =>
  (await world.listed('PXE', BROKEN))[0].spec.machines.find((one) => one.name === name);
const RESTART = `?site=${BROKEN}&do=restart&name=node-1`;

async function get(url: string, ...headers: string[]) {
  const text = await local.run([
    'curl',
    '-sk',
    '--noproxy',
    '*',
    '-w',
    '%{http_code}',
    ...headers.flatMap((line) => ['-H', line]),
    url,
  ]);
  return { status: Number(text.slice(-3)), body: text };
}
const statusFor = async (query: string, { token }: { token: string }) =>
  (await get(world.url + query, `authorization: Bearer ${token}`)).status;

test('off loopback, nothing is shown without a user who has the right to it', async () => {
  for (const query of ['', `?site=${BROKEN}`, '?site=absent', '?rollout=tills', RESTART]) {
    const { status, body } = await get(
      world.url + query,
      'x-remote-user: admin',
      'x-remote-group: system:masters',
    );
    expect([status, /store-|tills|node-/.test(body)], query).toEqual([401, false]);
  }
  const [nobody, local] = [
    await world.addUser('nobody'),
    await world.addUser('lena', 'pxelet-operator', BROKEN),
  ];
  const views = [
    '',
    `?site=${BROKEN}`,
    RESTART,
    `?site=${CANARY}`,
    '?rollout=tills&do=pause',
    `?site=${BROKEN}&rollout=tills&do=pause`,
  ];
  const statuses = (user) => Promise.all(views.map((query) => statusFor(query, user)));
  expect(await statuses({ token: 'wrong' })).toEqual([401, 401, 401, 401, 401, 401]);
  expect(await statuses(nobody)).toEqual([403, 403, 403, 403, 403, 400]);
  expect(await statuses(local)).toEqual([403, 200, 200, 403, 403, 400]);
  expect(await statuses(world.viewer)).toEqual([200, 200, 403, 200, 403, 400]);
  for (const query of [
    `?site=${BROKEN}&do=reinstall&name=node-1`,
    `?site=${BROKEN}&do=replace&name=node-1&mac=x`,
  ])
    expect(await statusFor(query, world.operator)).toBe(400);
});

test('a session holds no token, and ends with a sign-out or with its user', async () => {
  const user = await world.addUser('temp', 'pxelet-viewer');
  const page = await world.signIn(user);
  const [cookie] = await page.context().cookies();
  expect([cookie.httpOnly, cookie.value.length]).toEqual([true, 64]);
  await press(page, 'Sign out');
  await says(page, 'main', /Sign in[^]*not served over HTTPS/);
  expect((await get(world.url, `cookie: ${cookie.name}=${cookie.value}`)).status).toBe(401);
  await page.close();

  const again = await world.signIn(user);
  await world.admin.request('DELETE', '/api/v1/namespaces/default/serviceaccounts/temp');
  await says(again, 'h1', 'Sign in');
  await again.close();
  expect(world.controller.output()).not.toContain(user.token);
});

test('a user who signs in again and again signs nobody else out', async () => {
  async function signIn({ token }: { token: string }) {
    const { headers } = await fetch(world.url, {
      ...{ method: 'POST', redirect: 'manual', body: new URLSearchParams({ token }) },
      headers: { origin: new URL(world.url).origin },
    });
    return headers.getSetCookie()[0].split(';')[0];
  }
  const script = await world.addUser('script');
  const cookies = [await signIn(world.viewer), await signIn(script)];
  for (let round = 0; round < 100; round++)
    await Promise.all(Array.from({ length: 20 }, () => signIn(script)));
  const answers = await Promise.all(cookies.map((cookie) => get(world.url, `cookie: ${cookie}`)));
  expect(answers.map(({ status }) => status)).toEqual([200, 401]);
});

test('a form of another website does nothing, and a preview is good for one action', async () => {
  const page = await world.signIn(world.operator, {}, RESTART);
  const preview = await page.locator('[name=preview]').inputValue();
  const form = `<form method="post" action="${world.url}${RESTART}"><button name="preview" value="${preview}">Win</button></form>`;
  // On another port of the same host, so the browser does send the cookie.
  const other = createServer((_, response) =>
    response.writeHead(200, { 'content-type': 'text/html' }).end(form),
  );
  await once(other.listen(0, AGENT_ADDRESS), 'listening');
  onTestFinished(() => void other.close());
  await page.goto(`http://${AGENT_ADDRESS}:${other.address().port}/`);
  await press(page, 'Win');
  await says(page, 'body', 'not sent from the fleet page');
  expect((await entry('node-1')).restart).toBeUndefined();

  await page.goto(world.url + RESTART);
  await press(page, 'Restart');
  await says(page, 'main', 'The restart is requested');
  const replayed = await page.request.post(world.url + RESTART, {
    form: { preview },
    headers: { origin: new URL(world.url).origin },
  });
  expect([replayed.status(), (await entry('node-1')).restart]).toEqual([409, 1]);
  await page.close();
});

test("on a phone, a waiting box takes a machine's place after a preview of its disk", async () => {
  await world.plugIn(10, 'PC-10');
  const page = await world.signIn(world.operator, { viewport: PHONE, colorScheme: 'dark' });
  async function fits() {
    const rights = await page
      .locator('body *')
      .evaluateAll((all) => all.map((each) => each.getBoundingClientRect().right));
    expect(Math.max(...rights), page.url()).toBeLessThanOrEqual(PHONE.width);
  }
  await fits();
  await page.goto(`${world.url}?rollout=tills`);
  await fits();
  await page.goto(`${world.url}?site=${BROKEN}`);
  await says(page, '#discovered', 'PC-10');
  await fits();
  await press(page, 'Add as a new machine');
  await page.getByLabel('Name').fill('node-4');
  expect(await page.getByRole('button', { name: 'Add, and wipe' }).count()).toBe(0);
  await press(page, 'Preview again');
  await says(page, '#effects', /node-4 will be wiped.* on \/dev\/nvme0n1/);
  await fits();
  await press(page, 'Cancel');
  await page.getByRole('combobox').selectOption('node-3');
  await press(page, 'Replace');
  await says(page, '#effects', /node-3 will be wiped.* on \/dev\/nvme0n1 \(KBG5AZNT512G/);
  expect([await entry('node-4'), (await entry('node-3')).macs]).toEqual([undefined, [macOf(3)]]);
  await press(page, 'Replace, and wipe 1 machine');
  await eventually(async () =>
    expect((await world.broken.get('pxes'))[0].spec.machines[2].macs).toEqual([macOf(10)]),
  );
  await says(page, '#operations li:has-text("Install node-3")', `Asked by ${world.operator.name}`);

  await page.goto(`${world.url}?${new URLSearchParams({ site: BROKEN, do: 'restart', name: MARKUP })}`);
  await says(page, '.callout', `no machine ${MARKUP} is served`);
  await page.close();
});

test('the roles work with the commands too', async () => {
  const { cli, operator, viewer } = world;
  expect((await cli(viewer, 'hub sites')).stdout).toContain(BROKEN);
  expect((await cli(viewer, `restart node-1 --site ${BROKEN}`)).stderr).toContain(
    'that needs the role pxelet-operator',
  );
  expect((await cli(operator, `reinstall node-1 --site ${BROKEN}`)).stderr).toContain('forbidden');
  expect(
    (await cli(operator, `adopt ${macOf(1)} --name node-1 --address 192.0.2.77 --site ${BROKEN}`)).stderr,
  ).toContain('can adopt only discovered boxes');
  expect(await cli(operator, `restart node-1 --site ${BROKEN}`)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('pxe/workers configured'),
  });
  expect(await entry('node-1')).toEqual({ name: 'node-1', macs: [macOf(1)], installed: true, restart: 2 });
  const isPaused = async () => (await world.admin.get({ ...ROLLOUTS, name: 'tills' })).spec.paused;
  expect([(await cli(viewer, 'hub rollout pause tills')).code, await isPaused()]).toEqual([1, false]);
  expect([(await cli(operator, 'hub rollout pause tills')).code, await isPaused()]).toEqual([0, true]);
  expect([(await cli(operator, 'hub rollout resume tills')).code, await isPaused()]).toEqual([0, false]);
});

test('"hub sites" works for a read-only user who sees no RoleBindings', async () => {
  const rules = [
    { apiGroups: ['', 'pxelet.dev', 'coordination.k8s.io'], resources: ['*'], verbs: ['get', 'list'] },
  ];
  await world.admin.create({
    apiVersion: 'rbac.authorization.k8s.io/v1',
    kind: 'ClusterRole',
    metadata: { name: 'reader' },
    rules,
  });
  const { stdout } = await world.cli(await world.addUser('rita', 'reader'), 'hub sites -o json');
  expect(JSON.parse(stdout).items).toHaveLength(20);
});

test("a PXEAction is refused in another's name, for another site, for an edit, and without its preview", async () => {
  const client = await world.clientOf(world.operator);
  let serial = 0;
  const create = (namespace: string, action: object, user = world.operator.name) =>
    client.create({
      ...ACTIONS,
      metadata: { namespace, name: `by-hand-${serial++}` },
      spec: { action, user, preview: 'none' },
    });
  async function failure(namespace: string, action: object) {
    const { name } = (await create(namespace, action)).metadata;
    return eventually(
      async () => (await client.get({ ...ACTIONS, namespace, name })).status.message ?? false,
    );
  }
  const restart = { verb: 'restart', site: BROKEN, names: ['node-1'] };
  await expect(create(BROKEN, restart, 'admin')).rejects.toThrow('spec.user must be the user who creates it');
  expect(await failure(CANARY, restart)).toContain(`belongs in the namespace ${BROKEN}`);
  expect(await failure(BROKEN, { verb: 'undo', rollout: 'tills' })).toContain(
    'belongs in the namespace kube-system',
  );
  expect(await failure(BROKEN, { verb: 'apply', site: BROKEN })).toContain('knows no such action');
  expect(await failure(BROKEN, restart)).toContain('has changed since the preview');
  expect((await entry('node-1')).restart).toBe(2);
});

test('by default it listens on loopback, where a standby too shows the fleet, but acts only for a user', async () => {
  const standby = world.run();
  await standby.waitFor('standing by');
  const url = 'http://127.0.0.1:8071/';
  await expect(get(`http://${AGENT_ADDRESS}:8071/`)).rejects.toThrow();
  const answers = [
    await get(url),
    await get(url + RESTART),
    await get(url, 'host: rebound.example'),
    await get(url, 'x-forwarded-for: 192.0.2.9'),
  ];
  expect(answers.map(({ status }) => status)).toEqual([200, 401, 401, 401]);

  const page = await world.browser.newPage({ viewport: DESKTOP });
  await page.goto(`${url}?site=${BROKEN}`);
  expect(await page.locator('main .button').count()).toBe(0);
  await page.getByRole('link', { name: 'Sign in' }).click();
  await page.getByLabel('Your token').fill(world.operator.token);
  await press(page, 'Sign in');
  await says(page, '#machine-node-1', 'Restart…');
  await standby.stop();
  await says(page, '#headline h1', 'The hub does not answer');
  await page.close();
});

test('over TLS, a proxy that knows the secret names the user and the groups', async () => {
  const secret = 's'.repeat(32);
  const { cert, key } = await issue(tempDir('tls'), 'page', '/CN=page');
  const listen = `127.0.0.1:${await freePort()}`;
  const proxied = world.run(
    '--listen',
    listen,
    '--tls-cert',
    cert,
    '--tls-key',
    key,
    '--proxy-secret-file',
    fileWith(`${secret}\n`),
  );
  await world.bind('helpdesk', 'pxelet-operator', { kind: 'Group', name: 'helpdesk' });
  await proxied.waitFor('standing by');
  const ask = (...headers: string[]) => get(`https://${listen}/${RESTART}`, ...headers);
  const [known, user, group] = [
    `x-proxy-secret: ${secret}`,
    'x-remote-user: zoë',
    'x-remote-group: staff, helpdesk',
  ];
  expect(await ask(known, user, group)).toMatchObject({ status: 200, body: expect.stringContaining('zoë') });
  const refused = [
    await ask(known, user),
    await ask(user, group),
    await ask('x-proxy-secret: guess', user, group),
    await get(`https://${listen}/`),
  ];
  expect(refused.map(({ status }) => status)).toEqual([403, 401, 401, 401]);
  await proxied.stop();
});

test('a restart or a confirmation that leads into a waiting wipe shows its disk first', async () => {
  const asAdmin = async (line: string) =>
    expect(await world.cli(world.api, `${line} --site ${CANARY}`)).toMatchObject({ code: 0 });
  const status = async () => (await world.listed('PXEMachine', CANARY))[0].status;
  await world.admin.request('DELETE', `/apis/${ROLLOUTS.apiVersion}/pxerollouts/tills`);
  await world.admin.mergePatch(
    { apiVersion: ROLLOUTS.apiVersion, kind: 'PXE', namespace: CANARY, name: 'tills' },
    { spec: { install: { window: { start: '0 0 29 2 *', duration: '1m' } } } },
  );
  await asAdmin('reinstall till-1');
  await eventually(async () => expect((await status()).holds).toMatchObject([{ rule: 'Window' }]));
  const page = await world.signIn(world.operator, {}, `?site=${CANARY}&do=restart&name=till-1`);
  expect(await page.locator('#effects').textContent()).toMatch(
    /^till-1 will be wiped.* on \/dev\/sda \(TILL-SSD/,
  );

  await asAdmin('reinstall till-1 --cancel');
  await eventually(async () => expect((await status()).wipe).toBeUndefined());
  await asAdmin('retire till-1 --erase');
  await eventually(async () => expect((await status()).wipe).toEqual({ disk: 'every disk' }));
  const erased = /till-1 will be wiped.* and retired, on every disk: \/dev\/sda \(TILL-SSD/;
  for (const verb of ['restart', 'confirm']) {
    await page.goto(`${world.url}?site=${CANARY}&do=${verb}&name=till-1`);
    expect(await page.locator('.dialog').textContent()).toMatch(erased);
    expect(await page.locator('.dialog button').textContent()).toContain('and wipe 1 machine');
  }
  expect((await world.cli(world.operator, `confirm till-1 --site ${CANARY}`)).stdout).toMatch(erased);
  await page.close();
});
