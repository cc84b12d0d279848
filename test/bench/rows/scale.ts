import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../lab/eventually.ts';
import { agentUser } from '../../lab/rbac.ts';
import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { memoryMiB } from '../load.ts';
import { type Row, takeTurns } from '../row.ts';

const OWN_OBJECTS = ['group-0', 'node-7', 'node-7-boot'];

async function measure(groups: number) {
  const { server, agent, createUntilReady, close } = await connectedAgent();
  const value = await createUntilReady(Array.from({ length: groups }, (_, index) => groupOf(index, 1000)));
  const peakMiB = memoryMiB(agent.process().pid, 'VmHWM');

  await sleep(3000);
  const before = server.writes(agentUser()).length;
  const edited = groupOf(0, 1000);
  Object.assign(edited.spec.machines[7], { vars: { disk: '/dev/vda' } });
  await agent.apply(edited);
  await eventually(
    async () => (await server.get('-n', 'pxelet', 'pxe', 'group-0')).status.observedGeneration === 2,
  );
  const writes = server.writes(agentUser()).slice(before);
  const stray = writes.filter(({ name }) => !OWN_OBJECTS.includes(name ?? ''));
  if (stray.length) throw new Error(`editing one machine also wrote ${JSON.stringify(stray.slice(0, 5))}`);
  await close();
  return { value, peakMiB, writesForOneEdit: writes.length };
}

export const scale: Row = {
  ...CLUSTER_PARTS,
  name: 'scale',
  title: '10 times the machines, from create to Ready; then one machine is edited',
  unit: 's',
  target: 12,
  measure: () => takeTurns(1, { '10,000': () => measure(10), '1,000': () => measure(1) }),
};
