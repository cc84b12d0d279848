import { chmodSync, chownSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { type Agent, createAgent, PXELET, startAgent } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { createNamespace, type Namespace } from '../lab/network.ts';
import { local } from '../lab/process.ts';
import { debianKernel } from '../lab/tools.ts';

const WORKERS = `apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata: {name: workers}
spec:
  boot:
    kernel: {path: kernel}
  vars: {disk: sda}
  files:
    answers: |
      first line
      {{ vars.disk }}
  machines:
    - name: node-1
      macs: [52-54-00-AB-CD-01]
`;

const dir = tempDir('cli');
let agent: Agent;
let host: Namespace;

function write(name: string, text: string | Buffer) {
  writeFileSync(join(dir, name), text);
  return join(dir, name);
}

/** An editor that runs one sed script for each time that it is opened. */
function edit(...scripts: string[]) {
  const steps = scripts.map((script, index) => `${index}) sed -i '${script}' "$1";;`).join(' ');
  const count = write('count', '0');
  const editor = write(
    'editor',
    `#!/bin/sh\nn=$(cat ${count}); echo $((n + 1)) >${count}; cp "$1" ${dir}/seen-$n\ncase $n in ${steps} esac\n`,
  );
  chmodSync(editor, 0o755);
  const argv = [...PXELET, 'edit', 'pxe/workers'];
  return local.attempt(argv, {
    env: { EDITOR: editor, VISUAL: '', PXELET_CONFIG: agent.configFile, TMPDIR: dir },
  });
}

const spec = async () => (await agent.get('pxes'))[0].spec;

beforeAll(async () => {
  host = await createNamespace('cli');
  agent = await startAgent({ config: { networks: [{ interface: 'lo', dhcp: 'none' }] }, host });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
});

test('diff and apply say which disks will be wiped, and a MAC is stored in one spelling', async () => {
  const file = write('workers.yaml', WORKERS);
  const wipe = 'node-1 will be wiped at its next network boot, and installed';
  expect(await agent.tryCli(['diff', '-f', file])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(wipe),
  });
  expect(await agent.get('pxes')).toEqual([]);
  expect(await agent.cli(['apply', '-f', file])).toMatch(new RegExp(`^pxe/workers created\n  ${wipe}`));
  expect(await agent.cli(['apply', '-f', file])).toBe('pxe/workers unchanged\n');
  expect(await agent.cli(['diff', '-f', file])).toBe('');
  expect(await agent.cli(['get', 'machines'])).toMatch(/node-1 +workers +52:54:00:ab:cd:01 +- +Pending/);
  expect(await agent.cli(['apply', '-f', '-'], await agent.cli(['get', 'pxes', '-o', 'yaml']))).toContain(
    'unchanged',
  );
});

test.each([
  [
    'vars.disk }}',
    'vars.dsk }}',
    'bad.yaml:11: spec.files.answers: undefined variable: vars.dsk (for machine node-1)',
  ],
  ['CD-01', 'CD', 'bad.yaml:14: spec.machines[0].macs[0]: "52-54-00-AB-CD" is not a MAC address'],
  ['  vars:', '  var:', 'bad.yaml:7: spec.var: unknown field: did you mean "vars"?'],
  ['path: kernel', 'path: gone', 'bad.yaml:6: spec.boot.kernel: '],
  [
    'path: kernel',
    'url: "https://images.example/k"',
    'bad.yaml:6: spec.boot.kernel: give either a path, or a url with its sha256',
  ],
  [
    'name: workers',
    'name: workers, namespace: other',
    'bad.yaml:3: metadata.namespace: this agent serves the namespace pxelet',
  ],
  ['kind: PXE', 'kind: Pod', 'bad.yaml:2: kind: expected a PXE'],
])('with %s as %s, apply names the place and stores nothing', async (from, to, message) => {
  const good = WORKERS.replace('workers', 'others').replace(/ {2}machines:[^]*/, '');
  const result = await agent.tryCli([
    'apply',
    '-f',
    write('good.yaml', good),
    '-f',
    write('bad.yaml', WORKERS.replace(from, to)),
  ]);
  expect(result).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining(message) });
  expect((await agent.get('pxes')).map(({ metadata }) => metadata)).toMatchObject([
    { name: 'workers', generation: 1 },
  ]);
});

test('edit reopens on an error, and keeps an edit that it could not take', async () => {
  expect(await edit('s/vars.disk/vars.zone/', 's/disk: sda/zone: big/')).toMatchObject({
    code: 0,
    stdout: 'pxe/workers configured\n',
  });
  expect(readFileSync(join(dir, 'seen-1'), 'utf8')).toMatch(
    /# workers.yaml:\d+: spec.files.answers: undefined variable: vars.zone/,
  );
  expect((await spec()).vars).toEqual({ zone: 'big' });

  const { code, stderr } = await edit('s/zone: big/other: 1/');
  expect(code).toBe(1);
  expect(readFileSync(/kept in (.*)/.exec(stderr)![1], 'utf8')).toContain('other: 1');
  expect((await edit()).stdout).toContain('cancelled');
});

test('history lists each change, and rollback undoes an edit or a deletion', async () => {
  expect(await agent.cli(['history', 'workers'])).toMatch(
    /\n2 .* site +spec.vars.disk, spec.vars.zone, spec.files.answers\n/,
  );
  await agent.cli(['rollback', 'workers']);
  expect(await agent.cli(['delete', 'pxe', 'workers'])).toBe('pxe/workers deleted\n');
  expect(await agent.get('machines')).toEqual([]);
  expect(await agent.cli(['rollback', 'pxe', 'workers'])).toContain('created');
  expect((await spec()).vars).toEqual({ disk: 'sda' });
});

test('edit takes what was typed below its error comment', async () => {
  expect((await edit('s/vars.disk/k3s.server/', '$a\\  k3s: {server: "https://192.0.2.1:6443"}')).code).toBe(
    0,
  );
  expect((await spec()).k3s).toEqual({ server: 'https://192.0.2.1:6443' });
  await agent.cli(['rollback', 'workers']);
});

test('diff tells a usage error from a difference, and a closed pipe hides neither', async () => {
  expect((await agent.tryCli(['diff', '--nonsense'])).code).toBe(2);
  const file = write('other.yaml', WORKERS.replace('sda', 'sdb'));
  const piped = ['bash', '-c', '"$@" | true; exit ${PIPESTATUS[0]}', 'bash', ...PXELET, 'diff', '-f', file];
  expect(await local.attempt(piped, { env: { PXELET_CONFIG: agent.configFile } })).toMatchObject({
    code: 1,
    stderr: '',
  });
});

test("root does not run on another user's state", async () => {
  const stateDir = tempDir('theirs');
  chownSync(stateDir, 4242, 4242);
  const { stderr } = await (await createAgent({ config: { stateDir } })).tryCli(['run']);
  expect(stderr).toContain('belongs to another user');
  expect(readdirSync(stateDir)).toEqual([]);
});

test('import takes a whole list or nothing, and adopt, replace and reinstall edit one machine', async () => {
  const list = 'Delivery 7;;\r\nHostname;MAC Address;Rack\r\nnode-2;5254.00ab.cd02;Büro\r\n';
  const refused = await agent.tryCli([
    'import',
    write('bad.csv', `${list}node-3;5,254E+11;R2\r\n`),
    '--pxe',
    'workers',
  ]);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('bad.csv:4') });
  expect((await spec()).machines).toHaveLength(1);

  const fromExcel = [write('list.csv', Buffer.from(list, 'latin1')), '--encoding', 'windows-1252'];
  expect(await agent.cli(['import', ...fromExcel, '--pxe', 'workers', '--installed'])).not.toContain('wiped');
  expect((await agent.tryCli(['adopt', '525400abcd02'])).stderr).toContain(
    'already belongs to machine node-2',
  );
  await agent.cli(['adopt', '525400abcd03', '--name', 'node-3', '--address', '192.0.2.13']);
  expect(await agent.cli(['reinstall', 'node-2'])).toContain(
    'node-2 will be wiped at its next network boot, and reinstalled',
  );
  expect(await agent.cli(['reinstall', 'node-2', '--cancel'])).toContain('keeps its disk');
  expect(await agent.cli(['replace', 'node-2', '--mac', '52:54:00:ab:cd:04'])).toContain('wiped');
  expect((await spec()).machines.slice(1)).toEqual([
    { name: 'node-2', macs: ['52:54:00:ab:cd:04'], vars: { rack: 'Büro' }, installed: true, reinstall: 1 },
    { name: 'node-3', macs: ['52:54:00:ab:cd:03'], address: '192.0.2.13' },
  ]);
});

test('events follows a boot, describe tells it, and status counts a malformed packet', async () => {
  const events = agent.startCli(['events', '--follow']);
  await host.run(['curl', '-fsS', `http://127.0.0.1:${agent.httpPort}/525400abcd01/boot.ipxe`]);
  await eventually(() => expect(events.output()).toMatch(/node-1 +script +fetched boot.ipxe/));
  expect(await agent.cli(['describe', 'machine', '52-54-00-ab-cd-01'])).toMatch(
    /State: +Pending[^]*Timeline:\n.*script/,
  );
  await host.run(['bash', '-c', 'printf x >/dev/udp/127.0.0.1/69']);
  await eventually(async () => expect(await agent.cli(['status'])).toMatch(/tftp +1 malformed/));
});

test('assets import stands in for a download', async () => {
  const [sha256] = (await agent.cli(['assets', 'import', debianKernel()])).split(' ');
  const kernel = `{url: "http://127.0.0.1:9/linux", sha256: "${sha256}"}`;
  expect(
    await agent.tryCli(['apply', '--wait', '-f', '-'], WORKERS.replace('{path: kernel}', kernel)),
  ).toMatchObject({ code: 0, stderr: '' });
  expect(await agent.cli(['get', 'pxe', 'workers'])).toMatch(/workers +True/);
});

test('render needs no agent, and other commands say that none runs', async () => {
  const stopped = await createAgent();
  const [machine, secret] = (await stopped.cli(['render', '-f', '-'], WORKERS))
    .split('---\n')
    .map((text) => parse(text));
  expect([machine.kind, secret.stringData.answers]).toEqual(['PXEMachine', 'first line\nsda\n']);
  expect(await stopped.tryCli(['status'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no agent listens'),
  });
});

test.each([
  [
    'networks:\n  - interface: eth1\n    range: 192.0.2.9-192.0.2.20\n',
    'config.yaml:3: networks[0].range: a range needs "dhcp: server"',
  ],
  ['http:\n  port: eighty\n', 'config.yaml:2: http.port: expected a number'],
  ['statedir: /tmp\n', 'config.yaml:1: statedir: unknown field: did you mean "stateDir"?'],
])('the config %j is refused', async (text, message) => {
  const result = await local.attempt([...PXELET, 'run', '--config', write('config.yaml', text)]);
  expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
});

test("delete refuses another site's file, and events an unknown machine", async () => {
  const foreign = write('foreign.yaml', WORKERS.replace('name: workers', 'name: workers, namespace: other'));
  expect((await agent.tryCli(['delete', '-f', foreign])).stderr).toContain(
    'foreign.yaml:3: metadata.namespace',
  );
  expect(await agent.get('pxes')).toHaveLength(1);
  expect((await agent.tryCli(['events', 'node-9'])).stderr).toContain('no machine node-9');
});

test('an agent whose log cannot be written runs on', async () => {
  const mute = await createAgent();
  local.start(['sh', '-c', 'exec "$@" >/dev/full', 'sh', ...PXELET, 'run', '--config', mute.configFile]);
  await eventually(async () => expect(await mute.cli(['status'])).toContain('The agent is running'));
});
