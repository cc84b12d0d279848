/** Usage: INTERFACE FROM_PORT TO_ADDRESS TO_PORT HEX... Repeats the packets until one is answered, and prints that as hex. */
import { bindUdp } from '../../../agent/lib/linux/sockets.ts';

const [name, fromPort, address, port, ...packets] = process.argv.slice(2);
const socket = await bindUdp({ interface: name!, port: Number(fromPort) });
socket.on('message', (reply) => {
  if (reply[0] !== 2) return;
  process.stdout.write(reply.toString('hex'), () => process.exit(0));
  socket.removeAllListeners('message');
});
for (let attempt = 0; attempt < 30; attempt++) {
  for (const hex of packets) socket.send(Buffer.from(hex, 'hex'), Number(port), address);
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
throw new Error('no reply');
