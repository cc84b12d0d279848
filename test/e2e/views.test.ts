/** Every view says which disks the next boot wipes, and why any other request waits. The page has its own test. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PXELET, startAgent } from '../lab/agent.ts';
import { startApiServer } from '../lab/apiserver.ts';
import { eventually } from '../lab/eventually.ts';
import { local } from '../lab/process.ts';
import { machine, macOf, pxe } from '../site/lone-agent.ts';

test('get, describe, status, the metrics and the hub agree', async () => {
  const hub = await startApiServer();
  const atHub = (...args: string[]) => [...PXELET, 'hub', ...args, '--kubeconfig', hub.kubeconfig];
  await local.run(atHub('enroll', 'store-1'));
  local.start(atHub('run'));
  const agent = await startAgent({ config: { hub: { kubeconfig: hub.kubeconfig, site: 'store-1' } } });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  const listing = (second: object) =>
    pxe({
      boot: { kernel: { path: 'kernel' } },
      machines: [machine(1), machine(2, second), machine(3, { installed: true })],
    });
  const wiped = /node-1\b.* will be wiped at its next network boot/;
  const waits = /node-2\b.*its install was asked for the box 52:54:00:00:00:02/;

  expect(await agent.apply(listing({}))).toMatch(wiped);
  expect(await agent.apply(listing({ macs: [macOf(9)] }))).toMatch(waits);
  const views = [
    () => agent.cli(['get', 'machines']),
    () => agent.cli(['describe', 'pxe', 'workers']),
    () => agent.cli(['status']),
    () => hub.kubectl(['get', 'pxemachines', '-n', 'store-1', '-o', 'wide']),
    () => local.run(atHub('status')),
  ];
  for (const view of views) {
    await eventually(async () => {
      const text = await view();
      expect(text).toMatch(wiped);
      expect(text).toMatch(waits);
      expect(text.match(/will be wiped/g)).toHaveLength(1);
    }, 100_000);
  }
  expect(await agent.cli(['describe', 'machine', 'node-1'])).toMatch(
    /Next boot: +will be wiped at its next network boot/,
  );
  expect(await agent.admin('/metrics')).toMatch(
    /^pxelet_machines_armed 1$[^]*^pxelet_machines_held_back 1$/m,
  );
  expect(await agent.cli(['confirm', 'node-2'])).toContain('node-2 will be wiped at its next network boot');
}, 300_000);
