import { describe, expect, test } from 'vitest';
import { fileBoot } from '../../../agent/netboot/files.ts';
import { booted, download, FIRMWARE, install, loadScript, offer, post, powerOn } from '../firmware.ts';
import { BOOT, GRUB, machine, macOf, pxe, secret, startSite } from '../lone-agent.ts';

const HOUR = 3_600_000;
const MAC = macOf(1);
const PATHS = [
  ...Object.entries(FIRMWARE).map(([name, firmware]) => ({ name, firmware, boot: BOOT })),
  { name: 'shim and GRUB', firmware: FIRMWARE['UEFI PXE'], boot: { ...BOOT, grub: GRUB } },
];

describe.each(PATHS)('through $name', ({ firmware, boot }) => {
  test('a machine installs once, and again only after reinstall', async () => {
    const site = await startSite();
    await site.apply(pxe({ boot }));
    expect(site.status().phase).toBe('Pending');

    const first = await powerOn(site, MAC, firmware);
    expect(first.booted).toBe('kernel');
    expect(site.status().phase).toBe('Installing');
    expect((await powerOn(site, MAC, firmware)).booted).toBe('disk');
    expect(await download(site, first.files[0])).toBeUndefined();
    expect(await post(first.done)).toBe(204);
    await site.restart();
    expect(site.status().phase).toBe('Installed');
    expect((await powerOn(site, MAC, firmware)).booted).toBe('disk');

    await site.ask().reinstall('node-1');
    await site.ask().reinstall('node-1');
    const second = await powerOn(site, MAC, firmware);
    expect(second.booted).toBe('kernel');
    expect(second.done).not.toBe(first.done);
    expect((await powerOn(site, MAC, firmware)).booted).toBe('disk');
  });

  test('a restart between the kernel and the initrd hides no install', async () => {
    const site = await startSite();
    await site.apply(pxe({ boot }));
    const { files } = await loadScript(site, MAC, firmware);
    await download(site, files[0]);
    expect(site.status().phase).toBe('Pending');
    await site.restart();
    expect(await download(site, files[1])).toBe('initrd');
    expect(site.status().phase).toBe('Installing');
  });

  test('the policy Always boots every time', async () => {
    const site = await startSite();
    await site.apply(pxe({ boot, policy: 'Always' }));
    for (let boots = 0; boots < 2; boots++)
      expect((await powerOn(site, MAC, firmware)).booted).toBe('kernel');
    await site.restart();
    expect(site.status()).toMatchObject({ phase: 'Booted', install: undefined });
  });
});

test('a HEAD, a short range or a stray fetch of the initrd spends no attempt', async () => {
  const site = await startSite();
  await site.apply(pxe());
  const { files } = await loadScript(site, MAC);
  for (const url of files) {
    expect((await fetch(url, { method: 'HEAD' })).status).toBe(200);
    expect((await fetch(url, { headers: { range: 'bytes=0-1' } })).status).toBe(206);
  }
  await download(site, files[1]);
  expect(site.status().phase).toBe('Pending');
  expect(await booted(site, MAC)).toBe('kernel');
});

test('attempts are bounded in number and time, and an installer that never reports has failed', async () => {
  const site = await startSite();
  await site.apply(pxe({ install: { attempts: 2 }, machines: [machine(1), machine(2)] }));
  const first = await powerOn(site, MAC);
  await post(first.done.replace(/done$/, 'failed'), `no disk, see ${first.done}\u001b[2J`);
  expect(site.status().install?.reason).toMatch(/no disk, see .*\/TOKEN\/done\[2J$/);
  expect(await booted(site, MAC)).toBe('kernel');
  expect(await booted(site, MAC)).toBe('disk');

  const other = await powerOn(site, macOf(2));
  site.pass(HOUR + 1);
  expect(site.status('node-2')).toMatchObject({ phase: 'Failed', install: { attempts: 1 } });
  expect(await booted(site, macOf(2))).toBe('disk');
  expect(await post(other.done)).toBe(404);
});

test.each([{ macs: [macOf(9)] }, { installed: true }])(
  'no further attempt is given after the entry gains %j',
  async (change) => {
    const site = await startSite();
    await site.apply(pxe({ install: { attempts: 3 } }));
    await powerOn(site, MAC);
    await site.apply(pxe({ install: { attempts: 3 }, machines: [machine(1, change)] }));
    expect((await powerOn(site, change.macs?.[0] ?? MAC)).booted).toBe('disk');
  },
);

test('a Secret that a failure report quotes in some encoding stays out of status and logs', async () => {
  const site = await startSite();
  await site.apply(secret('s', { p: 'hun"ter2' }), pxe({ secrets: ['s'] }));
  const { done } = await powerOn(site, MAC);
  await post(done.replace(/done$/, 'failed'), 'no disk: hun\\"ter2');
  expect(JSON.stringify([site.logs, site.ask().machines()])).not.toContain('ter2');
  expect(site.ask().steps('node-1').at(-1)?.message).toContain('no disk');
});

test('an installed machine that became diskless goes to its disk under suspend, and while its policy changes back', async () => {
  const site = await startSite();
  await site.apply(pxe());
  await install(site, MAC);
  await site.apply(pxe({ policy: 'Always', suspend: true }));
  expect(await booted(site, MAC)).toBe('disk');
  await site.apply(pxe({ policy: 'Always' }));
  expect(await booted(site, MAC)).toBe('kernel');
  await site.receive(pxe({ boot: {} }));
  expect(await booted(site, MAC)).toBe('disk');
});

test('an old Node that is first seen during the reinstall is deleted, and does not end it', async () => {
  const site = await startSite();
  await site.apply(pxe({ machines: [machine(1, { installed: true })] }));
  await site.ask().reinstall('node-1');
  const { done } = await powerOn(site, MAC);
  site.site().machines.nodesListed([{ name: 'node-1', uid: 'old', ready: true }]);
  expect(site.site().store.removals.all()).toEqual([{ name: 'node-1', uid: 'old' }]);
  expect(await post(done)).toBe(204);
});

test('a failure that is reported after success allows no further attempt', async () => {
  const site = await startSite();
  await site.apply(pxe({ install: { attempts: 3 } }));
  const { done } = await powerOn(site, MAC);
  expect([await post(done), await post(done), await post(done.replace(/done$/, 'failed'))]).toEqual([
    204, 204, 204,
  ]);
  expect(site.status().phase).toBe('Installed');
  expect(await booted(site, MAC)).toBe('disk');
});

test('a clock that jumps by years ends no running install', async () => {
  const site = await startSite();
  await site.apply(pxe());
  const { done } = await powerOn(site, MAC);
  for (const years of [5, -50]) {
    site.skew.wall = years * 365 * 24 * HOUR;
    site.pass(1000);
    expect(site.status().phase).toBe('Installing');
  }
  expect(await post(done)).toBe(204);
});

test('an install keeps its plan through an edit, a rename and a restart', async () => {
  const site = await startSite();
  const files = (text: string) => ({ files: { answers: `${text} {{ machine.name }}` } });
  await site.apply(pxe({ ...files('old'), assets: { disk: { path: 'disk.img' } } }));
  const { base, done } = await powerOn(site, MAC);
  await site.apply(pxe({ ...files('new'), machines: [machine(1, { name: 'renamed' })] }));
  await site.restart();
  expect(await download(site, `${base}files/answers`)).toBe('old node-1');
  expect(await download(site, `${base}assets/disk/disk.img`)).toBe('disk.img');
  await post(done);
  expect(site.status('renamed').phase).toBe('Installed');
  await site.ask().deletePxe('workers');
  expect(await download(site, `${base}files/answers`)).toBeUndefined();
});

test('a token opens only its own machine, and only what the plan names', async () => {
  const site = await startSite();
  await site.apply(pxe({ files: { answers: 'yes' }, machines: [machine(1), machine(2)] }));
  const { base, done } = await loadScript(site, MAC);
  expect(await download(site, `${base}files/answers`)).toBe('yes');
  expect(await post(done)).toBe(404);
  const wrong = [base!.replace('node-1', 'node-2'), base!.replace(/[0-9a-f]{32}/, '0'.repeat(32))];
  for (const url of wrong) expect(await download(site, `${url}files/answers`)).toBeUndefined();
  for (const path of ['files/constructor', 'assets/kernel/kernel', 'files/..%2F..%2Fpxelet.db']) {
    expect(await download(site, base + path)).toBeUndefined();
  }
  expect(site.status().lastStep).toMatchObject({ kind: 'missing' });
  const [token] = /[0-9a-f]{32}/.exec(base!)!;
  expect(JSON.stringify([site.logs, site.ask().steps(), site.ask().machines()])).not.toContain(token);
});

test('an install that cannot be recorded does not start, and diskless machines boot on', async () => {
  const site = await startSite();
  await site.apply(pxe(), pxe({ policy: 'Always', machines: [machine(2)] }, 'live'));
  site.db().pragma('query_only = ON');
  expect(await booted(site, MAC)).toBe('disk');
  expect(site.status()).toMatchObject({ phase: 'Pending', lastStep: { kind: 'refused' } });
  expect(await booted(site, macOf(2))).toBe('kernel');
  site.db().pragma('query_only = OFF');
  expect(await booted(site, MAC)).toBe('kernel');
});

describe('the install record', () => {
  test('outlives a new image, a rename, new MACs, another policy and a removal', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    const edits = [
      { boot: { ...BOOT, kernel: { path: 'kernel-2' } } },
      { machines: [{ name: 'b', macs: [MAC] }] },
      { machines: [{ name: 'b', macs: [macOf(7)] }] },
      { machines: [{ name: 'c', macs: [macOf(7)] }] },
      { machines: [{ name: 'd', macs: [MAC] }] },
    ];
    for (const edit of edits) {
      await site.apply(pxe({ policy: 'Always', boot: { ...BOOT, kernel: { path: 'live' } }, machines: [] }));
      await site.ask().deletePxe('workers');
      expect((await site.apply(pxe(edit))).wipes).toEqual([]);
      expect((await powerOn(site, edit.machines?.[0].macs[0] ?? MAC)).booted).toBe('disk');
    }
  });

  test('follows a rename in a revision that could not be planned', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    await site.receive(pxe({ files: { a: '{{ nope }}' }, machines: [{ name: 'b', macs: [MAC] }] }));
    await site.apply(pxe({ machines: [{ name: 'b', macs: [macOf(7)] }] }));
    expect(await booted(site, macOf(7))).toBe('disk');
  });

  test('does not stick to a new machine whose MAC was mistyped as an installed one', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    await site.receive(pxe({ machines: [machine(1), machine(2, { macs: [MAC] })] }));
    await site.apply(pxe({ machines: [machine(1), machine(2)] }));
    expect(await booted(site, macOf(2))).toBe('kernel');
  });

  test('is dropped by forget alone, and a peer cannot bring it back', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    const exported = site.status().install!;
    expect(() => site.ask().forget('node-1')).toThrow('still in PXE workers');
    await site.apply(pxe({ machines: [] }));
    site.ask().forget('node-1');
    site.learn('cluster', { 'node-1': { install: exported } });
    expect((await site.apply(pxe())).wipes).toEqual([{ machine: 'node-1', why: 'install' }]);
    expect(await booted(site, MAC)).toBe('kernel');
  });

  test('is made for a machine that is said to run, or that has a Node', async () => {
    const site = await startSite();
    site.seeCluster([{ name: 'node-2', uid: 'u', ready: true }]);
    await site.apply(pxe({ machines: [machine(1, { installed: true, reinstall: 3 }), machine(2)] }));
    site.seeCluster([]);
    await site.apply(pxe({ machines: [machine(1, { reinstall: 3 }), machine(2)] }));
    for (const n of [1, 2]) expect((await powerOn(site, macOf(n))).booted).toBe('disk');
    await site.ask().reinstall('node-1');
    expect(await booted(site, MAC)).toBe('kernel');
  });

  test('turns Ready only with a new Node, and the token ends there', async () => {
    const site = await startSite();
    const { store, machines } = site.site();
    const see = (uid: string) => machines.nodesListed([{ name: 'node-1', uid, ready: true }]);
    see('old');
    await site.apply(pxe());
    await site.ask().reinstall('node-1');
    const { done } = await powerOn(site, MAC);
    site.pass(1000);
    expect(site.status().phase).toBe('Installing');
    expect(store.removals.all()).toEqual([{ name: 'node-1', uid: 'old' }]);
    see('new');
    expect(site.status().phase).toBe('Ready');
    expect(await post(done)).toBe(404);
  });
});

describe.each([
  ['lowering reinstall', { machines: [machine(1)] }],
  ['removing the machine', { machines: [] }],
  ['changing its MAC', { machines: [machine(1, { macs: [macOf(9)], reinstall: 1 })] }],
  ['suspend', { machines: [machine(1, { reinstall: 1 })], suspend: true }],
])('%s', (_, edit) => {
  test.each([
    ['a good revision', {}],
    ['one that cannot be planned', { boot: {} }],
  ])('disarms in %s, with the image on its way', async (_, fault) => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    await site.ask().reinstall('node-1');
    const { files } = await loadScript(site, MAC);
    await download(site, files[0]);
    const request = {
      path: new URL(files[1]).pathname.slice(1),
      protocol: 'http',
      link: site.links.current()[0],
    };
    const initrd = fileBoot(site.site()).open(request as never)!;
    expect(initrd).toHaveProperty('beforeLastByte');

    const received = site.receive(pxe({ ...edit, ...fault }));
    expect(() => initrd.beforeLastByte()).toThrow();
    await received;
    expect(await booted(site, MAC)).toBe('disk');
  });
});

describe('reinstalls', () => {
  async function armed(bounds: object, more = {}) {
    const site = await startSite();
    const machines = (reinstall: number) => [1, 2, 3].map((n) => machine(n, { installed: true, reinstall }));
    await site.apply(pxe({ install: bounds, machines: machines(0) }));
    await site.apply(pxe({ ...more, install: bounds, machines: machines(1) }));
    return site;
  }

  test('keep to maxUnavailable, also when two race, and halt on a failure', async () => {
    const site = await armed({});
    const slow = await loadScript(site, macOf(2));
    await download(site, slow.files[0]);
    const first = await powerOn(site, MAC);
    expect(await download(site, slow.files[1])).toBeUndefined();
    expect(site.status('node-2').waiting).toBe('maxUnavailable is 1, and node-1 is not back yet');
    await post(first.done);

    const second = await powerOn(site, macOf(2));
    await post(second.done.replace(/done$/, 'failed'));
    expect(site.status('node-3').waiting).toBe('reinstalls are halted, because node-2 has failed');
    expect(await booted(site, macOf(3))).toBe('disk');
    await site.ask().reinstall('node-2');
    await install(site, macOf(2));
    expect(await booted(site, macOf(3))).toBe('kernel');
  });

  test.each([
    [true, 'disk'],
    [false, 'kernel'],
  ])('wait for the Node only if Nodes are seen: %s', async (seesNodes, next) => {
    const site = await armed({}, { k3s: { server: 'https://192.0.2.1:6443' } });
    if (seesNodes) site.site().machines.nodesListed([]);
    await install(site, MAC);
    expect(await booted(site, macOf(2))).toBe(next);
  });

  test('keep to the window, which does not hold back replacement hardware', async () => {
    const site = await armed({ window: { start: '0 2 * * *', duration: '1h', timeZone: 'Europe/Vienna' } });
    site.skew.wall = Date.parse('2030-07-01T12:00:00Z') - Date.now();
    expect(site.status().waiting).toBe('the install window is closed until 2030-07-02T00:00:00.000Z');
    expect(await booted(site, MAC)).toBe('disk');
    await site.ask().replace('node-2', [macOf(9) as never]);
    await install(site, macOf(9));
    expect(offer(site, macOf(2))).toBeUndefined();
    site.pass(12.5 * HOUR);
    await site.restart();
    expect(await booted(site, MAC)).toBe('kernel');
  });

  test('are neither asked for again nor cancelled by a rollback', async () => {
    const site = await armed({ maxUnavailable: 3 });
    await site.ask().cancelReinstall('node-1');
    for (const revision of [2, 1]) {
      await site.ask().rollback('workers', revision);
      expect([site.status().phase, site.status('node-2').phase]).toEqual(['Installed', 'Pending']);
    }
  });
});
