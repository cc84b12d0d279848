import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { pxeResource } from '../../agent/api/pxe.ts';
import { PLACEHOLDER_FACTS, placeholderAssets } from '../../agent/site/plan/render/facts.ts';
import { k3sFiles } from '../../agent/site/plan/render/k3s.ts';
import { rendererOf } from '../../agent/site/plan/render/machine.ts';
import { PXELET } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { secretNamed } from '../lab/objects.ts';
import { local } from '../lab/process.ts';
import { download, loadScript } from '../site/firmware.ts';
import { SSH_KEY, startSite } from '../site/lone-agent.ts';

const EXAMPLES = 'manifests/examples';

const VALIDATORS: [RegExp, string[]][] = [
  [/^preseed\.cfg$/, ['debconf-set-selections', '--checkonly']],
  [/^user-data$/, ['cloud-init', 'schema', '--config-file']],
  [/\.ign$/, ['ignition-validate']],
  [/\.sh$/, ['bash', '-n']],
];

async function renderedFiles(example: string): Promise<Record<string, string>> {
  const output = await local.run([...PXELET, 'render', '-f', join(EXAMPLES, example)]);
  const objects = parseAllDocuments(output).map((document) => document.toJS());
  return objects.find(({ metadata }) => metadata.name.endsWith('-boot')).stringData;
}

test.each(readdirSync(EXAMPLES))(
  "%s renders, and its files pass their formats' validators",
  async (example) => {
    const files = await renderedFiles(example);
    const { boot } = parse(readFileSync(join(EXAMPLES, example), 'utf8')).spec;
    // Under spec.image the script names the installer, which only a site has.
    if (boot) expect(files['boot.ipxe']).toMatch(/^kernel http:/m);

    const dir = tempDir('example');
    for (const [name, text] of Object.entries(files)) {
      const validator = VALIDATORS.find(([pattern]) => pattern.test(name))?.[1];
      if (!validator) continue;
      writeFileSync(join(dir, name), text);
      const { code, stdout, stderr } = await local.attempt([...validator, join(dir, name)]);
      // Some of them only warn of a line that they cannot read.
      expect({ name, code, output: stdout + stderr }).toEqual({
        name,
        code: 0,
        output: expect.not.stringMatching(/warning|error/i),
      });
    }
  },
);

test('the folder of examples renders as a whole', async () => {
  const objects = parseAllDocuments(await local.run([...PXELET, 'render', '-f', EXAMPLES]));
  const pxes = new Set(objects.map((object) => object.getIn(['metadata', 'labels', 'pxelet.dev/pxe'])));
  expect(pxes.size).toBe(readdirSync(EXAMPLES).length);
});

/** Boots the example's machine from a second NIC, as far as its loader's script. Each asset is a line of text. */
async function bootExample(example: string) {
  const text = readFileSync(join(EXAMPLES, example), 'utf8');
  const [site, pxe] = [await startSite(), parse(text)];
  for (const [, path] of text.matchAll(/^[^#\n]*\{ path: ([\w./-]+) \}/gm)) {
    const file = join(site.assetDir, path.replace(/\/$/, '/README'));
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, path);
  }
  const [machine] = pxe.spec.machines;
  machine.macs.push('52:54:00:ab:cd:ef');
  const secret = secretNamed('site', { passwordHash: '!' });
  await site.apply(secret, pxe);
  const script = await loadScript(site, machine.macs[1]);
  const base = script.files[0].replace(/boot\/.*/, 'files/');
  return { site, pxe, script: script.text!, file: (name: string) => download(site, base + name) };
}

test.each(['debian-preseed.yaml', 'diskless.yaml', 'flatcar.yaml', 'ubuntu-autoinstall.yaml'])(
  '%s names the built-in script, which sets k3s up to join',
  async (example) => {
    const { site, pxe, file } = await bootExample(example);
    const files = await Promise.all(Object.keys(pxe.spec.files).map(file));
    const [url] = /http:[^'"\s]+\/k3s\/install\.sh/.exec(files.join('\n'))!;
    const root = tempDir('root');
    await local.run(['busybox', 'sh', '-s', root], {
      stdin: await download(site, url),
      env: { http_proxy: undefined },
    });
    expect(parse(readFileSync(join(root, 'etc/rancher/k3s/config.yaml'), 'utf8'))).toEqual({
      server: 'https://192.0.2.2:6443',
      token: expect.any(String),
      'node-name': pxe.spec.machines[0].name,
    });
  },
);

test.each(['debian-preseed.yaml', 'diskless.yaml'])('%s names the NIC that booted', async (example) => {
  expect((await bootExample(example)).script).toContain(' BOOTIF=01-52-54-00-ab-cd-ef ');
});

test('cloud-init finds each file of the Ubuntu example at its first try', async () => {
  const { script, file } = await bootExample('ubuntu-autoinstall.yaml');
  const [, seed] = /ds=nocloud;s=(\S+)/.exec(script)!;
  const read = 'import sys; from cloudinit import util; print(util.read_seeded(sys.argv[1], retries=0)[2])';
  expect(await local.run(['/usr/bin/python3', '-c', read, seed], { env: { no_proxy: '*' } })).toBe("b''\n");
  expect(await file('network-config')).toBe('');
});

test.each([
  { firmware: 'BIOS', efibootmgr: 'exit 2', flags: '', order: [] },
  {
    firmware: 'UEFI',
    efibootmgr: "printf 'BootCurrent: 0003\\nBootOrder: 0007,0003,0001\\n'",
    flags: ' -u',
    order: ['efibootmgr --bootorder 0003,0007,0001'],
  },
])(
  'under $firmware, the Flatcar example frees the disk, and keeps the network first',
  async ({ efibootmgr, flags, order }) => {
    // Flatcar is in no package, so its programs only say how they were called.
    const programs = [
      'curl() { :; }',
      'lvm() { echo lvm "$@"; }',
      'flatcar-install() { echo flatcar-install "$@"; }',
      `efibootmgr() { if [ $# = 0 ]; then ${efibootmgr}; else echo efibootmgr "$@"; fi; }`,
    ];
    const stdin = [...programs, (await renderedFiles('flatcar.yaml'))['write.sh']].join('\n');
    const calls = await local.run(['bash'], { stdin });
    expect(calls.trim().split('\n')).toEqual([
      'lvm vgchange --activate n',
      `flatcar-install -d /dev/sda -f flatcar.bin.bz2 -i node.ign${flags}`,
      ...order,
    ]);
  },
);

const yamlBlocksOf = (doc: string) =>
  [...readFileSync(doc, 'utf8').matchAll(/^```yaml\n([^`]*)```/gm)].map(([, text]) =>
    text.replace(/ssh-ed25519 AAAA…/, SSH_KEY),
  );

test("the README's PXE is an example with an SSH key, and has twelve lines", () => {
  const [text] = yamlBlocksOf('README.md');
  const example = parse(readFileSync(join(EXAMPLES, 'disk-image.yaml'), 'utf8'));
  example.spec.image.sshKeys = [`${SSH_KEY} you@example.com`];
  expect(pxeResource.parse(parse(text))).toEqual(pxeResource.parse(example));
  expect(text.trim().split('\n')).toHaveLength(12);
});

/** Each machine's config.yaml. */
function k3sConfigs(pxe: unknown) {
  const { spec } = pxeResource.parse(pxe);
  const secrets = { 'k3s-server': { token: 'SERVER-TOKEN' } };
  const plan = { name: 'nodes', namespace: 'pxelet', spec, assets: placeholderAssets(spec), secrets };
  return spec.machines.map((machine) => {
    const files = k3sFiles(
      plan,
      machine,
      PLACEHOLDER_FACTS,
      rendererOf({ plan, machine, facts: PLACEHOLDER_FACTS }),
    );
    return files.flatMap((file) =>
      'text' in file && file.path.endsWith('/config.yaml') ? parse(file.text) : [],
    )[0];
  });
}

const server = (n: number, more: object) => ({
  token: 'SERVER-TOKEN',
  'node-name': `server-${n}`,
  ...more,
});

test('the example of listed servers has one start the cluster, and the others and a worker join it', () => {
  const joins = { server: 'https://192.0.2.11:6443' };
  expect(k3sConfigs(parse(yamlBlocksOf('docs/servers.md').at(-1)!))).toEqual([
    server(1, { 'cluster-init': true }),
    ...[2, 3].map((n) => server(n, joins)),
    { ...joins, token: 'JOIN-TOKEN', 'node-name': 'node-1' },
  ]);
});
