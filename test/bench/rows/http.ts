import { COMPILER, loadClient } from '../load.ts';
import { startNginx } from '../peers.ts';
import { type Row, takeTurns } from '../row.ts';
import { createWire, SERVER, serveKernel } from '../wire.ts';

export const http: Row = {
  name: 'http',
  title: 'HTTP, 100 clients, 40 MB',
  unit: 's',
  target: 1,
  packages: { ...COMPILER, 'nginx-light': 'nginx' },
  async measure(rounds) {
    const load = await loadClient('http');
    const { agent, machines, kernel, paths } = await serveKernel(100, 40e6);
    const wire = await createWire();
    const nginx = await startNginx(wire.server, agent.assetDir);
    return takeTurns(3 * rounds, {
      pxelet: () => load(machines, agent.process().pid, [SERVER, agent.httpPort, kernel, ...paths]),
      nginx: () => load(wire.machines, nginx.pid, [SERVER, 80, kernel, ...paths.map(() => 'kernel')]),
    });
  },
};
