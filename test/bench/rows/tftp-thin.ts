/** More TFTP clients than a cheap switch has room for, alone and beside HTTP. */
import { startAgent } from '../../lab/agent.ts';
import { addBridge, connect, createNamespace } from '../../lab/network.ts';
import { COMPILER, loadClient } from '../load.ts';
import { type Row, type Sample, takeTurns } from '../row.ts';
import { applyMachines, kernelPaths, SERVER } from '../wire.ts';

const CLIENTS = 50;
const FILE_BYTES = 1e6;
const BLOCK_BYTES = 1468;
const FRAME_BYTES = 1514;
const BITS_PER_SECOND = 100e6;

/** The least time in which the link can carry this many copies of the file. */
const leastSeconds = (copies: number) =>
  (copies * (FILE_BYTES / BLOCK_BYTES) * FRAME_BYTES * 8) / BITS_PER_SECOND;

/** The queue is in the switch, where the agent cannot see it. */
async function createThinWire() {
  const [server, middle, machines] = await Promise.all(['server', 'switch', 'machines'].map(createNamespace));
  await addBridge(middle, { name: 'br0' });
  await connect(server, { name: 'eth0', address: `${SERVER}/24` }, middle, { name: 'in', bridge: 'br0' });
  await connect(machines, { name: 'eth0', address: '192.0.2.10/24' }, middle, { name: 'out', bridge: 'br0' });
  await middle.run(`tc qdisc add dev out root tbf rate ${BITS_PER_SECOND} burst 16kb limit 128kb`.split(' '));
  return { server, machines };
}

function thinLink(name: string, title: string, httpClients: number): Row {
  return {
    name,
    title,
    unit: "times the link's limit",
    target: 1.3,
    packages: COMPILER,
    async measure(rounds) {
      const [tftp, http] = [await loadClient('tftp'), await loadClient('http')];
      const { server, machines } = await createThinWire();
      const agent = await startAgent({
        host: server,
        config: { networks: [{ interface: 'eth0', dhcp: 'none' }] },
      });
      const kernel = await applyMachines(agent, CLIENTS, FILE_BYTES);
      const paths = await kernelPaths(agent, machines, CLIENTS);
      const { pid } = agent.process();
      const download = () =>
        http(machines, pid, [SERVER, agent.httpPort, kernel, ...paths.slice(0, httpClients)]);

      async function storm(round: number): Promise<Sample> {
        let [running, copies] = [true, CLIENTS];
        const start = performance.now();
        const downloads = (async () => {
          for (; running && httpClients > 0; copies += httpClients) await download();
        })();
        const { value: seconds } = await tftp(machines, pid, [
          SERVER,
          kernel,
          BLOCK_BYTES,
          4,
          0,
          round,
          ...paths,
        ]).finally(() => (running = false));
        await downloads;
        const all = httpClients > 0 ? (performance.now() - start) / 1000 : seconds;
        return { value: all / leastSeconds(copies), 'TFTP seconds': seconds };
      }
      return takeTurns(Math.min(rounds, 3), { pxelet: storm });
    },
  };
}

export const tftpThin = thinLink(
  'tftp-thin',
  'TFTP, 50 clients, 1 MB, behind 100 Mbit/s with a queue of 128 kB',
  0,
);
export const tftpBesideHttp = thinLink('tftp-beside-http', 'The same while 20 HTTP clients download', 20);
