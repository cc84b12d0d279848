import * as z from 'zod';
import { LIMITS } from './limits.ts';
import { RULES, timestamp } from './machine.ts';
import { PEER_NAMES } from './names.ts';
import { ARCHES, FIRMWARES } from './platform.ts';

const condition = z.strictObject({
  type: z.enum(['Ready', 'AssetsReady', 'AddressesKept', 'Synced']).describe('The type of the condition.'),
  status: z.enum(['True', 'False']).describe('The status of the condition.'),
  reason: z.string().describe('The reason, as one word.'),
  message: z.string().describe('The reason, as a sentence.'),
  observedGeneration: z.int().optional().describe('The generation that it describes.'),
  lastTransitionTime: timestamp.optional().describe('When its status last changed.'),
});

const count = (phase: string): z.ZodInt => z.int().describe(`Machines that are ${phase}.`);

const conflict = z.strictObject({
  field: z.string().describe('The field that both sides changed.'),
  peer: z.enum(PEER_NAMES).describe('The peer that disagrees with the site.'),
  siteValue: z.string().describe("The site's value as JSON, (absent), or (hidden) for a Secret."),
  peerValue: z.string().describe("The peer's value, in the same form."),
});

const awaitedAsset = z.strictObject({
  field: z.string().describe('The field that names it.'),
  state: z.enum(['downloading', 'waiting', 'failed']).describe('The state of its download.'),
  percent: z.int().optional().describe('The percentage that is downloaded, in steps of 10.'),
  reason: z.string().optional().describe('Why it waits or failed.'),
});

const secretStatus = z.strictObject({
  name: z.string().describe('Its name.'),
  source: z
    .enum(['site', ...PEER_NAMES])
    .optional()
    .describe('Where the value in use came from. Absent: it is not on site.'),
  version: z.string().optional().describe('For one from the hub: its resourceVersion there.'),
});
export type SecretStatus = z.output<typeof secretStatus>;
export type SecretOrigin = Omit<SecretStatus, 'name'>;

const imageContents = z.strictObject({
  format: z.string().describe("The file's format, such as qcow2 or raw in xz."),
  sizeBytes: z.int().describe('The size of the smallest disk that it fits.'),
  table: z.enum(['gpt', 'mbr']).describe('The kind of its partition table.'),
  partitions: z
    .array(
      z.strictObject({
        number: z.int().describe('Its number.'),
        sizeBytes: z.int().describe('Its size.'),
        content: z.string().optional().describe('What it holds, such as ext4, vfat or LVM2_member.'),
      }),
    )
    .describe('Its partitions.'),
  arch: z.enum(ARCHES).optional().describe('The architecture of its programs or its loaders.'),
  firmwares: z.array(z.enum(FIRMWARES)).describe('The kinds of firmware that can start it.'),
  root: z
    .int()
    .optional()
    .describe("The partition that gets the PXE's files. Absent: pxelet can write none."),
  system: z.string().optional().describe('The name that its os-release gives.'),
  kernel: z
    .strictObject({
      version: z.string().describe('Its version.'),
      modules: z.int().describe('How many modules it has, the built-in ones too.'),
    })
    .optional()
    .describe("Its newest kernel. Absent: a box's drivers cannot be checked."),
  noSlots: z.string().optional().describe('Why it does not allow the layout AB. Absent: it does.'),
  k3s: z
    .strictObject({
      runs: z.enum(['True', 'False', 'Unknown']).describe('Whether it has all that k3s needs.'),
      reason: z.string().optional().describe('Why not, or why that is unknown.'),
    })
    .describe('Whether pxelet can make it a k3s node.'),
});
export type ImageContents = z.output<typeof imageContents>;

export const pxeStatus = z.strictObject({
  observedGeneration: z.int().optional().describe('The generation that this status describes.'),
  conditions: z
    .array(condition)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] })
    .describe('Ready, AssetsReady and Synced. For a PXE with k3s servers, also AddressesKept.'),
  machines: z
    .strictObject({
      total: count('served'),
      pending: count('Pending'),
      installing: count('Installing'),
      installed: count('Installed'),
      failed: count('Failed'),
      ready: count('Ready'),
      booted: count('Booted'),
      halted: count('halted: their restart was abandoned').optional(),
      unhealthy: count('not Healthy, whatever their phase').optional(),
      upToDate: count('running the system that the PXE names, and in service').optional(),
      outOfDate: count('running another system').optional(),
      foundInstalled: count('installed, but not by pxelet').optional(),
      requested: count('waiting for a wipe or a restart, or in one').optional(),
    })
    .describe('The machines, by phase.'),
  waiting: z
    .array(
      z.strictObject({
        machine: z.string().describe("The machine's name."),
        rule: z.enum(RULES).describe('The check that holds its request back.'),
        message: z.string().describe('The reason, as a sentence.'),
      }),
    )
    .optional()
    .describe('The first few machines whose request is held back. Those that need a person come first.'),
  image: z
    .strictObject({
      wanted: z.string().optional().describe('The id of the image that the spec names.'),
      cached: z.string().optional().describe('The id of the image that is served.'),
      contents: imageContents
        .optional()
        .describe('What the agent has found in the disk image that the spec names.'),
    })
    .describe(
      "An image is a PXE's kernel and initrds, or its disk image, with its assets. Its id is the same at every site.",
    ),
  assets: z.array(awaitedAsset).describe('The assets that are not on site yet.'),
  secrets: z.array(secretStatus).optional().describe('The Secrets that the spec names. Never their values.'),
  conflicts: z.array(conflict).describe('The fields that two sides changed differently.'),
  objects: z
    .int()
    .optional()
    .describe('How many objects of this PXE the agent has applied here, or has yet to prune.'),
  inventory: z
    .array(
      z.strictObject({
        apiVersion: z.string().describe("The object's API version."),
        kind: z.string().describe('Its kind.'),
        namespace: z.string().optional().describe('Its namespace.'),
        name: z.string().describe('Its name.'),
      }),
    )
    .describe(
      `The applied objects. A peer's copy lists the first ${LIMITS.sharedInventory}, and "pxelet get inventory" all.`,
    ),
});

export type PxeStatus = z.output<typeof pxeStatus>;
export type Condition = z.output<typeof condition>;
export type ConflictStatus = z.output<typeof conflict>;
export type AwaitedAsset = z.output<typeof awaitedAsset>;
