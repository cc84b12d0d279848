/** What was done to each machine, and who asked. The site writes it, and never deletes the hub's copy. */
import * as z from 'zod';
import { defineCrd } from './crd.ts';
import { LIMITS } from './limits.ts';
import { timestamp } from './machine.ts';
import { API_VERSION } from './names.ts';
import type { KubeObject } from './object.ts';
import { mac } from './values.ts';

export const OPERATION_LOGS = { apiVersion: API_VERSION, kind: 'PXEOperationLog' };

const loggedOperation = z.object({
  id: z.string().describe("The request's id."),
  machine: z.string().describe('The machine.'),
  pxe: z.string().optional().describe('Its PXE.'),
  macs: z.array(mac).describe('The MACs of the box.'),
  request: z
    .enum(['Install', 'Upgrade', 'Restart', 'Repair', 'Retire', 'Erase'])
    .describe('Install and Erase wipe a disk. Upgrade is in place.'),
  cause: z
    .string()
    .optional()
    .describe(
      'For an Install: NewEntry, Reinstall, Replacement or Upgrade. For a Restart that renews the k3s certificates: Certificates.',
    ),
  counter: z.int().optional().describe('The value of reinstall, upgrade or restart that requested it.'),
  by: z
    .string()
    .describe('Where it was requested: site, cluster or hub, or agent if pxelet requested it itself.'),
  user: z.string().optional().describe('The Kubernetes user, the rollout or the rule that requested it.'),
  askedAt: timestamp.describe("When the site received it, by the site's clock."),
  startedAt: timestamp
    .optional()
    .describe('When the write to the disk began, or the box was told to shut down.'),
  endedAt: timestamp.optional().describe('When it ended.'),
  disk: z.string().optional().describe('The disks that it wrote, as they were before.'),
  outcome: z
    .enum(['Waiting', 'Running', 'Done', 'Failed', 'Cancelled'])
    .describe('The state of the operation.'),
  reason: z
    .string()
    .optional()
    .describe('Why it failed or was not needed, or how a retirement left the disks.'),
});
export type LoggedOperation = z.output<typeof loggedOperation>;

/** An entry that cannot be read does not spoil the others. */
export const operationsIn = ({ status }: KubeObject): LoggedOperation[] =>
  ((status as { operations?: unknown[] } | undefined)?.operations ?? []).flatMap(
    (entry) => loggedOperation.safeParse(entry).data ?? [],
  );

export const byTimeAsked = (a: LoggedOperation, b: LoggedOperation): number =>
  Date.parse(a.askedAt) - Date.parse(b.askedAt);

export function operationLogCrd(): KubeObject {
  const operations = z
    .array(loggedOperation)
    .describe(`Oldest first: the last ${LIMITS.loggedOperations} of each kind of request.`);
  return defineCrd({
    kind: OPERATION_LOGS.kind,
    description: 'What was done to the machine of this name. "pxelet get operations --site" shows it.',
    scope: 'Namespaced',
    status: z.object({ operations }).describe("What the site's agent has recorded."),
    statusSubresource: false,
    columns: [],
  });
}
