/** Installs the parts that are missing, and says so first. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { diskImage, type ImageName, isBuilt } from './images.ts';
import { downloadEtcd, downloadKubernetes, KUBERNETES_VERSION } from './releases.ts';
import { CACHE, findTool, type Packages } from './tools.ts';

const KUBE_DIR = join(CACHE, 'kube');
const KUBE_PROGRAMS = ['kube-apiserver', 'kube-controller-manager', 'kubectl', 'kubelet'];

const missing = (packages: Packages) => Object.keys(packages).filter((name) => !findTool(packages[name]));

function run(program: string, ...args: string[]): void {
  execFileSync(program, args, { stdio: 'inherit' });
}

export function installPackages(packages: Packages): void {
  const names = missing(packages);
  if (names.length === 0 || !findTool('apt-get')) return;
  console.log(`Installing with apt, with no service started or enabled:\n  ${names.join(' ')}\n`);
  const script = decodeURIComponent(new URL('apt-install.sh', import.meta.url).pathname);
  if (process.getuid?.() === 0) run('sh', script, ...names);
  else run('sudo', 'sh', script, ...names);
}

export async function installKubernetes(): Promise<void> {
  const bin = join(KUBE_DIR, 'bin');
  const names = KUBE_PROGRAMS.filter((name) => !findTool(name));
  const micromamba = findTool('micromamba');
  if (names.length > 0 && micromamba) {
    const minor = KUBERNETES_VERSION.replace(/\.\d+$/, '');
    const packages = [`kubernetes-server=${minor}`, `kubernetes-client=${minor}`];
    console.log(`Installing from conda-forge into ${KUBE_DIR}:\n  ${packages.join(' ')}\n`);
    run(micromamba, 'create', '--yes', '--quiet', '-p', KUBE_DIR, '-c', 'conda-forge', ...packages);
  } else if (names.length > 0) {
    console.log(
      `Downloading from the Kubernetes ${KUBERNETES_VERSION} release into ${bin}:\n  ${names.join(' ')}\n`,
    );
    for (const name of names) await downloadKubernetes(name, bin);
  }
  if (!findTool('etcd')) {
    console.log(`Downloading etcd's release into ${bin}\n`);
    await downloadEtcd(bin);
  }
}

/** Before the tests start, since their network may not reach Debian's mirror. */
export async function buildImages(images: ImageName[]): Promise<void> {
  for (const image of images.filter((name) => !isBuilt(name))) {
    console.log(`Making the disk image "${image}" from Debian's packages, in ${CACHE}`);
    await diskImage(image);
  }
}

/** What is still missing, in words. */
export function shortfall(packages: Packages): string | undefined {
  const lines = missing(packages).map((name) => `  ${packages[name]} (Debian's package ${name})`);
  return lines.length > 0 ? `These parts are missing. Please install them:\n${lines.join('\n')}` : undefined;
}
