/** A helpdesk's day in headless Chromium, for a fleet of any size. */
import { beforeAll, expect, test } from 'vitest';
import { API_VERSION } from '../../../agent/api/names.ts';
import { ROLLOUTS } from '../../../agent/api/rollout.ts';
import { figure } from '../../../agent/lib/words.ts';
import { eventually } from '../../lab/eventually.ts';
import { BROKEN, CANARY, type Helpdesk, macOf, startHelpdesk } from './helpdesk.ts';

export const MARKUP = `"'><img src=x onerror=alert(1)><i class=injected>&amp;`;

export const says = (page, selector: string, pattern: string | RegExp) =>
  eventually(async () =>
    expect(await page.locator(selector).textContent({ timeout: 5000 })).toMatch(pattern),
  );
export const press = (page, name: string | RegExp) =>
  page.locator('.button, button').filter({ hasText: name }).first().click();

/** Adds the tests, and gives what they run on, for further ones. */
export function helpdeskStory(size: number) {
  const world = {} as Helpdesk & Record<'operator' | 'viewer', Awaited<ReturnType<Helpdesk['addUser']>>>;
  let page;
  const rollout = () => world.admin.get({ ...ROLLOUTS, name: 'tills' });
  const SPARE = macOf(9);

  beforeAll(async () => {
    Object.assign(world, await startHelpdesk(size));
    world.operator = await world.addUser('olga', 'pxelet-operator');
    world.viewer = await world.addUser('victor', 'pxelet-viewer');
    page = await world.signIn(world.operator);
  }, 3_000_000);

  /** The viewer sees no button, and gets nowhere with the operator's own preview. */
  async function refusedToViewer(view: string) {
    const [target, preview] = [page.url(), await page.locator('[name=preview]').inputValue()];
    const other = await world.signIn(world.viewer, {}, view);
    expect(await other.locator('#headline').count()).toBe(1);
    expect(await other.locator('main :is(.button, button)').count()).toBe(0);
    const posted = await other.request.post(target, {
      form: { preview },
      headers: { origin: new URL(target).origin },
    });
    expect([(await other.goto(target)).status(), posted.status()]).toEqual([403, 403]);
    expect(await posted.text()).toContain('that needs the role pxelet-operator');
    await other.close();
  }

  test(`an operator finds the one broken store among ${size}, and its cause`, async () => {
    const complaints: string[] = [];
    page.on('console', (message) => complaints.push(message.text()));
    await says(page, '#headline', new RegExp(`All is well[^]*at ${figure(size)} sites`));
    await world.setNode('node-2', 'Unknown', `Kubelet stopped posting node status. ${MARKUP}`);
    await says(page, '#headline h1', `1 of ${figure(size)} sites needs attention`);
    await says(page, '#rows > :first-child', /store-0042[^]*Needs attention[^]*node-2[^]*not Ready/);
    expect(await page.locator('#rows > *').count()).toBe(15);

    const finds = async (typed: string, match: string) => {
      await page.getByRole('searchbox').fill(typed);
      await says(page, '#rows', match);
      expect(await page.locator('#rows b').allTextContents()).toEqual([BROKEN]);
    };
    await finds('52:54:0:0:0:2', `Matches the MAC ${macOf(2)}`);
    await finds('chain=south', 'Matches the label chain=south');
    await finds('not ready', 'Matches only a part of the cause');
    expect(await page.locator('main :is(i, img)').count()).toBe(0);
    await page.locator(`#site-${BROKEN}`).click();
    await says(page, '#machine-node-2 summary', 'not Ready');
    expect([await page.locator('main :is(i, img)').count(), complaints]).toEqual([0, []]);
  });

  test('she sees the disk of its replacement box and approves it, which a viewer cannot', async () => {
    await world.plugIn(9, 'PC-9');
    await eventually(async () => {
      await world.boxes.reportHardware(SPARE, 'PC-9');
      expect(await page.locator('#discovered').textContent({ timeout: 1000 })).toContain('Approve');
    });
    await says(page, '#headline a[href="#discovered"]', '1 new box waits for a confirmation');
    await press(page, 'Approve');
    await says(
      page,
      '#effects',
      /adopted as the machine node-2, in the place of its dead box[^]*will be wiped.* on \/dev\/nvme0n1 \(KBG5AZNT512G, 476.9 GiB, blank\)/,
    );
    await refusedToViewer(`?site=${BROKEN}`);
    expect(await world.boxes.reportHardware(SPARE, 'PC-9')).toBeUndefined();

    await press(page, 'Confirm, and wipe 1 machine');
    await says(page, 'main', 'The confirmation is stored');
    await eventually(async () => (await world.boxes.reportHardware(SPARE, 'PC-9')) ?? false);
    await says(page, '#machine-node-2', new RegExp(`Installing[^]*${SPARE}`));
    await says(page, '#operations', new RegExp(`Install node-2[^]*Asked by ${world.operator.name}`));
  });

  test('she pauses a rollout, sees the disk that its undo wipes, and undoes it, which a viewer cannot', async () => {
    await world.rollOut();
    await eventually(() => world.till.install());
    await page.getByRole('link', { name: 'Fleet' }).click();
    await page.locator('#rollouts').getByRole('link', { name: 'tills' }).click();
    await says(page, '#waves', /Wave 1[^]*1 site[^]*Wave 2[^]*not begun[^]*waiting[^]*Wave 3/);

    await press(page, 'Pause');
    await says(page, '#effects', 'No disk is wiped');
    await refusedToViewer('?rollout=tills');
    expect((await rollout()).spec.paused).toBeUndefined();
    await press(page, 'Pause');
    await says(page, '#headline h1', 'Paused');

    await eventually(async () => {
      const [{ spec, status }] = await world.listed('PXEMachine', CANARY);
      expect(status.install).toMatchObject({ image: spec.image, phase: 'Installed' });
    });
    await press(page, 'Undo');
    await says(page, '.dialog', 'Rollout tills would be undone');
    await says(page, '#effects', /store-0007\/till-1 will be wiped.* on \/dev\/sda \(TILL-SSD/);
    await refusedToViewer('?rollout=tills');
    expect((await rollout()).status.undone).toBeUndefined();
    await press(page, 'Undo, and wipe 1 machine');
    await says(page, 'main', 'The undo has begun');
    await eventually(async () =>
      expect((await world.canary.get('pxes'))[0].spec.image.source.path).toBe('v1.img'),
    );
    await page.close();
  });

  test("neither can change a PXE's image, by any way that Kubernetes has", async () => {
    const image = { source: { path: 'v2.img' } };
    const own = `/apis/${API_VERSION}/namespaces/${BROKEN}`;
    const attempts: [string, string, object?][] = [
      ['PATCH', `${own}/pxes/workers`, { spec: { image } }],
      ['DELETE', `${own}/pxes/workers`],
      [
        'POST',
        `${own}/pxes`,
        { apiVersion: API_VERSION, kind: 'PXE', metadata: { name: 'other' }, spec: { image } },
      ],
      ['PATCH', `/apis/${API_VERSION}/pxerollouts/tills`, { spec: { template: { image } } }],
      [
        'PATCH',
        `/apis/${API_VERSION}/pxerollouts/tills/status`,
        { status: { previous: { template: { image } } } },
      ],
      ['PATCH', `/api/v1/namespaces/${BROKEN}`, { metadata: { labels: { chain: 'north' } } }],
      ['GET', `/api/v1/namespaces/${BROKEN}/secrets`],
    ];
    for (const user of [world.operator, world.viewer])
      for (const attempt of attempts)
        await expect((await world.clientOf(user)).request(...attempt), attempt[1]).rejects.toMatchObject({
          status: 403,
        });
  });

  return world;
}
