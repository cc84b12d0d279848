/** A box in the installer, played over real TLS: it reports as installer/report.sh does, and keeps its stamps. */
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempDir } from '../../lab/cleanup.ts';
import { type SmallImage, smallImage } from '../../lab/small-image.ts';
import { fetchUnchecked } from '../../lab/tls.ts';
import { macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

export const GB = 1e9;
const LOADER = '/EFI/BOOT/BOOTX64.EFI';
export const ROOT = ['/etc/passwd', '/usr/lib/systemd/systemd'];

/** An installer that boots nothing: each of its files holds its own name. */
export function standInInstaller(): string {
  const installerDir = tempDir('installer');
  mkdirSync(join(installerDir, 'amd64'));
  for (const name of ['kernel', 'initrd', 'shim.efi', 'grub.efi', 'node'])
    writeFileSync(join(installerDir, 'amd64', name), name.replace('.efi', ''));
  return installerDir;
}

export async function startImageSite(config = {}, system: SmallImage = {}) {
  const site = await startSite({ installerDir: standInInstaller(), ...config });
  await smallImage(join(site.assetDir, 'disk.img'), system);
  return Object.assign(site, { efi: system.bios === false });
}

/** A PXE that installs disk.img on node-1. A field that is given as `undefined` is left out. */
export function imagePxe(spec: object = {}, image: object = {}): ReturnType<typeof pxe> {
  const document = pxe({ boot: undefined, image: { source: { path: 'disk.img' }, ...image }, ...spec });
  return JSON.parse(JSON.stringify(document));
}

/** Applies `imagePxe` with any further documents, and waits until it is Ready. */
export async function applyImage(site: TestSite, spec?: object, image?: object, ...more: object[]) {
  const result = await site.apply(imagePxe(spec, image), ...more);
  await site.untilReady();
  return result;
}

export const disk = (more: object = {}) => ({
  sectors: (100 * GB) / 512,
  sectorSize: 512,
  stamp: '',
  ...more,
});

/** A `TestSite`, or an agent that is reached in another way. */
export type Reach = { port: number; address?: string; efi?: boolean; fetch?: typeof fetchUnchecked };

const urlOf = ({ address = '127.0.0.1', port }: Reach, path: string) => `https://${address}:${port}/${path}`;

/** Posts a report, and gives the steps of the answer. */
export async function exchange(
  site: Reach,
  path: string,
  lines: string[],
  node?: { key: string; token: string },
) {
  const body = ['protocol=1', ...lines, 'end=1', ''].join('\n');
  const headers = node && { authorization: `Bearer ${node.token}` };
  const response = await (site.fetch ?? fetchUnchecked)(
    urlOf(site, path),
    { method: 'POST', body, headers },
    node?.key,
  );
  const text = response.ok ? await response.text() : `refused\t${response.status}`;
  return text
    .trimEnd()
    .split('\n')
    .map((line) => line.split('\t'));
}

/** The report of a written image, by the files that each of its partitions has. */
export const partitionLines = (disk: string, partitions = [[...ROOT, LOADER]]) => [
  'efi=1',
  ...partitions.flatMap((has, index) =>
    [`number=${index + 1}`, 'TYPE=ext4', 'PART_ENTRY_TYPE=0xef', ...has.map((path) => `has=${path}`)].map(
      (line) => `partition.${disk}${index + 1}.${line}`,
    ),
  ),
];

/** What these steps write into the root file system, by path. */
export const filesOf = (steps: string[][]): Record<string, string> =>
  Object.fromEntries(
    steps
      .filter(([name]) => ['write', 'link', 'download'].includes(name))
      .map(([name, path, ...rest]) => [
        path,
        name === 'write' ? Buffer.from(rest[1] ?? '', 'base64').toString() : rest.join(' '),
      ]),
  );

export function boxOf(site: Reach, disks: Record<string, object> = { sda: disk() }, mac = macOf(1)) {
  let boot = 0;
  let job = { path: '', url: '', disk: '' };
  let hasSlots = false;
  const post = (path: string, lines: string[]) => exchange(site, path, lines);

  function obey(steps: string[][]) {
    for (const [name, first, second] of steps) {
      if (name === 'job') [job, hasSlots] = [{ path: first, url: urlOf(site, first), disk: second }, false];
      if (name === 'slots') hasSlots = true;
      if (name === 'erase')
        disks[first] = disk({ ...disks[first], stamp: '', PTTYPE: undefined, erased: 'zeros' });
      if (name === 'stamp') Object.assign(disks[job.disk], { stamp: first });
      if (name === 'look') Object.assign(disks[job.disk], { PTTYPE: 'gpt' });
    }
    return steps;
  }

  const box = {
    disks,
    job: () => job,
    /** Of its last install's root file system, by path. */
    files: {} as Record<string, string>,
    powerCycle: () => void boot++,
    /** The answer to a report, not carried out. */
    ask: (...more: string[]) =>
      post(`${mac.replaceAll(':', '')}/installer/hardware`, [
        ...[
          `boot=${boot}`,
          'vendor=LENOVO',
          'serial=PC-1',
          `nic.eth0.mac=${mac}`,
          ...more,
          ...(site.efi ? ['efi=1'] : []),
        ],
        ...Object.entries(disks).flatMap(([name, values]) =>
          Object.entries(values).flatMap(([key, value]) =>
            value === undefined ? [] : `disk.${name}.${key}=${value}`,
          ),
        ),
      ]),
    /** The first line of the answer: `wait REASON`, `restart REASON` or `job DISK`. The rest is carried out. */
    async next() {
      const [[name, first, second]] = obey(await box.ask());
      return `${name} ${second ?? first}`;
    },
    /** Reports the written image: the files that each of its partitions has. */
    async look(partitions = [hasSlots ? [...ROOT, LOADER] : ROOT], ...more: string[]) {
      const steps = await post(`${job.path}/partitions`, [...partitionLines(job.disk, partitions), ...more]);
      box.files = filesOf(steps);
      return obey(steps);
    },
    /** A whole install. Gives what was written into the root file system, by path. */
    async install(has?: string[]) {
      const first = await box.next();
      if (!first.startsWith('job')) throw new Error(first);
      await box.look(has && [has]);
      await box.next();
      box.powerCycle();
      return box.files;
    },
  };
  return box;
}
