/** The steps that make a written image one machine's system, in an install and in an upgrade alike. */
import { LIMITS } from '../../api/limits.ts';
import { AGENT_FIELD, archOf, NODE_SERVICE_FIELD, type Plan, runsAgent } from '../../api/plan.ts';
import { type Arch, EFI } from '../../api/platform.ts';
import { BOOT_PARTITION } from '../plan/layout.ts';
import type { Serving } from '../plan/networks.ts';
import { espMark } from '../plan/render/esp.ts';
import type { NodeFile } from '../plan/render/k3s.ts';
import type { Subject } from '../plan/render/machine.ts';
import { HOSTS, requestedFiles, ROOT_TRAITS, rootFiles, SYSTEMD } from '../plan/render/root-files.ts';
import { AGENT_FOLDER, agentServiceFiles } from './agent-service.ts';
import { type AgentClock, setClock } from './clock.ts';
import { grow } from './growth.ts';
import { FIXED_UUIDS, hasTwin, isRenewable, NAMING_FILES, renamed, renew } from './identifiers.ts';
import { FSTAB, type Mount, mountOf, mountsOf, onAnyPartition, pathsOf } from './mounts.ts';
import { NODE_FOLDER, type NodeService, nodeServiceFiles } from './node-service.ts';
import { type Partition, type PartitionsReport, printable } from './report.ts';
import { bootFilesStep, HELD_SHIM, restartingOnFailure, sbatFault, sealSteps } from './slots.ts';
import type { Step } from './steps.ts';

/** What marks a root file system. */
const PASSWD = '/etc/passwd';
const SSH_KEYGEN = '/usr/bin/ssh-keygen';
const UNATTENDED_UPGRADE = '/usr/bin/unattended-upgrade';
const GRUB_INSTALL = ['/usr/sbin/grub-install', '/usr/sbin/grub2-install'];
const GRUB_CORE = ['/boot/grub/i386-pc/core.img', '/boot/grub2/i386-pc/core.img'];

const defaultLoader = (arch: Arch): string => `/EFI/BOOT/BOOT${EFI[arch].suffix.toUpperCase()}.EFI`;

/** Has the machine report the written image's partitions. The answer to that comes from `finishSteps`. */
export function lookStep(arch: Arch): Step {
  const { suffix } = EFI[arch];
  // By preference. The default loader comes last: shim's puts an entry of its own before the network.
  const loaders = [`/EFI/*/shim${suffix}.efi`, `/EFI/*/grub${suffix}.efi`, defaultLoader(arch)];
  const paths = [PASSWD, SSH_KEYGEN, UNATTENDED_UPGRADE, ...GRUB_INSTALL, ...GRUB_CORE, ...ROOT_TRAITS];
  const texts = onAnyPartition([HOSTS, ...NAMING_FILES]).map((pattern) => `text:${pattern}`);
  return ['look', ...onAnyPartition(paths), ...loaders, ...texts];
}

export interface Job extends Subject {
  /** The installer's own files. */
  installer: Plan['assets'];
  service: NodeService;
  serving: Serving;
  /** Absent in an upgrade. */
  install?: { stamp: string; startedAt: string; disk: string; clock: AgentClock };
}

function fileStep({ assets }: Plan, file: NodeFile): Step {
  if ('link' in file) return ['link', file.path, file.link];
  if ('text' in file) return ['write', file.path, file.mode, Buffer.from(file.text).toString('base64')];
  return [
    'download',
    file.path,
    file.mode,
    `k3s/${encodeURIComponent(file.field)}`,
    assets[file.field]?.sha256 ?? '',
  ];
}

/** `notes` tell a person what was done unasked, or could not be done. */
export interface Finish {
  steps: Step[];
  notes: string[];
}

type Rename = (path: string, text: string) => string;

function renameSteps(partitions: Partition[], rename: Rename): Step[] {
  return partitions.flatMap(({ name, type, texts }) =>
    [...texts].flatMap(([path, text]): Step[] => {
      const now = rename(path, text);
      return now === text ? [] : [['put', name, type, path, Buffer.from(now, 'latin1').toString('base64')]];
    }),
  );
}

/** GRUB's BIOS core can hold a UUID too, compressed. */
function grubSteps({ efi, partitions }: PartitionsReport, has: string[]): Step[] {
  const program = GRUB_INSTALL.find((path) => has.includes(path));
  const isNeeded = !efi && partitions.some(hasTwin) && GRUB_CORE.some((path) => has.includes(path));
  return program && isNeeded ? [['grub', program]] : [];
}

function hiddenFiles(files: NodeFile[], mounts: Mount[]): string[] {
  return mounts.flatMap((mount) => {
    const hidden = !mount.partition && files.find(({ path }) => mountOf(path, mounts) === mount);
    return hidden
      ? printable(
          `${hidden.path} will be hidden, since the image mounts something else on ${mount.place}`,
          300,
        )
      : [];
  });
}

function rootSteps(subject: Job, report: PartitionsReport, root: Partition): Finish | string {
  const { partitions } = report;
  const { plan, service, installer, install } = subject;
  const ownFstab = requestedFiles(subject).find(({ path }) => path === FSTAB);
  const fstab = ownFstab && 'text' in ownFstab ? ownFstab.text : root.texts.get(FSTAB);
  const mounts = mountsOf(fstab ?? '', partitions, root);
  const has = pathsOf(mounts);
  const hasSystemd = SYSTEMD.some((path) => has.includes(path));
  if (plan.spec.k3s?.binary && !hasSystemd) return 'the image has no systemd to start k3s';

  const renewed = renew(partitions);
  const grown = grow(renewed.partitions, mounts, report.sectors);
  const rename: Rename = (path, text) =>
    renamed(path, service.slot ? restartingOnFailure(path, text) : text, root, partitions, grown.partitions);
  const hosts = root.texts.get(HOSTS);
  const files = rootFiles(subject, {
    ...report,
    has,
    isUpgrade: !install,
    hosts: hosts && Buffer.from(hosts, 'latin1').toString(),
  }).map((file) =>
    'text' in file && /^\/(boot\/|etc\/(fstab$|default\/grub|kernel\/))/.test(file.path)
      ? { ...file, text: rename(file.path, file.text) }
      : file,
  );
  const serviceSteps: Step[] = [
    ['node_service', NODE_FOLDER, installer[NODE_SERVICE_FIELD]?.sha256 ?? ''],
    ...nodeServiceFiles(service, files, report).map((file) => fileStep(plan, file)),
  ];
  const agentSteps: Step[] = [
    ['unpack', AGENT_FOLDER, `k3s/${AGENT_FIELD}`, plan.assets[AGENT_FIELD]?.sha256 ?? ''],
    ...agentServiceFiles(subject, subject.serving).map((file) => fileStep(plan, file)),
  ];
  const steps: Step[] = [
    ['progress', 'growing the root file system'],
    ...renewed.steps,
    ...grown.steps,
    ...renameSteps(partitions, rename),
    ['mount', root.name, root.type],
    ...mounts
      .slice(1)
      .flatMap(({ partition, place }): Step[] =>
        partition ? [['mount_at', partition.name, partition.type, place]] : [],
      ),
    ...grubSteps(report, has),
    ['progress', 'writing its files'],
    ...(has.includes(SSH_KEYGEN) ? [['host_keys'] satisfies Step] : []),
    ...(has.includes(UNATTENDED_UPGRADE) ? [fileStep(plan, HELD_SHIM)] : []),
    ...files.map((file) => fileStep(plan, file)),
    ...(install ? [] : [['carry', '/etc/machine-id'] satisfies Step]),
    ...(hasSystemd ? serviceSteps : []),
    ...(runsAgent(plan.spec, subject.machine) ? agentSteps : []),
    ['unmount'],
  ];
  const twin = partitions.some(hasTwin)
    ? ['its partitions get new UUIDs, since another disk has the same']
    : [];
  return { steps, notes: [...twin, ...grown.notes, ...hiddenFiles(files, mounts)] };
}

function imageSteps(subject: Job, report: PartitionsReport): Finish | string {
  const { partitions } = report;
  const [first, another] = partitions.filter(({ has }) => has.includes(PASSWD));
  const root = another ? undefined : first;
  if (!root && (subject.service.slot ?? requestedFiles(subject).length > 0)) {
    const found = partitions.map(({ type }) => type || 'unknown').join(', ') || 'none';
    return `the image has ${another ? 'more than one' : 'no'} root file system to write the PXE's files into: that is ext4 or xfs with ${PASSWD}, and its partitions are ${found}`;
  }
  if (partitions.some((one) => hasTwin(one) && !(root && isRenewable(one))))
    return `another disk of its box has the same UUIDs, and ${FIXED_UUIDS}`;
  return root ? rootSteps(subject, report, root) : { steps: [], notes: [] };
}

function loaderOf(partitions: Partition[]): { esp: Partition; loader: string } | undefined {
  const rank = (path: string): number =>
    /^\/EFI\/BOOT\//i.test(path) ? (/\/BOOT\w+\.EFI$/i.test(path) ? 1 : 2) : 0;
  const esp = partitions.find(({ isEsp, has }) => isEsp && has.some((path) => path.startsWith('/EFI/')));
  const [loader] =
    esp?.has.filter((path) => path.startsWith('/EFI/')).sort((a, b) => rank(a) - rank(b)) ?? [];
  return esp && loader ? { esp, loader } : undefined;
}

/** From the written image to a whole system, or why it cannot become one. */
export function finishSteps(job: Job, report: PartitionsReport): Finish | string {
  const { install, installer, plan, service } = job;
  const inImage = imageSteps(job, report);
  if (typeof inImage === 'string') return inImage;
  const arch = archOf(plan.spec);
  const uefi = loaderOf(report.partitions);
  const sealed = service.slot ? sealSteps(service.slot.label, report, uefi) : [];
  if (typeof sealed === 'string') return sealed;
  if (!install) return sbatFault(report) ?? { ...inImage, steps: [...inImage.steps, ...sealed] };

  const clock = setClock(report.clockMs, install.clock);
  const steps = [...clock.steps, ...inImage.steps, ...sealed];
  if (service.slot) steps.push(bootFilesStep(installer, arch), ['first_slot'], ['bios_boot']);
  const start = service.slot
    ? {
        name: install.disk.replace(/\d$/, '$&p') + BOOT_PARTITION,
        number: BOOT_PARTITION,
        loader: defaultLoader(arch),
      }
    : uefi && { ...uefi.esp, loader: uefi.loader };
  if (start) steps.push(['put', start.name, 'vfat', espMark(install.startedAt)]);
  steps.push(['flush'], ['stamp', install.stamp]);
  // Not earlier: with its entry, the disk could start before it is stamped.
  if (start && report.efi) steps.push(['boot_entry', start.number, start.loader.replaceAll('/', '\\')]);
  return { steps, notes: [...clock.notes, ...inImage.notes].slice(0, LIMITS.installNotes) };
}
