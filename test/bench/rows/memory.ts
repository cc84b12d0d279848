import { randomBytes } from 'node:crypto';
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../lab/eventually.ts';
import { script } from '../../lab/process.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { COMPILER, loadClient, memoryMiB } from '../load.ts';
import type { Row } from '../row.ts';
import { createWire, kernelPaths, SERVER } from '../wire.ts';

export const memoryIdle: Row = {
  ...CLUSTER_PARTS,
  name: 'memory-idle',
  title: 'Resident memory at rest, cluster connected, 10 machines',
  unit: 'MiB',
  target: 85,
  async measure() {
    const { agent, createUntilReady } = await connectedAgent();
    await createUntilReady([groupOf(0, 10)]);
    await sleep(20_000);
    return { pxelet: [{ value: memoryMiB(agent.process().pid, 'VmRSS') }] };
  },
};

export const memoryStorm: Row = {
  ...CLUSTER_PARTS,
  name: 'memory-storm',
  title: 'Peak resident memory: 100 TFTP and 100 HTTP clients, beside 500 slow ones on a 5 GB image',
  unit: 'MiB',
  target: 150,
  packages: { ...CLUSTER_PARTS.packages, ...COMPILER },
  async measure(rounds) {
    const [tftp, http] = [await loadClient('tftp'), await loadClient('http')];
    const { server, machines } = await createWire();
    const { agent } = await connectedAgent({ networks: [{ interface: 'eth0', dhcp: 'none' }] }, server);
    const [kernel, image] = ['kernel', 'image'].map((name) => join(agent.assetDir, name));
    writeFileSync(kernel, randomBytes(8e6));
    writeFileSync(image, '');
    truncateSync(image, 5e9);
    await agent.apply(groupOf(0, 10, { policy: 'Always', assets: { image: { path: 'image' } } }));
    await eventually(async () => (await agent.get('machines')).length === 10, 300_000);

    const ten = await kernelPaths(agent, machines, 10);
    const paths = Array(10).fill(ten).flat();
    const imageUrl = `http://${SERVER}:${agent.httpPort}/${ten[0].replace(/boot\/.*/, 'assets/image/image')}`;
    await machines
      .start(script(new URL('../load/slow.ts', import.meta.url), imageUrl, '500'))
      .waitFor('all have begun');
    const { pid } = agent.process();
    for (let round = 0; round < Math.min(rounds, 2); round++) {
      await Promise.all([
        tftp(machines, pid, [SERVER, kernel, 1468, 4, 0, round, ...paths]),
        http(machines, pid, [SERVER, agent.httpPort, kernel, ...paths]),
      ]);
    }
    return { pxelet: [{ value: memoryMiB(pid, 'VmHWM') }] };
  },
};
