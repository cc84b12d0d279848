import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { BOOT, GRUB, machine, pxe } from '../../lone-agent.ts';
import { preview } from './preview.ts';

const render = (spec: object) => preview(pxe(spec));
const files = (spec: object) => render(spec)[1].stringData as Record<string, string>;
const file = (template: string, more: object = {}) => files({ files: { f: template }, ...more }).f;

test('a PXE renders to a PXEMachine, a Secret and a join token for each machine, all labelled', () => {
  const objects = render({
    k3s: { server: 'https://192.0.2.1:6443' },
    machines: [machine(1, { macs: ['5254.00AB.CDEF'] })],
  });
  expect(objects.map(({ kind, metadata }) => `${kind} ${metadata.namespace}/${metadata.name}`)).toEqual([
    'PXEMachine pxelet/node-1',
    'Secret pxelet/node-1-boot',
    'Secret kube-system/bootstrap-token-TOKEN-ID',
  ]);
  expect(objects[0].spec).toMatchObject({ macs: ['52:54:00:ab:cd:ef'], policy: 'Once' });
  for (const { metadata } of objects) {
    expect(metadata.labels).toEqual({
      'app.kubernetes.io/managed-by': 'pxelet',
      'pxelet.dev/pxe': 'workers',
      'pxelet.dev/namespace': 'pxelet',
    });
  }
});

describe('templates', () => {
  test("see the machine's own vars over the PXE's, and can ask whether one is set", () => {
    const more = {
      vars: { disk: 'sda', list: [1, 2] },
      machines: [machine(1, { vars: { disk: 'nvme0n1' } })],
    };
    expect(
      file(
        '{{ vars.disk }} {{ vars.list | join: "+" }} {{ vars.x | default: "d" }}{% if machine.address %}!{% endif %}',
        more,
      ),
    ).toBe('nvme0n1 1+2 d');
  });

  test("end an asset's URL in the file's own name", () => {
    const assets = { iso: { url: 'https://images.example/a/live.iso?key=1', sha256: 'A'.repeat(64) } };
    expect(file('{{ urls.assets.iso }}', { assets })).toMatch(/\/assets\/iso\/live\.iso$/);
  });

  test('treat a value as text, never as a template', () => {
    expect(file('{{ vars.a }}', { vars: { a: '{{ urls.done }}' } })).toBe('{{ urls.done }}');
  });

  test('are valid however slow the box is', () => {
    let nowMs = 0;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => (nowMs += 600_000));
    onTestFinished(() => clock.mockRestore());
    const template = '{% for i in (1..3) %}{{ i }}{% endfor %}';
    const manifests = ['a', 'b'].map(
      (name) => `{apiVersion: v1, kind: Pod, metadata: {name: ${name}${template}}}`,
    );
    expect(files({ files: { a: template, b: template }, manifests }).b).toBe('123');
  });

  test("share one limit among a machine's files, and another among the manifests and the machines", () => {
    // Some 6 million steps that cost little time.
    const heavy = '{% assign r = (1..80000) %}{% for a in (1..200) %}{% if r %}{% endif %}{% endfor %}';
    expect(file(heavy)).toBe('');
    expect(() => files({ files: { a: heavy, b: heavy, c: heavy, d: heavy } })).toThrow(
      'before it take more than the limit of 10 million',
    );
    expect(() => render({ manifests: Array(30).fill(heavy) })).toThrow('limit of 100 million steps');
    const machines = Array.from({ length: 300 }, (_, n) => machine(n));
    expect(() => render({ files: { a: heavy }, machines })).toThrow('limit of 1000 million steps');
  });

  test('may be empty', () => expect(file('')).toBe(''));

  test.each([
    ['{{ machine.nam }}', 'undefined variable: machine.nam'],
    ['{{ k3s.token }}', 'undefined variable: k3s'],
    ['{{ machine.constructor }}', 'undefined variable'],
    ['{{ machine.name | shout }}', 'undefined filter: shout'],
    ['{% if true %}', 'not closed'],
    ['{% include "/etc/passwd" %}', 'tag "include" not found'],
    ['{% render "/etc/passwd" %}', 'tag "render" not found'],
    ['{% for i in (1..999999999) %}x{% endfor %}', 'limit of 921600 bytes'],
    [
      `{% assign s = "x" %}{% for i in (1..40) %}{% capture s %}{{ s }}{{ s }}{% endcapture %}{% endfor %}{{ s }}`,
      'limit of 921600 bytes',
    ],
    [
      '{% assign r = (1..3000) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}',
      'limit of 10 million steps',
    ],
    // Each of these has few tags, but takes many steps.
    ...[
      '{% if r contains -1 %}{% endif %}',
      '{% for b in r reversed limit: 1 %}{% endfor %}',
      '{% if n == n %}{% endif %}',
    ].map((body) => [
      `{% assign r = (1..99999) %}{% assign n = "" | split: "" | push: r %}{% for a in r %}${body}{% endfor %}`,
      'limit of 10 million steps',
    ]),
  ])('refuse %s', (template, cause) => {
    expect(() => file(template)).toThrow(new RegExp(`^spec.files.f: .*${cause}`));
  });
});

describe('kernel arguments', () => {
  const withArgs = (args: string[], grub?: object) => files({ boot: { ...BOOT, args, grub } });

  test('are written for each loader so that they arrive as typed', () => {
    const scripts = withArgs(['ds=nocloud;s=http://a/$b', 'x=(1)|{2}&  quiet', '---'], GRUB);
    expect(scripts['boot.ipxe']).toContain(
      'kernel initrd=initrd0 ds=nocloud;s=http://a/$b x=(1)|{2}& quiet --- || goto disk\n',
    );
    expect(scripts['grub.cfg']).toContain(
      "kernel 'ds=nocloud;s=http://a/$b' 'x=(1)|{2}&' 'quiet' '---'; then\n",
    );
    expect(withArgs(['a="b c"'])['boot.ipxe']).toContain(' a="b c" ||');
  });

  test.each([
    ['a\nshell'],
    ['a\rb'],
    ['é'],
    ['${mac}'],
    ['a ; shell'],
    ['&&'],
    ['a ||'],
    ['#a'],
    ['a\\'],
    ['a="b  c"'],
  ])('%j is refused', (arg) =>
    expect(() => withArgs(['quiet', arg])).toThrow('spec.boot.args[1]: cannot reach the kernel as typed'),
  );

  test.each([["a'; reboot; '"], ['a="b"'], ['a\\b']])('%j is refused under GRUB', (arg) => {
    expect(() => withArgs([arg], GRUB)).toThrow('GRUB');
  });

  test('are checked after rendering, and against the length that Linux takes', () => {
    expect(() => render({ boot: { ...BOOT, args: ['a={{ vars.a }}'] }, vars: { a: 'x\nshell' } })).toThrow(
      'line break',
    );
    expect(() => withArgs(Array(300).fill('a=123456'))).toThrow('limit of 2047 bytes');
  });
});

describe('manifests', () => {
  const map = (name: string) =>
    `apiVersion: v1\nkind: ConfigMap\nmetadata: {name: ${name}, labels: {a: b}}\n`;

  test('render once, to several documents, and gain only our labels', () => {
    const manifests = [`{% for m in machines %}---\n${map('"{{ m.name }}"')}mode: 0644\n{% endfor %}`];
    const objects = render({ manifests, machines: [machine(1), machine(2)] }).slice(4);
    expect(objects.map(({ metadata }) => metadata.name)).toEqual(['node-1', 'node-2']);
    expect(objects[0]).toEqual({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name: 'node-1', labels: expect.objectContaining({ a: 'b', 'pxelet.dev/pxe': 'workers' }) },
      mode: 420,
    });
  });

  test.each([
    [['kind: ConfigMap'], 'spec.manifests[0]: each document needs an apiVersion'],
    [[map('a'), map('a')], 'spec.manifests[1]: ConfigMap a is rendered twice'],
    [['a: ['], 'spec.manifests[0]: the rendered text:1'],
  ])('%j is refused', (manifests, message) => expect(() => render({ manifests })).toThrow(message));
});
