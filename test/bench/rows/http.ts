import { COMPILER, loadClient } from '../load.ts';
import { startNginx } from '../peers.ts';
import { once, type Row, type Sample, takeTurns } from '../row.ts';
import { createWire, SERVER, serveKernel } from '../wire.ts';

const PARTS = { unit: 's', packages: { ...COMPILER, 'nginx-light': 'nginx' } };

const run = once(async (rounds) => {
  const load = await loadClient('http');
  const { agent, machines, kernel, paths } = await serveKernel(100, 40e6);
  const wire = await createWire();
  const nginx = await startNginx(wire.server, agent.assetDir);
  return takeTurns(3 * rounds, {
    pxelet: () => load(machines, agent.process().pid, [SERVER, agent.httpPort, kernel, ...paths]),
    nginx: () => load(wire.machines, nginx.pid, [SERVER, 80, kernel, ...paths.map(() => 'kernel')]),
  });
});

const cpuOf = (samples: Sample[]) => samples.map(({ serverCpuSeconds }) => ({ value: serverCpuSeconds }));

export const httpRows: Row[] = [
  { ...PARTS, name: 'http', title: 'HTTP, 100 clients, 40 MB', target: 1, measure: run },
  {
    ...PARTS,
    name: 'http-cpu',
    title: "The server's CPU time for that",
    target: 1.25,
    async measure(rounds) {
      const { pxelet, nginx } = await run(rounds);
      return { pxelet: cpuOf(pxelet), nginx: cpuOf(nginx) };
    },
  },
];
