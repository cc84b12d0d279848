import * as z from 'zod';
import { LIMITS } from './limits.ts';
import { timestamp } from './machine.ts';
import { PEER_NAMES } from './names.ts';

const condition = z.strictObject({
  type: z.enum(['Ready', 'AssetsReady', 'Synced']).describe('What the condition is about.'),
  status: z.enum(['True', 'False']).describe('Whether it holds.'),
  reason: z.string().describe('Why, in one word.'),
  message: z.string().describe('Why, in full.'),
  observedGeneration: z.int().optional().describe('The generation that it describes.'),
  lastTransitionTime: timestamp.optional().describe('When its status last changed.'),
});

const count = (phase: string): z.ZodInt => z.int().describe(`Machines that are ${phase}.`);

const conflict = z.strictObject({
  field: z.string().describe('The field that both sides changed.'),
  peer: z.enum(PEER_NAMES).describe('The peer that disagrees with the site.'),
  siteValue: z.string().describe("The site's value as JSON, (absent), or (hidden) for a Secret."),
  peerValue: z.string().describe("The peer's value, likewise."),
});

const awaitedAsset = z.strictObject({
  field: z.string().describe('The field that names it.'),
  state: z.enum(['downloading', 'waiting', 'failed']).describe('How it stands.'),
  percent: z.int().optional().describe('How much has arrived, in steps of 10.'),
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

export const pxeStatus = z.strictObject({
  observedGeneration: z.int().optional().describe('The generation that this status describes.'),
  conditions: z
    .array(condition)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] })
    .describe('Ready, AssetsReady and Synced.'),
  machines: z
    .strictObject({
      total: count('served'),
      pending: count('Pending'),
      installing: count('Installing'),
      installed: count('Installed'),
      failed: count('Failed'),
      ready: count('Ready'),
      booted: count('Booted'),
      halted: count('halted: their restart was given up').optional(),
      unhealthy: count('not Healthy, whatever their phase').optional(),
    })
    .describe('The machines, by phase.'),
  image: z
    .strictObject({
      wanted: z.string().optional().describe('The id of the image that the spec names.'),
      cached: z.string().optional().describe('The id of the image that is served.'),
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
      `Those objects. A peer's copy lists the first ${LIMITS.sharedInventory}, and "pxelet get inventory" all.`,
    ),
});

export type PxeStatus = z.output<typeof pxeStatus>;
export type Condition = z.output<typeof condition>;
export type ConflictStatus = z.output<typeof conflict>;
export type AwaitedAsset = z.output<typeof awaitedAsset>;
