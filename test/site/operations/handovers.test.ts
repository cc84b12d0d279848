import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { defer } from '../../lab/cleanup.ts';
import { script } from '../../lab/process.ts';
import { download, FIRMWARE, loadScript, post, powerOn } from '../firmware.ts';
import { BOOT, GRUB, machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

const MAC = macOf(1);
let notes: string;

beforeEach(() => {
  const folder = (notes = mkdtempSync('/dev/shm/pxelet-test-'));
  vi.stubEnv('RUNTIME_DIRECTORY', folder);
  defer(() => rmSync(folder, { recursive: true }));
});

/** The machine fetches its kernel. A separate agent process is then killed as it delivers the end of the initrd. */
async function killAt(site: TestSite, moment: string, whileDown?: () => void) {
  const { files } = await loadScript(site, MAC);
  await download(site, files[0]);
  const path = new URL(files[1]).pathname.slice(1);
  const [node, ...args] = script(new URL('killed-agent.ts', import.meta.url), site.stateDir, path, moment);
  await site.restart(() => {
    const { signal, stderr } = spawnSync(node, args);
    expect(signal, String(stderr)).toBe('SIGKILL');
    whileDown?.();
  });
}

const lastStep = (site: TestSite) => site.status().lastStep?.message;

async function installersLeft(site: TestSite) {
  let count = 0;
  while (count < 5 && (await powerOn(site, MAC)).booted !== 'disk') count++;
  return count;
}

test('an agent that is killed while it holds the last byte back gives that attempt back, once', async () => {
  const site = await startSite();
  await site.apply(pxe());
  await killAt(site, 'after the commit');
  expect(lastStep(site)).toContain('that attempt does not count');
  expect(site.status().armed).toBe(true);
  await site.restart();
  expect(await installersLeft(site)).toBe(1);
  await site.restart();
  expect(await installersLeft(site)).toBe(0);
  expect(readdirSync(notes)).toEqual([]);
});

test('an attempt that is given back can still be cancelled', async () => {
  const site = await startSite();
  await site.apply(pxe({ machines: [machine(1, { installed: true })] }));
  await site.ask().reinstall('node-1');
  await killAt(site, 'after the commit');
  await site.apply(pxe({ machines: [machine(1, { installed: true })] }));
  expect(await installersLeft(site)).toBe(0);
});

test('a kill before the commit gives nothing back for the attempt before it', async () => {
  const site = await startSite();
  await site.apply(pxe({ install: { attempts: 2 } }));
  await powerOn(site, MAC);
  await killAt(site, 'before the commit');
  expect(await installersLeft(site)).toBe(1);
});

test.each([
  ['a kill at the last byte', 'at the last byte', false],
  ['a power cut after the commit', 'after the commit', true],
])('after %s the attempt counts, and the timeline says what to do', async (_, moment, memoryIsLost) => {
  const site = await startSite();
  await site.apply(pxe());
  await killAt(site, moment, () => {
    for (const note of memoryIsLost ? readdirSync(notes) : []) rmSync(join(notes, note));
  });
  expect(lastStep(site)).toMatch(/stopped just as .* "pxelet reinstall"/);
  expect(await installersLeft(site)).toBe(0);
});

test('a stop after the installer was delivered adds no warning to the timeline', async () => {
  const site = await startSite();
  await site.apply(pxe());
  await powerOn(site, MAC);
  site.pass(1000);
  await site.restart();
  expect(lastStep(site)).toBe('received the installer (attempt 1 of 1)');
});

test.each([
  ['HTTP', BOOT, FIRMWARE['an iPXE ROM']],
  ['TFTP', { ...BOOT, grub: GRUB }, FIRMWARE['UEFI PXE']],
])('installs by %s share commits, keep to maxUnavailable, and happen once', async (_, boot, firmware) => {
  const site = await startSite();
  const numbers = Array.from({ length: 20 }, (_, n) => n + 1);
  const machines = (reinstall: number) => numbers.map((n) => machine(n, { installed: true, reinstall }));
  for (const reinstall of [0, 1])
    await site.apply(pxe({ boot, install: { maxUnavailable: 15 }, machines: machines(reinstall) }));
  const scripts = [];
  for (const n of numbers) scripts.push(await loadScript(site, macOf(n), firmware));
  await Promise.all(scripts.map(({ files }) => download(site, files[0])));

  const commits: number[] = [];
  site.site().store.onCommit(({ machines }) => {
    if (machines.size === 0) return;
    commits.push(machines.size);
    // As on a slow disk.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
  });
  const initrds = await Promise.all([...scripts, ...scripts].map(({ files }) => download(site, files[1])));
  expect(initrds.filter(Boolean)).toHaveLength(15);
  expect(commits.reduce((sum, size) => sum + size)).toBe(15);
  expect(commits.length).toBeLessThan(15);

  const answers = await Promise.all(scripts.map(({ done }) => post(done)));
  expect(answers.filter((status) => status === 204)).toHaveLength(15);
});
