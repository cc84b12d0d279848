/** What the tests of pxelet's installer share: a site with one of the lab's images, and boxes to put it on. */
import { join } from 'node:path';
import { expect } from 'vitest';
import { type Agent, createAgent, PXELET } from '../../lab/agent.ts';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { diskImage, type ImageName } from '../../lab/images.ts';
import { installerDir } from '../../lab/installer.ts';
import { createLan } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { previousInstaller, previousRelease } from '../../lab/previous-release.ts';
import { local } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';

export async function copyOf(image: ImageName, file = blankDisk()): Promise<string> {
  await local.run(['cp', '--sparse=always', await diskImage(image), file]);
  return file;
}

interface Options {
  routerArgs?: string[];
  release?: 'previous';
  /** Changes the installer's folder before the agent reads it. */
  adapt?: (dir: string) => unknown;
}

/** The image is among the agent's files, as `NAME.img`. */
export async function startSite(
  network: { dhcp: string; unknown?: string },
  image: ImageName = 'tiny',
  { routerArgs, release, adapt }: Options = {},
) {
  const lan = await createLan({ routerLeases: network.dhcp === 'proxy', routerArgs });
  const [program, installer] =
    release === 'previous'
      ? [await previousRelease(), await previousInstaller()]
      : [PXELET, installerDir(image.endsWith('arm64') ? 'arm64' : 'amd64')];
  await adapt?.(installer);
  const agent = await createAgent({
    host: lan.site,
    config: { networks: [network], installerDir: installer },
    program,
  });
  await copyOf(image, join(agent.assetDir, `${image}.img`));
  await agent.start();
  return { lan, agent };
}

/** Applies the PXE, and waits until its image is prepared. */
export async function apply(agent: Agent, path: string, image: object, machines: object[]) {
  const spec = { image: { source: { path }, ...image }, machines };
  await agent.apply(pxeNamed('nodes', spec));
  await eventually(async () => {
    const [{ status }] = await agent.get('pxes');
    expect(status.assets).toEqual([]);
    expect(status.image.cached).toBe(status.image.wanted);
  }, BOOT_TIMEOUT_MS);
}

export const statusOf = async (agent: Agent) => (await agent.get('machines'))[0].status;
export const digestOf = async (file: string) => local.run(['sha1sum', file]);

/** The box's first disk holds the same image, untouched. The second is blank, and is the one to install. */
export async function besideTwin(image: ImageName, bytes = 2 ** 31) {
  const disks = [
    { file: await copyOf(image), serial: 'OLD' },
    { file: blankDisk(bytes), serial: 'NEW' },
  ];
  return { disks, hint: { serial: 'NEW' }, twinDigest: () => digestOf(disks[0].file) };
}

/** For `image.files`: the guest prints what each command does, after its name. */
export const asking = (commands: Record<string, string>) => ({
  '/etc/guest.sh': {
    content: Object.entries(commands)
      .map(([name, command]) => `say "${name}: $(${command})"\n`)
      .join(''),
  },
});

/** From a cloud image's lines: the disk's serial and the size in MiB, by mount point. */
export const mountsIn = (printed: string[]) =>
  Object.fromEntries(
    printed.flatMap((line) => {
      const [, place, disk, mib] = /^(\S+) is on (\w+), with (\d+) MiB/.exec(line) ?? [];
      return place ? [[place, { disk, mib: Number(mib) }]] : [];
    }),
  );

/** From a cloud image's lines: the name and MAC of each interface that has an address. */
export const addressedIn = (printed: string[]) =>
  printed.flatMap((line) => /^address 192\.0\.2\.\d+\/24 on (.*)/.exec(line)?.[1] ?? []);
