/** `npm run bench -- [--rounds N] [ROW...]`: the built agent and its peers, side by side. */
import { cpus, release } from 'node:os';
import { parseArgs } from 'node:util';
import { setup as build } from '../lab/build.ts';
import { cleanUp } from '../lab/cleanup.ts';
import { installPackages, shortfall } from '../lab/install.ts';
import { handOverTo, isolated } from '../lab/privileged.ts';
import { script } from '../lab/process.ts';
import { report, type Row } from './row.ts';
import { deltaRows } from './rows/deltas.ts';
import { dhcpLatency } from './rows/dhcp-latency.ts';
import { dhcp } from './rows/dhcp.ts';
import { failoverRows } from './rows/failover.ts';
import { fleet } from './rows/fleet.ts';
import { folderEdit, folderImport } from './rows/folder.ts';
import { httpRows } from './rows/http.ts';
import { manifests } from './rows/manifests.ts';
import { hubEdit, hubInstall } from './rows/hub-bytes.ts';
import { hubViewRows } from './rows/hub-views.ts';
import { installerRows } from './rows/installers.ts';
import { manyPxes } from './rows/many-pxes.ts';
import { memoryIdle, memoryStorm } from './rows/memory.ts';
import { powerOnRows } from './rows/power-on.ts';
import { readyNodeRow } from './rows/ready-node.ts';
import { ready } from './rows/ready.ts';
import { rest } from './rows/rest.ts';
import { scale } from './rows/scale.ts';
import { slowDisk } from './rows/slow-disk.ts';
import { stalls } from './rows/stalls.ts';
import { start } from './rows/start.ts';
import { storageRows } from './rows/storage.ts';
import { tftpBesideHttp, tftpThin } from './rows/tftp-thin.ts';
import { tftpRows } from './rows/tftp.ts';
import { upgradeRows } from './rows/upgrade.ts';
import { writeEmpty, writeFull } from './rows/write-image.ts';

const ROWS: Row[] = [
  ...tftpRows,
  tftpThin,
  tftpBesideHttp,
  ...httpRows,
  dhcp,
  ...powerOnRows,
  writeFull,
  writeEmpty,
  readyNodeRow,
  ...upgradeRows,
  ready,
  start,
  memoryIdle,
  memoryStorm,
  scale,
  manyPxes,
  stalls,
  ...installerRows,
  dhcpLatency,
  manifests,
  folderImport,
  folderEdit,
  ...deltaRows,
  ...storageRows,
  slowDisk,
  rest,
  hubInstall,
  hubEdit,
  ...failoverRows,
  ...hubViewRows,
  fleet,
];
const NETWORK_PACKAGES = { curl: 'curl', ethtool: 'ethtool', iproute2: 'ip', 'util-linux': 'setpriv' };

function quit(message: string): never {
  console.error(message);
  process.exit(1);
}

const { values, positionals } = parseArgs({
  options: { rounds: { type: 'string', default: '5' }, isolated: { type: 'boolean' } },
  allowPositionals: true,
});
const names = ROWS.map(({ name }) => name);
const rows =
  positionals.length === 0
    ? ROWS
    : positionals.map(
        (name) => ROWS[names.indexOf(name)] ?? quit(`There is no row ${name}. The rows: ${names.join(', ')}`),
      );
if (!/^[1-9]\d*$/.test(values.rounds)) quit('--rounds takes a whole number above 0');

if (!values.isolated) {
  const packages = Object.assign({}, NETWORK_PACKAGES, ...rows.map((row) => row.packages));
  await installPackages(packages);
  for (const row of rows) await row.install?.();
  const missing = shortfall(packages);
  if (missing) quit(missing);
  build();
  await handOverTo(isolated(script(new URL(import.meta.url), '--isolated', ...process.argv.slice(2))));
}

for (const signal of ['SIGINT', 'SIGTERM'])
  process.on(signal, () => cleanUp().finally(() => process.exit(130)));

console.log(`${cpus().length} × ${cpus()[0].model}, Linux ${release()}, Node ${process.version}`);
console.log('Medians of n rounds, with the least and the most.');
for (const row of rows) {
  console.log(`\n${row.name}: ${row.title}`);
  try {
    const { text, met } = report(row, await row.measure(Number(values.rounds)));
    console.log(text);
    if (!met) process.exitCode = 1;
  } catch (error) {
    console.error(error);
    process.exitCode = 1;
  } finally {
    await cleanUp();
  }
}
