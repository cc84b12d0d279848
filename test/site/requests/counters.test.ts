/** Edits of entries and counters that must neither wipe the wrong disk nor be ignored silently. */
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { storePath } from '../../../agent/site/store/files.ts';
import { download, offer, post, powerOn } from '../firmware.ts';
import { machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

const [OLD, NEW, SECOND] = [macOf(1), macOf(8), macOf(9)];
const [UUID, OTHER_UUID] = ['4c4c4544-0031-3510-8052-b4c04f4e4332', '9a1b2c3d-4e5f-4a6b-8c7d-0e1f2a3b4c5d'];
const DAY = 86_400_000;
const entry = (macs: string[], reinstall?: number, name = 'node-1') => ({ name, macs, reinstall });
const listing = (...machines: object[]) => pxe({ machines });

/** `uuid` is what the box says in DHCP. */
const boot = (site: TestSite, mac: string, uuid?: string) =>
  powerOn(site, mac, { firmware: 'bios', stage: 'ipxe', uuid } as never);
const booted = async (site: TestSite, mac: string, uuid?: string) => (await boot(site, mac, uuid)).booted;

async function installedSite(uuid = UUID) {
  const site = await startSite();
  await site.apply(pxe());
  await post((await boot(site, OLD, uuid)).done);
  return site;
}

test('an order stays with its box when a GitOps tool puts the old MAC back', async () => {
  const site = await installedSite();
  await site.ask().replace('node-1', [NEW as never]);
  await site.receive(listing(entry([OLD], 1)));
  await site.restart();
  expect(await booted(site, OLD)).toBe('disk');
  expect(offer(site, NEW)).toBeUndefined();
  expect(site.status()).toMatchObject({
    armed: false,
    waiting: expect.stringContaining(`asked for the box ${NEW}`),
  });
  expect((await site.ask().confirm(['node-1']))[0].wipes).toEqual([]);

  await site.receive(listing(entry([OLD, NEW], 1)));
  expect([await booted(site, OLD), await booted(site, NEW)]).toEqual(['disk', 'disk']);
  await site.receive(listing(entry([NEW], 1)));
  expect([await booted(site, NEW), await booted(site, NEW)]).toEqual(['kernel', 'disk']);
});

test.each([
  ['is renamed', [listing(entry([OLD], 1, 'renamed'))]],
  ['is removed and added again', [listing(), listing(entry([OLD], 1))]],
  ['moves to another PXE', [listing(), pxe({ machines: [entry([OLD], 1)] }, 'other')]],
  [
    'is diskless for a while',
    [pxe({ policy: 'Always', machines: [entry([OLD], 1)] }), listing(entry([OLD], 1))],
  ],
])(
  'a replacement counter does not wipe the old box if its MAC is put back and the entry then %s',
  async (_, edits) => {
    const site = await installedSite();
    await site.ask().replace('node-1', [NEW as never]);
    for (const edit of [listing(entry([OLD], 1)), ...edits]) await site.receive(edit);
    expect(await booted(site, OLD)).toBe('disk');
    const [{ metadata, status }] = site.ask().machines();
    expect(status.waiting).toContain(`pxelet reinstall ${metadata.name}`);
    await site.ask().reinstall(metadata.name);
    expect([await booted(site, OLD), await booted(site, OLD)]).toEqual(['kernel', 'disk']);
  },
);

test('an order follows its box through a rename, a further NIC and a move, and not through a swap', async () => {
  const site = await installedSite();
  await site.ask().reinstall('node-1');
  await site.receive(listing(entry([OLD, SECOND], 1, 'b')));
  await site.receive(pxe({ machines: [entry([SECOND], 1, 'b')] }, 'other'));
  await site.receive(listing(machine(2, { installed: true })));
  expect(site.status('b')).toMatchObject({ armed: true, nextBoot: 'will be wiped at its next network boot' });

  await site.receive(pxe({ machines: [entry([macOf(2)], 1, 'b')] }, 'other'));
  await site.receive(listing(entry([SECOND], 0, 'node-2')));
  expect([await booted(site, macOf(2)), await booted(site, SECOND)]).toEqual(['disk', 'disk']);
});

test('a first install whose MAC is changed waits, until it is confirmed or replaced', async () => {
  const site = await startSite();
  await site.apply(listing(machine(1), machine(2)));
  const { wipes, waits } = await site.apply(listing(entry([NEW]), machine(2)));
  expect([wipes, waits]).toEqual([
    [],
    [{ machine: 'node-1', reason: expect.stringContaining('pxelet confirm node-1') }],
  ]);
  expect(await booted(site, NEW)).toBe('disk');
  expect((await site.ask().confirm(['node-1']))[0].wipes).toEqual([{ machine: 'node-1', why: 'install' }]);
  await site.ask().replace('node-2', [SECOND as never]);
  expect([await booted(site, NEW), await booted(site, SECOND)]).toEqual(['kernel', 'kernel']);
});

test('lowering the counter cancels, raising it again asks anew, and a value that was used says so', async () => {
  const site = await installedSite();
  const set = (reinstall: number) => site.apply(listing(entry([OLD], reinstall)));
  await set(2);
  await set(0);
  expect(await booted(site, OLD)).toBe('disk');
  expect((await set(2)).wipes).toEqual([{ machine: 'node-1', why: 'reinstall' }]);
  await post((await boot(site, OLD)).done);

  await set(0);
  const reason = 'reinstall is 1, and must exceed 2 to install it again';
  expect(await set(1)).toMatchObject({ wipes: [], waits: [{ machine: 'node-1', reason }] });
  await site.restart();
  expect([site.status().waiting, await booted(site, OLD)]).toEqual([reason, 'disk']);
  const renamed = await site.apply(listing(entry([OLD], 1, 'renamed')));
  expect([renamed.wipes, site.status('renamed').waiting]).toEqual([[], reason]);
  await set(3);
  expect([site.status().waiting, await booted(site, OLD)]).toEqual([undefined, 'kernel']);
});

test('a counter that a swap gives to a box under the policy Always asks for nothing afterwards', async () => {
  const site = await installedSite();
  await site.apply(listing(entry([OLD]), entry([NEW], 3, 'b')));
  const swapped = [entry([NEW]), entry([OLD], 3, 'b')];
  await site.receive(pxe({ policy: 'Always', machines: [entry([OLD]), entry([NEW], 3, 'b')] }));
  await site.receive(pxe({ policy: 'Always', machines: swapped }));
  await site.receive(listing(...swapped));
  expect([await booted(site, OLD), site.status('b').armed]).toEqual(['disk', false]);
});

test('a counter that a swap gave to a box is no replacement when an entry brings it there again', async () => {
  const site = await installedSite();
  await site.apply(listing(entry([OLD]), entry([NEW], 1, 'b')));
  await site.receive(listing(entry([NEW]), entry([OLD], 1, 'b')));
  await site.receive(listing(entry([SECOND], 0, 'b')));
  await site.receive(listing(entry([OLD], 1, 'b')));
  expect([await booted(site, OLD), site.status('b').waiting]).toEqual([
    'disk',
    expect.stringContaining('nobody has asked'),
  ]);

  await site.receive(listing(entry([SECOND], 0, 'b')));
  await site.ask().replace('b', [OLD as never]);
  expect(await booted(site, OLD)).toBe('kernel');
});

test('a box that replaces an installed one under the policy Always is installed afterwards', async () => {
  const site = await installedSite();
  await site.apply(pxe({ policy: 'Always' }));
  await site.ask().replace('node-1', [NEW as never]);
  const { wipes } = await site.apply(listing(entry([NEW], 1)));
  expect([wipes.length, await booted(site, NEW), await booted(site, NEW)]).toEqual([1, 'kernel', 'disk']);
});

test('a new box under the name of a removed machine says why it is not installed, through a rename too', async () => {
  const site = await installedSite();
  await site.apply(listing());
  const reason = expect.stringContaining('its install is on another box');
  expect(await site.apply(listing(entry([NEW])))).toMatchObject({ wipes: [], waits: [{ reason }] });
  await site.apply(listing(entry([NEW], 0, 'renamed')));
  expect([await booted(site, NEW), site.status('renamed').waiting]).toEqual(['disk', reason]);
  await site.apply(listing({ ...entry([NEW], 0, 'renamed'), installed: true }));
  expect(site.status('renamed').waiting).toBeUndefined();
  await site.ask().reinstall('renamed');
  expect([await booted(site, NEW), await booted(site, NEW)]).toEqual(['kernel', 'disk']);
});

test.each([
  ['an edit', (site: TestSite) => site.apply(listing())],
  ['a deletion', (site: TestSite) => site.ask().deletePxe('workers')],
])('%s names a machine that it arms in another PXE', async (_, release) => {
  const site = await startSite();
  await site.apply(listing(machine(2, { installed: true, address: '192.0.2.9' })));
  await site.receive(pxe({ machines: [machine(1, { address: '192.0.2.9' })] }, 'other'));
  expect(await booted(site, OLD)).toBe('disk');
  expect((await release(site)).wipes).toEqual([{ machine: 'node-1', why: 'install' }]);
  expect(await booted(site, OLD)).toBe('kernel');
});

test('a stale file and then the current one reinstall no box', async () => {
  const site = await installedSite();
  await site.ask().replace('node-1', [NEW as never]);
  await post((await boot(site, NEW)).done);
  await site.receive(listing(entry([OLD], 0)));
  expect(await booted(site, OLD)).toBe('disk');
  await site.receive(listing(entry([NEW], 1)));
  expect(await booted(site, NEW)).toBe('disk');
});

test('a new entry on the box of a machine that is no longer listed waits for confirm, through a restart too', async () => {
  const site = await installedSite();
  await site.receive(listing(entry([SECOND], 0, 'renamed')));
  const script = offer(site, SECOND, { uuid: UUID })!;
  await site.restart();
  expect(await download(site, script)).not.toContain('kernel');
  expect(site.status('renamed').waiting).toContain('the UUID of node-1');
  await site.ask().confirm([], 'workers');
  expect(await booted(site, SECOND, UUID)).toBe('kernel');
});

test("adopt and replace refuse an installed machine's other NIC, by name", async () => {
  const site = await installedSite();
  await site.ask().adopt(macOf(2) as never, { name: 'node-2' });
  offer(site, SECOND, { uuid: UUID });
  await expect(site.ask().adopt(SECOND as never, {})).rejects.toThrow('has the UUID of node-1');
  await expect(site.ask().replace('node-2', [SECOND as never])).rejects.toThrow('has the UUID of node-1');
  await site.ask().adopt(SECOND as never, { otherBox: true });
  expect(await booted(site, SECOND, UUID)).toBe('kernel');
});

test.each(['03000200-0400-0500-0006-000700080009', UUID])(
  'boxes that share the UUID %s all install',
  async (uuid) => {
    const site = await startSite();
    await site.apply(listing(machine(1), machine(2)));
    for (const n of [1, 2]) expect(await booted(site, macOf(n), uuid)).toBe('kernel');
    offer(site, NEW, { uuid });
    await site.ask().adopt(NEW as never, {});
    await site.apply(listing(machine(1), machine(2), machine(3)));
    expect(await booted(site, macOf(3), uuid)).toBe('kernel');
  },
);

test("a lone agent's first install keeps its Node when the cluster is added", async () => {
  const site = await startSite();
  await site.apply(pxe({ k3s: { server: 'https://192.0.2.2:6443' }, machines: [machine(1), machine(2)] }));
  await post((await boot(site, OLD)).done);
  await boot(site, macOf(2));
  const { machines, store } = site.site();
  machines.nodesListed(['node-1', 'node-2'].map((name) => ({ name, uid: name, ready: true })));
  expect(store.removals.all()).toEqual([]);
  expect([site.status().phase, site.status('node-2').phase]).toEqual(['Ready', 'Ready']);
});

test.each([
  ['old', [{ name: 'node-1', uid: 'old' }], 'Installing'],
  ['new', [], 'Ready'],
])('a store that is lost during a reinstall finds the %s Node', async (uid, deletions, phase) => {
  const [lost, site] = [await installedSite(), await startSite()];
  lost.site().machines.nodesListed([{ name: 'node-1', uid: 'old', uuid: UUID, ready: true }]);
  await lost.ask().reinstall('node-1');
  await boot(lost, OLD, UUID);

  const { machines, store } = site.site();
  site.learn('cluster', { 'node-1': lost.status() });
  machines.nodesListed([{ name: 'node-1', uid, uuid: UUID, ready: true }]);
  await site.receive(listing(entry([OLD], 1)));
  expect([store.removals.all(), site.status().phase]).toEqual([deletions, phase]);
});

test("the old box's Node does not end the install of its replacement", async () => {
  const site = await installedSite();
  const see = (uid: string, uuid: string) =>
    site.site().machines.nodesListed([{ name: 'node-1', uid, uuid, ready: true }]);
  see('first', UUID);
  await site.ask().replace('node-1', [NEW as never]);
  const { done } = await boot(site, NEW, OTHER_UUID);
  expect(site.site().store.removals.all()).toEqual([{ name: 'node-1', uid: 'first' }]);
  // As a kubelet reads it on firmware with the other byte order.
  see('again', '44454c4c-3100-1035-8052-b4c04f4e4332');
  expect(site.status().phase).toBe('Installing');
  expect(await post(done)).toBe(204);
  see('again', OTHER_UUID);
  expect(site.status().phase).toBe('Ready');
});

test("a name that passes to a new box takes neither the old box's record nor its Node", async () => {
  const site = await installedSite();
  site.site().machines.nodesListed([{ name: 'node-1', uid: 'live', uuid: UUID, ready: true }]);
  await site.apply(listing(entry([OLD], 0, 'renamed'), entry([NEW])));
  expect(site.status().waiting).toContain('on another box');
  await site.ask().reinstall('node-1');
  expect([await booted(site, OLD, UUID), await booted(site, NEW, OTHER_UUID)]).toEqual(['disk', 'kernel']);
  expect(site.site().store.removals.all()).toEqual([]);
});

test('a host that takes over again grants no further attempt, which the other may have granted', async () => {
  const site = await startSite();
  await site.apply(pxe({ install: { attempts: 2 } }));
  await boot(site, OLD);
  expect(site.status().armed).toBe(true);
  site.site().machines.fences.raise('takeOver');
  expect(await booted(site, OLD)).toBe('disk');
});

test.each([-30, 30])(
  'a timeout counts running time, through a restart with the clock %i days off',
  async (days) => {
    const site = await startSite();
    await site.apply(pxe({ files: { answers: 'yes' }, install: { attempts: 2 } }));
    const { base } = await boot(site, OLD);
    site.pass(40 * 60_000);
    await site.restart(() => (site.skew.wall += days * DAY));
    site.pass(10 * 60_000);
    expect([site.status().phase, await download(site, `${base}files/answers`)]).toEqual([
      'Installing',
      'yes',
    ]);
    // The agent may have been off for long, and silence may then mean that the install has ended.
    expect(site.status().armed).toBe(false);
    site.pass(11 * 60_000);
    expect(site.status().phase).toBe('Failed');
  },
);

test.each([
  [
    'a page of another table',
    (db: Buffer) => db.fill(0xff, db.indexOf('ipxe') & ~4095, (db.indexOf('ipxe') & ~4095) + 16),
  ],
  ['the schema', (db: Buffer) => db.fill(0xff, 0, 4096)],
])('with %s damaged, the usual apply wipes nothing', async (_, damage) => {
  const site = await installedSite();
  await site.ask().reinstall('node-1');
  await post((await boot(site, OLD)).done.replace(/done$/, 'failed'), 'a "{" in the log');
  await site.restart(() =>
    writeFileSync(storePath(site.stateDir), damage(readFileSync(storePath(site.stateDir)))),
  );
  expect(site.ask().pxes()).toEqual([]);
  expect((await site.apply(listing(entry([OLD], 1), machine(2)))).wipes).toEqual([
    { machine: 'node-2', why: 'install' },
  ]);
  expect([await booted(site, OLD), await booted(site, macOf(2))]).toEqual(['disk', 'kernel']);
});

test("a box that only a peer's older record knows is not taken for a replacement", async () => {
  const site = await startSite();
  const record = (mac: string, reinstall: number) => ({
    'node-1': {
      install: { uid: 'u', macs: [mac], hardware: [mac], reinstall, phase: 'Installed', attempts: 1 },
    },
  });
  site.learn('cluster', record(OLD, 2));
  site.learn('hub', record(NEW, 1));
  await site.receive(listing(entry([OLD], 0)));
  await site.receive(listing(entry([NEW], 1)));
  expect(await booted(site, NEW)).toBe('disk');
});

test("a further NIC that only a peer's record knows raises no doubt about the box", async () => {
  const site = await installedSite();
  await site.ask().reinstall('node-1');
  const nics = [OLD, SECOND];
  const record = { ...site.status().install, macs: nics, hardware: nics };
  site.learn('hub', { 'node-1': { install: record } });
  await site.receive(listing(entry(nics, 1)));
  expect(await booted(site, SECOND)).toBe('kernel');
});

test("a peer's record from before a swap does not make the agent forget a box", async () => {
  const site = await installedSite();
  await site.apply(listing(entry([OLD]), entry([NEW], 1, 'b')));
  await post((await boot(site, NEW, OTHER_UUID)).done);
  site.learn('hub', { 'node-1': site.status('b') });
  expect(site.status()).toMatchObject({ waiting: undefined, install: { hardware: [OLD], uuid: UUID } });
});
