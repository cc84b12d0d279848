import { createAgent } from '../../lab/agent.ts';
import { createLan } from '../../lab/lan.ts';
import { plugIn, putAssets } from '../../e2e/package/machine.ts';

/** An agent that has not started yet, and the machines node-1 to node-3. */
export async function createSite(config = {}) {
  const lan = await createLan();
  const agent = await createAgent({
    host: lan.site,
    config: { networks: [{ interface: 'eth1', dhcp: 'server' }], ...config },
  });
  putAssets(agent.assetDir);
  const machines = await Promise.all([1, 2, 3].map((number) => plugIn(lan, number, agent.httpPort)));
  return { agent, boot: (number: number) => machines[number - 1].boot() };
}
