/** Real Nodes: a kubelet in the image `node`, started by a stand-in for k3s. They join `startApiServer({ nodes: true })`. */
import { createHash, randomBytes } from 'node:crypto';
import { copyFileSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Machine } from '../../agent/api/pxe.ts';
import { PLACEHOLDER_FACTS } from '../../agent/site/plan/render/facts.ts';
import { k3sFiles } from '../../agent/site/plan/render/k3s.ts';
import { joinTokenSecret } from '../../agent/site/plan/render/objects.ts';
import { K3S_BINARY_FIELD, k3sImageField, type Plan } from '../../agent/api/plan.ts';
import type { ApiServer } from './apiserver.ts';
import { tempDir } from './cleanup.ts';
import { blankDisk, growRoot, inRootOf } from './disk.ts';
import { eventually } from './eventually.ts';
import { diskImage, RECIPE } from './images.ts';
import { local } from './process.ts';
import { BOOT_TIMEOUT_MS } from './qemu.ts';
import { tool } from './tools.ts';

export const NODE_DISK_BYTES = 2 ** 30;
export const NODE_MEMORY_MIB = 1024;
/** As in images/k3s.sh. The node routes it. */
export const POD_SUBNET = '198.51.100.0/24';

/** The node's containerd has it as its sandbox image too. */
const POD_IMAGE = 'lab.test/sleep:1';

/** An archive, as `docker save` writes it, of one image in which busybox sleeps. */
async function writePodImage(file: string): Promise<void> {
  const dir = tempDir('pod-image');
  const busybox = tool('busybox');
  const libraries = (await local.attempt(['ldd', busybox])).stdout.match(/\/\S+/g) ?? [];
  await local.run(['tar', '-chf', 'layer.tar', busybox, ...libraries], { cwd: dir });
  const layer = createHash('sha256').update(readFileSync(join(dir, 'layer.tar')));
  const config = {
    architecture: 'amd64',
    os: 'linux',
    config: { Entrypoint: [busybox, 'sleep', '9999999'] },
    rootfs: { type: 'layers', diff_ids: [`sha256:${layer.digest('hex')}`] },
  };
  writeFileSync(join(dir, 'config.json'), JSON.stringify(config));
  const manifest = [{ Config: 'config.json', RepoTags: [POD_IMAGE], Layers: ['layer.tar'] }];
  writeFileSync(join(dir, 'manifest.json'), JSON.stringify(manifest));
  await local.run(['tar', '-cf', file, 'manifest.json', 'config.json', 'layer.tar'], { cwd: dir });
}

/** Puts the stand-in and its images in an asset folder, and gives `spec.k3s` without its `server`. */
export async function putK3s(assetDir: string) {
  const [binary, images] = ['k3s', 'k3s-images.tar'];
  copyFileSync(join(RECIPE, 'k3s.sh'), join(assetDir, binary));
  await writePodImage(join(assetDir, images));
  // The stand-in has neither, and its image lacks their kernel modules.
  const config = { 'flannel-backend': 'none', 'disable-kube-proxy': true };
  return { binary: { path: binary }, images: [{ path: images }], config };
}

/** A disk that joins the server when it starts, for a test that needs a Node and not its install. `archives` are further container images. */
export async function joiningDisk(server: ApiServer, name: string, archives: string[] = []): Promise<string> {
  const dir = tempDir('k3s');
  const k3s = { server: server.url, ...(await putK3s(dir)) };
  for (const archive of archives) {
    copyFileSync(archive, join(dir, basename(archive)));
    k3s.images.push({ path: basename(archive) });
  }
  const assets = {
    [K3S_BINARY_FIELD]: { name: k3s.binary.path },
    ...Object.fromEntries(k3s.images.map(({ path }, index) => [k3sImageField(index), { name: path }])),
  };
  const machine = { name } as Machine;
  const plan = { name: 'lab', namespace: 'lab', spec: { k3s, machines: [machine] }, assets } as Plan;
  const token = { id: randomBytes(3).toString('hex'), secret: randomBytes(8).toString('hex') };
  await server.kubectl(
    ['create', '-f', '-'],
    JSON.stringify(joinTokenSecret(plan, machine, token, '2999-01-01T00:00:00Z')),
  );

  const files = [
    ...k3sFiles(
      plan,
      machine,
      { ...PLACEHOLDER_FACTS, joinToken: `${token.id}.${token.secret}` },
      (_, text) => text,
    ),
    { path: '/etc/hostname', mode: '0644', text: name },
    { path: '/etc/machine-id', mode: '0444', text: `${randomBytes(16).toString('hex')}\n` },
  ];
  const foldersOf = (path: string): string[] => (path === '/' ? [] : [...foldersOf(dirname(path)), path]);
  const commands = files.flatMap((file, index) => {
    if ('link' in file) return `symlink ${file.path} ${file.link}`;
    const source = join(dir, 'text' in file ? `text-${index}` : assets[file.field].name);
    if ('text' in file) writeFileSync(source, file.text);
    return [`rm ${file.path}`, `write ${source} ${file.path}`, `sif ${file.path} mode 010${file.mode}`];
  });
  const folders = new Set(files.flatMap(({ path }) => foldersOf(dirname(path))));
  const disk = blankDisk();
  copyFileSync(await diskImage('node'), disk);
  truncateSync(disk, NODE_DISK_BYTES * (1 + archives.length));
  if (archives.length > 0) await growRoot(disk);
  await inRootOf(disk, ...[...folders].map((folder) => `mkdir ${folder}`), ...commands);
  return disk;
}

/** Waits until the Node is Ready, and gives it. */
export function readyNode(server: ApiServer, name: string, timeoutMs = 2 * BOOT_TIMEOUT_MS) {
  const wait = ['wait', `node/${name}`, '--for=condition=Ready', '--timeout=60s', '-o', 'json'];
  return eventually(async () => {
    await server.kubectl(['wait', `node/${name}`, '--for=create', '--timeout=60s']);
    return JSON.parse(await server.kubectl(wait));
  }, timeoutMs);
}

/** There is no scheduler, so it names its Node. */
export const sleepingPod = (name: string, nodeName: string, labels = {}) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name, namespace: 'default', labels },
  spec: {
    nodeName,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
    containers: [{ name: 'sleep', image: POD_IMAGE, imagePullPolicy: 'Never' }],
  },
});
