import { createAgent, PXELET } from '../../lab/agent.ts';
import { createNamespace } from '../../lab/network.ts';
import { script } from '../../lab/process.ts';
import { type Row, takeTurns } from '../row.ts';
import { applyMachines, LOOPBACK } from '../wire.ts';

export const start: Row = {
  name: 'start',
  title: 'Process start to the first DHCP answer, with 10 machines in the store',
  unit: 'ms',
  target: 8,
  async measure(rounds) {
    const host = await createNamespace('start');
    const agent = await createAgent({
      host,
      config: { networks: [LOOPBACK] },
    });
    await agent.start();
    await applyMachines(agent, 10, 1000);
    await agent.stop();
    const timed = (argv: string[]) => async () => ({
      value: Number(await host.run(script(new URL('../load/start.ts', import.meta.url), ...argv))),
    });
    return takeTurns(2 * rounds, {
      pxelet: timed([...PXELET, 'run', '--config', agent.configFile]),
      'node -e 0': timed([process.execPath, '-e', '0']),
    });
  },
};
