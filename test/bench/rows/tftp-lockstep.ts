import type { Row } from '../row.ts';
import { tftpStorm } from '../tftp.ts';

export const tftpLockstep: Row = {
  name: 'tftp-lockstep',
  title: 'TFTP, 100 clients, 1 MB, window 1 (BIOS, GRUB)',
  target: 0.9,
  ...tftpStorm({ window: 1, lossPercent: 0 }),
};
