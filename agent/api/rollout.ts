/** PXERollout: one definition of a PXE for many sites, which reaches them in waves. */
import * as z from 'zod';
import { defineCrd } from './crd.ts';
import { FLEET_LIMITS, systemSpread } from './fleet.ts';
import { timestamp } from './machine.ts';
import { API_VERSION } from './names.ts';
import type { KubeObject } from './object.ts';
import { dnsLabel, dnsName, durationMs } from './values.ts';

export const ROLLOUTS = { apiVersion: API_VERSION, kind: 'PXERollout' };
export const ROLLOUT_MANAGER = 'pxelet-rollout';

export const ROLLOUT_LIMITS = {
  /** What a revision replaces in a PXE must fit that PXE's annotations, which hold 256 KiB. */
  revisionBytes: 128 * 1024,
  overrides: 32,
  waves: 32,
  notices: 100,
  stalls: 500,
  abandoned: 20,
} as const;

const selector = z.strictObject({
  matchLabels: z.record(z.string(), z.string()).optional().describe('Labels that the namespace must have.'),
  matchExpressions: z
    .array(
      z.strictObject({
        key: z.string().describe('A label.'),
        operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']).describe('How the label is compared.'),
        values: z.array(z.string()).optional().describe('For In and NotIn.'),
      }),
    )
    .optional()
    .describe('Label expressions, as in any Kubernetes selector.'),
});
export type Selector = z.output<typeof selector>;

/** Unlike most selectors in Kubernetes, an empty one selects nothing: a mistake must not reinstall the fleet. */
export function selects(
  { matchLabels = {}, matchExpressions = [] }: Selector,
  labels: Record<string, string>,
): boolean {
  const tests = [
    ...Object.entries(matchLabels).map(([key, value]) => labels[key] === value),
    ...matchExpressions.map(({ key, operator, values = [] }) => {
      const [exists, isIn] = [Object.hasOwn(labels, key), values.some((value) => value === labels[key])];
      return { In: isIn, NotIn: !isIn, Exists: exists, DoesNotExist: !exists }[operator];
    }),
  ];
  return tests.length > 0 && tests.every(Boolean);
}

const partOfSpec = z.record(z.string(), z.unknown());

const revision = z.strictObject({
  template: partOfSpec.describe("A PXE's spec, without machines and upgrade. Its templates see {{ site }}."),
  overrides: z
    .array(
      z.strictObject({
        sites: selector.describe('The sites that this override applies to.'),
        spec: partOfSpec.describe(
          'Part of a PXE spec. Maps merge by key, and any other value replaces the earlier one.',
        ),
      }),
    )
    .max(ROLLOUT_LIMITS.overrides)
    .default([])
    .describe('Changes to the template for some sites, applied in order.'),
  upgrade: z
    .boolean()
    .default(false)
    .describe(
      'True: machines are upgraded too, in place with the layout AB, otherwise by a wipe and reinstall. Default: false.',
    ),
});
export type Revision = z.output<typeof revision>;

const wave = z
  .strictObject({
    sites: selector.optional().describe('The sites of this wave.'),
    percent: z
      .int()
      .min(1)
      .max(100)
      .optional()
      .describe('The percentage of all sites that this wave and the earlier ones cover.'),
  })
  .refine(({ sites, percent }) => !sites !== !percent, 'give either sites or percent');

export const rolloutSpec = z.strictObject({
  sites: selector.describe(
    "Selects the sites by their namespaces' labels. An empty selector selects nothing.",
  ),
  ...revision.shape,
  secrets: z
    .array(
      z.strictObject({
        namespace: dnsLabel.describe('Its namespace at the hub.'),
        name: dnsName.describe('Its name, there and at the sites.'),
      }),
    )
    .max(32)
    .default([])
    .describe('Secrets to copy into the namespace of each site whose PXE names them.'),
  waves: z
    .array(wave)
    .min(1)
    .max(ROLLOUT_LIMITS.waves)
    .default([{ percent: 100 }])
    .describe('The waves, in order. Default: one wave with all sites.'),
  soak: durationMs.optional().describe('How long a wave must be healthy before the next begins.'),
  progressDeadline: durationMs
    .prefault('2h')
    .describe(
      'How long a site may make no progress before it fails. Closed windows and downloads do not count. Default: 2h.',
    ),
  maxFailures: z
    .int()
    .min(0)
    .default(0)
    .describe('How many sites may fail before the rollout halts. Default: 0.'),
  paused: z.boolean().default(false).describe('True: no further site gets the revision. Default: false.'),
});
export type RolloutSpec = z.output<typeof rolloutSpec>;

export const SITE_STATES = [
  'failing',
  'outOfDate',
  'leftOut',
  'updating',
  'silent',
  'waiting',
  'done',
] as const;
export type SiteState = (typeof SITE_STATES)[number];

const counts = z.strictObject({
  total: z.int().describe('The number of sites.'),
  done: z.int().describe('Sites that serve the revision, with every machine healthy on it.'),
  updating: z.int().describe('Sites that are being updated.'),
  failing: z.int().describe('Sites that have the revision and report a problem.'),
  outOfDate: z
    .int()
    .optional()
    .describe('Sites that have the revision, and machines that it cannot upgrade.'),
  silent: z.int().describe('Sites whose heartbeat is overdue.'),
  waiting: z.int().describe('Sites that wait for their wave.'),
  leftOut: z.int().describe('Sites that cannot be given the revision.'),
});
export type SiteCounts = z.output<typeof counts>;

const stall = z.strictObject({
  site: z.string().describe('The site.'),
  reached: z.int().describe("The site's furthest progress. A higher value resets the timer."),
  spentMs: z.int().describe('How long the timer had run when it last stopped.'),
  since: timestamp.optional().describe('When the timer last started. Absent while it is stopped.'),
  cause: z
    .string()
    .optional()
    .describe('What the site waits for, once its deadline has passed, or why its upgrade has failed.'),
});
export type Stall = z.output<typeof stall>;

export const rolloutStatus = z.strictObject({
  observedGeneration: z.int().describe('The generation that this status describes.'),
  phase: z
    .enum(['Progressing', 'Paused', 'Halted', 'Complete', 'Undone', 'Invalid'])
    .describe('The state of the rollout.'),
  message: z.string().describe('The state, as a sentence.'),
  conditions: z
    .array(
      z.strictObject({
        type: z.enum(['Complete', 'Halted']).describe('The type of the condition.'),
        status: z.enum(['True', 'False']).describe('The status of the condition.'),
        reason: z.string().describe('The phase.'),
        message: z.string().describe('The message.'),
        observedGeneration: z.int().describe('The generation that it describes.'),
        lastTransitionTime: timestamp.describe('When its status last changed.'),
      }),
    )
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] })
    .describe('Complete and Halted.'),
  revision: z.string().describe('The digest of the template, the overrides and upgrade.'),
  upgrades: z.boolean().describe('Whether this revision has upgrade set.'),
  upgrade: z
    .int()
    .describe(
      "The value of the PXEs' counter upgrade for this revision. A site that has used it gets a higher one.",
    ),
  wave: z.int().describe('The last wave that has begun, counted from 1.'),
  healthySince: timestamp.optional().describe('When that wave began to soak.'),
  halted: z
    .string()
    .optional()
    .describe('Why it has halted. A new revision or "hub rollout resume" clears it.'),
  completed: z.unknown().optional().describe('This revision, once it is complete.'),
  passed: z
    .unknown()
    .optional()
    .describe('This revision, while only silent sites keep it from being complete.'),
  previous: z.unknown().optional().describe('The last revision before it that was complete or had passed.'),
  abandoned: z
    .array(z.string())
    .optional()
    .describe('The revisions that were replaced before they had passed.'),
  undone: z
    .array(z.string())
    .optional()
    .describe('The revisions that "hub rollout undo" takes back from the sites.'),
  stalls: z
    .array(stall)
    .optional()
    .describe(`The timers of progressDeadline, for up to ${ROLLOUT_LIMITS.stalls} sites.`),
  sites: counts.describe('The selected sites.'),
  waves: z.array(counts).describe('The sites of each wave.'),
  machines: z
    .strictObject({
      total: z.int().describe('The number of machines.'),
      upToDate: z
        .int()
        .describe('Machines whose site has the revision, and whose condition UpToDate is true.'),
      upgrading: z.int().describe('Machines that are staging a system, or are out of service for its trial.'),
      inPlace: z.int().describe('Machines that keep their data in an upgrade.'),
    })
    .optional()
    .describe('The machines of the selected sites.'),
  systems: z
    .array(systemSpread)
    .optional()
    .describe(`The ${FLEET_LIMITS.systems} most used systems of those machines.`),
  notices: z
    .array(
      z.strictObject({
        site: z.string().describe('The site.'),
        state: z.enum(SITE_STATES).describe('The state of the site.'),
        message: z.string().describe('The reason.'),
      }),
    )
    .describe(
      `The first ${ROLLOUT_LIMITS.notices} sites that fail, are out of date, are left out, are updating or are silent.`,
    ),
});
export type RolloutStatus = z.output<typeof rolloutStatus>;

export function rolloutCrd(): KubeObject {
  return defineCrd({
    kind: ROLLOUTS.kind,
    description: 'One definition of a PXE for many sites. "pxelet hub run" applies it to them in waves.',
    scope: 'Cluster',
    spec: rolloutSpec.describe('What the sites get, and in which order.'),
    status: rolloutStatus.describe('The progress of the rollout. "pxelet hub run" keeps no other state.'),
    statusSubresource: true,
    columns: [
      { name: 'Phase', jsonPath: '.status.phase' },
      { name: 'Wave', jsonPath: '.status.wave', type: 'integer' },
      { name: 'Sites', jsonPath: '.status.sites.total', type: 'integer' },
      { name: 'Done', jsonPath: '.status.sites.done', type: 'integer' },
      { name: 'Failing', jsonPath: '.status.sites.failing', type: 'integer' },
      { name: 'Silent', jsonPath: '.status.sites.silent', type: 'integer' },
      { name: 'Revision', jsonPath: '.status.revision', priority: 1 },
      { name: 'Status', jsonPath: '.status.message' },
    ],
  });
}
