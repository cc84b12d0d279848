/** Serves a folder on eth0 at 192.0.2.1, for tests that need the services in a namespace of their own. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { httpService } from '../../agent/netboot/http/server.ts';
import { tftpService } from '../../agent/netboot/tftp/server.ts';
import { link, recorder, run, settableLinks, storedAt } from './served.ts';

const folder = process.argv[2];
const files = Object.fromEntries(readdirSync(folder).map((name) => [name, storedAt(join(folder, name))]));
const parts = {
  ...recorder(files).parts,
  links: settableLinks(link('eth0', '192.0.2.1', 24)),
  count: (outcome: string) => console.log(outcome),
};
await run(tftpService(parts));
await run(httpService({ ...parts, port: 80 }));
console.log('listening');
