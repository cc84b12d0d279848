import * as z from 'zod';
import type { Mac } from '../lib/mac.ts';
import { pendingAdoption } from './adoption.ts';
import { hardware } from './hardware.ts';
import { LAYOUTS } from './image.ts';
import type { Arch, Firmware } from './platform.ts';
import { reinstallCounter } from './pxe.ts';
import { mac } from './values.ts';

export const PHASES = ['Pending', 'Installing', 'Installed', 'Failed', 'Ready', 'Booted'] as const;
export type Phase = (typeof PHASES)[number];

export const timestamp = z.iso.datetime({ offset: true });

const systemRef = z.object({
  id: z
    .string()
    .describe("The id of the system: a digest of its image's content, k3s, files, keys and config."),
  image: z.string().describe('The id of its image.'),
});
export type SystemRef = z.output<typeof systemRef>;

/** Not strict: a record that a later version wrote must still keep a disk from being wiped. */
export const installRecord = z.object({
  uid: z.string().describe('Distinguishes this record from an earlier, forgotten one of the same name.'),
  macs: z.array(mac).describe('Every MAC that the record matches.'),
  hardware: z.array(mac).describe('The MACs of the box that holds the install.'),
  reinstall: reinstallCounter.describe('The highest value of reinstall that was acted on.'),
  declined: reinstallCounter
    .optional()
    .describe('The highest value of reinstall that did not apply to this box.'),
  upgrade: reinstallCounter.optional().describe('The highest value of upgrade that this install satisfies.'),
  serial: z.int().optional().describe('Counts the installs, since two may have one value of reinstall.'),
  uuid: z.string().optional().describe('The SMBIOS UUID of the box that holds the install.'),
  formerUuids: z.array(z.string()).optional().describe('The UUIDs of the box that this one replaced.'),
  hostname: z.string().optional().describe('The name that it was installed under, which its Node keeps.'),
  role: z.enum(['agent', 'server']).optional().describe('The k3s role that it was installed with.'),
  founded: z
    .boolean()
    .optional()
    .describe('True if this server founded the cluster, or came after one that did.'),
  phase: z.enum(['Installing', 'Installed', 'Failed', 'Ready']).describe('The state of the install.'),
  attempts: z.int().describe('How often the installer was delivered. 0: the machine was found installed.'),
  startedAt: timestamp.optional().describe("The first attempt, by the site's clock."),
  image: z.string().optional().describe('The id of the image that was installed.'),
  content: z.string().optional().describe('The id of what that image holds, whatever its format.'),
  settings: z.string().optional().describe('The id of the files, keys and k3s config that it was given.'),
  layout: z.enum(LAYOUTS).optional().describe('How its disk is laid out. Absent: Plain.'),
  layoutReason: z.string().optional().describe('Why the layout is Plain.'),
  kept: z
    .array(z.string())
    .optional()
    .describe('The folders that it keeps over upgrades, beside the usual ones.'),
  previous: systemRef
    .optional()
    .describe('The system before its last upgrade, while its other slot holds that.'),
  failed: z
    .object({
      attempt: z.string().describe('The value of upgrade, and how often it had been tried before.'),
      reason: z.string().describe('Why it failed.'),
      wasTried: z.boolean().describe('True if it failed in its trial, and false if before.'),
    })
    .optional()
    .describe('Its last attempt at an upgrade in place, if that has failed.'),
  reason: z.string().optional().describe('Why it failed.'),
  notes: z
    .array(z.string())
    .optional()
    .describe("The installer's notes on optional steps, such as growing the root file system."),
  replaced: z.boolean().optional().describe('True if it wiped an earlier install on the same box.'),
  oldNode: z.string().optional().describe('The UID of the Node that the machine had before.'),
});

export type InstallRecord = z.output<typeof installRecord>;

export const boxRecord = z.object({
  macs: z.array(mac).describe('The MACs of its NICs.'),
  node: z
    .object({ name: z.string().describe('Its name.'), uid: z.string().describe('Its UID.') })
    .optional()
    .describe('The Node that runs on it.'),
  declined: reinstallCounter
    .optional()
    .describe('The highest value of reinstall that did not apply to this box.'),
  restarted: reinstallCounter.optional().describe('The highest value of restart that was handled.'),
  ended: z.array(z.string()).describe('The ids of its last requests that are done or cancelled.'),
});

export const installOrder = z.object({
  id: z.string().optional().describe("The request's id."),
  by: z.string().optional().describe('Where it was requested: site, cluster or hub.'),
  at: timestamp.optional().describe("When the site received it, by the site's clock."),
  macs: z.array(mac).describe('The MACs of the box that it applies to.'),
  reinstall: reinstallCounter.describe('The value of reinstall that requested it.'),
  upgrade: reinstallCounter.optional().describe('The value of upgrade, if an upgrade requested it.'),
  cause: z
    .enum(['NewEntry', 'Reinstall', 'Replacement', 'Upgrade'])
    .describe('Why: a new entry, a raised reinstall, a raised reinstall with new MACs, or a raised upgrade.'),
});
export type InstallOrder = z.output<typeof installOrder>;

export const RULES = [
  ...['Plan', 'Box', 'Unverified', 'Data', 'Quorum', 'Version', 'Disk'],
  ...['Halt', 'Clock', 'Window', 'Turn', 'Stage', 'Drain', 'Dead', 'Power'],
] as const;

const hold = z.object({
  rule: z.enum(RULES).describe('The check that holds the request back.'),
  id: z
    .string()
    .optional()
    .describe('Present if "pxelet confirm" can lift the hold. Otherwise the cause must be fixed.'),
  message: z.string().describe('The reason, as a sentence.'),
  passing: z.boolean().describe('True if the hold can end by itself.'),
});
export type Hold = z.output<typeof hold>;

export const WILL_BE_WIPED = 'will be wiped at its next network boot';
export const WIPE_IS_ASKED = 'a wipe is asked for';
export const INSTALLERS_CHOICE = 'the disk that your installer picks';

export const machineSpec = z.strictObject({
  pxe: z.string().optional().describe('The PXE that lists it. A discovered machine has none.'),
  macs: z.array(mac).describe('Its MACs.'),
  address: z.string().optional().describe('Its reserved address.'),
  arch: z.string().optional().describe('Its architecture.'),
  uuid: z.string().optional().describe('The SMBIOS UUID of a discovered machine.'),
  policy: z.string().optional().describe("Its PXE's policy."),
  image: z.string().optional().describe('The id of the image that it would boot.'),
  assets: z.record(z.string(), z.string()).optional().describe('The SHA-256 of each asset, by its field.'),
});

const machineCondition = z.strictObject({
  type: z.enum(['Installed', 'Healthy', 'UpToDate']).describe('The type of the condition.'),
  status: z.enum(['True', 'False', 'Unknown']).describe('The status of the condition.'),
  reason: z.string().describe('The reason, as one word.'),
  message: z.string().describe('The reason, as a sentence.'),
});
export type MachineCondition = z.output<typeof machineCondition>;

const restartStatus = z.strictObject({
  cause: z
    .enum(['Install', 'Upgrade', 'Restart', 'Repair', 'Retire', 'Erase'])
    .describe('An install, an upgrade in place, the counter restart, a repair, or "pxelet retire".'),
  step: z
    .enum(['stage', 'drain', 'leave', 'restart', 'install', 'trial', 'erase', 'join', 'uncordon', 'unlist'])
    .describe('The current step.'),
});
export type RestartStatus = z.output<typeof restartStatus>;

export const WARNINGS = ['Disk', 'Clock', 'Certificates', 'Silent'] as const;

const warning = z.strictObject({
  about: z.enum(WARNINGS).describe("Its disk, its clock, k3s's certificates, or its silent node service."),
  message: z.string().describe('What is wrong.'),
});
export type MachineWarning = z.output<typeof warning>;

const step = z.strictObject({
  at: timestamp.describe("When, by the site's clock."),
  kind: z.string().describe('The kind of step.'),
  message: z.string().describe('What happened.'),
});

export const machineStatus = z.strictObject({
  phase: z.enum([...PHASES, 'Discovered']).describe("The machine's phase."),
  conditions: z
    .array(machineCondition)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] })
    .optional()
    .describe('Installed, Healthy and UpToDate.'),
  system: z
    .strictObject({
      layout: z.enum(LAYOUTS).describe('AB: an upgrade keeps its data. Plain: an upgrade wipes it.'),
      reason: z.string().optional().describe('Why the layout is Plain.'),
      current: systemRef.optional().describe('The system that it runs.'),
      wanted: systemRef.describe('The system that its PXE names.'),
      previous: systemRef.optional().describe('The system that it can go back to without a transfer.'),
      unkept: z.array(z.string()).optional().describe('The volumes that an upgrade in place would lose.'),
      freePercent: z.int().optional().describe("How much of the disk of k3s's data is free, in steps of 10."),
    })
    .optional()
    .describe('Its systems, once pxelet has installed it.'),
  armed: z.boolean().optional().describe('True if its next network boot wipes its disk.'),
  wipe: z
    .strictObject({ disk: z.string().describe('A description of the disk.') })
    .optional()
    .describe('Present while a requested wipe is held back. The field waiting gives the reason.'),
  retirement: z.string().optional().describe('The id of the requested retirement.'),
  warnings: z
    .array(warning)
    .optional()
    .describe('Problems that need attention, although the machine may be healthy.'),
  boot: z
    .enum(['install', 'resume', 'inspect', 'live', 'disk'])
    .optional()
    .describe('What its next network boot does.'),
  nextBoot: z.string().optional().describe('What its next network boot does, as a sentence.'),
  waiting: z.string().optional().describe('Why its request is held back.'),
  holds: z.array(hold).optional().describe('Every check that holds its request back.'),
  data: z.array(z.string()).optional().describe('What a wipe of its disk would lose.'),
  restart: restartStatus.optional().describe('The restart in progress.'),
  halted: z.string().optional().describe('Why its restart was abandoned. It must be requested again.'),
  stall: z.string().optional().describe('Where its last boot stopped, and the likely cause.'),
  lastStep: step.optional().describe('The newest step of its timeline.'),
  steps: z.array(step).optional().describe('The last steps of a boot that has failed or stalled.'),
  report: z
    .string()
    .optional()
    .describe(
      'The end of the log of an install or upgrade that has failed. With Secrets it needs install.shareLogs.',
    ),
  firstSeen: timestamp.optional().describe('When a discovered machine first asked to boot.'),
  lastSeen: timestamp.optional().describe('When a discovered machine last asked to boot, to the hour.'),
  adoption: pendingAdoption.optional().describe('For a discovered machine that waits for "pxelet confirm".'),
  hardware: hardware.optional().describe('What the installer has reported of its box.'),
  install: installRecord
    .optional()
    .describe('The install record, which keeps the disk from being wiped again.'),
  box: boxRecord.optional().describe('The box that its entry names.'),
  order: installOrder
    .optional()
    .describe('The requested install that has not begun, or the unfinished upgrade in place.'),
});

export type MachineSpec = z.output<typeof machineSpec>;
export type MachineStatus = z.output<typeof machineStatus>;

export const healthOf = ({ conditions }: Pick<MachineStatus, 'conditions'>): MachineCondition | undefined =>
  conditions?.find(({ type }) => type === 'Healthy');

/** The highest value of `upgrade` that a machine has carried out, or has failed at. */
export const spentUpgrade = (install: Pick<InstallRecord, 'upgrade' | 'failed'> | undefined): number =>
  Math.max(install?.upgrade ?? 0, parseInt(install?.failed?.attempt ?? '') || 0);

export const upToDateOf = ({ conditions }: Pick<MachineStatus, 'conditions'>): MachineCondition | undefined =>
  conditions?.find(({ type }) => type === 'UpToDate');

/** A machine's systems and its layout, a line for each. */
export function describeSystem(status: Pick<MachineStatus, 'system' | 'conditions'>): string[] {
  if (!status.system) return [];
  const { layout, reason, current, wanted, previous, freePercent } = status.system;
  const named = (what: string, system: SystemRef | undefined): string[] =>
    system ? [`${what} ${system.id} (image ${system.image})`] : [];
  return [
    ...named(upToDateOf(status)?.status === 'True' ? 'up to date: runs' : 'runs', current),
    ...named('wanted:', wanted.id === current?.id ? undefined : wanted),
    ...named('previous:', previous),
    layout === 'AB'
      ? 'layout AB: an upgrade keeps its data'
      : `layout Plain, since ${reason}: an upgrade wipes it`,
    ...(freePercent === undefined ? [] : [`at least ${freePercent}% of its data's disk is free`]),
  ];
}

/** Why the machine is not healthy, if that is known. */
export function illnessOf(status: Pick<MachineStatus, 'conditions'>): string | undefined {
  const health = healthOf(status);
  return health?.status === 'False' ? health.message : undefined;
}

/** A client that asks to boot from the network, as its DHCP options describe it. */
export interface BootClient {
  mac: Mac;
  uuid?: string;
  arch: Arch | 'other';
  /** Set if it asks with a bootloader of its own, which speaks no PXE. */
  board?: 'Raspberry Pi' | 'U-Boot';
  firmware: Firmware;
  /** `pxe` fetches by TFTP, `http` is UEFI HTTP boot, and `ipxe` is an iPXE that can run our script. */
  stage: 'pxe' | 'http' | 'ipxe';
  /** Set by `pxelet probe`, which must leave no trace. */
  probe: boolean;
}

const STEP_WORDS: Partial<Record<RestartStatus['step'], string>> = {
  drain: 'is being drained',
  trial: 'tries its new system',
  erase: 'its disks are being erased',
};

/** The one line that a list shows of a machine. A pending wipe comes first. */
export function summaryOf(status: MachineStatus): string | undefined {
  const { armed, wipe, waiting, halted, restart, stall, install, warnings = [], lastStep } = status;
  const urgent = [
    armed && WILL_BE_WIPED,
    wipe && WIPE_IS_ASKED,
    waiting && `waits: ${waiting}`,
    halted && `halted: ${halted}`,
    restart && STEP_WORDS[restart.step],
    install?.reason ?? illnessOf(status),
    stall,
    ...warnings.map(({ message }) => message),
  ];
  return urgent.filter(Boolean).join('; ') || lastStep?.message;
}

/** The step that an installer reports while it writes. It passes through a shell script, so it is plain text. */
export const writingStep = (percent: number | string): string => `writing the image (${percent}%)`;

export const percentIn = (step: string): string | undefined => /\((\d{1,3})%\)$/.exec(step)?.[1];
