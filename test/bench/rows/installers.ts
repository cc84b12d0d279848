/** 1,000 boxes in pxelet's installer at once, with a cluster. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { script } from '../../lab/process.ts';
import { smallImage } from '../../lab/small-image.ts';
import { standInInstaller } from '../../site/installer/box.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { cpuSeconds, memoryMiB } from '../load.ts';
import { once, type Row } from '../row.ts';
import { dhcpLatencies } from '../silence.ts';

const BOXES = 1000;

async function storm() {
  const { host, agent, createUntilReady } = await connectedAgent({ installerDir: standInInstaller() });
  await smallImage(join(agent.assetDir, 'disk.img'));
  const spec = { boot: undefined, files: undefined, image: { source: { path: 'disk.img' } } };
  await createUntilReady([groupOf(0, 1), groupOf(1, BOXES, spec)]);
  const { pid } = agent.process();
  const cpuBefore = cpuSeconds(pid);
  let seconds = 0;
  const latencies = await dhcpLatencies(host, async () => {
    const client = script(new URL('../load/installers.ts', import.meta.url), `${agent.httpPort}`, `${BOXES}`);
    seconds = Number(await host.run(client));
    // The agent writes the PXEMachines and the Events afterwards.
    await sleep(10_000);
  });
  const figures = { silenceMs: latencies.at(-1)!, peakMiB: memoryMiB(pid, 'VmHWM') };
  const spent = cpuSeconds(pid) - cpuBefore;
  await agent.stop();
  return { ...figures, seconds, cpuSeconds: spent };
}

const run = once(storm);

const row = (
  name: string,
  title: string,
  unit: string,
  target: number,
  of: 'silenceMs' | 'peakMiB',
): Row => ({
  ...{ ...CLUSTER_PARTS, name, title, unit, target },
  async measure(rounds) {
    const figures = await run(rounds);
    return { pxelet: [{ value: figures[of], ...figures }] };
  },
});

export const installerRows = [
  row('installers', "DHCP's longest silence while 1,000 installers report", 'ms', 100, 'silenceMs'),
  row('installers-memory', 'Peak resident memory meanwhile', 'MiB', 150, 'peakMiB'),
];
