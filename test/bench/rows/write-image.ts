/** The installer against `wget | zstd -d | dd`, in one guest and one boot. */
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { diskImage } from '../../lab/images.ts';
import { installerDir } from '../../lab/installer.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { local, type Process } from '../../lab/process.ts';
import { plugIn } from '../../lab/qemu.ts';
import { DEMO_PACKAGES, tool } from '../../lab/tools.ts';
import { cpuSeconds } from '../load.ts';
import { startNginx } from '../peers.ts';
import { type Row, takeTurns } from '../row.ts';

const MAC = '52:54:00:00:00:01';
const PATIENCE_MS = 3_600_000;

/** Takes the place of steps.sh. Before the agent's answer, it runs the peer if the file `turn` has changed. */
const WITH_PEER = `. /installer/common.sh
turn=$(wget -qO- http://${AGENT_ADDRESS}/turn)
if [ "$turn" != "$(cat /run/turn)" ]; then
  echo "$turn" >/run/turn
  say 'the peer starts'
  set -o pipefail
  wget -qO- http://${AGENT_ADDRESS}/image.zst | /usr/bin/zstd -dc |
    dd of=/dev/nvme0n1 bs=1M iflag=fullblock oflag=direct conv=fsync && say 'the peer is done'
fi
exec sh /installer/own-steps.sh "$@"
`;

async function addPeer(initrd: string): Promise<void> {
  const cwd = tempDir('overlay');
  mkdirSync(join(cwd, 'installer'));
  writeFileSync(join(cwd, 'installer/steps.sh'), WITH_PEER);
  writeFileSync(join(cwd, 'installer/own-steps.sh'), readFileSync('installer/steps.sh'));
  await local.run(['sh', '-c', 'find installer | cpio -o -H newc | zstd >>"$0"', initrd], { cwd });
}

/** The seconds between two lines that the guest is yet to print. */
async function between(qemu: Process, first: string, last: string, start: () => unknown) {
  const from = qemu.output().length;
  async function at(line: string) {
    await qemu.waitFor(new RegExp(`^[^]{${from}}[^]*${line}`), PATIENCE_MS);
    return [performance.now() / 1000, cpuSeconds(qemu.pid)];
  }
  const [began, ended] = await Promise.all([at(first), at(last), start()]);
  return { value: ended[0] - began[0], 'guest CPU': ended[1] - began[1] };
}

function writeImage(name: string, title: string, mib: number, target: number, mostRounds: number): Row {
  return {
    name,
    title,
    unit: 's',
    target,
    packages: { ...DEMO_PACKAGES, 'nginx-light': 'nginx' },
    async install() {
      await diskImage('node');
      installerDir();
    },
    async measure(rounds) {
      const [lan, installer] = [await createLan(), installerDir()];
      await addPeer(join(installer, 'amd64/initrd'));
      const config = { networks: [SERVER_NETWORK], installerDir: installer };
      const agent = await startAgent({ host: lan.site, config });
      // The lab's Debian image lies inside the partition, so no root is found, and the installer stays for another round.
      const make = `truncate -s ${mib}M raw && echo start=1MiB | ${tool('sfdisk')} -q raw &&
        dd if="$0" of=raw bs=1M seek=2 conv=notrunc && zstd --rm raw -o image.zst`;
      await local.run(['sh', '-c', make, await diskImage('node')], { cwd: agent.assetDir });
      const turn = join(agent.assetDir, 'turn');
      writeFileSync(turn, '');
      await startNginx(lan.site, agent.assetDir);
      const image = { source: { path: 'image.zst' }, files: { '/etc/motd': { content: '' } } };
      const spec = { image, machines: [{ name: 'node', macs: [MAC] }] };
      await agent.apply(pxeNamed('bench', spec));
      await eventually(async () => (await agent.get('machines')).length > 0, PATIENCE_MS);

      const disks = [{ file: blankDisk((mib + 64) * 2 ** 20) }];
      const qemu = (await plugIn(lan, { firmware: 'bios', mac: MAC, disks, memoryMiB: 1024 })).powerOn();
      const END = 'pxelet: the image has no root file system';
      await qemu.waitFor(END, PATIENCE_MS);
      return takeTurns(Math.min(rounds, mostRounds), {
        pxelet: () => between(qemu, 'pxelet: erasing', END, () => agent.cli(['reinstall', 'node'])),
        pipeline: () => between(qemu, 'the peer starts', 'the peer is done', () => appendFileSync(turn, 'x')),
      });
    },
  };
}

export const writeFull = writeImage('write-image', 'Writing a Debian image of 320 MiB in QEMU', 320, 1, 3);
export const writeEmpty = writeImage(
  'write-empty',
  'The same in a 10 GB image, with 1 GiB of memory',
  9537,
  0.5,
  1,
);
