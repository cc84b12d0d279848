import { CLUSTER_PARTS, connectedAgent, groupOf } from '../cluster.ts';
import { type Row, takeTurns } from '../row.ts';

const PXE = groupOf(0, 1000);

export const ready: Row = {
  ...CLUSTER_PARTS,
  name: 'ready',
  title: 'A PXE of 1,000 machines, from create to Ready',
  unit: 's',
  target: 0.75,
  measure: (rounds) =>
    takeTurns(rounds, {
      async pxelet() {
        const { server, createUntilReady, close } = await connectedAgent();
        const value = await createUntilReady([PXE]);
        const objects = await server.kubectl(['get', '-n', 'pxelet', 'pxemachines,secrets', '-o', 'name']);
        await close();
        return { value, objects: objects.trim().split('\n').length };
      },
      async kubectl() {
        const { server, agent, close } = await connectedAgent();
        await agent.stop();
        const objects = await agent.cli(['render', '-f', '-'], JSON.stringify(PXE));
        const start = performance.now();
        const applied = await server.kubectl(['apply', '--server-side', '-f', '-'], objects);
        const value = (performance.now() - start) / 1000;
        await close();
        return { value, objects: applied.trim().split('\n').length };
      },
    }),
};
