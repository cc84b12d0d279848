import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { createAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { createNamespace } from '../../lab/network.ts';
import { local, script } from '../../lab/process.ts';
import { groupOf } from '../cluster.ts';
import { COMPILER } from '../load.ts';
import { type Row, type Sample, takeTurns } from '../row.ts';
import { dhcpLatencies } from '../silence.ts';

const MACHINES = 200;
const SYNC_MS = 100;
const BOOT = { kernel: { path: 'kernel' }, initrds: [{ path: 'initrd' }], args: ['done={{ urls.done }}'] };

async function measure(): Promise<Sample> {
  const dir = tempDir('slow-disk');
  const [shim, count] = [join(dir, 'slow-sync.so'), join(dir, 'count')];
  const source = fileURLToPath(new URL('../load/slow-sync.c', import.meta.url));
  await local.run(['gcc', '-O2', '-Wall', '-shared', '-fPIC', '-o', shim, source]);

  const host = await createNamespace('slow-disk');
  const networks = [{ interface: 'lo', dhcp: 'server', range: '127.1.0.1-127.1.1.254' }];
  const agent = await createAgent({ host, config: { networks } });
  await agent.start([], { LD_PRELOAD: shim, SYNC_COUNT: count });
  for (const name of ['kernel', 'initrd']) writeFileSync(join(agent.assetDir, name), name.repeat(20_000));
  // The first machine is the one whose DHCP answers are timed, so it must never be installed.
  await agent.apply(groupOf(0, 1, { policy: 'Always', boot: BOOT }), groupOf(1, MACHINES, { boot: BOOT }));
  await agent.serving();

  const syncsBefore = statSync(count).size;
  const client = script(new URL('../load/installs.ts', import.meta.url), `${MACHINES}`, `${MACHINES}`);
  let sample!: Sample;
  const latencies = await dhcpLatencies(host, async () => {
    sample = JSON.parse(await host.run(client));
  });
  await agent.kill();
  const syncs = statSync(count).size - syncsBefore;

  if (sample.quickestInitrdMs < SYNC_MS) throw new Error('an initrd ended before its commit could have');
  await agent.start();
  const installed = (await agent.get('machines')).filter(({ status }) => status.phase === 'Installed');
  if (installed.length !== MACHINES) throw new Error(`only ${installed.length} installs outlived a kill`);
  await agent.stop();
  return { ...sample, syncs, slowestDhcpMs: latencies.at(-1)! };
}

export const slowDisk: Row = {
  name: 'slow-disk',
  title: `${MACHINES} installs at once, from DHCP to the report, on a disk whose sync takes ${SYNC_MS} ms`,
  unit: 's',
  target: 15,
  packages: COMPILER,
  measure: (rounds) => takeTurns(Math.min(rounds, 3), { pxelet: measure }),
};
