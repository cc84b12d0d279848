/** The admin port's guards, its metrics, and the rules and docs that name them. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { METRICS } from '../../../agent/daemon/admin/metrics.ts';
import { startAgent } from '../../lab/agent.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { local } from '../../lab/process.ts';
import { tool } from '../../lab/tools.ts';
import { machine, macOf, pxe } from '../../site/lone-agent.ts';

const RULES = 'manifests/monitoring/alerts.yaml';
const boot = { kernel: { path: 'kernel' } };
let lan, agent;

const series = async () =>
  (await agent.admin('/metrics')).split('\n').filter((line) => line.startsWith('pxelet_'));
const statusOf = (path, ...args) =>
  lan.site.run([
    'curl',
    '-s',
    '--noproxy',
    '*',
    '-o',
    '/dev/null',
    '-w',
    '%{http_code}',
    ...args,
    agent.adminUrl + path,
  ]);
const fetchAsMachine = (url) => lan.switch.attempt(['curl', '-s', '--noproxy', '*', url]);

beforeAll(async () => {
  lan = await createLan();
  agent = await startAgent({
    host: lan.site,
    config: { networks: [SERVER_NETWORK], hub: { site: 'a', kubeconfig: '/nonexistent' } },
  });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  await agent.apply(pxe({ boot, machines: [machine(1), machine(2)] }));
});

test('the admin port is read-only, and on loopback accepts only loopback host names', async () => {
  expect(await statusOf('/', '-X', 'POST')).toBe('405');
  expect(await statusOf('/nothing')).toBe('404');
  for (const path of ['/', '/metrics']) {
    for (const host of ['localhost:1', '127.0.0.1', '[::1]:8070'])
      expect(await statusOf(path, '-H', `Host: ${host}`)).toBe('200');
    for (const host of ['site.example', 'localhost.example:8070', '127.0.0.1.example'])
      expect(await statusOf(path, '-H', `Host: ${host}`)).toBe('421');
  }
});

test('the metrics follow a boot, and more machines, PXEs and paths add no series', async () => {
  const root = `http://${AGENT_ADDRESS}:${agent.httpPort}`;
  const { stdout: script } = await fetchAsMachine(`${root}/${macOf(1)}/boot.ipxe`);
  await fetchAsMachine(/kernel (\S+)/.exec(script)[1]);
  await fetchAsMachine(`${root}/one`);
  const expected = [
    'pxelet_ready 1',
    'pxelet_machines{phase="Installing"} 1',
    'pxelet_machines{phase="Pending"} 1',
    'pxelet_requests_total{protocol="http",outcome="completed"} 2',
    'pxelet_requests_total{protocol="http",outcome="not-found"} 1',
    `pxelet_sent_bytes_total{protocol="http"} ${script.length + 'kernel'.length}`,
    'pxelet_peer_up{peer="hub"} 0',
    'pxelet_peer_waiting_edits{peer="hub"} 1',
  ];
  await eventually(async () => expect(await series()).toEqual(expect.arrayContaining(expected)));

  const before = (await series()).length;
  await agent.apply(pxe({ boot, machines: [machine(3), machine(4)] }, 'more'));
  await fetchAsMachine(`${root}/another`);
  await eventually(async () => expect(await series()).toContain('pxelet_pxes{ready="true"} 2'));
  expect(await series()).toHaveLength(before);
});

test('promtool accepts the metrics and the rules', async () => {
  await local.run([tool('promtool'), 'check', 'metrics'], { stdin: await agent.admin('/metrics') });
  expect(await local.run([tool('promtool'), 'check', 'rules', RULES])).toContain('SUCCESS');
});

test('every metric and label that a rule or the docs name exists', async () => {
  const scrape = await agent.admin('/metrics');
  const docs = readdirSync('docs', { recursive: true }).filter((name) => name.endsWith('.md'));
  const text = [RULES, ...docs.map((name) => join('docs', name))]
    .map((file) => readFileSync(file, 'utf8'))
    .join('\n');
  // Those of "hub run" are checked against that process.
  const named = [...text.matchAll(/\b(pxelet_(?!hub_)[a-z_]+)\b(?:\{(.*?)\})?/g)];
  expect(named.length).toBeGreaterThan(METRICS.length);
  for (const [, name, selector = ''] of named) {
    expect(scrape.includes(`# TYPE ${name} `), name).toBe(true);
    for (const [, label] of selector.matchAll(/(\w+)=/g))
      expect(METRICS.find((metric) => metric.name === name).labels).toContain(label);
  }
});
