/** How long a Node is out of service in an upgrade in place, beside a plain restart of the same guest. */
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { tempDir } from '../../lab/cleanup.ts';
import { blankDisk } from '../../lab/disk.ts';
import { copyNamed } from '../../lab/images.ts';
import { AGENT_ADDRESS } from '../../lab/lan.ts';
import { NODE_MEMORY_MIB, readyNode } from '../../lab/nodes.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { NODE_PARTS, startNodeSite } from '../node-site.ts';
import { once, type Row, type Sample, takeTurns } from '../row.ts';
import { startMirror } from '../uplink.ts';

const MAC = '52:54:00:00:00:01';

const run = once(async (rounds: number) => {
  const { lan, server, agent, ...site } = await startNodeSite();
  const mirror = await startMirror(lan);
  const publish = async (name: string) =>
    mirror.publish(await copyNamed('node', join(tempDir('image'), name)));
  const images = [await publish('even.img'), await publish('odd.img')];
  const apply = (source: object) =>
    site.apply({ source, slotSize: '512Mi' }, [{ name: 'node', macs: [MAC] }]);
  await apply(images[0]);
  const disks = [{ file: blankDisk(2 ** 31) }];
  const qemu = (await plugIn(lan, { firmware: 'uefi', mac: MAC, disks, memoryMiB: NODE_MEMORY_MIB })).powerOn(
    { restarts: true },
  );
  await readyNode(server, 'node');

  const until = (...args: string[]) => server.kubectl(['wait', `--timeout=${BOOT_TIMEOUT_MS}ms`, ...args]);
  /** From the line with which the guest begins to shut down, until the agent has ended the operation. */
  async function time(command: string[], line: string): Promise<Sample> {
    const [from, before] = [qemu.output().length, await agent.sentHttpBytes()];
    await agent.cli(command);
    await qemu.waitFor(new RegExp(`^[^]{${from}}[^]*${line}`), 2 * BOOT_TIMEOUT_MS);
    const start = performance.now();
    await qemu.waitFor(new RegExp(`^[^]{${from}}[^]*has started from its disk`), BOOT_TIMEOUT_MS);
    while (
      await server.kubectl(['get', '-n', 'pxelet', 'pxemachine/node', '-o', 'jsonpath={.status.restart}'])
    )
      await setTimeout(500);
    const value = (performance.now() - start) / 1000;
    await until('node/node', '--for=condition=Ready');
    return { value, 'MB sent': ((await agent.sentHttpBytes()) - before) / 1e6 };
  }

  // Each upgrade after the first goes back to the system before.
  const times = await takeTurns(Math.min(rounds, 3), {
    upgrade: (round) =>
      apply(images[(round + 1) % 2]).then(() => time(['upgrade', 'bench'], 'it restarts to try')),
    restart: () => time(['restart', 'node'], 'asks for a restart'),
  });
  return { times, ...mirror.sentBytes(AGENT_ADDRESS) };
});

export const upgradeRows: Row[] = [
  {
    ...NODE_PARTS,
    name: 'upgrade',
    title: 'A Node out of service in QEMU, UEFI',
    unit: 's',
    target: 1.25,
    measure: async (rounds) => (await run(rounds)).times,
  },
  {
    ...NODE_PARTS,
    name: 'uplink-node',
    title: "What that Node downloads from its images' URLs, in its install and its upgrades",
    unit: 'bytes',
    target: 0,
    async measure(rounds) {
      const { toOthers, toAgent } = await run(rounds);
      return { pxelet: [{ value: toOthers, 'by the agent': toAgent }] };
    },
  },
];
