/** Prints the links of the networks in its argument at each change. SIGUSR2 uses up, or frees, all descriptors. */
import { closeSync, openSync } from 'node:fs';
import { watchLinks } from '../../agent/netboot/links.ts';
import { logTo, parseNetworks } from './dhcp/parts.ts';

const log = logTo((line) => console.log(JSON.stringify(line)));
const links = watchLinks(parseNetworks(JSON.parse(process.argv[2]!)), log);
const print = () => {
  const described = links.current().map(({ address, mtu, index }) => `${address} mtu ${mtu} index ${index}`);
  console.log(`links: [${described}]`);
};

const hogged: number[] = [];
process.on('SIGUSR2', () => {
  if (hogged.length > 0) return hogged.splice(0).forEach((fd) => closeSync(fd));
  try {
    for (;;) hogged.push(openSync('/dev/null', 'r'));
  } catch {
    console.log('no descriptors left');
  }
});

const { signal } = new AbortController();
links.onChange(print, signal);
print();
await links.run(signal, () => {});
