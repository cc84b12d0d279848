import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PXELET, startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { previousRelease } from '../../lab/previous-release.ts';
import { local } from '../../lab/process.ts';
import { KERNEL, smallImage } from '../../lab/small-image.ts';
import { disk, imagePxe, standInInstaller } from '../../site/installer/box.ts';
import { macOf, pxe } from '../../site/lone-agent.ts';
import { sendFile, serve, sha256Of } from '../asset-store.ts';
import { noise, startWww } from '../deltas/www.ts';

test('an image that the previous release stored is examined, with no new download and the same pieces', async () => {
  const raw = await smallImage(join(tempDir('image'), 'disk'));
  const agent = await startAgent({
    program: await previousRelease(),
    config: { installerDir: standInInstaller() },
  });
  const qcow2 = join(agent.assetDir, 'disk.qcow2');
  await local.run(['qemu-img', 'convert', '-O', 'qcow2', raw, qcow2]);
  await local.run(['xz', '-0', raw]);
  const bytes = readFileSync(`${raw}.xz`);
  const server = await serve((request, response) => applied.then(() => sendFile(request, response, bytes)));
  // That release misses a download that ends while it plans.
  const applied = agent.apply(imagePxe({}, { source: { url: server.url, sha256: sha256Of(bytes) } }));
  await applied;
  await agent.serving();
  const pieces = async () => (await agent.get('machines'))[0].spec.assets['image.pieces'];
  const stored = () => readdirSync(join(agent.stateDir, 'assets/sha256'));
  const before = { pieces: await pieces(), stored: stored(), requests: 1 };

  agent.useProgram(PXELET);
  await agent.restart();
  await agent.serving();
  await eventually(() => !stored().includes(sha256Of(bytes)));
  expect({ pieces: await pieces(), stored: stored(), requests: server.requests.length }).toEqual({
    ...before,
    // The stand-in for the node service is new.
    stored: [
      ...before.stored.filter((name) => name !== sha256Of(bytes)),
      sha256Of(Buffer.from('node')),
    ].sort(),
  });
  expect((await agent.cli(['describe', 'pxe', 'workers'])).replace(/ +/g, ' ')).toContain(
    [
      'Disk image:',
      'Format raw in xz, for a disk of 14.0 MiB or more, with GPT',
      'Partition 1 11.0 MiB, ext4, the root',
      'Partition 15 1.0 MiB, vfat',
      'Starts under UEFI and BIOS, on amd64',
      'System Small Linux 1',
      `Kernel ${KERNEL}, with 10 modules`,
      'Allows AB False: the image lacks the kernel module loop',
      'Can run k3s True',
    ].join('\n '),
  );

  await agent.apply(imagePxe({}, { source: { path: 'disk.qcow2' } }));
  await agent.serving();
  expect(await pieces()).toBe(before.pieces);
});

test('an image that the previous release stored is the base of a delta', async () => {
  const www = await startWww();
  const agent = await startAgent({
    program: await previousRelease(),
    config: { installerDir: standInInstaller() },
  });
  const files = { 'usr/bin/large': noise(1, 2 ** 20) };
  const first = await smallImage(join(agent.assetDir, 'disk.img'), { files });
  const second = await smallImage(join(tempDir('image'), 'disk'), {
    files: { ...files, 'etc/added': 'new' },
  });
  await agent.apply(imagePxe());
  await agent.serving();
  await www.publish('disk-1.img', readFileSync(first));
  const source = await www.publish('disk-2.img', readFileSync(second));

  agent.useProgram(PXELET);
  await agent.restart();
  // Wait until only the pieces that the previous release made are left.
  await eventually(
    () => !readdirSync(join(agent.stateDir, 'assets/sha256')).includes(sha256Of(readFileSync(first))),
  );
  await agent.apply(imagePxe({}, { source }));
  await eventually(async () =>
    expect((await agent.get('machines'))[0].spec.assets['image.source']).toContain(source.sha256),
  );
  expect(www.asked()).toEqual(['deltas.json', 'delta']);
  expect(www.sizes[1]).toBeLessThan(20_000);
});

test('a file that the previous release downloaded is kept, and one that it began is resumed', async () => {
  const agent = await startAgent({ program: await previousRelease() });
  const files = { '/whole': noise(1, 300_000), '/begun': noise(2, 300_000) };
  const server = await serve((request, response) => {
    const isCut = request.url === '/begun' && !request.headers.range;
    sendFile(request, response, files[request.url], isCut ? 100_000 : undefined);
  });
  const [whole, begun] = Object.entries(files).map(([path, bytes]) => ({
    url: server.url + path,
    sha256: sha256Of(bytes),
  }));
  const pathOf = (folder: string, { sha256 }) => join(agent.stateDir, 'assets', folder, sha256);
  // Files are downloaded one at a time and in no fixed order, so the one that hangs is named last.
  await agent.apply(pxe({ boot: { kernel: whole }, machines: [] }));
  await eventually(() => existsSync(pathOf('sha256', whole)));
  await agent.apply(pxe({ boot: { kernel: whole }, assets: { begun }, machines: [] }));
  await eventually(() =>
    expect([pathOf('sha256', whole), pathOf('partial', begun)].map((path) => statSync(path).size)).toEqual([
      300_000, 100_000,
    ]),
  );
  await eventually(async () =>
    expect(await agent.get('assets')).toContainEqual(
      expect.objectContaining({ sha256: whole.sha256, state: 'ready' }),
    ),
  );

  agent.useProgram(PXELET);
  await agent.restart();
  await agent.serving();
  expect([whole, begun].map((one) => sha256Of(readFileSync(pathOf('sha256', one))))).toEqual([
    whole.sha256,
    begun.sha256,
  ]);
  expect(server.requests.slice(2).map(({ url, headers }) => [url, headers.range])).toEqual([
    ['/begun', 'bytes=100000-'],
  ]);
});

test('a plan of the previous release wipes no disk if its image has no root for k3s', async () => {
  const lan = await createLan();
  const config = { networks: [SERVER_NETWORK], installerDir: standInInstaller() };
  const agent = await startAgent({ program: await previousRelease(), host: lan.site, config });
  await smallImage(join(agent.assetDir, 'disk.img'), { root: 'lvm' });
  await agent.apply(imagePxe({ k3s: { server: 'https://192.0.2.2:6443', binary: { path: 'disk.img' } } }));
  await agent.serving();

  agent.useProgram(PXELET);
  await agent.restart();
  await eventually(async () =>
    expect((await agent.get('pxes'))[0].status.conditions[0].reason).toBe('ImageUnusable'),
  );
  const report = [
    'protocol=1',
    `nic.eth0.mac=${macOf(1)}`,
    ...Object.entries(disk()).map(([key, value]) => `disk.sda.${key}=${value}`),
    'end=1',
  ];
  const url = `https://${AGENT_ADDRESS}:${agent.httpPort}/${macOf(1).replaceAll(':', '')}/installer/hardware`;
  expect(
    await lan.site.run(['curl', '-sSk', '--noproxy', '*', '--data-binary', report.join('\n'), url]),
  ).toMatch(/^wait\tits image has no root file system/);
});
