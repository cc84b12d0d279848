/** Runs the DHCP service alone, as its argument describes it, and prints what happens as lines of JSON. */
import { systemClock } from '../../../agent/lib/clock.ts';
import { dhcpService } from '../../../agent/netboot/dhcp/server.ts';
import { watchLinks } from '../../../agent/netboot/links.ts';
import { openDatabase } from '../../../agent/site/store/database.ts';
import { leaseStore } from '../../../agent/site/store/leases.ts';
import { listedBoot, logTo, parseNetworks } from './parts.ts';

const { stateDir, networks, machines = [] } = JSON.parse(process.argv[2]!);
const print = (line: object) => console.log(JSON.stringify(line));
const log = logTo(print);
const links = watchLinks(parseNetworks(networks), log);
const dhcp = dhcpService({
  links,
  boot: listedBoot(machines, (mac, sighting) => print({ mac, ...sighting })).boot,
  leases: leaseStore(openDatabase(stateDir)),
  clock: systemClock,
  log,
  count: (outcome) => print({ outcome }),
});

const stop = new AbortController();
process.on('SIGTERM', () => stop.abort());
await Promise.all([links.run(stop.signal, () => {}), dhcp(stop.signal, () => console.log('ready'))]);
