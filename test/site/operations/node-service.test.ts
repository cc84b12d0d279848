/** How the agent and the node service authenticate each other, and restarts through that service. */
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { type AddressInfo, connect, createServer as createTcpServer, type Server } from 'node:net';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createSwitches } from '../../../agent/power/switches.ts';
import { createAgentKeys } from '../../../agent/site/installer/agent-keys.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { installerDir } from '../../lab/installer.ts';
import { local } from '../../lab/process.ts';
import { FOR_SLOTS } from '../../lab/small-image.ts';
import { applyImage, boxOf, exchange, startImageSite } from '../installer/box.ts';
import { machine, macOf, SSH_KEY } from '../lone-agent.ts';
import { openStore } from './store-site.ts';

async function portOf(server: Server): Promise<number> {
  defer(() => server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

/** The service's real programs and scripts, in a folder of their own. */
async function unpackService() {
  const root = tempDir('node');
  await local.run(['tar', '--zstd', '-xf', join(installerDir(), 'amd64/node'), '-C', root]);
  const shell = (script: string) =>
    local.attempt(['unshare', '-pf', '--mount-proc', '--root', root, '/bin/sh', '-c', script]);
  return { root, shell };
}

test("the service's own client takes the agent's answer, and none that is forged or replayed", async () => {
  const site = await openStore([machine(1)], {}, {});
  const { key, token, mac } = site.service(1).settings();
  const { root, shell } = await unpackService();
  async function ask(port: number) {
    const script = `. /installer/common.sh; trust 127.0.0.1:${port} ${key} ${token}; : >/run/steps
      printf 'protocol=1\\nboot=1\\nend=1\\n' >/run/status; ask node/${mac}/report /run/steps --post-file /run/status`;
    await shell(script);
    return readFileSync(join(root, 'run/steps'), 'utf8');
  }

  const recorded: Buffer[] = [];
  const relay = await portOf(
    createTcpServer((client) => {
      const agent = connect(site.port, '127.0.0.1').on('data', (bytes: Buffer) => recorded.push(bytes));
      for (const end of [client, agent]) end.on('error', () => {});
      client.pipe(agent).pipe(client);
    }),
  );
  expect(await ask(relay)).toBe('pause\t10\n');
  const cycled = site.ask().power('node-1', 'cycle');
  await eventually(async () => expect(await (recorded.splice(0), ask(relay))).toBe('reboot\n'));
  await cycled;

  const replayer = createTcpServer((client) =>
    client
      .on('error', () => {})
      .resume()
      .end(Buffer.concat(recorded)),
  );
  expect(await ask(await portOf(replayer))).toBe('');

  const { context } = createAgentKeys(new Map() as never).current();
  let [handshakes, requests] = [0, 0];
  const forger = createServer(
    { SNICallback: (_, done) => (handshakes++, done(null, context)) },
    (_, response) => {
      requests++;
      response.end('reboot\n');
    },
  );
  expect([await ask(await portOf(forger)), handshakes, requests]).toEqual(['', 1, 0]);
});

test('a piece with other content is never written into the spare slot, and the agent rebuilds it', async () => {
  const site = await openStore([machine(1)], { k3s: undefined }, {}, FOR_SLOTS);
  const node = site.service(1);
  await node.next();
  await site.change({}, { sshKeys: [SSH_KEY] });
  await site.ask().upgrade('workers');
  const told = await node.ask();
  const [, attempt] = told.find(([name]) => name === 'stage')!;
  const piece = told.find(([name, mib]) => name.endsWith('piece') && mib === '1')!;

  // A file stands for the slot, and the step `attempt` for those that go on to seal it.
  const { root, shell } = await unpackService();
  const slot = join(root, 'dev/slot');
  mkdirSync(join(root, 'dev'), { recursive: true });
  writeFileSync(join(root, 'run/stage'), `${piece.join('\t')}\nattempt\t${attempt}\n`);
  async function stage() {
    writeFileSync(slot, '');
    const { code, stderr } = await shell(`export PATH=/bin node=node disk=slot
      echo 127.0.0.1:${site.port} >/run/agent; sh /installer/steps.sh /run/stage`);
    return { code, stderr, goesOn: existsSync(join(root, 'run/attempt')) };
  }

  const { assets, machines } = site.site();
  const { path } = assets.file(machines.index().byName.get('node-1')!.plan.assets['image.pieces'], '1')!;
  const good = readFileSync(path);
  // zstd finds no fault in it, and a skippable frame gives it the same length.
  const other = execFileSync('zstd', ['--check'], { input: Buffer.alloc(2 ** 20, 'other') });
  const padding = Buffer.alloc(good.length - other.length);
  padding.writeUInt32LE(0x184d2a50);
  padding.writeUInt32LE(padding.length - 8, 4);
  writeFileSync(path, Buffer.concat([other, padding]));
  const failed = await stage();
  expect(failed).toEqual({ code: 1, stderr: 'the image is corrupt at 1 MiB\n', goesOn: false });
  expect(readFileSync(slot)).toHaveLength(0);

  node.slots.failed = attempt;
  await node.ask(`failure=${btoa(`stage writing the image (0%)\n${failed.stderr}`)}`);
  expect(site.status().halted).toContain('the image is corrupt at 1 MiB');
  await eventually(() => readFileSync(path).equals(good));
  expect(await stage()).toEqual({ code: 0, stderr: '', goesOn: true });
  const unpacked = execFileSync('zstd', ['-dc', path], { maxBuffer: Infinity });
  expect(
    readFileSync(slot)
      .subarray(2 ** 20)
      .equals(unpacked),
  ).toBe(true);
});

test("a report counts only over TLS, and with that box's own token", async () => {
  const site = await openStore([machine(1), machine(2)], {}, {});
  const [own, other] = [1, 2].map((n) => site.service(n).settings());
  const path = `node/${own.mac}/report`;
  const inClear = (url, init) => fetch(url.replace('https', 'http'), init);
  const refused = [['refused', '404']];
  expect(await exchange(site, path, ['boot=1'], own as never)).toEqual([['pause', '10']]);
  expect(await exchange(site, path, ['boot=1'], other as never)).toEqual(refused);
  expect(await exchange(site, path, ['boot=1'])).toEqual(refused);
  expect(await exchange({ ...site, fetch: inClear }, path, ['boot=1'], own as never)).toEqual(refused);

  await site.ask().reinstall('node-1');
  expect(await boxOf({ ...site, fetch: inClear }, site.box(1).disks, macOf(1)).next()).toMatch(
    /^restart .*another version/,
  );
  await site.install(1);
  expect(await exchange(site, path, ['boot=1'], own as never)).toEqual(refused);
  site.pass(60_000);
  expect((await site.ask().power('node-2', 'status')).state).toBe('unknown');
});

test.each([
  ['a BMC whose Secret is missing', { address: 'redfish://192.0.2.50', secret: 'absent' }, true],
  ['Wake-on-LAN and no network to send it on', { address: 'wol://' }, false],
])('the service restarts a node that has %s', async (_, power, gently) => {
  const site = await startImageSite();
  await applyImage(site, { machines: [machine(1, { power })] });
  await boxOf(site).install();
  const cycled: string[] = [];
  const driver = { cycle: async () => void cycled.push('by its unit') };
  const units = { isListening: () => true, driverOf: () => driver };
  const switches = createSwitches({ ...site.site(), links: { current: () => [] } } as never, units as never);
  await switches(site.site().machines.index().byName.get('node-1')!, { gently }).cycle();
  expect(cycled).toEqual(['by its unit']);
});

test('a restart reaches a node that first asks after the agent has started again, and only once', async () => {
  const site = await openStore([machine(1)], { k3s: undefined }, {});
  const [before, after] = ['00000000-0000-4000-8000-000000000001', '00000000-0000-4000-8000-000000000002'];
  await site.poll(1, before);
  site.runPower();
  await site.ask().restart(['node-1']);
  await eventually(() => site.site().store.operations.all()[0]?.sent === 1);
  await site.restart();
  expect([await site.poll(1, before), await site.poll(1, after)]).toEqual([true, false]);
  site.pass(1000);
  expect([site.status().restart, site.status().halted]).toEqual([undefined, undefined]);
});
