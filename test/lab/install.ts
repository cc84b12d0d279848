/** Installs the parts that are missing, and says so first. */
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { diskImage, type ImageName, isBuilt } from './images.ts';
import { isRoot } from './privileged.ts';
import { local } from './process.ts';
import { downloadEtcd, downloadKubernetes, KUBERNETES_VERSION } from './releases.ts';
import { CACHE, findTool, type Packages } from './tools.ts';

const KUBE_DIR = join(CACHE, 'kube');
const KUBE_PROGRAMS = ['kube-apiserver', 'kube-controller-manager', 'kubectl', 'kubelet'];

const missing = (packages: Packages) => Object.keys(packages).filter((name) => !findTool(packages[name]));

/** Says what it does, and on a terminal shows only the command's latest line. All its output shows if it fails. */
export async function runQuietly(title: string, argv: string[]): Promise<void> {
  const { stdout } = process;
  const showLine = (line: string) =>
    stdout.isTTY && stdout.write(`\r\x1b[K${line.slice(0, stdout.columns - 1)}`);
  console.log(title);
  const command = local.start(argv);
  command.onOutput(
    (text) =>
      text.trim() &&
      showLine(
        `  ${text
          .trim()
          .split(/[\r\n]/)
          .at(-1)}`,
      ),
  );
  const { code } = await command.exited;
  showLine('');
  if (code !== 0) throw new Error(`${argv.join(' ')} failed:\n${command.output()}`);
}

export async function installPackages(packages: Packages): Promise<void> {
  const names = missing(packages);
  if (names.length === 0 || !findTool('apt-get')) return;
  const script = fileURLToPath(new URL('apt-install.sh', import.meta.url));
  const title = `Installing with apt, with no service started or enabled: ${names.join(' ')}`;
  await runQuietly(title, [...(isRoot ? [] : ['sudo']), 'sh', script, ...names]);
}

export async function installKubernetes(): Promise<void> {
  const bin = join(KUBE_DIR, 'bin');
  const names = KUBE_PROGRAMS.filter((name) => !findTool(name));
  const micromamba = findTool('micromamba');
  if (names.length > 0 && micromamba) {
    const minor = KUBERNETES_VERSION.replace(/\.\d+$/, '');
    const packages = [`kubernetes-server=${minor}`, `kubernetes-client=${minor}`];
    const create = [
      micromamba,
      'create',
      '--yes',
      '--quiet',
      '-p',
      KUBE_DIR,
      '-c',
      'conda-forge',
      ...packages,
    ];
    await runQuietly(`Installing from conda-forge into ${KUBE_DIR}: ${packages.join(' ')}`, create);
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
