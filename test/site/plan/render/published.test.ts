/** Kernel lines, templates, digests and addresses, spelt as other projects publish them. */
import { beforeAll, expect, test } from 'vitest';
import { formatProblem } from '../../../../agent/lib/input/problems.ts';
import { serve, sha256Of } from '../../../assets/asset-store.ts';
import { download, loadScript } from '../../firmware.ts';
import { BOOT, GRUB, machine, macOf, pxe, startSite, type TestSite } from '../../lone-agent.ts';
import { preview } from './preview.ts';

let site: TestSite;
beforeAll(async () => void (site = await startSite()));

const render = (spec: object) => preview(pxe(spec))[1].stringData as Record<string, string>;

async function warnings(spec: object) {
  const reply = await site.ask().apply({ documents: [pxe(spec)], dryRun: true });
  expect(reply.findings).toEqual([]);
  return reply.warnings!.map(formatProblem);
}

test.each(['initrd=main', 'initrd=initrd.magic', 'initrd=a.img,b.img'])(
  '%s is left out, with a warning',
  async (word) => {
    const boot = { ...BOOT, args: [`vga=788 ${word} rd.initrd=x --- quiet`], grub: GRUB };
    expect(render({ boot })['boot.ipxe']).toContain(
      '/kernel initrd=initrd0 vga=788 rd.initrd=x --- quiet ||',
    );
    expect(render({ boot })['grub.cfg']).not.toContain(word);
    expect(await warnings({ boot })).toEqual([
      expect.stringContaining('spec.boot.args[0]: initrd= is left out'),
    ]);
    expect(render({ boot: { ...boot, initrds: [] } })['boot.ipxe']).toContain(word);
  },
);

test('iPXE or GRUB syntax in an argument gets a hint on what to write instead', async () => {
  const withArg = (arg: string) => ({ boot: { ...BOOT, args: [arg] } });
  expect(() => render(withArg('BOOTIF=01-${netX/mac:hexhyp}'))).toThrow('write {{ machine.mac }}');
  expect(() => render(withArg('url=${base-url}/a'))).toThrow('{{ urls.base }}');
  expect(await warnings(withArg('ds=nocloud\\;s=http://a/'))).toEqual([
    expect.stringContaining('only a grub.cfg'),
  ]);
});

test('machine.mac is the NIC that booted, and a file may lie in a folder', async () => {
  const boot = { ...BOOT, args: [...BOOT.args, "BOOTIF=01-{{ machine.mac | replace: ':', '-' }}"] };
  const files = { 'a/b.cfg': '{{ machine.name }}' };
  await site.apply(pxe({ boot, files, machines: [machine(1, { macs: [macOf(1), macOf(2)] })] }));
  for (const mac of [macOf(2), macOf(1)]) {
    const { text, base } = await loadScript(site, mac);
    expect(text).toContain(`BOOTIF=01-${mac.replaceAll(':', '-')} `);
    expect(await download(site, `${base}files/a/b.cfg`)).toBe('node-1');
  }
  expect(render({ files })['a..b.cfg']).toBe('node-1');
  for (const name of ['a/../b', '/a', 'a/'])
    expect(() => render({ files: { [name]: '' } })).toThrow('use letters');
});

test('Jinja is refused with a hint to use raw, and is kept inside raw', async () => {
  const jinja = "## template: jinja\n{% if v1.distro == 'x' %}body{% endif %}";
  for (const text of [jinja, 'name: {{ ds.meta_data.hostname }}', '{% set a = 1 %}'])
    expect(() => render({ files: { f: text } })).toThrow(/^spec.files.f: .*\{% raw %\}/);
  const kept = `{% raw %}${jinja}{% endraw %} {% for m in machine.macs %}{{ forloop.index }}{% endfor %}`;
  expect(render({ files: { f: kept } }).f).toBe(`${jinja} 1`);
  expect(await warnings({ files: { f: kept, g: '{% if var.x %}body{% endif %}' } })).toEqual([
    expect.stringContaining('spec.files.g: reads var, which pxelet does not set'),
  ]);
});

test('k3s.server is a template', () => {
  const spec = { k3s: { server: 'https://{{ vars.vip }}:6443' }, files: { f: '{{ k3s.server }}' } };
  expect(render({ ...spec, vars: { vip: '192.0.2.5' } }).f).toBe('https://192.0.2.5:6443');
  const manifests = [
    '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {url: "{{ k3s.server }}"}}',
  ];
  const objects = preview(pxe({ ...spec, manifests, vars: { vip: '192.0.2.5' } }));
  expect(objects.at(-1)!.data).toEqual({ url: 'https://192.0.2.5:6443' });
  expect(() => render(spec)).toThrow(/^spec.k3s.server: .*undefined variable: vars.vip/);
  expect(() => render({ ...spec, vars: { vip: 'a b' } })).toThrow('is not an http:// or https:// URL');
});

const HEX = 'ab'.repeat(32);
test.each([`sha256:${HEX}`, `sha256-${HEX}`, `${HEX}  live.iso`])('the digest %s is taken', (sha256) => {
  const objects = preview(pxe({ assets: { iso: { url: 'https://images.example/live.iso', sha256 } } }));
  expect(objects[0].spec).toMatchObject({ assets: { 'assets.iso': HEX } });
});

test('a download whose digest has a prefix is served', async () => {
  const { url } = await serve((_, response) => response.end('linux'));
  const kernel = { url: `${url}/linux`, sha256: `sha256:${sha256Of('linux')}` };
  await site.apply(pxe({ boot: { ...BOOT, kernel } }));
  await site.untilReady();
  expect(await download(site, (await loadScript(site, macOf(1))).files[0])).toBe('linux');
});

test('an address may have its prefix', async () => {
  await site.apply(pxe({ machines: [machine(1, { address: '192.0.2.42/24' })] }));
  expect([...site.site().machines.index().reserved]).toEqual(['192.0.2.42']);
});

test('a MAC that may have lost a digit is a warning, and one as BSD prints it is none', async () => {
  expect(
    await warnings({ machines: [machine(1, { macs: ['52:54:0:a:34:5', '52:54:00:12:34:5'] })] }),
  ).toEqual([
    expect.stringContaining('spec.machines[0].macs[1]: 52:54:00:12:34:5 is read as 52:54:00:12:34:05'),
  ]);
});
