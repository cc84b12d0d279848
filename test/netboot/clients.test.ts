/** Third-party clients, over a veth pair, against a server that holds only CAP_NET_BIND_SERVICE. */
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { connect, createNamespace, lose, type Namespace } from '../lab/network.ts';
import { local, type Process, script } from '../lab/process.ts';
import { noise } from './served.ts';

const kernel = noise(600_001);
const output = join(tempDir('fetched'), 'kernel');
let site: Namespace, machine: Namespace, outsider: Namespace, server: Process;

beforeAll(async () => {
  [site, machine, outsider] = await Promise.all(['site', 'machine', 'outsider'].map(createNamespace));
  const eth = (name: string, address: string) => ({ name, address });
  await connect(site, eth('eth0', '192.0.2.1/24'), machine, eth('eth0', '192.0.2.10/24'));
  await connect(site, eth('eth1', '198.51.100.1/24'), outsider, eth('eth0', '198.51.100.10/24'));
  await outsider.ip('route add default via 198.51.100.1');
  const folder = tempDir('served');
  writeFileSync(join(folder, 'kernel'), kernel);
  const serve = script(new URL('serve-folder.ts', import.meta.url), folder);
  server = site.start(['setpriv', '--bounding-set=-all,+net_bind_service', ...serve]);
  await server.waitFor('listening');
});

const curl = (url: string, ...more: string[]) => [
  'curl',
  '-fsS',
  '--noproxy',
  '*',
  '-o',
  output,
  ...more,
  url,
];
const atftp = (...options: string[]) => [
  'atftp',
  ...options.flatMap((option) => ['--option', option]),
  ...['-g', '-r', 'kernel', '-l', output, '192.0.2.1'],
];
const tftpPackage = `require('tftp').createClient({ host: '192.0.2.1', windowSize: 1 })
  .get('kernel', process.argv[1], (error) => { if (error) throw error; })`;

const CLIENTS = {
  atftp: atftp('blksize 1428'),
  'atftp with a window': atftp('blksize 1468', 'windowsize 4', 'tsize 0'),
  'curl by TFTP': curl('tftp://192.0.2.1/kernel', '--tftp-blksize', '1400'),
  'curl by HTTP': curl('http://192.0.2.1/kernel'),
};

async function expectKernel(argv: string[]) {
  rmSync(output, { force: true });
  await machine.run(argv);
  expect(readFileSync(output).equals(kernel)).toBe(true);
}

test.for(
  Object.entries({
    ...CLIENTS,
    'atftp without options': atftp(),
    'the tftp package': [process.execPath, '-e', tftpPackage, output],
    'busybox tftp': ['busybox', 'tftp', '-g', '-r', 'kernel', '-l', output, '192.0.2.1'],
    'busybox wget': ['busybox', 'wget', '-Y', 'off', '-O', output, 'http://192.0.2.1/kernel'],
  }),
)('%s fetches the same bytes', ([, argv]) => expectKernel(argv));

describe('at 2% loss each way', () => {
  beforeAll(async () => {
    const mends = [await lose(site, 2), await lose(machine, 2)];
    return () => Promise.all(mends.map((mend) => mend()));
  });
  test.for(Object.entries(CLIENTS))('%s fetches the same bytes', ([, argv]) => expectKernel(argv));
});

test('a path whose MTU is too small for segmentation offload still carries whole windows', async () => {
  await site.ip('route add 192.0.2.10 dev eth0 mtu 1000');
  onTestFinished(() => site.ip('route del 192.0.2.10'));
  await expectKernel(CLIENTS['atftp with a window']);
});

test('another interface gets no answer, even at the served address', async () => {
  const [tftp, http] = await Promise.all(
    ['tftp', 'http'].map((scheme) => outsider.attempt(curl(`${scheme}://192.0.2.1/missing`, '-m', '2'))),
  );
  expect(tftp.code).not.toBe(0);
  // A refusal shows that the host itself was reached.
  expect(http.code).toBe(7);
  expect(server.output()).not.toContain('not-found');
});

test('both protocols serve again after the descriptors ran out', async () => {
  const limit = (soft: number) => local.run(['prlimit', `--pid=${server.pid}`, `--nofile=${soft}:`]);
  await limit(3);
  const starved = await Promise.all(
    ['tftp', 'http'].map((scheme) => machine.attempt(curl(`${scheme}://192.0.2.1/kernel`, '-m', '1'))),
  );
  expect(starved.map(({ code }) => code)).not.toContain(0);
  await limit(1024);
  await expectKernel(CLIENTS['curl by TFTP']);
  await expectKernel(CLIENTS['curl by HTTP']);
});

test('with few descriptors, silent clients of both protocols leave enough for a machine', async () => {
  const descriptors = () => readdirSync(`/proc/${server.pid}/fd`).length;
  await local.run(['prlimit', `--pid=${server.pid}`, '--nofile=200:']);
  const silent = machine.start([
    process.execPath,
    '-e',
    `for (let i = 0; i < 300; i++) {
      net.connect(80, '192.0.2.1').on('error', () => {});
      dgram.createSocket('udp4').send('\\0\\x01kernel\\0octet\\0', 69, '192.0.2.1');
    }`,
  ]);
  await eventually(() => server.output().split('evicted').length > 500);
  await expectKernel(CLIENTS['curl by TFTP']);
  await expectKernel(CLIENTS['curl by HTTP']);
  expect(descriptors()).toBeLessThan(150);
  await silent.stop();
});
