import type { Row } from '../row.ts';
import { tftpStorm } from '../tftp.ts';

export const tftpLoss: Row = {
  name: 'tftp-loss',
  title: 'TFTP, 100 clients, 1 MB, window 4, 1% loss each way',
  target: 0.2,
  ...tftpStorm({ window: 4, lossPercent: 1 }),
};
