/** The built agent keeps booting known machines through each of these faults, and recovers by itself. */
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { eventually } from '../lab/eventually.ts';
import { AGENT_ADDRESS } from '../lab/lan.ts';
import { local, script } from '../lab/process.ts';
import { type FaultySite, startFaultySite } from './faults/faulty-agent.ts';

vi.setConfig({ testTimeout: 300_000 });

const YEAR_MS = 365 * 86_400_000;
const LOADER = '525400000001/undionly.kpxe';

let site: FaultySite;

beforeAll(async () => {
  site = await startFaultySite();
  // Leaves room for 232 transfers and as many connections.
  await limit('--nofile=1024:');
  await expectInSync();
});

afterEach(() => {
  const run = site.agent.process();
  expect(run.running(), run.output().slice(-3000)).toBe(true);
});

/** The open descriptors, not counting TFTP's: an abandoned transfer that has begun keeps its socket and its file for 5 minutes. */
function descriptors() {
  const proc = `/proc/${site.agent.process().pid}`;
  const transfers = readFileSync(`${proc}/net/udp`, 'utf8').split('\n').length;
  return readdirSync(`${proc}/fd`).length - 2 * transfers;
}

const limit = (flag: string) => local.run(['prlimit', `--pid=${site.agent.process().pid}`, flag]);
const expectInSync = async () => (await site.editAtCluster())();

async function expectOneInstall(machine) {
  expect(await site.boots(machine)).toBe('image');
  expect(await site.boots(machine)).toBe('disk');
}

async function counted(protocol: string, outcome: string) {
  const { requests } = await site.ask('status');
  return requests[protocol][outcome] ?? 0;
}

/** Machines boot and install while the nuisance goes on. */
async function bootThrough(...args: string[]) {
  const machine = await site.addMachine();
  const nuisance = site.lan.switch.start(script(new URL('faults/nuisance.ts', import.meta.url), ...args));
  try {
    await nuisance.waitFor('under way', 180_000);
    expect(await site.boots(site.live)).toBe('image');
    await expectOneInstall(machine);
    expect(nuisance.running(), nuisance.output()).toBe(true);
  } finally {
    await nuisance.stop();
  }
}

test('a flood of random MACs, of which the newest 1,000 are kept', async () => {
  await bootThrough('macs', '52:54:00:00:00:01');
  expect(await site.ask('discovered')).toHaveLength(1000);
  expect((await site.ask('leases')).length).toBeGreaterThan(70);
});

test('abandoned TFTP transfers', async () => {
  await bootThrough('tftp', LOADER);
  expect(await counted('tftp', 'evicted')).toBeGreaterThan(0);
});

test('slow HTTP clients', async () => {
  await bootThrough('http', `http://${AGENT_ADDRESS}:${site.agent.httpPort}/${LOADER}`);
  expect(await counted('http', 'evicted')).toBeGreaterThan(0);
});

test('no file descriptors, and then enough again', async () => {
  const machine = await site.addMachine();
  const { files } = await machine.loadScript();
  await limit('--nofile=3:');
  try {
    for (const url of [files[0], `tftp://${AGENT_ADDRESS}/${LOADER}`]) {
      const { code } = await machine.host.attempt(['curl', '-fs', '--noproxy', '*', '-m', '1', url]);
      expect(code).not.toBe(0);
    }
    await site.editAtCluster();
    site.agent.process().signal('SIGHUP');
    await site.agent.process().waitFor('the new config is refused');
  } finally {
    await limit('--nofile=1024:');
  }
  await expectOneInstall(machine);
  await expectInSync();
  await eventually(() => expect(descriptors()).toBeLessThan(100));
});

const filler = () => join(site.agent.stateDir, 'filler');
const remount = (mode: string, ...prefix: string[]) =>
  local.run([...prefix, 'mount', '-o', `remount,${mode}`, site.agent.stateDir]);

describe.each([
  {
    disk: 'fills up',
    async fail() {
      // A fresh WAL has no room of its own to write into.
      await site.agent.stop();
      await site.start();
      expect(() => writeFileSync(filler(), Buffer.alloc(16 << 20))).toThrow('ENOSPC');
    },
    mend: () => rmSync(filler()),
  },
  // Linux remounts no disk read-only under a writer. This limit fails each of its writes, as a broken disk does.
  { disk: 'stops taking writes', fail: () => limit('--fsize=0:'), mend: () => limit('--fsize=unlimited:') },
  {
    disk: 'is read-only at the start',
    async fail() {
      await site.agent.kill();
      await remount('ro');
      await site.start();
    },
    async mend() {
      await remount('rw');
      // The agent has its own copy of the mounts.
      await remount('rw', 'nsenter', '--mount', `--target=${site.agent.process().pid}`);
      site.agent.process().signal('SIGHUP');
      await site.agent.process().waitFor('reloaded the config');
    },
  },
])('a disk that $disk', ({ fail, mend }) => {
  test('starts no install and loses no edit, until it is mended', async () => {
    const [waiting, halfway] = [await site.addMachine(), await site.addMachine()];
    const { files } = await halfway.loadScript();
    await halfway.download(files[0]);
    await fail();
    let arrived;
    try {
      arrived = await site.editAtCluster();
      await expect(halfway.download(files[1])).rejects.toThrow();
      expect(await site.boots(site.live)).toBe('image');
      await eventually(async () => expect((await waiting.status()).waiting).toMatch('cannot be written'));
      expect(await site.boots(waiting)).toBe('disk');
      const { code, stderr } = await site.agent.tryCli(['delete', 'pxe', waiting.name]);
      expect([code, stderr]).toEqual([1, expect.stringMatching(/cannot write the store/)]);
    } finally {
      await mend();
    }
    await eventually(async () => !(await waiting.status()).waiting);
    await expectOneInstall(waiting);
    await expectOneInstall(halfway);
    await arrived();
  });
});

describe.each([10, -10])('a clock that jumps by %i years', (years) => {
  beforeAll(async () => {
    const { kubeconfig } = site.config.cluster;
    site.agent.configure({ cluster: { kubeconfig, resync: '*/5 * * * * *' } });
    await site.agent.stop();
    await site.start();
  });
  afterEach(() => site.setClock(0));

  async function jump() {
    site.setClock(years * YEAR_MS);
    await site.boots(site.live);
    const { time } = site.agent.logs().at(-1)!;
    expect((Date.parse(String(time)) - Date.now()) / YEAR_MS).toBeCloseTo(years);
  }

  test('lets a running install end, and resyncs on', async () => {
    const machine = await site.addMachine();
    const { done } = await machine.boot();
    await jump();
    // Only a resync reads a path asset again.
    writeFileSync(join(site.agent.assetDir, 'notes'), 'old');
    const reader = await site.addMachine({ assets: { notes: { path: 'notes' } }, suspend: true });
    const digests = async () => (await site.ask('assets')).map(({ sha256 }) => sha256).join();
    const before = await digests();
    writeFileSync(join(site.agent.assetDir, 'notes'), `new in ${years}`);
    await eventually(async () => (await digests()) !== before);
    await machine.report(done);
    expect(await machine.status()).toMatchObject({ phase: 'Installed' });
    expect(await site.boots(reader)).toBe('disk');
    await expectInSync();
  });

  test('across a restart, grants no further attempt and keeps the leases', async () => {
    const [begun, waiting] = [await site.addMachine({ install: { attempts: 2 } }), await site.addMachine()];
    await begun.boot();
    const leases = async () => (await site.ask('leases')).map(({ mac, address }) => `${mac} ${address}`);
    const before = await leases();
    await site.agent.kill();
    site.setClock(years * YEAR_MS);
    await site.start();
    await jump();
    expect(await site.boots(begun)).toBe('disk');
    await expectOneInstall(waiting);
    expect(await leases()).toEqual(expect.arrayContaining(before));
    await expectInSync();
  });
});
