/** From a blank disk to a Ready Node, beside the same guest with a disk that is installed already. */
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { blankDisk } from '../../lab/disk.ts';
import { diskImage, startedFromDisk } from '../../lab/images.ts';
import { joiningDisk, NODE_DISK_BYTES, NODE_MEMORY_MIB, readyNode } from '../../lab/nodes.ts';
import { BOOT_TIMEOUT_MS, plugIn } from '../../lab/qemu.ts';
import { NODE_PARTS, startNodeSite } from '../node-site.ts';
import { type Row, type Sample, takeTurns } from '../row.ts';

/** The parts of an install, each with the line on the console that ends it. */
const INSTALL = {
  netboot: 'pxelet: the installer has started',
  inspect: 'pxelet: writing the image',
  install: 'pxelet: it is installed',
};

export const readyNodeRow: Row = {
  name: 'ready-node',
  title: 'Power-on to a Ready Node in QEMU, BIOS',
  unit: 's',
  target: 2,
  ...NODE_PARTS,
  async measure(rounds) {
    const { lan, server, agent, apply } = await startNodeSite();
    copyFileSync(await diskImage('node'), join(agent.assetDir, 'node.img'));
    const boxes = (name: string, group: number) =>
      [0, 1, 2].map((round) => ({ name: `${name}-${round}`, macs: [`52:54:00:00:0${group}:0${round}`] }));
    const [blank, installed] = [boxes('blank', 1), boxes('installed', 2)];
    const machines = [...blank, ...installed.map((machine) => ({ ...machine, installed: true }))];
    await apply({ source: { path: 'node.img' } }, machines);

    async function time({ name, macs }: (typeof blank)[number], file: string, parts = {}): Promise<Sample> {
      const box = await plugIn(lan, {
        firmware: 'bios',
        mac: macs[0],
        disks: [{ file }],
        memoryMiB: NODE_MEMORY_MIB,
      });
      const sample: Sample = { value: 0 };
      const start = performance.now();
      function end(part: string): void {
        sample[part] = (performance.now() - start) / 1000 - sample.value;
        sample.value += sample[part];
      }
      const qemu = box.powerOn({ restarts: true });
      for (const [part, line] of Object.entries({ ...parts, boot: startedFromDisk(name) })) {
        await qemu.waitFor(line, 2 * BOOT_TIMEOUT_MS);
        end(part);
      }
      await readyNode(server, name);
      end('join');
      await qemu.stop('SIGKILL');
      return sample;
    }

    return takeTurns(Math.min(rounds, blank.length), {
      blank: (round) => time(blank[round], blankDisk(NODE_DISK_BYTES), INSTALL),
      installed: async (round) => time(installed[round], await joiningDisk(server, installed[round].name)),
    });
  },
};
