import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { beforeAll, expect, test } from 'vitest';
import { complaints, matching } from '../cli/doctor/doctor.ts';
import { createAgent } from '../lab/agent.ts';
import { createLan, SERVER_NETWORK } from '../lab/lan.ts';
import { debianKernel } from '../lab/tools.ts';
import { powerOn } from '../site/firmware.ts';
import { macOf, pxe, startSite, type TestSite } from '../site/lone-agent.ts';

const PAGE = '\n<!DOCTYPE html><title>404 Not Found</title>';
const linux = readFileSync(debianKernel());
const shim = readFileSync(join(dirname(debianKernel()), 'bootnetx64.efi'));
let site: TestSite;
beforeAll(async () => void (site = await startSite()));

async function applyWith(name: string, content: string | Buffer) {
  for (const each of ['kernel', 'initrd', 'ipxe'])
    writeFileSync(join(site.assetDir, each), each === name ? content : each);
  const { notReady } = await site.apply(pxe({ policy: 'Always' }));
  return {
    notReady,
    doubts: site
      .ask()
      .bootFileDoubts()
      .map(({ message }) => message),
  };
}

test.each([
  ['kernel', 'is a web page', PAGE],
  ['initrd', 'is a web page', '<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>'],
  ['kernel', 'is a Git LFS pointer', 'version https://git-lfs.github.com/spec/v1\n'],
  ['kernel', 'is cut short', linux.subarray(0, 1_000_000)],
  ['ipxe', 'is cut short', shim.subarray(0, 100_000)],
])('%s %s: the last good image is still served', async (name, fault, content) => {
  await applyWith('kernel', 'kernel');
  expect((await applyWith(name, content)).notReady).toContain(`${name} ${fault}`);
  expect((await powerOn(site, macOf(1))).booted).toBe('kernel');
});

test.each([
  ['gunzip it', gzipSync('Image')],
  ['is an ELF file', '\x7FELF'],
  ['is an ISO image', `${'\0'.repeat(0x8001)}CD001`],
  ['is for arm64', `${'\0'.repeat(0x38)}ARM\x64`],
  ['unknown format', 'text'],
])('a doubtful kernel is served, with the warning "%s"', async (doubt, content) => {
  expect(await applyWith('kernel', content)).toEqual({ doubts: [expect.stringContaining(doubt)] });
});

test("Debian's kernel and shim cause no warning", async () => {
  for (const content of [linux, shim]) expect(await applyWith('kernel', content)).toEqual({ doubts: [] });
});

test('apply, doctor and probe name a web page', async () => {
  const agent = await createAgent({ host: (await createLan()).site, config: { networks: [SERVER_NETWORK] } });
  writeFileSync(join(agent.assetDir, 'kernel'), PAGE);
  await agent.start();
  const fault = 'kernel is a web page';
  const document = JSON.stringify(pxe({ boot: { kernel: { path: 'kernel' } } }));
  expect((await agent.tryCli(['apply', '-f', '-'], document)).stderr).toContain(fault);
  expect(await complaints(agent, 'pxes')).toEqual(matching(new RegExp(`^fault: .*${fault}`)));
  expect(await agent.tryCli(['probe', macOf(1)])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(fault),
  });

  writeFileSync(join(agent.assetDir, 'kernel'), 'text');
  expect((await agent.tryCli(['apply', '-f', '-'], document)).stderr).toContain('unknown format');
  expect(await complaints(agent, 'kernels')).toEqual(matching(/^warning: .*unknown format/));
});
