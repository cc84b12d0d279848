/** `stall.ts COUNT`: that many machines ask for a boot file at once, and then send nothing more. */
import { createSocket } from 'node:dgram';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Mac } from '../../../agent/lib/mac.ts';
import { probeDiscover } from '../../../agent/netboot/dhcp/client.ts';
import { encodeMessage } from '../../../agent/netboot/dhcp/codec.ts';
import { OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { macOf } from '../wire.ts';

const socket = createSocket('udp4');
for (let n = 1; n <= Number(process.argv[2]); n++) {
  const discover = probeDiscover({ mac: macOf(n) as Mac, arch: 'amd64', firmware: 'bios', stage: 'ipxe' }, n);
  // The agent does not record a probe, so a probe never counts as stalled.
  discover.options.delete(OPTION.probe);
  socket.send(encodeMessage(discover), 67, '127.0.0.1');
  await sleep(1);
}
socket.close();
