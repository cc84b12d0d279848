/** Every name in a `names.yaml` is one that people's scripts, manifests and dashboards may use. None may go. */
import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { type Agent, PXELET } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, type Lan } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { local } from '../../lab/process.ts';
import { plugInStandIn, type StandIn } from '../../lab/stand-in.ts';
import { createSiteAgent, putStore, SEEN } from './released-site.ts';
import { pathOf } from './releases.ts';

const readYaml = (path: string) => parse(readFileSync(pathOf(path), 'utf8'));

/** Each release lists the names that it added. */
function united(older, newer) {
  if (!older || !newer) return older ?? newer;
  if (Array.isArray(older)) return [...older, ...newer];
  const keys = Object.keys({ ...older, ...newer });
  return Object.fromEntries(keys.map((key) => [key, united(older[key], newer[key])]));
}

const RELEASED = ['names.yaml', 'format-12/names.yaml'].map(readYaml).reduce(united);

function expectKept(released: string[], present: string[]): void {
  const gone = released.filter((name) => !present.includes(name));
  expect(gone, `released names are gone: ${gone.join(', ')}`).toEqual([]);
}

const HUB_ADMIN = '127.0.0.1:8002';
const MAC = { amd64: '52:54:00:00:07:01', arm64: '52:54:00:00:07:02' };

/** Prints the name of each variable that has a value. */
const rollCall = (names: string[]) => names.map((name) => `{% if ${name} %}${name} {% endif %}`).join('');

/** Has every kind of file, and every source of variables. */
function fullPxe(arch: keyof typeof MAC, address: string) {
  const loader = { path: 'loader' };
  const data = { variables: rollCall(RELEASED.variables.manifests) };
  return pxeNamed(arch, {
    policy: 'Always',
    boot: {
      arch,
      kernel: { path: 'kernel' },
      initrds: [{ path: 'initrd' }],
      ipxe: { uefi: loader, ...(arch === 'amd64' && { bios: loader }) },
      grub: { shim: loader, image: loader },
    },
    assets: { file: { path: 'kernel' }, folder: { path: 'mirror/' } },
    files: { variables: rollCall(RELEASED.variables.files) },
    manifests: [JSON.stringify({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: arch }, data })],
    vars: { key: 'value' },
    secrets: ['login'],
    k3s: { server: 'https://192.0.2.2:6443', binary: { path: 'kernel' } },
    machines: [{ name: arch, macs: [MAC[arch]], address }],
  });
}

/** Sends the first byte of a download, and never the rest. */
const SLOW_SERVER = `require('http')
  .createServer((_, response) => response.writeHead(200, { 'content-length': 100 }).write('x'))
  .listen(8000, '127.0.0.1', () => console.log('listening'))`;
const downloading = (name: string, port: number, digit: string) =>
  pxeNamed(name, { boot: { kernel: { url: `http://127.0.0.1:${port}/${name}`, sha256: digit.repeat(64) } } });

let lan: Lan;
let hub: ApiServer;
let agent: Agent;
let box: StandIn;
/** What the capitals in a route stand for. */
let places: Record<string, string>;

// The old site has a conflict, leases and records. With its cluster down and a hub up, optional keys show too.
beforeAll(async () => {
  lan = await createLan();
  [hub, agent, box] = await Promise.all([
    startApiServer({ host: lan.site }),
    createSiteAgent(lan),
    plugInStandIn(lan, MAC.amd64),
  ]);
  await lan.site.run([...PXELET, 'hub', 'enroll', 'site', '--kubeconfig', hub.kubeconfig]);
  lan.site.start([...PXELET, 'hub', 'run', '--listen', HUB_ADMIN, '--kubeconfig', hub.kubeconfig]);
  await lan.site.start([process.execPath, '-e', SLOW_SERVER]).waitFor('listening');
  putStore(agent);
  agent.configure({ hub: { kubeconfig: hub.kubeconfig, site: 'site' } });
  await agent.start();
  await agent.apply(
    fullPxe('amd64', '192.0.2.21'),
    fullPxe('arm64', '192.0.2.22'),
    downloading('refused', 8001, 'a'),
    downloading('slow', 8000, 'b'),
  );
  const [, token, image] = /m\/amd64\/(\w+)\/boot\/(\w+)/.exec((await box.loadScript()).files[0]) ?? [];
  const [mac, arm] = [MAC.amd64, MAC.arm64].map((each) => each.replaceAll(':', ''));
  places = { MAC: mac, ARM64_MAC: arm, NAME: 'amd64', TOKEN: token, IMAGE: image };
});

/** The commands under this one, with their flags and the choices of flags and arguments. */
async function commandsOf(words: string[] = []): Promise<string[]> {
  const help = await local.run([...PXELET, ...words, '--help']);
  const command = ['pxelet', ...words].join(' ');
  const names = [command];
  for (const section of help.replace(/\n {3,}/g, ' ').split('\n\n')) {
    const [heading, ...rows] = section.trimEnd().split('\n');
    if (!heading.endsWith(':') || heading === 'Examples:') continue;
    for (const row of rows) {
      const [term] = row.trim().split(/ {2,}/);
      const [word] = term.split(' ');
      const flags = term.match(/(?<=^| )--?[\w-]+/g) ?? [];
      const choices = /choices: ((?:"[^"]+"(?:, )?)+)/.exec(row)?.[1].match(/[\w-]+/g) ?? [];
      const own = [...flags, ...choices.map((choice) => `${flags.at(-1) ?? `<${word}>`}=${choice}`)];
      names.push(...own.map((name) => `${command} ${name}`));
      if (flags.length || heading === 'Arguments:' || word === 'help') continue;
      names.push(...(await commandsOf([...words, word])));
    }
  }
  return names;
}

test('commands and flags', async () => expectKept(RELEASED.commands, await commandsOf()));

/** The fields of a JSON Schema, and `field=value` for each value of an enum. */
function fieldsOf(schema, path = ''): string[] {
  const { properties = {}, items, additionalProperties: values, enum: choices = [], anyOf = [] } = schema;
  return [
    ...choices.map((choice) => `${path}=${choice}`),
    ...anyOf.flatMap((each) => fieldsOf(each, path)),
    ...(items ? fieldsOf(items, `${path}[]`) : []),
    ...(values ? fieldsOf(values, `${path}.*`) : []),
    ...Object.entries(properties).flatMap(([key, child]) => {
      const field = path ? `${path}.${key}` : key;
      return [field, ...fieldsOf(child, field)];
    }),
  ];
}

test('config keys', () =>
  expectKept(RELEASED.config, fieldsOf(readYaml('../../../manifests/schemas/config.schema.json'))));

test.each(Object.keys(RELEASED.fields))('fields of %s', (kind) => {
  const { spec } = readYaml(`../../../manifests/crds/${kind.toLowerCase()}s.pxelet.dev.yaml`);
  const version = spec.versions.find(({ name, served }) => name === 'v1alpha1' && served);
  expect([spec.group, spec.names.kind]).toEqual(['pxelet.dev', kind]);
  expectKept(RELEASED.fields[kind], fieldsOf(version.schema.openAPIV3Schema));
});

function keysOf(value: unknown, path = ''): string[] {
  if (Array.isArray(value)) return value.flatMap((item) => keysOf(item, `${path}[]`));
  return Object.entries(value && typeof value === 'object' ? value : {}).flatMap(([key, child]) => {
    const field = path ? `${path}.${key}` : key;
    return [field, ...keysOf(child, field)];
  });
}

async function printedBy(command: string): Promise<unknown[]> {
  const args = command.split(' ').map((word) => (word === 'MAC' ? SEEN.macs.installed : word));
  if (args[0] === 'hub') args.push('--kubeconfig', hub.kubeconfig);
  // `doctor` exits with 1 here, because the cluster is down.
  const { stdout, stderr } = await agent.tryCli([...args, '-o', 'json']);
  expect(stdout, stderr).not.toBe('');
  return (args[0] === 'events' ? stdout.trim().split('\n') : [stdout]).map((text) => JSON.parse(text));
}

test.each(Object.keys(RELEASED.json))('JSON keys of %s', (command) =>
  eventually(async () => {
    const keys = (await printedBy(command)).flatMap((value) => keysOf(value));
    expectKept(RELEASED.json[command], keys);
  }, 15_000),
);

const fill = (path: string) => path.replace(/\b[A-Z][A-Z0-9_]+\b/g, (word) => places[word] ?? word);

const ASK: Record<string, (path: string) => Promise<unknown>> = {
  admin: (path) => agent.admin(path),
  GET: (path) => box.download(`http://${AGENT_ADDRESS}:8069${path}`),
  HEAD: (path) => box.host.run(['curl', '-fsSI', '--noproxy', '*', `http://${AGENT_ADDRESS}:8069${path}`]),
  POST: (path) => box.report(`http://${AGENT_ADDRESS}:8069${path}`),
  TFTP: (path) => box.download(path),
};

test('routes', async () => {
  const answered: string[] = [];
  for (const route of RELEASED.routes) {
    const [way, path] = route.split(' ');
    await ASK[way](fill(path)).then(
      () => answered.push(route),
      () => {},
    );
  }
  expectKept(RELEASED.routes, answered);
});

/** Each metric, and `metric{label}` for each of its labels. */
const metricsOf = (text: string) =>
  [...text.matchAll(/^(\w+)(?:\{(.*)\})? /gm)].flatMap(([, name, labels = '']) => [
    name,
    ...[...labels.matchAll(/(\w+)="/g)].map(([, label]) => `${name}{${label}}`),
  ]);

test('metrics', () =>
  eventually(async () => expectKept(RELEASED.metrics, metricsOf(await agent.admin('/metrics')))));

test('metrics of the hub', () =>
  eventually(async () => {
    const text = await lan.site.run(['curl', '-fsS', '--noproxy', '*', `http://${HUB_ADMIN}/metrics`]);
    expectKept(RELEASED.hubMetrics, metricsOf(text));
  }));

test('template variables of files', async () => {
  const text = await ASK.GET(fill('/m/NAME/TOKEN/files/variables'));
  expectKept(RELEASED.variables.files, String(text).split(' '));
});

test('template variables of manifests', async () => {
  const text = await agent.cli(['render', '-f', '-'], JSON.stringify(fullPxe('amd64', '192.0.2.21')));
  const objects = parseAllDocuments(text).map((document) => document.toJS());
  const { data } = objects.find(({ kind }) => kind === 'ConfigMap');
  expectKept(RELEASED.variables.manifests, data.variables.split(' '));
});
