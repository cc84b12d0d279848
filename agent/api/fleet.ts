import * as z from 'zod';
import { type Column, defineCrd } from './crd.ts';
import type { KubeObject } from './object.ts';
import { pxeStatus } from './status.ts';

/** So that a PXEFleet fits etcd however large the fleet is. The counts always cover the whole fleet. */
export const FLEET_LIMITS = {
  problems: 100,
  requests: 100,
  images: 20,
  systems: 20,
  macs: 50,
  sites: 20,
  holders: 5,
  messageLength: 300,
} as const;

export const PROBLEMS = ['Conflict', 'Failing', 'Silent'] as const;

const where = (what: string): z.ZodObject<{ count: z.ZodInt; sites: z.ZodArray<z.ZodString> }> =>
  z
    .strictObject({
      count: z.int().describe('The number of sites.'),
      sites: z.array(z.string()).describe(`The first ${FLEET_LIMITS.sites}, by name.`),
    })
    .describe(`The sites ${what}.`);

const image = z.strictObject({
  id: z.string().describe('The id of the image.'),
  wanted: where('whose spec names it'),
  cached: where('that serve it'),
  installed: where('that have installed a machine from it'),
  machines: z.int().describe('The machines that were installed from it.'),
});

export const SYSTEM_ROLES = ['current', 'wanted', 'previous'] as const;

export const systemSpread = z.strictObject({
  id: z.string().describe('The id of the system.'),
  image: z.string().describe('The id of its image.'),
  current: z.int().describe('The machines that run it.'),
  wanted: z.int().describe('The machines whose PXE names it.'),
  previous: z.int().describe('The machines that have it in their spare slot, from before an upgrade.'),
});
export type SystemSpread = z.output<typeof systemSpread>;

const problem = z.strictObject({
  site: z.string().describe('The site.'),
  reason: z.enum(PROBLEMS).describe('The kind of problem.'),
  message: z.string().describe('A description of the problem.'),
});

const request = z.strictObject({
  site: z.string().describe('The site.'),
  machine: z.string().describe('The machine.'),
  armed: z.boolean().describe('True if its next network boot wipes its disk.'),
  message: z.string().describe('The pending wipe, the progress of the upgrade, or why the machine waits.'),
});

const duplicateMac = z.strictObject({
  mac: z.string().describe('The MAC.'),
  machines: z.array(z.string()).describe('The machines that have it, as SITE/NAME.'),
});

export const fleetStatus = z.strictObject({
  sites: z
    .strictObject({
      total: z.int().describe('Sites that have this PXE.'),
      connected: z.int().describe('Sites whose heartbeat arrives.'),
      silent: z.int().describe('Sites whose heartbeat is overdue.'),
      inConflict: z.int().describe('Sites at which an edit is in conflict.'),
      failing: z
        .int()
        .describe(
          'Sites at which the PXE is not ready, or a machine has failed, has stalled or is unhealthy.',
        ),
    })
    .describe('The sites, by state. A silent site is counted by its last report.'),
  machines: pxeStatus.shape.machines.describe('The machines of all sites, by phase.'),
  images: z.array(image).describe('The images, the most used first.'),
  systems: z.array(systemSpread).optional().describe('The systems of spec.image, the most used first.'),
  problems: z.array(problem).describe('What needs attention, by kind and then by site.'),
  requests: z
    .array(request)
    .describe('The machines that will be wiped, and then those that are upgraded in place or wait.'),
  duplicateMacs: z.array(duplicateMac).describe("This PXE's MACs that another site lists or has seen too."),
  omitted: z
    .strictObject({
      images: z.int().describe(`Images beyond the first ${FLEET_LIMITS.images}.`),
      systems: z.int().optional().describe(`Systems beyond the first ${FLEET_LIMITS.systems}.`),
      problems: z.int().describe(`Problems beyond the first ${FLEET_LIMITS.problems}.`),
      requests: z.int().describe(`Requests beyond the first ${FLEET_LIMITS.requests}.`),
      duplicateMacs: z.int().describe(`MACs beyond the first ${FLEET_LIMITS.macs}.`),
    })
    .describe('How many entries each list leaves out.'),
});

export type FleetStatus = z.output<typeof fleetStatus>;

export function fleetCrd(): KubeObject {
  const count = (name: string, field: string): Column => ({
    name,
    jsonPath: `.status.${field}`,
    type: 'integer',
  });
  return defineCrd({
    kind: 'PXEFleet',
    description: 'The PXEs of one name at all sites. "pxelet hub run" writes it: edit the PXEs instead.',
    scope: 'Cluster',
    status: fleetStatus.describe('What the sites report, merged.'),
    statusSubresource: false,
    columns: [
      count('Sites', 'sites.total'),
      count('Silent', 'sites.silent'),
      count('Conflict', 'sites.inConflict'),
      count('Failing', 'sites.failing'),
      count('Machines', 'machines.total'),
      count('Up-to-date', 'machines.upToDate'),
    ],
  });
}
