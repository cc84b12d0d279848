import { join } from 'node:path';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { createNamespace } from '../../lab/network.ts';
import { COMPILER, loadClient } from '../load.ts';
import { startDnsmasq } from '../peers.ts';
import { type Row, takeTurns } from '../row.ts';
import { applyMachines } from '../wire.ts';

const MACHINES = 1000;
// No documentation subnet holds this many machines, so they are on the loopback of a namespace.
const POOL = ['127.1.0.1', '127.1.7.254'];

export const dhcp: Row = {
  name: 'dhcp',
  title: 'DHCP, 1,000 machines at once, leases durable',
  unit: 's',
  target: 1,
  packages: { ...COMPILER, 'dnsmasq-base': 'dnsmasq' },
  async measure(rounds) {
    const load = await loadClient('dhcp');
    // Each round has a new server with no leases.
    return takeTurns(rounds, {
      async pxelet() {
        const host = await createNamespace('dhcp');
        const networks = [{ interface: 'lo', dhcp: 'server', range: POOL.join('-') }];
        const agent = await startAgent({ host, config: { networks } });
        await applyMachines(agent, MACHINES, 1000);
        return load(host, agent.process().pid, ['lo', MACHINES]).finally(agent.stop);
      },
      async dnsmasq() {
        const host = await createNamespace('dhcp');
        const server = await startDnsmasq(host, 67, [
          '--no-ping',
          `--dhcp-range=${POOL},12h`,
          `--dhcp-lease-max=${2 * MACHINES}`,
          `--dhcp-leasefile=${join(tempDir('dnsmasq'), 'leases')}`,
          '--dhcp-boot=snponly.efi',
        ]);
        return load(host, server.pid, ['lo', MACHINES]).finally(() => server.stop());
      },
    });
  },
};
