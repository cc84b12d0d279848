import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Liquid } from 'liquidjs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { eventually } from '../../lab/eventually.ts';
import { serve, sha256Of } from '../../assets/asset-store.ts';
import { booted, download, install, loadScript, offer, powerOn } from '../firmware.ts';
import { BOOT, machine, macOf, pxe, secret, startSite } from '../lone-agent.ts';

test.each([
  [{ boot: {} }, 'Invalid', 'spec.boot.kernel: is required'],
  [{ polcy: 'Once' }, 'Invalid', 'spec.polcy: unknown field: did you mean "policy"?'],
  [
    { machines: [machine(1), machine(2, { macs: [macOf(1)] })] },
    'Invalid',
    'spec.machines[1].macs[0]: 52:54:00:00:00:01 is already used by machine node-1',
  ],
  [
    { files: { a: 'one\n{{ vars.nope }}' } },
    'RenderFailed',
    'spec.files.a: line 2: undefined variable: vars.nope (for machine node-1)',
  ],
  [{ boot: { kernel: { path: '/etc/passwd' } } }, 'AssetMissing', 'spec.boot.kernel: '],
  [{ secrets: ['site'] }, 'SecretMissing', 'spec.secrets[0]: the Secret site is not on site'],
])(
  'the last good plan is still served, after a restart too, if a revision has %j',
  async (fault, reason, message) => {
    const site = await startSite();
    await site.apply(pxe({ policy: 'Always' }));
    await site.receive(pxe({ policy: 'Always', ...fault }));
    await site.restart();
    expect(site.ready()).toMatchObject({
      status: 'False',
      reason,
      message: expect.stringContaining(message),
    });
    expect(await booted(site, macOf(1))).toBe('kernel');
  },
);

test('while an image downloads, machines are edited under the last good one, and reinstalls wait', async () => {
  const site = await startSite();
  let answer = (): string | undefined => undefined;
  const waiting: (() => void)[] = [];
  const server = await serve((_, response) =>
    answer() ? response.end(answer()) : waiting.push(() => response.end(answer())),
  );
  const url = `${server.url}/linux`;
  const kernel = (text: string) => ({ ...BOOT, kernel: { url, sha256: sha256Of(text) } });

  const disk = (disk: string) => ({ vars: { disk }, files: { disk: '{{ vars.disk }}' } });
  await site.apply(pxe({ ...disk('sda'), machines: [machine(1), machine(3)] }));
  await install(site, macOf(1));
  const machines = [machine(1, { reinstall: 1 }), machine(2)];
  await site.apply(pxe({ ...disk('nvme0n1'), boot: kernel('new kernel'), machines }));
  expect(site.ready().reason).toBe('AssetsPending');
  expect(offer(site, macOf(3))).toBeUndefined();
  const second = await powerOn(site, macOf(2));
  expect([second.booted, await download(site, `${second.base}files/disk`)]).toEqual(['kernel', 'nvme0n1']);
  expect(await booted(site, macOf(1))).toBe('disk');

  answer = () => 'new kernel';
  waiting.forEach((end) => end());
  await site.untilReady();
  expect(await booted(site, macOf(1))).toBe('new kernel');

  // The download fails its digest. The new policy Always must not be applied to the old image, an installer.
  await site.apply(pxe({ boot: kernel('a live system'), policy: 'Always', machines }));
  await eventually(() => expect(site.ready().message).toMatch(/spec.boot.kernel: .*SHA-256/i));
  expect(await booted(site, macOf(2))).toBe('disk');
  const { image } = site.ask().pxes()[0].status;
  expect(image.wanted).not.toBe(image.cached);

  // A wrong digest is retried only after minutes, but another apply retries at once.
  answer = () => 'a live system';
  await site.apply(pxe({ boot: kernel('a live system'), policy: 'Always', machines }));
  await site.untilReady();
});

test('a path asset is copied, so the stick may go, and a changed file is taken at the next resync', async () => {
  const site = await startSite();
  mkdirSync(join(site.assetDir, 'mirror/dists'), { recursive: true });
  writeFileSync(join(site.assetDir, 'mirror/dists/Release'), 'release');
  await site.apply(
    pxe({
      policy: 'Always',
      assets: { mirror: { path: 'mirror/' } },
      files: { m: '{{ urls.assets.mirror }}' },
    }),
  );
  writeFileSync(join(site.assetDir, 'kernel'), 'patched');
  expect(await booted(site, macOf(1))).toBe('kernel');
  await site.restart();
  await site.restart(() => rmSync(site.assetDir, { recursive: true }));
  const { booted: kernel, base } = await powerOn(site, macOf(1));
  expect(kernel).toBe('patched');
  const mirror = await download(site, `${base}files/m`);
  for (const path of ['dists/Release', '/dists/Release'])
    expect(await download(site, mirror + path)).toBe('release');
});

test('an edit waits for the scan of a large folder only if it concerns the image', async () => {
  const site = await startSite();
  const put = (path: string, text: string) => writeFileSync(join(site.assetDir, path), text);
  mkdirSync(join(site.assetDir, 'mirror'));
  for (let n = 0; n < 1000; n++) put(`mirror/${n}`, '');
  const served = () => {
    const { store, assets } = site.site();
    const folder = store.plans.current().get('workers')!.plan.assets['assets.mirror'];
    return readFileSync(assets.file(folder, '0')!.path, 'utf8');
  };
  let spec: object = { assets: { mirror: { path: 'mirror/' } } };
  await site.apply(pxe(spec));
  await site.untilReady();

  put('mirror/0', 'later');
  await site.apply(pxe((spec = { ...spec, vars: { a: 1 } })));
  expect(served()).toBe('');
  await eventually(() => served() === 'later');

  const edits = {
    unchanged: {},
    reinstall: { machines: [machine(1, { reinstall: 1 })] },
    upgrade: { upgrade: 1 },
    kernel: { boot: { ...BOOT, kernel: { path: 'kernel-2' } } },
  };
  for (const [name, edit] of Object.entries(edits)) {
    put('mirror/0', name);
    await site.apply(pxe((spec = { ...spec, ...edit })));
    expect(served()).toBe(name);
  }
});

test.each(['kernel', 'mirror'])(
  'no install starts while the %s is not on site, as after a restore',
  async (lost) => {
    const site = await startSite();
    const file = join(site.assetDir, lost === 'mirror' ? 'mirror/Release' : lost);
    mkdirSync(join(site.assetDir, 'mirror'));
    writeFileSync(join(site.assetDir, 'mirror/Release'), 'mirror');
    await site.apply(pxe({ assets: { mirror: { path: 'mirror/' } } }));
    await site.restart(() => {
      rmSync(join(site.stateDir, 'assets'), { recursive: true });
      rmSync(join(site.assetDir, lost), { recursive: true });
    });
    expect(site.status().waiting).toBe('its image is not on site');
    expect(site.ask().pxes()[0].status.image.cached).toBeUndefined();
    expect(await booted(site, macOf(1))).toBe('disk');

    mkdirSync(join(site.assetDir, 'mirror'), { recursive: true });
    writeFileSync(file, lost);
    site.site().resync();
    await site.site().planner.settled();
    expect(await booted(site, macOf(1))).toBe('kernel');
  },
);

test('a claim stays with its holder until it is released, and two PXEs can swap machines', async () => {
  const site = await startSite();
  const owners = () =>
    site
      .ask()
      .machines()
      .map(({ metadata, spec, status }) => `${spec.pxe}/${metadata.name}${status.boot ? '' : ' unserved'}`)
      .sort();
  await site.apply(pxe({}, 'b'));
  await site.apply(pxe({ machines: [machine(2), machine(3, { macs: [macOf(1)] })] }, 'a'));
  await site.restart();
  expect(site.ready('a')).toMatchObject({
    reason: 'Claimed',
    message: `spec.machines[node-3]: the MAC ${macOf(1)} is held by PXE b`,
  });
  expect(owners()).toEqual(['a/node-2', 'a/node-3 unserved', 'b/node-1']);

  await site.apply(pxe({ machines: [machine(4)] }, 'b'));
  expect(owners()).toEqual(['a/node-2', 'a/node-3', 'b/node-4']);
  await site.apply(pxe({ machines: [machine(4)] }, 'a'), pxe({ machines: [machine(2)] }, 'b'));
  expect(owners()).toEqual(['a/node-4', 'b/node-2']);
});

test('a changed Secret is rendered again, and its value reaches no status or log', async () => {
  const site = await startSite();
  await site.apply(
    pxe({ secrets: ['site'], files: { a: '{{ secrets.site.password }}' } }),
    secret('site', { password: 'first-password' }),
  );
  const { base } = await loadScript(site, macOf(1));
  await site.apply(secret('site', { password: 'second-password' }));
  expect(await download(site, `${base}files/a`)).toBe('second-password');
  await site.receive(pxe({ secrets: ['site'], manifests: ['a: *{{ secrets.site.password }}'] }));
  expect(site.ready().reason).toBe('RenderFailed');
  expect(JSON.stringify([site.logs, site.ask().pxes(), site.ask().history('workers')])).not.toContain(
    '-password',
  );
});

test('at rest, a resync and a restart write nothing', async () => {
  const site = await startSite();
  await site.apply(pxe({ machines: [machine(1, { installed: true }), machine(2)] }));
  await site.restart();
  site.site().resync();
  await site.site().planner.settled();
  site.pass(3_600_000);
  expect(site.db().prepare('SELECT total_changes()').pluck().get()).toBe(0);
});

test('a plan is rendered again only if it has changed, also while its image downloads', async () => {
  const site = await startSite();
  const manifests = ['{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ vars.name }}"}}'];
  const server = await serve(() => {});
  const awaited = { ...BOOT, kernel: { url: server.url, sha256: '0'.repeat(64) } };
  const rendering = vi.spyOn(Liquid.prototype, '_render');
  onTestFinished(() => rendering.mockRestore());
  async function rendersAtResync() {
    rendering.mockClear();
    site.site().resync();
    await site.site().planner.settled();
    return rendering.mock.calls.length > 0;
  }

  for (const spec of [{ vars: { name: 'a' } }, { vars: {} }, { vars: { name: 'b' }, boot: awaited }]) {
    await site.receive(pxe({ manifests, ...spec }));
    const before = site.ready();
    expect(await rendersAtResync()).toBe(false);
    expect(site.ready()).toMatchObject({ reason: before.reason, message: before.message });
  }
  expect(site.site().planner.outcome('workers')?.upcoming).toMatchObject([{ ref: { name: 'b' } }]);
  site.links.current()[0].network.dns = ['192.0.2.53'] as never;
  expect(await rendersAtResync()).toBe(true);
});

test('the limits on machines are refused by name', async () => {
  const site = await startSite();
  const group = (index: number, length = 1000) =>
    pxe({ machines: Array.from({ length }, (_, n) => machine(index * 1000 + n)) }, `p${index}`);
  await expect(site.apply(group(0, 1001))).rejects.toThrow('at most 1000 machines');
  await site.apply(...Array.from({ length: 10 }, (_, index) => group(index)));
  await expect(site.apply(group(10, 1))).rejects.toThrow('10001 machines, and the limit is 10000');
});

test('a value of a Secret that is not text fails the template, and is not garbled', async () => {
  const site = await startSite();
  const binary = { ...secret('site', { password: 'text' }), data: { key: '/w==' } };
  await expect(
    site.apply(binary, pxe({ secrets: ['site'], files: { a: '{{ secrets.site.key }}' } })),
  ).rejects.toThrow('secrets.site.key');
});
