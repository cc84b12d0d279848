import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../lab/eventually.ts';
import { script } from '../../lab/process.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { cpuSeconds } from '../load.ts';
import type { Row } from '../row.ts';
import { dhcpLatencies } from '../silence.ts';

const STALLED = 250;

export const stalls: Row = {
  ...CLUSTER_PARTS,
  name: 'stalls',
  title: `DHCP's longest silence while ${STALLED} of 1,000 boots stall at once, with a cluster`,
  unit: 'ms',
  target: 100,
  async measure() {
    const networks = [{ interface: 'lo', dhcp: 'server', range: '127.1.0.1-127.1.3.200' }];
    const { host, agent, server, createUntilReady } = await connectedAgent({ networks });
    await createUntilReady([groupOf(0, 1000)]);
    await host.run(script(new URL('../load/stall.ts', import.meta.url), String(STALLED)));
    // An offer that is not followed up is a stall after 30 s.
    await sleep(25_000);

    let before = 0;
    const latencies = await dhcpLatencies(host, async () => {
      before = cpuSeconds(agent.process().pid);
      await eventually(() => agent.logs().filter(({ step }) => step === 'stalled').length >= STALLED, 60_000);
      // The agent writes the Events and the PXEMachines afterwards.
      await sleep(10_000);
    });
    const sample = {
      value: latencies.at(-1)!,
      cpuSeconds: cpuSeconds(agent.process().pid) - before,
      events: (await server.get('events', '-n', 'pxelet', '--field-selector=reason=Stalled')).items.length,
    };
    return { pxelet: [sample] };
  },
};
