/** Two real kubelets in QEMU are upgraded, one is replaced, and one restarted. Each test goes on from the last. */
import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { PassThrough } from 'node:stream';
import { beforeAll, beforeEach, expect, onTestFailed, test } from 'vitest';
import { type Agent, createAgent } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { loginSecret, startIpmi } from '../../lab/bmc.ts';
import { blankDisk, inRootOf } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { diskImage } from '../../lab/images.ts';
import { installerDir } from '../../lab/installer.ts';
import { AGENT_ADDRESS, createLan, type Lan, SERVER_NETWORK } from '../../lab/lan.ts';
import { NODE_DISK_BYTES, NODE_MEMORY_MIB, putK3s, sleepingPod } from '../../lab/nodes.ts';
import { pxeNamed } from '../../lab/objects.ts';
import type { Process } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS, type Firmware, plugIn } from '../../lab/qemu.ts';

const PATIENCE_MS = 4 * BOOT_TIMEOUT_MS;
const NAMES = ['with-bmc', 'no-bmc'];
const MACS = ['52:54:00:00:13:01', '52:54:00:00:13:02', '52:54:00:00:13:03'];

let lan: Lan, agent: Agent, server: ApiServer, spec: object;
let boxes: Awaited<ReturnType<typeof createBox>>[];
let bmc: Awaited<ReturnType<typeof startIpmi>>;

/** What the API server and the guests' consoles have shown, in order. Nothing in it comes from the agent. */
const seen: string[] = [];

function see(line: string): void {
  seen.push(line);
  console.log(new Date().toISOString(), line);
}

function onLines(process: Process, listener: (line: string) => void): void {
  const input = new PassThrough();
  process.onOutput((text) => input.write(text));
  createInterface({ input }).on('line', listener);
}

/** Notes each change of what `stateOf` says of an object. */
function watch(resource: string, stateOf: (object) => string): void {
  const states = new Map<string, string>();
  const args = ['get', resource, '--watch', '--output-watch-events', '-o', 'json'];
  onLines(server.startKubectl(args), (line) => {
    if (!line.startsWith('{')) return;
    const { type, object } = JSON.parse(line);
    const [{ name }, state] = [object.metadata, type === 'DELETED' ? 'deleted' : stateOf(object)];
    if (states.get(name) !== state) see(`${name} ${state}`);
    states.set(name, state);
  });
}

async function createBox(name: string, mac: string, firmware: Firmware) {
  const machine = await plugIn(lan, {
    firmware,
    mac,
    disks: [{ file: blankDisk(NODE_DISK_BYTES) }],
    memoryMiB: NODE_MEMORY_MIB,
    system: { manufacturer: 'LENOVO', product: 'M75q' },
  });
  let qemu: Process | undefined;
  const isOn = () => qemu?.running() ?? false;
  return {
    console: () => qemu?.output() ?? '',
    isOn,
    turn(on: boolean) {
      if (on === isOn()) return;
      see(`${name} switched ${on ? 'on' : 'off'}`);
      if (!on) return qemu?.signal('SIGKILL');
      qemu = machine.powerOn({ restarts: true });
      onLines(qemu, (line) => {
        if (line.includes("pxelet: pxelet's agent asks for a restart")) see(`${name} restarted by its unit`);
        if (line.includes('pxelet: it is installed')) see(`${name} installed`);
      });
    },
  };
}

const pxeWith = (image: string, more = {}) =>
  pxeNamed('nodes', { ...spec, image: { source: { path: `${image}.img` } }, ...more });

/** Each image has its name in os-release, where the kubelet reads it. */
async function applyImage(name: string): Promise<void> {
  const [image, release] = [join(agent.assetDir, `${name}.img`), join(agent.assetDir, 'os-release')];
  copyFileSync(await diskImage('node'), image);
  writeFileSync(release, `PRETTY_NAME="${name}"\n`);
  await inRootOf(image, 'cd /etc', 'rm os-release', `write ${release} os-release`);
  await agent.apply(loginSecret(), pxeWith(name));
  await agent.serving();
}

const sight = (line: string) => eventually(() => expect(seen).toContain(line), PATIENCE_MS);

async function allHealthy(): Promise<void> {
  await eventually(async () => {
    const machines = await agent.get('machines');
    expect(machines.map(({ status }) => [status.phase, status.armed, status.restart])).toEqual(
      Array(2).fill(['Ready', false, undefined]),
    );
  }, BOOT_TIMEOUT_MS);
  await server.kubectl('wait -n pxelet pxemachine --all --for=condition=Healthy --timeout=120s'.split(' '));
}

beforeAll(async () => {
  lan = await createLan();
  const config = { networks: [{ ...SERVER_NETWORK, unknown: 'inspect' }], installerDir: installerDir() };
  agent = await createAgent({ host: lan.site, config });
  server = await startApiServer({ host: lan.site, address: AGENT_ADDRESS, port: 6443, nodes: true });
  await agent.cli(['setup', '--no-start', '--kubeconfig', server.kubeconfig]);
  await agent.start();
  onLines(agent.startCli(['events', '--follow']), console.log);
  watch('pods', ({ status }) => status.phase);
  watch('nodes', ({ spec, status }) => {
    const ready = status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True');
    return spec.unschedulable ? 'cordoned' : ready ? `Ready on ${status.nodeInfo.osImage}` : 'not Ready';
  });

  boxes = [await createBox(NAMES[0], MACS[0], 'bios'), await createBox(NAMES[1], MACS[1], 'bios')];
  bmc = await startIpmi(boxes[0], lan.site);
  spec = {
    k3s: { server: server.url, ...(await putK3s(agent.assetDir)) },
    install: { restart: true, drain: { force: true } },
    // It also shortens the time for which a machine must be dead before it is replaced.
    repair: { after: '1m' },
    autoAdopt: { match: { vendor: 'LENOVO' }, max: 2, replace: true },
    machines: [
      { name: NAMES[0], macs: [MACS[0]], power: { ...bmc.power, address: `${bmc.power.address}&boot=bios` } },
      { name: NAMES[1], macs: [MACS[1]] },
    ],
  };
}, PATIENCE_MS);

beforeEach(() => {
  seen.length = 0;
  onTestFailed(() => console.error(boxes.map((box) => box.console().slice(-4000)).join('\n\n')));
});

test('two blank boxes become Nodes, and each runs a pod', async () => {
  await applyImage('old');
  boxes[1].turn(true);
  for (const name of NAMES) {
    await sight(`${name} Ready on old`);
    await server.kubectl(['create', '-f', '-'], JSON.stringify(sleepingPod(`${name}-pod`, name)));
  }
  for (const name of NAMES) await sight(`${name}-pod Running`);
  await allHealthy();
});

test('a new image and "pxelet upgrade" reinstall one after the other', async () => {
  bmc.boot = 'default';
  await applyImage('new');
  const diff = await agent.tryCli(['diff', '-f', '-'], JSON.stringify(pxeWith('new', { upgrade: 1 })));
  for (const text of [diff.stdout, await agent.cli(['upgrade', 'nodes'])])
    for (const name of NAMES) expect(text).toMatch(new RegExp(`${name} .*wiped.*nvme0n1`));
  for (const name of NAMES) await sight(`${name} Ready on new`);
  await allHealthy();

  const turnOf = (name: string, ...restart: string[]) => [
    `${name} cordoned`,
    `${name}-pod deleted`,
    ...[...restart, 'deleted', 'installed', 'Ready on new'].map((step) => `${name} ${step}`),
  ];
  const turns = [turnOf(NAMES[0], 'switched off', 'switched on'), turnOf(NAMES[1], 'restarted by its unit')];
  if (seen[0] !== turns[0][0]) turns.reverse();
  // A new Node is not Ready at first, and an evicted pod ends as Failed.
  const steps = seen.filter(
    (line, n) =>
      !line.endsWith('Failed') && !(line.endsWith('not Ready') && seen[n - 1].endsWith('installed')),
  );
  expect(steps).toEqual(turns.flat());
  expect(bmc.boot).toBe('pxe');
});

test('a blank box with new MACs takes the place of a dead one', async () => {
  const name = NAMES[1];
  boxes.push(await createBox('spare', MACS[2], 'bios'));
  boxes[1].turn(false);
  boxes[2].turn(true);
  await sight(`${name} Ready on new`);
  await allHealthy();

  expect(seen.filter((line) => !line.endsWith(`${name} not Ready`))).toEqual([
    `${name} switched off`,
    'spare switched on',
    `${name} deleted`,
    'spare installed',
    `${name} Ready on new`,
  ]);
  const { machines } = (await server.get('-n', 'pxelet', 'pxe/nodes')).spec;
  expect(machines.find((machine) => machine.name === name).macs).toEqual([MACS[2]]);
});

test('a machine whose Node is deleted is not repaired while it runs, and joins again after a restart', async () => {
  const name = NAMES[1];
  await server.kubectl(['delete', 'node', name]);
  await server.kubectl(['wait', '-n', 'pxelet', `pxemachine/${name}`, '--for=condition=Healthy=false']);
  await eventually(async () =>
    expect(await agent.cli(['describe', 'machine', name])).toContain('its node service still reports'),
  );
  await agent.cli(['restart', name]);
  await sight(`${name} Ready on new`);
  await allHealthy();
  expect(seen.filter((line) => line !== `${name} not Ready`)).toEqual([
    `${name} deleted`,
    'spare restarted by its unit',
    `${name} Ready on new`,
  ]);
});
