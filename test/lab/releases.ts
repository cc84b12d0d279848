/** Kubernetes and etcd from their makers, for a machine with neither micromamba nor apt. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';

export const KUBERNETES_VERSION = '1.34.3';
const ETCD_VERSION = '3.6.5';

const arch = process.arch === 'x64' ? 'amd64' : process.arch;

async function get(url: string): Promise<Buffer> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: HTTP ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

/** `sumsUrl` holds a bare SHA-256, or lines as sha256sum writes them. */
export async function getVerified(url: string, sumsUrl: string): Promise<Buffer> {
  const lines = (await get(sumsUrl)).toString().trim().split('\n');
  const sums = lines.map((line) => line.split(/\s+/));
  const expected = sums.find(([, name]) => !name || name === basename(url))?.[0];
  const content = await get(url);
  const actual = createHash('sha256').update(content).digest('hex');
  if (actual !== expected) throw new Error(`${url} has SHA-256 ${actual}, which ${sumsUrl} does not give it`);
  return content;
}

function writeProgram(dir: string, name: string, content: Buffer): void {
  mkdirSync(dir, { recursive: true });
  writeFileSync(join(dir, `${name}.part`), content, { mode: 0o755 });
  renameSync(join(dir, `${name}.part`), join(dir, name));
}

export async function downloadKubernetes(name: string, dir: string): Promise<void> {
  const url = `https://dl.k8s.io/release/v${KUBERNETES_VERSION}/bin/linux/${arch}/${name}`;
  writeProgram(dir, name, await getVerified(url, `${url}.sha256`));
}

export async function downloadEtcd(dir: string): Promise<void> {
  const release = `https://github.com/etcd-io/etcd/releases/download/v${ETCD_VERSION}`;
  const name = `etcd-v${ETCD_VERSION}-linux-${arch}`;
  const input = await getVerified(`${release}/${name}.tar.gz`, `${release}/SHA256SUMS`);
  writeProgram(
    dir,
    'etcd',
    execFileSync('tar', ['-xzOf', '-', `${name}/etcd`], { input, maxBuffer: Infinity }),
  );
}
