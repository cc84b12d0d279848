/** SSH keys and user-data as people paste them, checked against ssh-keygen and cloud-init. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { sshKeyProblem } from '../../../../agent/api/ssh-key.ts';
import { formatProblem } from '../../../../agent/lib/input/problems.ts';
import { previewObjects } from '../../../../agent/site/edits/render.ts';
import { tempDir } from '../../../lab/cleanup.ts';
import { local } from '../../../lab/process.ts';
import { boxOf, imagePxe, startImageSite } from '../../installer/box.ts';
import { machine, secret, SSH_KEY } from '../../lone-agent.ts';
import { preview } from './preview.ts';

const [USER_DATA, K3S_CONFIG] = ['/var/lib/cloud/seed/nocloud/user-data', '/etc/rancher/k3s/config.yaml'];
const K3S = { server: 'https://192.0.2.2:6443', binary: { path: 'live' } };

function files(spec: object, image: object = {}, ...more: object[]) {
  const objects = preview(imagePxe(spec, image), ...more);
  const { stringData } = objects.find(({ metadata }) => metadata.name === 'node-1-files')!;
  return stringData as Record<string, string>;
}

test("render prints the user-data and k3s's config, with no Secret's value", () => {
  const printed = files(
    { secrets: ['s'], k3s: { ...K3S, config: { 'vpn-auth': '{{ secrets.s.key }}' } } },
    { cloudInit: '#cloud-config\nfqdn: {{ machine.name }}\npassword: {{ secrets.s.key }}\n' },
    secret('s', { key: 'hunter2' }),
  );
  expect(printed[USER_DATA]).toBe('#cloud-config\nfqdn: node-1\npassword: SECRET-s-key\n');
  expect(parse(printed[K3S_CONFIG])).toMatchObject({ token: 'JOIN-TOKEN', 'vpn-auth': 'SECRET-s-key' });
  expect(JSON.stringify(printed)).not.toContain('hunter2');
});

describe('an SSH key', () => {
  async function generate(type: string) {
    const file = join(tempDir('key'), 'key');
    await local.run(['ssh-keygen', '-q', '-t', type, '-N', '', '-C', 'me at home', '-f', file]);
    return { file, key: readFileSync(`${file}.pub`, 'utf8').trim() };
  }

  test.each(['ed25519', 'ecdsa', 'rsa'])(
    'of the type %s is refused wherever it is folded or cut',
    async (type) => {
      const { key } = await generate(type);
      const [start, end] = [key.indexOf(' ') + 1, key.indexOf(' me at home')];
      for (const whole of [key, `${key}\r\n`, key.slice(0, end), `from="192.0.2.0/24",no-pty ${key}`])
        expect(sshKeyProblem(whole)).toBeUndefined();
      for (let at = start + 4; at < end; at++)
        for (const broken of [' ', '\n']
          .map((gap) => key.slice(0, at) + gap + key.slice(at))
          .concat(key.slice(0, at)))
          expect(sshKeyProblem(broken), broken).toContain('cut short or folded');
    },
  );

  test('in another form is refused with the way to get the right one, and is not quoted', async () => {
    const { file, key } = await generate('ed25519');
    const refusal = (pasted: string) => {
      const { findings } = previewObjects([imagePxe({}, { sshKeys: [pasted] })]);
      expect(findings[0].message).not.toContain(pasted.slice(40, 60));
      return formatProblem(findings[0]);
    };
    expect(refusal(readFileSync(file, 'utf8'))).toMatch(/^spec.image.sshKeys\[0\]: is a private key/);
    expect(refusal(await local.run(['ssh-keygen', '-e', '-f', file]))).toContain('ssh-keygen -i');
    expect(refusal(`${key} ${key}`)).toContain('several keys');
    expect(refusal(key.replace('ssh-ed25519', 'ssh-rsa'))).toContain('.pub file');
  });
});

describe('user-data', () => {
  const TYPE_OF = `import sys; from cloudinit import handlers
print(handlers.type_from_starts_with(sys.stdin.buffer.read()))`;

  test('with a byte order mark, a blank first line and CRLF is a cloud-config to cloud-init', async () => {
    const cloudInit = '\uFEFF\r\n#cloud-config\r\npackages: [htop]\r\n';
    const typeOf = (stdin: string) => local.run(['/usr/bin/python3', '-c', TYPE_OF], { stdin });
    const written = files({}, { cloudInit })[USER_DATA];
    expect(written).toBe('#cloud-config\npackages: [htop]\n');
    expect([await typeOf(cloudInit), await typeOf(written)]).toEqual(['None\n', 'text/cloud-config\n']);
  });

  test.each([
    '',
    '#cloud-config',
    '#!/bin/sh\necho a: [\n',
    '## template: jinja\n#cloud-config\n{% raw %}fqdn: {{ v1.local_hostname }}: x{% endraw %}\n',
    'Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n--b--\n',
    `#cloud-config\n---\nusers: [default, {name: ops, ssh_authorized_keys: [${SSH_KEY}]}]\n...\n`,
    `#cloud-config\nusers: [{name: ops, ssh-authorized-keys: ${SSH_KEY}}]\n`,
    '#cloud-config\nwrite_files:\n- path: /a\n  encoding: gzip\n  content: !!binary |\n    H4sIAIDb/w==\n',
  ])('%j is written as it is', (cloudInit) => {
    expect(files({}, { cloudInit })[USER_DATA]).toBe(cloudInit.replace(/\{% \w+ %\}/g, ''));
  });

  test.each([
    ['packages: [htop]\n', 'its first line must be "#cloud-config"'],
    ['# cloud-config\npackages: [htop]\n', 'its first line must be "#cloud-config"'],
    ['---\n#cloud-config\npackages: [htop]\n', 'its first line must be "#cloud-config"'],
    ['fqdn: {{ machine.hardware.serial }}\n', 'its first line must be "#cloud-config"'],
    [btoa('#cloud-config\npackages: [htop]\n'), 'is in base64'],
    [btoa('Content-Type: multipart/mixed; boundary="b"\nMIME-Version: 1.0\n\n--b--\n'), 'is in base64'],
    [
      '--b\nContent-Type: text/cloud-config\nMIME-Version: 1.0\n\nfqdn: a\n--b--\n',
      'a MIME archive starts with',
    ],
    [
      'Content-Type: multipart/mixed; boundary="=b="\nMIME-Version: 1.0\n\n=b=\nContent-Type: text/cloud-config\n\nfqdn: a\n',
      'a line of "--" and the boundary',
    ],
    ['#cloud-config packages: [htop]\n', 'with "|" and not ">"'],
    [{ packages: ['htop'] }, 'write "cloudInit: |"'],
    ['#cloud-config\npackages:\n\t- htop\n', 'is not valid YAML at line 3'],
    ['#cloud-config\nruncmd: [a]\n---\npackages: [b]\n', 'only one YAML document'],
    ['#cloud-config\n- htop\n', 'expected keys'],
    ['#cloud-config\nautoinstall: {version: 1}\n', "only Ubuntu's installer"],
    [`#cloud-config\nssh_authorized_keys:\n- ${SSH_KEY.replace('AAAAI', 'AAAAI\n  ')}\n`, 'folded'],
    [`#cloud-config\nssh_authorized_keys: ${SSH_KEY}\n`, 'write it as a list'],
    [`#cloud-config\nssh-authorized-keys: [${SSH_KEY}]\n`, 'write "ssh_authorized_keys"'],
    [
      `#cloud-config\nusers:\n- name: ops\n  ssh-authorized-keys: ${SSH_KEY}\n    ${SSH_KEY}\n`,
      'several keys',
    ],
  ])('%j is refused', (cloudInit, remedy) => expect(() => files({}, { cloudInit })).toThrow(remedy));

  test('from a Secret is judged once the Secret is known, and is not quoted', async () => {
    const [spec, image] = [{ secrets: ['s'] }, { cloudInit: '{{ secrets.s.data }}' }];
    expect(files(spec, image)[USER_DATA]).toBe('SECRET-s-data');
    const site = await startImageSite();
    const refusal = await site
      .apply(secret('s', { data: '#cloud-config\na: *hunter2\n' }), imagePxe(spec, image))
      .catch(String);
    expect(refusal).toContain('is not valid YAML at line 2');
    expect(refusal).not.toContain('hunter2');
  });
});

test("k3s's config is judged as it renders for each machine", () => {
  const k3s = {
    ...K3S,
    config: { 'node-label': ['rack={{ vars.rack }}', 'box={{ machine.hardware.serial }}-a'] },
  };
  const machines = [machine(1), machine(2, { vars: { rack: 'Row 2' } })];
  expect(() => files({ k3s, vars: { rack: 'a1' }, machines })).toThrow(
    /^spec.k3s.config.node-label\[0\]: expected a label .* \(for machine node-2\)$/,
  );
});

test('a key that a later k3s may have is taken, with a warning', async () => {
  const site = await startImageSite();
  const documents = [imagePxe({ k3s: { ...K3S, config: { 'flag-of-a-later-release': true, debug: true } } })];
  const { findings, warnings } = await site.ask().apply({ documents });
  expect([findings, warnings!.map(formatProblem)]).toEqual([
    [],
    [
      expect.stringMatching(
        /^spec.k3s.config.flag-of-a-later-release: is not a k3s option that pxelet knows/,
      ),
    ],
  ]);
});

test.each([
  ['with-node-id', '"debug":true', '"with-node-id":true', K3S_CONFIG, 'with-node-id: true'],
  ['sshKeys', 'AAAAI', 'AAAAI ', '/root/.ssh/authorized_keys', 'AAAAI '],
  ['cloudInit', '#cloud-config', '# cloud-config', USER_DATA, '# cloud-config'],
])('a stored plan whose %s is now refused is still served', async (field, good, bad, path, written) => {
  const site = await startImageSite();
  const image = { sshKeys: [SSH_KEY], cloudInit: '#cloud-config\n' };
  const pxe = imagePxe({ k3s: { ...K3S, config: { debug: true } } }, image);
  await site.apply(pxe);
  await site.untilReady();
  site.db().prepare('UPDATE plans SET body = replace(body, ?, ?)').run(good, bad);
  await site.receive(JSON.parse(JSON.stringify(pxe).replace(good, bad)));
  await site.restart();
  expect(site.ready()).toMatchObject({ status: 'False', message: expect.stringContaining(field) });
  expect((await boxOf(site).install())[path]).toContain(written);
});
