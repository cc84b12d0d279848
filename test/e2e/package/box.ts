/** An edge box: a minimal Debian that has no Node, booted by its own systemd, on the lab's network alone. */
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import type { Namespace } from '../../lab/network.ts';
import { hostBehind, local } from '../../lab/process.ts';
import { CACHE, tool } from '../../lab/tools.ts';

const INCLUDED = ['systemd', 'dbus', 'ipmitool', 'xz-utils', 'zstd'];

/** The package needs the C library that it was built against, so the box runs this machine's release. */
export async function debianRoot(): Promise<string> {
  const release = /^VERSION_CODENAME=(\w+)$/m.exec(readFileSync('/etc/os-release', 'utf8'))![1];
  const root = join(CACHE, `root-${release}-${INCLUDED.join('-')}`);
  if (existsSync(root)) return root;
  const draft = `${root}.${process.pid}`;
  mkdirSync(CACHE, { recursive: true });
  defer(() => local.run(['rm', '-rf', '--one-file-system', draft]));
  // In a mount namespace of its own, debootstrap leaves no mount behind if it is killed.
  await local.run([
    'unshare',
    '--mount',
    tool('debootstrap'),
    '--variant=minbase',
    `--include=${INCLUDED.join(',')}`,
    release,
    draft,
  ]);
  rmSync(join(draft, 'var/cache/apt/archives'), { recursive: true });
  renameSync(draft, root);
  return root;
}

/** The folder `media` appears as /media. */
export async function bootBox(network: Namespace, media: string) {
  const root = join(tempDir('box'), 'root');
  await local.run(['cp', '-a', await debianRoot(), root]);
  const nspawn = local.start([
    tool('systemd-nspawn'),
    ...[
      '--directory',
      root,
      '--machine',
      network.name,
      '--boot',
      '--console=pipe',
      `--bind-ro=${media}:/media`,
    ],
    ...['--register=no', '--keep-unit', '--resolv-conf=off', '--link-journal=no'],
    `--network-namespace-path=/run/netns/${network.name}`,
  ]);
  defer(() => nspawn.stop());

  const init = await eventually(async () => {
    if (!nspawn.running()) throw new Error(nspawn.output());
    const children = await local.run(['ps', '--ppid', String(nspawn.pid), '-o', 'pid=,comm=']);
    return /(\d+) systemd$/m.exec(children)![1];
  });
  const host = hostBehind([
    'nsenter',
    '--target',
    init,
    '--all',
    'env',
    '-i',
    'PATH=/usr/local/bin:/usr/sbin:/usr/bin',
  ]);
  const sh = async (command: string, stdin?: string) =>
    (await host.run(['sh', '-ec', command], { stdin })).trim();
  await eventually(() => sh('systemctl is-active multi-user.target'));

  return {
    root,
    sh,
    /** A property of pxelet.service. */
    unit: (property: string) => sh(`systemctl show pxelet --value --property ${property}`),
    journal: () => sh('journalctl --unit pxelet --output cat'),
  };
}
