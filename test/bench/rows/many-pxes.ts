import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../lab/eventually.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { cpuSeconds } from '../load.ts';
import { type Row, takeTurns } from '../row.ts';

async function measure(count: number) {
  const { server, agent, close } = await connectedAgent();
  const { pid } = agent.process();
  const before = cpuSeconds(pid);
  await agent.apply(...Array.from({ length: count }, (_, index) => groupOf(index, 1)));
  const untilAcknowledged = cpuSeconds(pid) - before;
  await eventually(async () => {
    await sleep(3000);
    const table = await server.kubectl(['get', 'pxes', '-n', 'pxelet']);
    return table.match(/^\S+ +True/gm)?.length === count;
  }, 600_000);
  const value = cpuSeconds(pid) - before;
  await close();
  return { value, untilAcknowledged };
}

export const manyPxes: Row = {
  ...CLUSTER_PARTS,
  name: 'many-pxes',
  title: "The agent's CPU for 10 times the PXEs, from one `pxelet apply` until all are Ready in the cluster",
  unit: 's',
  target: 12,
  measure: () => takeTurns(1, { thousand: () => measure(1000), hundred: () => measure(100) }),
};
