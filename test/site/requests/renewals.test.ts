/** The restart that renews k3s's certificates. */
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../../lab/eventually.ts';
import { endingIn } from '../../lab/pki.ts';
import { machine } from '../lone-agent.ts';
import { MINUTE, openStore, type Store } from '../operations/store-site.ts';

const CLOSED = { window: { start: '0 0 29 2 *', duration: '1m' } };
const DAY = 1440 * MINUTE;

let ending: string, fresh: string;
beforeAll(async () => {
  [ending, fresh] = [`certificate=${await endingIn(59)}`, `certificate=${await endingIn(365)}`];
});

const asked = (site: Store) =>
  site
    .site()
    .store.requests.all()
    .map(({ kind, by }) => `${kind} by ${by}`);

test('the restart waits for the window, and is sent once even if the certificates stay as they are', async () => {
  const site = await openStore([machine(1, { restart: 3 })], { install: CLOSED }, {});
  const node = site.service(1);
  site.runPower();
  await node.next(fresh);
  expect(asked(site)).toEqual([]);
  await node.next(fresh, ending);
  expect([asked(site), site.rules(1)]).toEqual([['Restart by agent'], ['Window']]);

  await site.change({ install: {} });
  await eventually(async () => expect(await node.next(ending)).toBe('reboot'));
  node.restart();
  await eventually(async () => (await node.next(ending), site.status().restart === undefined));
  await site.restart();
  expect([await node.next(ending), asked(site)]).toEqual([undefined, []]);

  await site.ask().restart(['node-1']);
  expect(asked(site)).toEqual(['Restart by site']);
});

test('the restart is cancelled by new certificates and by a wipe, which it must not start', async () => {
  const site = await openStore([machine(1)], { install: { ...CLOSED, restart: false } });
  const node = site.service(1);
  await node.next(ending);
  await node.next(fresh);
  expect(asked(site)).toEqual([]);

  await node.next(ending);
  await site.ask().reinstall('node-1');
  expect(asked(site)).toEqual(['Install by site']);
  await node.next(ending);
  expect(asked(site)).toEqual(['Install by site']);
  await site.ask().cancelReinstall('node-1');
  await node.next(ending);
  expect(asked(site)).toEqual(['Restart by agent']);
});

test('the restart is not requested for a box that has just started, nor because one clock is ahead', async () => {
  const site = await openStore([machine(1)]);
  const node = site.service(1);
  const clock = (ms: number) => `clock=${Math.round(ms / 1000)}`;
  await node.next(fresh, clock(Date.now() + 400 * DAY));
  site.skew.wall = 400 * DAY;
  await node.next(fresh, clock(Date.now()));
  site.skew.wall = 0;
  node.restart();
  await node.next(ending);
  expect(asked(site)).toEqual([]);
});
