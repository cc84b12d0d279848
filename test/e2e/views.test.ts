/** The page, `status`, `doctor` and the hub give one verdict. The page's own test has it in a browser. */
import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { type Agent, PXELET, startAgent } from '../lab/agent.ts';
import { type ApiServer, startApiServer } from '../lab/apiserver.ts';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually, eventuallyFails } from '../lab/eventually.ts';
import { createLan, type Lan, SERVER_NETWORK } from '../lab/lan.ts';
import { sleepingPod } from '../lab/nodes.ts';
import { local } from '../lab/process.ts';
import { machine, macOf, pxe } from '../site/lone-agent.ts';

const SITE = 'store-1';
const LOOK = 'Serving, but needs attention';
const REQUESTS = ['1 machine waiting for a person', '1 machine to be wiped at the next network boot'];
/** All but those that listen on the wire or look into files. */
const CHECKS = ['config', 'agent', 'interfaces', 'pxes', 'machines', 'disk', 'store'];

let lan: Lan, api: ApiServer, agent: Agent, stateDir: string;

const atHub = (...args: string[]) => [...PXELET, 'hub', ...args, '--kubeconfig', api.kubeconfig];
/** One API server plays both peers, so the hub takes the cluster's namespace for a second site. */
const hubStatus = async () =>
  (await lan.site.attempt(atHub('status'))).stdout.replace(/.*\bk3s-side\b.*/g, '');
const create = (object: object) => api.kubectl(['apply', '-f', '-'], JSON.stringify(object));
const running = machine(3, { installed: true, power: { address: 'command://outlet/3' } });
const workers = (machines: object[], vars = {}) =>
  pxe({
    boot: { kernel: { path: 'kernel' } },
    k3s: { server: 'https://192.0.2.2:6443' },
    install: { drain: { timeout: '1s' } },
    vars,
    machines,
  });

const setNodeReady = (status: string) =>
  api.kubectl([
    ...['patch', 'node', 'node-3', '--subresource=status', '-p'],
    JSON.stringify({ status: { conditions: [{ type: 'Ready', status }] } }),
  ]);

/** Waits until the page, `status` and `hub sites` have this verdict and no other concern, and then asks the rest. */
async function expectVerdict(title: string, summaries: string[]) {
  const page = async () => {
    const headline = /<section id="headline"[^]*?<\/section>/.exec(await agent.admin('/'))![0];
    const texts = [...headline.matchAll(/<(h1|b)>(.*?)<\/\1>/g)].map(([, , text]) => text);
    return texts.map((text) => text.replace(/<.*?>/g, '').replaceAll('&#39;', "'"));
  };
  const words = ({ title, concerns }) => [title, ...concerns.map(({ summary }) => summary)];
  const expected = [title, ...summaries];
  await eventually(async () => expect(await page()).toEqual(expected));
  await eventually(async () => {
    const { items } = JSON.parse(await lan.site.run(atHub('sites', '-o', 'json')));
    expect(words(items.find(({ name }) => name === SITE).verdict)).toEqual(expected);
  });

  const status = await agent.cli(['status']);
  const doctor = await agent.tryCli(['doctor', ...CHECKS]);
  const fleet = await hubStatus();
  expect(status.split('\n')[0]).toBe(`${title}.`);
  for (const text of [status, doctor.stdout, fleet])
    for (const summary of summaries) expect(text).toContain(summary);
  expect(fleet.includes(title)).toBe(summaries.length > 0);
  return doctor;
}

beforeAll(async () => {
  lan = await createLan();
  api = await startApiServer({ host: lan.site });
  await lan.site.run(atHub('enroll', SITE));
  lan.site.start(atHub('run'));
  stateDir = tempDir('state');
  await local.run(['mount', '-t', 'tmpfs', '-o', 'size=100m', 'tmpfs', stateDir]);
  defer(() => local.run(['umount', '--lazy', stateDir]));
  const outlet = join(tempDir('power'), 'outlet');
  writeFileSync(outlet, '#!/bin/sh\necho on\n', { mode: 0o755 });
  const { kubeconfig } = api;
  agent = await startAgent({
    host: lan.site,
    config: {
      stateDir,
      networks: [SERVER_NETWORK],
      cluster: { kubeconfig, namespace: 'k3s-side' },
      hub: { kubeconfig, site: SITE },
      power: { commands: { outlet } },
    },
  });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
});

test('all is well', async () => {
  await create({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'node-3' } });
  await setNodeReady('True');
  await agent.apply(workers([running]));
  expect((await expectVerdict('All is well', [])).stdout).toContain('Faults: 0. Warnings: 0.');
});

test.each([
  ['dhcp', 67],
  ['tftp', 69],
])('another server took the port of %s while the agent was stopped', async (part, port) => {
  await agent.stop();
  const listen = `require('dgram').createSocket('udp4').bind(${port}, () => console.log('bound'))`;
  const other = lan.site.start([process.execPath, '-e', listen]);
  await other.waitFor('bound');
  await agent.launch().waitFor('"started"');
  expect((await expectVerdict('Machines may not boot', [`${part} fails`])).code).toBe(1);
  await other.stop();
  await eventually(async () => expect(await agent.cli(['status'])).toMatch(/^All is well/));
});

test('an armed machine and one that is held back, which each list names too', async () => {
  const wiped = /node-1\b.* will be wiped at its next network boot/;
  const waits = /node-2\b.*its install was asked for the box 52:54:00:00:00:02/;
  expect(await agent.apply(workers([machine(1), machine(2), running]))).toMatch(wiped);
  expect(await agent.apply(workers([machine(1), machine(2, { macs: [macOf(9)] }), running]))).toMatch(waits);
  expect((await expectVerdict('Serving, but needs attention', REQUESTS)).code).toBe(0);

  const lists = [
    () => agent.cli(['get', 'machines']),
    () => agent.cli(['describe', 'pxe', 'workers']),
    () => agent.cli(['status']),
    () => api.kubectl(['get', 'pxemachines', '-n', SITE, '-o', 'wide']),
    hubStatus,
  ];
  for (const list of lists) {
    await eventually(async () => {
      const text = await list();
      expect(text).toMatch(wiped);
      expect(text).toMatch(waits);
      expect(text.match(/will be wiped/g)).toHaveLength(1);
    });
  }
  expect(await agent.cli(['describe', 'machine', 'node-1'])).toMatch(
    /Next boot: +will be wiped at its next network boot/,
  );
  expect(await agent.admin('/metrics')).toMatch(
    /^pxelet_machines_armed 1$[^]*^pxelet_machines_held_back 1$/m,
  );
  expect(await agent.cli(['confirm', 'node-2'])).toContain('node-2 will be wiped at its next network boot');
  await agent.apply(workers([running]));
});

test('a pulled cable, a faulty config and a full disk', async () => {
  await lan.switch.ip('link set site down');
  appendFileSync(agent.configFile, 'netwroks: []\n');
  await local.run([
    'sh',
    '-c',
    `fallocate -l $(($(df -B1 --output=avail "$0" | tail -1) - 4000000)) "$0/filler"`,
    stateDir,
  ]);
  const faults = [
    'eth1 has no carrier',
    'the disk is full',
    'the config is faulty, so the last good one is used',
  ];
  expect((await expectVerdict('Machines may not boot', faults)).code).toBe(1);
  expect((await agent.tryCli(['doctor'])).stdout).toMatch(/\nMachines may not boot\.\n$/);
  await lan.switch.ip('link set site up');
  await local.run(['rm', join(stateDir, 'filler')]);
});

test('an edit of the config that was never reloaded, and a write that the hub refuses', async () => {
  const metadata = { name: 'no-red' };
  const apiVersion = 'admissionregistration.k8s.io/v1';
  const rule = { apiGroups: ['pxelet.dev'], apiVersions: ['*'], operations: ['UPDATE'], resources: ['pxes'] };
  const expression = `request.namespace != '${SITE}' || object.spec.?vars.?colour.orValue('') != 'red'`;
  const policy = { matchConstraints: { resourceRules: [rule] }, validations: [{ expression }] };
  await create({ apiVersion, kind: 'ValidatingAdmissionPolicy', metadata, spec: policy });
  const binding = { policyName: metadata.name, validationActions: ['Deny'] };
  await create({ apiVersion, kind: 'ValidatingAdmissionPolicyBinding', metadata, spec: binding });
  await eventuallyFails(() => paint('red', '--dry-run=server'), /no-red/);

  agent.configure({ logLevel: 'debug' });
  await agent.apply(workers([running], { colour: 'red' }));
  const faults = ['the hub refuses a write', "the agent has not taken the config's new logLevel"];
  expect((await expectVerdict(LOOK, faults)).code).toBe(1);
  agent.configure({ logLevel: undefined });
});

function paint(colour: string, ...flags: string[]) {
  const patch = JSON.stringify({ spec: { vars: { colour } } });
  return api.kubectl(['patch', 'pxe', 'workers', '-n', SITE, '--type=merge', '-p', patch, ...flags]);
}

test('a conflict and an unhealthy machine', async () => {
  await paint('blue');
  await setNodeReady('False');
  await expectVerdict(LOOK, ['PXE workers is in conflict', '1 machine unhealthy']);
  await agent.cli(['resolve', 'workers', '--take', 'hub']);
  await setNodeReady('True');
});

test('a halted restart', async () => {
  // With no kubelet to stop it, an evicted pod stays.
  await api.kubectl(['create', 'serviceaccount', 'till']);
  const pod = sleepingPod('till', 'node-3', {});
  await create({
    ...pod,
    spec: { ...pod.spec, serviceAccountName: 'till', terminationGracePeriodSeconds: 3600 },
  });
  await agent.cli(['restart', 'node-3']);
  expect((await expectVerdict(LOOK, ['1 restart halted'])).stdout).toMatch(/^warning +machines/m);
});
