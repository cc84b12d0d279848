/** Many TFTP clients at once, against dnsmasq and atftpd. */
import type { Host } from '../../lab/process.ts';
import { COMPILER, loadClient } from '../load.ts';
import { startAtftpd, startDnsmasq } from '../peers.ts';
import { type Row, takeTurns } from '../row.ts';
import { createWire, SERVER, serveKernel } from '../wire.ts';

const CLIENTS = 100;

function tftpStorm({
  window,
  lossPercent,
}: Record<string, number>): Pick<Row, 'unit' | 'packages' | 'measure'> {
  return {
    unit: 's',
    packages: { ...COMPILER, atftpd: 'atftpd', 'dnsmasq-base': 'dnsmasq' },
    async measure(rounds) {
      const load = await loadClient('tftp');
      const { agent, machines, kernel, paths } = await serveKernel(CLIENTS, 1e6);
      const [first, second] = [await createWire(), await createWire()];
      const dnsmasq = await startDnsmasq(first.server, 69, [
        '--enable-tftp',
        `--tftp-root=${agent.assetDir}`,
        '--tftp-max=1000',
      ]);
      const atftpd = await startAtftpd(second.server, agent.assetDir);
      const storm =
        (host: Host, pid: number, names = paths.map(() => 'kernel')) =>
        (round: number) =>
          load(host, pid, [SERVER, kernel, 1468, window, lossPercent, round, ...names]);
      return takeTurns(lossPercent ? Math.min(rounds, 3) : 3 * rounds, {
        pxelet: storm(machines, agent.process().pid, paths),
        dnsmasq: storm(first.machines, dnsmasq.pid),
        atftpd: storm(second.machines, atftpd.pid),
      });
    },
  };
}

export const tftpRows: Row[] = [
  {
    name: 'tftp-window',
    title: 'TFTP, 100 clients, 1 MB, window 4 (UEFI)',
    target: 0.5,
    ...tftpStorm({ window: 4, lossPercent: 0 }),
  },
  {
    name: 'tftp-lockstep',
    title: 'TFTP, 100 clients, 1 MB, window 1 (BIOS, GRUB)',
    target: 0.9,
    ...tftpStorm({ window: 1, lossPercent: 0 }),
  },
  {
    name: 'tftp-loss',
    title: 'TFTP, 100 clients, 1 MB, window 4, 1% loss each way',
    target: 0.2,
    ...tftpStorm({ window: 4, lossPercent: 1 }),
  },
];
