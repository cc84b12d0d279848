/** Bad images: going back from one, and not serving a file that was emptied. */
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { collect } from '../../../agent/site/plan/planner.ts';
import { download, install, loadScript, powerOn } from '../firmware.ts';
import { BOOT, machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

const MAC = macOf(1);
const BAD = { ...BOOT, kernel: { path: 'kernel-2' } };

const put = (site: TestSite, path: string, text: string) => writeFileSync(join(site.assetDir, path), text);
const remove = (site: TestSite, path: string) => rmSync(join(site.assetDir, path), { recursive: true });
const view = (site: TestSite) => site.ask().pxes()[0];
const booted = async (site: TestSite) => (await powerOn(site, MAC)).booted;
const rollback = async (site: TestSite, revision?: number) =>
  (await site.ask().rollback('workers', revision))[0];

/** Makes the agent rescan its files and collect its unused assets. */
async function later(site: TestSite) {
  await site.restart();
  site.pass(600_000);
  await collect(site.site().store, site.site().assets, []);
}

async function serving(spec: object = {}) {
  const site = await startSite();
  const apply = (more: object = {}) => site.apply(pxe({ policy: 'Always', ...spec, ...more }));
  await apply();
  return { site, apply };
}

describe('rollback', () => {
  const newPath = (site: TestSite) => site.apply(pxe({ boot: BAD }));
  test.each<[string, (site: TestSite) => unknown]>([
    ['at another path', newPath],
    [
      'at another path, with the good file removed',
      (site) => newPath(site).then(() => remove(site, 'kernel')),
    ],
    [
      'at another path, with the good file overwritten',
      (site) => newPath(site).then(() => put(site, 'kernel', 'bad')),
    ],
    [
      'at another path, with the good file emptied',
      (site) => newPath(site).then(() => put(site, 'kernel', '')),
    ],
    ['copied over the good one', (site) => put(site, 'kernel', 'bad')],
    [
      'copied over the good one, and then removed',
      async (site) => {
        put(site, 'kernel', 'bad');
        await later(site);
        remove(site, 'kernel');
      },
    ],
    [
      'copied over the good one, with new arguments',
      (site) => {
        put(site, 'kernel', 'bad');
        return site.apply(pxe({ boot: { ...BOOT, args: [...BOOT.args, 'bad'] } }));
      },
    ],
  ])('after a bad image %s and a reinstall, installs the good image once', async (_, spoil) => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    await spoil(site);
    await site.ask().reinstall('node-1');
    await later(site);

    expect(await rollback(site)).toMatchObject({ change: 'configured' });
    expect(view(site).spec).toEqual({ boot: BOOT, machines: [machine(1, { reinstall: 1 })] });
    await later(site);
    expect(site.ready().status).toBe('True');
    expect([await booted(site), await booted(site)]).toEqual(['kernel', 'disk']);
    expect(await site.ask().reinstall('node-1')).toMatchObject([{ change: 'configured' }]);
  });

  test('undoes whichever came last of an edit and an overwritten file, and then undoes itself', async () => {
    const { site, apply } = await serving();
    put(site, 'kernel', 'newer');
    await later(site);
    await apply({ vars: { a: 1 } });
    await rollback(site);
    expect([view(site).spec.vars, await booted(site)]).toEqual([undefined, 'newer']);

    await apply({ vars: { a: 2 } });
    put(site, 'kernel', 'bad');
    await rollback(site);
    expect([view(site).spec.vars, await booted(site)]).toEqual([{ a: 2 }, 'newer']);
    await rollback(site);
    expect([view(site).spec.vars, await booted(site)]).toEqual([{ a: 2 }, 'bad']);
  });

  test.each(['mended', 'kernel'])(
    'holds for one PXE, and says so, until the path holds "%s"',
    async (text) => {
      const { site, apply } = await serving();
      await site.apply(pxe({ policy: 'Always', machines: [machine(2)] }, 'zeta'));
      put(site, 'kernel', 'bad');
      await later(site);
      expect((await rollback(site)).notes).toEqual([
        expect.stringContaining('the earlier content of kernel'),
      ]);
      await apply({ vars: { a: 1 } });
      expect([await booted(site), (await powerOn(site, macOf(2))).booted]).toEqual(['kernel', 'bad']);
      expect(view(site).status.conditions[1]).toMatchObject({ status: 'True', reason: 'RolledBack' });

      put(site, 'kernel', text);
      await later(site);
      expect([await booted(site), view(site).status.conditions[1].reason]).toEqual([text, 'Stored']);
    },
  );

  test('brings back a loader and the files of a folder', async () => {
    const site = await startSite();
    mkdirSync(join(site.assetDir, 'mirror'));
    put(site, 'mirror/index', 'good');
    await site.apply(pxe({ policy: 'Always', assets: { mirror: { path: 'mirror' } } }));
    for (const path of ['mirror/index', 'ipxe']) {
      put(site, path, 'bad');
      await later(site);
      await rollback(site);
      const { base } = await loadScript(site, MAC, { firmware: 'bios', stage: 'pxe' });
      expect(await download(site, `${base}assets/mirror/index`)).toBe('good');
    }
  });

  test('says when the image of an older revision is gone, and which machines it removes', async () => {
    const { site, apply } = await serving();
    for (const n of [2, 3]) {
      put(site, 'kernel', `kernel ${n}`);
      await apply({ machines: [machine(1), machine(n)] });
    }
    await later(site);
    expect((await rollback(site, 1)).notes).toEqual([
      'removes the machine node-3',
      'serves kernel as it is now: its earlier content is no longer on site',
    ]);
  });

  test('is refused if only counters have changed, and undoes a deletion without a wipe', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    await site.ask().reinstall('node-1');
    await install(site, MAC);
    await site.ask().reinstall('node-1');
    await expect(rollback(site)).rejects.toThrow('no such revision');
    await site.ask().deletePxe('workers');
    expect(await rollback(site)).toMatchObject({ change: 'created', wipes: [] });
    expect([view(site).spec.machines, await booted(site)]).toEqual([[machine(1, { reinstall: 1 })], 'disk']);
  });
});

// A site from a USB stick has its files only in the store, and an undo at the hub is an ordinary edit there.
test('an edit may go back to the earlier path, although its file is gone', async () => {
  const { site, apply } = await serving();
  remove(site, 'kernel');
  await apply({ boot: BAD });
  await later(site);
  await apply();
  expect([site.ready().status, await booted(site)]).toEqual(['True', 'kernel']);
});

describe('an emptied file', () => {
  test.each([
    ['kernel', 'spec.boot.kernel'],
    ['initrd', 'spec.boot.initrds[0]'],
    ['ipxe', 'spec.boot.ipxe.bios'],
    ['disk.img', 'spec.assets.disk'],
  ])('%s: the whole last good image is still served, and the cause is shown', async (path, field) => {
    const spec = { assets: { disk: { path: 'disk.img' } } };
    const { site, apply } = await serving(spec);
    const { image } = view(site).status;
    put(site, 'kernel', 'newer');
    put(site, path, '');
    await later(site);
    const message = `${field}: ${path} is empty: copy it again`;
    expect(site.ready()).toMatchObject({ status: 'False', reason: 'AssetMissing', message });
    expect(view(site).status.image).toEqual({ cached: image.cached });

    expect(await apply({ machines: [machine(1), machine(2)] })).toMatchObject({ notReady: message });
    expect((await powerOn(site, macOf(2), { firmware: 'bios', stage: 'pxe' })).booted).toBe('kernel');

    put(site, path, 'newer');
    await later(site);
    expect([site.ready().status, await booted(site)]).toEqual(['True', 'newer']);
  });

  test('holds back a reinstall until it is mended', async () => {
    const site = await startSite();
    await site.apply(pxe());
    await install(site, MAC);
    put(site, 'kernel', '');
    await site.ask().reinstall('node-1');
    expect(await booted(site)).toBe('disk');
    put(site, 'kernel', 'mended');
    await later(site);
    expect(await booted(site)).toBe('mended');
  });

  test('is never served as a kernel, but an extra asset may be empty from the start', async () => {
    const site = await startSite();
    put(site, 'blank', '');
    expect((await site.apply(pxe({ boot: { kernel: { path: 'blank' } } }))).notReady).toContain(
      'blank is empty',
    );
    expect(await booted(site)).toBe('disk');
    await site.apply(pxe({ assets: { blank: { path: 'blank' } } }));
    await later(site);
    expect([site.ready().status, await booted(site)]).toEqual(['True', 'kernel']);
  });
});
